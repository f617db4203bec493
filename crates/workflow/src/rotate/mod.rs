//! `rotate`: this node's part in replacing the cluster's keys.
//!
//! A node takes the stage that the cluster has stored, and reports it. A control plane that finds every report there
//! moves the cluster to the next stage, and takes that too.

mod advance;
mod begin;
pub(crate) mod finish;
mod own_part;
mod stored_data;

use cluster::ObjectRef;
use config::Timeouts;
pub use features::rotation::{Key, Stage};
use features::rotation::{Rotation, encryption};
use node::{Failure, Result};
pub(crate) use own_part::refuse_self_hosted;
use render::paths::KUBELET_CONF;
use serde::{Deserialize, Serialize};

use crate::{
    Run,
    live::{Intent, Live},
};

/// What to replace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum What {
    /// One key.
    One(Key),
    /// Every key that the cluster has.
    All,
}

/// The arguments of `rotate`. It has no `Debug`, since it may hold a key.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Options {
    /// With none, only a rotation that is under way goes on.
    pub what: Option<What>,
    /// The PEM text of `--ca-cert` and `--ca-key`.
    pub supplied: Option<String>,
    /// `--abort`.
    pub abort: bool,
    /// `--now`.
    pub now: bool,
    /// `--dry-run`.
    pub dry_run: bool,
    /// `--yes`.
    pub yes: bool,
    /// `--kubeconfig`.
    pub kubeconfig: Option<String>,
}

/// Where the rotation stands, as `-o json` gives it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// What is being replaced, or was last.
    pub keys: Vec<Key>,
    /// The stage.
    pub stage: Stage,
    /// Whether it goes back, or went back, to the old keys.
    pub aborted: bool,
    /// The stage in words.
    pub description: String,
    /// The nodes on which to run the command next. A worker cannot tell.
    pub next: Vec<String>,
    /// What stops working.
    pub consequences: Vec<String>,
}

impl What {
    /// Every choice.
    pub fn choices() -> impl Iterator<Item = Self> {
        Key::ALL.into_iter().map(Self::One).chain([Self::All])
    }
}

impl std::fmt::Display for What {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if let Self::One(key) = self { key.name() } else { "all" })
    }
}

/// Does all that this node can. Killed at any point, it goes on when run again.
pub async fn run(run: &Run, options: &Options) -> Result<Progress> {
    let mut is_steered = false;
    loop {
        // Each stage may replace the credentials of the client, so it is made again.
        let live = &open(run, options).await?;
        let mut rotation = Rotation::fetch(&live.api).await?;
        if !is_steered {
            let steered = Box::pin(begin::steer(live, &rotation, options)).await?;
            is_steered = steered == rotation || options.dry_run || steered.store(&live.api).await?;
            if steered != rotation && !options.dry_run {
                continue;
            }
            rotation = steered;
        }
        let own = live.api.get(&ObjectRef::node(&live.context.node.registered_name())).await?;
        let own = own.ok_or_else(|| Failure::new("this host has no Node").line("run 'systemctl restart kubelet'"))?;
        let is_due = rotation.awaits(&own, live.is_control_plane());
        if is_due && !options.dry_run {
            live.context.say(format!("[rotate] {rotation}"));
            Box::pin(own_part::take(live, &rotation)).await?;
            continue;
        } else if !rotation.is_active() && !options.dry_run {
            Box::pin(own_part::catch_up(live, &rotation)).await?;
        }
        if !live.is_control_plane() {
            return Ok(tell(live, &rotation, Vec::new(), options));
        }
        let nodes = live.nodes().await?;
        let mut waiting = rotation.waiting(&nodes);
        let is_supplier = |name: &String| *name == live.context.node.registered_name();
        if waiting.is_empty() && rotation.stage == Stage::Prepare {
            waiting.extend(rotation.supplier.clone().filter(|name| !is_supplier(name)));
        }
        if !waiting.is_empty() || !rotation.is_active() || options.dry_run {
            return Ok(tell(live, &rotation, waiting, options));
        }
        Box::pin(advance::run(live, &rotation, &nodes)).await?;
    }
}

/// Takes this control plane's part in turning encryption on or off, or in changing what is encrypted, if that is due.
pub(crate) async fn follow_encryption(run: &Run, kubeconfig: Option<String>) -> Result {
    let options = Options { what: Some(What::One(Key::Encryption)), yes: true, kubeconfig, ..Options::default() };
    let is_due = {
        let live = open(run, &options).await?;
        is_encryption_due(&live, &live.stored.extras.encryption).await?
    };
    if is_due { Box::pin(self::run(run, &options)).await.map(drop) } else { Ok(()) }
}

/// Whether this node is a control plane that has yet to encrypt just what `wanted` says. Another rotation goes first.
pub(crate) async fn is_encryption_due(live: &Live, wanted: &config::Encryption) -> Result<bool> {
    if !live.is_control_plane() {
        return Ok(false);
    }
    let rotation = Rotation::fetch(&live.api).await?;
    match rotation.is_active() {
        true => Ok(rotation.keys == [Key::Encryption].into()),
        false => encryption::differs(&live.stored.cluster, wanted),
    }
}

/// A worker acts as its kubelet: a copy of `admin.conf` there stops working in the last round.
async fn open(run: &Run, options: &Options) -> Result<Live> {
    let is_worker = node::pods::local_api_server().is_none();
    let kubeconfig = options.kubeconfig.as_deref().or(is_worker.then_some(KUBELET_CONF));
    let intent = if options.dry_run { Intent::Look } else { Intent::Change };
    let opened = Box::pin(Live::open(run, intent, kubeconfig, None, Timeouts::default())).await;
    match opened {
        Err(failure) if is_worker && is_refused().await => Err(failure.line(JOIN_AGAIN)),
        other => other,
    }
}

/// What to do on a worker whose kubelet the API server refuses.
pub(crate) const JOIN_AGAIN: &str =
    "if this node has missed a rotation of the CA, run 'kubewright reset', and join again";

async fn is_refused() -> bool {
    let Ok(node) = node::this_node::read() else { return false };
    node::kubelet::working_client(&node).await.is_err_and(|error| error.status() == Some(401))
}

fn tell(live: &Live, rotation: &Rotation, next: Vec<String>, options: &Options) -> Progress {
    let program = live.context.program;
    live.context.say(match (rotation.is_active(), next.is_empty()) {
        (false, _) => format!("[rotate] {rotation}"),
        _ if options.dry_run => format!("[rotate] {rotation}\n[dryrun] Nothing was changed"),
        (true, true) => format!("[rotate] {rotation}\n[rotate] '{program} rotate' on a control plane says who is next"),
        (true, false) => format!("[rotate] {rotation}\n[rotate] Next, run '{program} rotate' on: {}", next.join(", ")),
    });
    let consequences = begin::consequences(rotation).map(str::to_owned).collect();
    let Rotation { stage, aborted, .. } = *rotation;
    Progress {
        keys: rotation.keys.iter().copied().collect(),
        stage,
        aborted,
        description: rotation.to_string(),
        next,
        consequences,
    }
}
