//! What `init` ends with, for people and for programs.

use node::Result;
use serde::Serialize;

use super::Init;
use crate::{
    Timing,
    join_command::{JoinCommand, key_text},
};

/// The result of `init`, as `-o json` gives it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// `done`, or `unchanged` if an earlier run had finished.
    result: &'static str,
    node_name: String,
    kubernetes_version: String,
    ca_cert_hash: Option<String>,
    join_command: Option<String>,
    control_plane_join_command: Option<String>,
    phases: Vec<Timing>,
}

impl Outcome {
    pub(super) fn new(init: &Init, result: &'static str, phases: Vec<Timing>) -> Self {
        // There is no join command until admin.conf has been written.
        let join = join_command(init).ok();
        let has_endpoint = init.cluster.control_plane_endpoint.is_some();
        Self {
            result,
            node_name: init.context.node.registered_name(),
            kubernetes_version: init.cluster.kubernetes_version.to_string(),
            ca_cert_hash: join.as_ref().and_then(|join| join.pins.first().cloned()),
            join_command: join.as_ref().map(|join| join.worker(" ")),
            control_plane_join_command: join
                .filter(|_| has_endpoint)
                .map(|join| join.control_plane(" ", key(init).as_deref())),
            phases,
        }
    }
}

const NEW_LINE: &str = " \\\n\t";

pub async fn show(init: &mut Init) -> Result {
    let (join, admin, program) = (join_command(init)?, init.admin_kubeconfig(), init.context.program);
    init.context.say(format!(
        "
Your Kubernetes control-plane has initialized successfully!

To start using your cluster, you need to run the following as a regular user:

  mkdir -p $HOME/.kube
  sudo cp -i {admin} $HOME/.kube/config
  sudo chown $(id -u):$(id -g) $HOME/.kube/config

Alternatively, if you are the root user, you can run:

  export KUBECONFIG={admin}

You should now deploy a pod network to the cluster.
Run \"kubectl apply -f [podnetwork].yaml\" with one of the options listed at:
  https://kubernetes.io/docs/concepts/cluster-administration/addons/
"
    ));
    if init.cluster.control_plane_endpoint.is_some() {
        let command = join.control_plane(NEW_LINE, key(init).as_deref());
        init.context.say(match init.uploaded_key() {
            Some(_) => format!(
                "You can now join any number of control-plane nodes running the following command on each as root:

  {command}

Please note that the certificate-key gives access to cluster sensitive data, keep it secret!
As a safeguard, uploaded-certs will be deleted in two hours; If necessary, you can use
\"{program} init phase upload-certs --upload-certs\" to reload certs afterward.
"
            ),
            None => format!(
                "You can now join any number of control-plane nodes by copying certificate authorities
and service account keys on each node and then running the following as root:

  {command}
"
            ),
        });
    }
    let command = join.worker(NEW_LINE);
    init.context.say(format!(
        "Then you can join any number of worker nodes by running the following on each as root:\n\n{command} "
    ));
    Ok(())
}

fn join_command(init: &Init) -> Result<JoinCommand> {
    let token = init.tokens().next().filter(|_| !init.options.skip_token_print);
    JoinCommand::new(init.context.program, &init.admin_kubeconfig(), token)
}

fn key(init: &Init) -> Option<String> {
    init.uploaded_key().map(|key| key_text(key, init.options.skip_certificate_key_print))
}
