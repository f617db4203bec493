use std::process::Command;

use crate::{
    harness::{CONFIG, Host, IGNORE, Lab, Running, eventually, secs},
    steps::{assert_clean, await_ready, worker_join},
};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const PACKAGED: &str = "/usr/bin/kubewright";
const KEPT: &str = "/opt/kubewright/kubewright";
const INSTALL: &str = "dpkg --install /shared/kubewright.deb";

#[test]
fn the_package_makes_a_cluster_that_outlives_it() {
    let built = on_the_machine("scripts/package");
    let package = built.lines().find(|path| path.contains("/kubewright_")).unwrap();
    let sandbox_package = built.lines().find(|path| path.contains("/kubewright-sandbox_")).unwrap();
    let lab = Lab::bare("package", 1, 1);
    let shared = lab.status()["shared"].as_str().unwrap().to_owned();
    std::fs::copy(package, format!("{shared}/kubewright.deb")).unwrap();
    std::fs::copy(sandbox_package, format!("{shared}/sandbox.deb")).unwrap();
    let (cp, worker) = (lab.host("cp-1"), lab.host("worker-1"));
    for host in [&cp, &worker] {
        // As on a host that has never had kubeadm. The sandbox leaves out dpkg's database.
        host.run("rm -r /usr/local/bin/kubewright /usr/bin/kubeadm /etc/systemd/system/kubelet.service.d");
        host.run(&format!("mkdir -p /var/lib/dpkg; {INSTALL}"));
        assert_eq!(host.run("dpkg --verify kubewright"), "");
    }
    assert_eq!(cp.run(&format!("ldd {PACKAGED}")).trim(), "statically linked");
    manual_and_completions_load(&cp, &shared);
    cp.try_run("kubewright sandbox status").failure("kubewright-sandbox is not installed");
    cp.run("dpkg --install /shared/sandbox.deb; kubewright sandbox up --help; dpkg --purge kubewright-sandbox");

    cp.run(&format!("kubewright init --config {CONFIG} {IGNORE}"));
    // A program that obeys this file cannot find the endpoint's name.
    worker.write("/root/nsswitch.conf", "hosts: myhostname [!SUCCESS=return] files\n");
    worker.run(&format!(
        "unshare --mount bash -ec 'mount --bind /root/nsswitch.conf /etc/nsswitch.conf; getent hosts cp-1 && exit 1; {}'",
        worker_join(&cp)
    ));
    await_ready(&cp, &["cp-1", "worker-1"]);
    assert_services_run(&cp, PACKAGED);

    // An upgrade replaces the file, after which the old processes would show it as deleted.
    cp.run(INSTALL);
    assert_services_run(&cp, PACKAGED);

    cp.run("dpkg --purge kubewright");
    cp.off();
    cp.on();
    assert_services_run(&cp, KEPT);
    eventually("a healthy cluster", secs(180), || cp.try_run(&format!("{KEPT} doctor")).ok());

    cp.run(&format!("{INSTALL}; test ! -e {KEPT}"));
    assert_services_run(&cp, PACKAGED);

    worker.run(&format!("dpkg --remove kubewright; {KEPT} reset --force; test ! -e {KEPT}"));
    assert_clean(&worker);
}

#[test]
fn what_cargo_installs_makes_a_cluster_outside_the_checkout() {
    let root = tempfile::tempdir().unwrap();
    let directory = root.path().display();
    // The static build lends its dependencies. Our own crates have to go, or cargo would take them for the commit's.
    on_the_machine(&format!(
        r#"scripts/build-static; triple=$(rustc --print host-tuple); build='{directory}/target'
           mkdir "$build"; cp -a "${{CARGO_TARGET_DIR:-target}}"/{{release,"$triple"}} "$build"
           rm -r "$build/$triple"/release/{{.fingerprint,deps}}/*kubewright*
           export AWS_LC_SYS_NO_JITTER_ENTROPY=1 RUSTFLAGS="-C target-feature=+crt-static"
           cargo install --locked --git "file://$PWD" kubewright kubewright-sandbox \
             --root '{directory}' --target "$triple" --target-dir "$build""#
    ));

    let lab = Lab::reserve("cargo-install");
    on_the_machine(&format!("cd '{directory}'; bin/kubewright sandbox --name {} up", lab.name()));
    let cp = lab.host("cp-1");
    await_ready(&cp, &["cp-1"]);
    let installed = on_the_machine(&format!("sha256sum <'{directory}/bin/kubewright'"));
    assert_eq!(cp.run("sha256sum </proc/$(systemctl show -P MainPID kubewright-agent)/exe"), installed);
}

/// A host has only bash, so the machine's programs read what the package has put on it.
fn manual_and_completions_load(host: &Host, shared: &str) {
    let bash = "source /usr/share/bash-completion/completions/kubewright
        COMP_WORDS=(kubewright doc); COMP_CWORD=1; _kubewright kubewright doc kubewright; echo ${COMPREPLY[@]}";
    assert_eq!(host.run(bash), "doctor");
    host.run(
        "cd /usr/share; ls doc/kubewright/{copyright,README.md,docs/reference/commands.md}
         zgrep 'aws-lc-sys v' doc/kubewright/third-party-licenses.gz
         cp --parents man/man1/kubewright* zsh/vendor-completions/_kubewright fish/*/kubewright.fish /shared",
    );

    let read = |script: &str| on_the_machine(&format!("cd '{shared}'; {script}"));
    assert!(read("man -M man kubewright init").contains("--control-plane-endpoint"));
    assert_eq!(read("for page in man/man1/*; do MANWIDTH=120 man --warnings -l $page 2>&1 >/dev/null; done"), "");
    let fish = "fish --no-config -c 'source fish/*/kubewright.fish; complete -C \"kubewright doc\"' | cut -f1";
    assert_eq!(read(fish), "doctor");
    let zsh = "zsh -fc 'fpath+=($PWD/zsh/vendor-completions); autoload compinit; compinit -u -D &&
        autoload +X _kubewright && print $_comps[kubewright]'";
    assert_eq!(read(zsh), "_kubewright");
}

#[track_caller]
fn assert_services_run(host: &Host, binary: &str) {
    for unit in ["kubewright-agent", "kubewright-balancer"] {
        let running = format!("readlink /proc/$(systemctl show -P MainPID {unit})/exe");
        eventually(&format!("{unit} to run {binary}"), secs(30), || host.try_run(&running).stdout.trim() == binary);
    }
}

/// Runs a script in the checkout, and returns its output.
#[track_caller]
fn on_the_machine(script: &str) -> String {
    let mut command = Command::new("bash");
    command.args(["-eo", "pipefail", "-c", script]).current_dir(CHECKOUT);
    // Build scripts watch these, so the test's own would have dependencies built again.
    for (name, _) in
        std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        command.env_remove(name);
    }
    Running::on_the_machine(command).wait().success()
}
