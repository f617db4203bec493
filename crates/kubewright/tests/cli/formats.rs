//! What commands print, beside what kubeadm and kubectl print.

use serde_json::Value;

use crate::{
    CLUSTER, KUBEADM, configure, documents,
    harness::{Host, Lab},
    kubeadm, linked,
};

#[test]
fn kubectl_agrees_with_the_jsonpath_cases() {
    let cases: Value = serde_json::from_str(include_str!("../../src/output/jsonpath/cases.json")).unwrap();
    let pairs = |table: &str| serde_json::from_value::<Vec<(String, String)>>(cases[table].clone()).unwrap();
    let lab = Lab::bare("jsonpath", 1, 0);
    let host = lab.host("cp-1");
    host.write("/object.json", &cases["object"].to_string());
    let kubectl = |template: &str| {
        let quoted = template.replace('\'', r"'\''");
        host.try_run(&format!("kubectl patch --local -f /object.json --type=merge -p '{{}}' -o jsonpath='{quoted}'"))
    };
    for (template, text) in pairs("printed") {
        let outcome = kubectl(&template);
        assert!(outcome.ok() && outcome.stdout == text, "expected {text:?}\n{outcome}");
    }
    for (template, _) in pairs("refused") {
        kubectl(&template).failure("jsonpath");
    }
}

#[test]
fn output_is_that_of_kubeadm() {
    let lab = Lab::bare("formats", 1, 0);
    let host = linked(&lab);
    configure(&host, &format!("{CLUSTER}encryptionAlgorithm: ECDSA-P256\ncaCertificateValidityPeriod: 21612h\n"));
    host.run("kubeadm init phase certs all --config /c.yaml; kubeadm init phase kubeconfig all --config /c.yaml");
    host.run("cd /etc/kubernetes; rm scheduler.conf pki/front-proxy-ca.key");
    host.write("/path.txt", "{.images[-1]}\n");
    host.write("/go.txt", "{{range $i, $image := .images -}}\n{{$i}}={{$image | printf \"%q\"}}\n{{end}}");

    for format in [
        "text",
        "yaml",
        "'jsonpath={range .images[*]}{@}{\"\\n\"}{end}{.absent}'",
        "'jsonpath-as-json={.images[:2]}{.kind}{.absent}'",
        "jsonpath-file=/path.txt",
        "'go-template={{.kind}} {{.absent}} {{len .images}} {{index .images 0}} {{base64decode \"aGk=\"}}'",
        "'template={{exists . \"images\" 1}} {{exists . \"images\" 99}} {{exists . \"absent\"}}'",
        "go-template-file=/go.txt",
        "templatefile=/go.txt --show-managed-fields",
    ] {
        let (ours, theirs) = both(&host, &format!("config images list --config /c.yaml -o {format}"));
        assert_eq!(ours, theirs, "{format}");
    }
    for format in [
        "'jsonpath={.certificates[?(@.residualTime<2592000.0)].name}'",
        "'jsonpath={.certificateAuthorities[?(@.externallyManaged==true)].expirationDate}'",
        "'go-template={{range .certificates}}{{if gt .residualTime 86400}}{{.name}} {{.caName}},{{end}}{{end}}'",
        "text | sed 's/ *$//'",
        "json | jq -S 'walk(if type == \"number\" then . / 864000 | floor else . end)'",
    ] {
        let (ours, theirs) = both(&host, &format!("certs check-expiration --config /c.yaml -o {format}"));
        assert_eq!(ours, theirs, "{format}");
    }
    for command in [
        "config images list --kubernetes-version 1.34.2 --image-repository mirror.test/k8s -o JSON",
        "config print init-defaults --component-configs KubeProxyConfiguration,KubeletConfiguration",
        "config print join-defaults",
        "config print reset-defaults",
        "config print upgrade-defaults",
        "kubeconfig user --config /c.yaml --client-name robot --token sesame",
    ] {
        let (ours, theirs) = both(&host, command);
        assert_eq!(documents(&ours), documents(&theirs), "{command}");
    }
}

fn both(host: &Host, arguments: &str) -> (String, String) {
    let stdout = |program| {
        let outcome = host.try_run(&format!("{program} {arguments}"));
        outcome.success();
        outcome.stdout
    };
    (stdout("kubeadm"), stdout(KUBEADM))
}

#[test]
fn a_bad_format_or_template_prints_nothing() {
    let recursive = r#"go-template={{define "a"}}{{template "a" .}}{{end}}{{template "a" .}}"#;
    let nested = format!("go-template={{{{{}", "(".repeat(50_000));
    for (format, reason) in [
        ("wide", "is none of text, json, yaml"),
        ("json=x", "is none of"),
        ("jsonpath", "jsonpath needs a template"),
        ("jsonpath={.kind}{.images[", "expected an index"),
        ("jsonpath={.kind}{.absent}", "absent is not found"),
        ("jsonpath-file=/absent/file", "/absent/file"),
        ("go-template={{.kind}}{{.absent}}", "absent"),
        ("go-template={{range}}", "in the template"),
        ("go-template={{base64decode .images}}", "one string in base64"),
        (recursive, "in the template"),
        (&nested, "in the template"),
    ] {
        let list = ["config", "images", "list", "--kubernetes-version=1.34.3", "--allow-missing-template-keys=false"];
        let outcome = kubeadm(&[&list[..], &["-o", format]].concat());
        outcome.failure(reason);
        assert_eq!((outcome.status, &*outcome.stdout), (1, ""));
    }
}
