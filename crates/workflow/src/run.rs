//! What every workflow is started with.

use std::{fmt, rc::Rc};

use config::Documents;
use host::lock::{self, Attempt, Lock};
use node::{Failure, Report, Result, this_node::LOCK};
use render::{paths, pods::Component};

use crate::Selection;

/// The name that the binary was started under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// A new cluster gets the extras, and a finished command may be repeated.
    Kubewright,
    /// It builds what kubeadm would, and fails where kubeadm would.
    Kubeadm,
}

/// One invocation of `init`, `join` or `reset`, or of one of their phases.
pub struct Run {
    /// The binary's name.
    pub program: Program,
    /// The configuration file, with the flags laid over it.
    pub documents: Documents,
    /// The one phase to run, as `group/phase`. With none, all run that the configuration does not skip.
    pub phase: Option<String>,
    /// Where output goes.
    pub report: Rc<dyn Report>,
}

impl Run {
    pub(crate) fn selection(&self, skip: &[String]) -> Selection {
        self.phase.clone().map_or_else(|| Selection::AllBut(skip.to_vec()), Selection::Only)
    }

    pub(crate) fn lock(&self) -> Result<Option<Lock>> {
        lock_host(&*self.report)
    }
}

/// Takes the host's lock, waiting for any run that has it.
pub fn lock_host(report: &dyn Report) -> Result<Option<Lock>> {
    match lock::try_acquire(LOCK) {
        Ok(Attempt::Acquired(lock)) => Ok(Some(lock)),
        Ok(Attempt::Held { pid }) => {
            let process = pid.map(|pid| format!(" (process {pid})")).unwrap_or_default();
            report.warn(&format!("[preflight] Waiting for another run on this host{process} to end"));
            Ok(Some(lock::acquire(LOCK)?))
        }
        // Someone who is not root can only make files in directories of their own, as with `init phase certs`.
        Err(host::Error::Io { cause, .. }) if cause.kind() == std::io::ErrorKind::PermissionDenied => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Asks whether to carry out a plan. The host's lock is free meanwhile, as the agent can do nothing while it is held.
pub(crate) fn confirm_unlocked(lock: &mut Option<Lock>, report: &dyn Report, question: &str) -> Result<bool> {
    let node_files = || {
        let kubelet = [paths::KUBELET_CONFIG, paths::KUBELET_FLAGS_ENV].map(str::to_owned);
        let all = Component::ALL.map(Component::manifest_path).into_iter().chain(kubelet);
        all.map(host::files::read_optional).collect::<host::Result<Vec<_>>>()
    };
    let (planned_from, was_locked) = (node_files()?, lock.take().is_some());
    if !report.confirm(question) {
        return Ok(false);
    } else if was_locked {
        *lock = lock_host(report)?;
    }
    if node_files()? != planned_from {
        return Err(outdated_plan("this node"));
    }
    Ok(true)
}

pub(crate) fn outdated_plan(subject: &str) -> Failure {
    Failure::new(format!("{subject} has changed since the plan was made"))
        .line("nothing was changed; run the command again")
}

impl Program {
    /// The name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kubewright => "kubewright",
            Self::Kubeadm => "kubeadm",
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
