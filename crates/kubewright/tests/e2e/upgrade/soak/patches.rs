//! Patches that are taken away again.

use crate::{
    harness::{IGNORE, Lab},
    steps::{configure, init_with_upload, mend_corefile},
};

#[test]
fn what_a_patch_added_goes_with_the_patch() {
    let lab = Lab::bare("add-on-patches", 1, 0);
    let cp = lab.host("cp-1");
    configure(&cp, |config| config);
    cp.run(&init_with_upload("kubewright"));
    mend_corefile(&cp);
    let reconfigure = "kubewright reconfigure --patches /root/patches --yes";
    let annotations =
        || cp.kubectl("-n kube-system get deployment coredns -o jsonpath={.spec.template.metadata.annotations}");
    let annotate = |added: &str| {
        let patch = format!("spec: {{template: {{metadata: {{annotations: {{{added}}}}}}}}}");
        cp.write("/root/patches/corednsdeployment.yaml", &patch);
    };
    for added in ["one: a, two: b", "one: a"] {
        annotate(added);
        cp.run(reconfigure);
        assert_eq!(annotations().replace('"', ""), format!("{{{}}}", added.replace(' ', "")));
    }
    cp.run(&format!("rm /root/patches/*; {reconfigure}"));
    assert_eq!(annotations(), "");
    assert!(cp.run(reconfigure).contains("has the cluster's configuration already"));

    annotate("one: a");
    cp.run(reconfigure);
    let upgrade = format!("kubewright upgrade node --patches /root/patches {IGNORE}");
    cp.run(&format!("rm /root/patches/*; {upgrade} --skip-phases addon,post-upgrade"));
    assert_eq!(annotations(), r#"{"one":"a"}"#);
    cp.run(&upgrade);
    assert_eq!(annotations(), "");

    annotate("two: b");
    cp.run(&upgrade);
    assert_eq!(annotations(), r#"{"two":"b"}"#);
    cp.run(&format!("rm /root/patches/*; {upgrade}"));
    assert_eq!(annotations(), "");

    // With no record of its last render, only the recorded patch tells the kubelet's setting from a hand edit.
    let has_max_pods = || cp.read("/var/lib/kubelet/config.yaml").contains("maxPods: 77");
    cp.write("/root/patches/kubeletconfiguration.yaml", "maxPods: 77");
    cp.run(&upgrade);
    cp.run(&format!(
        "rm /root/patches/* /var/lib/kubelet/kubewright/node.json; {upgrade} --skip-phases kubelet-config"
    ));
    assert!(has_max_pods());
    cp.run(&upgrade);
    assert!(!has_max_pods());
}
