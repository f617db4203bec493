//! Patches of add-ons.

use crate::{
    harness::Lab,
    steps::{configure, init_with_upload, mend_corefile},
};

#[test]
fn what_a_patch_added_to_an_add_on_goes_with_the_patch() {
    let lab = Lab::bare("add-on-patches", 1, 0);
    let cp = lab.host("cp-1");
    configure(&cp, |config| config);
    cp.run(&init_with_upload("kubewright"));
    mend_corefile(&cp);
    let reconfigure = "kubewright reconfigure --patches /root/patches --yes";
    let annotations =
        || cp.kubectl("-n kube-system get deployment coredns -o jsonpath={.spec.template.metadata.annotations}");
    for added in ["one: a, two: b", "one: a"] {
        let patch = format!("spec: {{template: {{metadata: {{annotations: {{{added}}}}}}}}}");
        cp.write("/root/patches/corednsdeployment.yaml", &patch);
        cp.run(reconfigure);
        assert_eq!(annotations().replace('"', ""), format!("{{{}}}", added.replace(' ', "")));
    }
    cp.run(&format!("rm /root/patches/*; {reconfigure}"));
    assert_eq!(annotations(), "");
    assert!(cp.run(reconfigure).contains("has the cluster's configuration already"));
}
