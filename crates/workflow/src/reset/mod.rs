//! `reset`: taking a host out of its cluster.

mod backups;
mod cleanup;
mod etcd;
mod peers;

use std::{path::Path, rc::Rc};

use backups::Backup;
use config::{Kind, ResetConfiguration};
use etcd::{Fate, Local};
use host::preflight::{self, Check, Ignored};
use node::{Failure, Report, Result};
use render::paths;

use crate::{
    Phase, Program, Run,
    phase::Schedule,
    unfinished::{RESET_RECORD, ResetRecord},
};

/// The flags of `reset` that no configuration file has a field for.
pub struct Options {
    /// `--kubeconfig`.
    pub kubeconfig: Option<String>,
    /// `--allow-quorum-loss`.
    pub allow_quorum_loss: bool,
    /// `--delete-backups`.
    pub delete_backups: bool,
}

/// The state of one `reset`.
pub struct Reset {
    config: ResetConfiguration,
    options: Options,
    program: Program,
    /// Whether one phase runs by itself.
    alone: bool,
    fate: Fate,
    /// The host's lock, which is not held while a question is open.
    lock: Option<host::lock::Lock>,
    report: Rc<dyn Report>,
}

/// The phases of `reset`, in kubeadm's order.
pub fn phases() -> Vec<Phase<Reset>> {
    vec![
        Phase::new("preflight", "Ask for confirmation").flags(&["force", "ignore-preflight-errors"]).run(confirm),
        Phase::new("remove-etcd-member", "Take this node out of etcd, and delete its data")
            .flags(&["allow-quorum-loss", "cri-socket", "kubeconfig"])
            .run(etcd::leave),
        Phase::new("cleanup-node", "Stop the kubelet, and remove its pods and this node's files")
            .flags(&["cert-dir", "cleanup-tmp-dir", "cri-socket"])
            .run(cleanup::clean),
    ]
}

/// Runs `reset`. Killed at any point, it finishes when run again.
pub async fn run(run: Run, options: Options) -> Result {
    let config = run.documents.reset(&node::facts::for_config(&run.documents, Kind::Reset)?)?;
    let tree = phases();
    let schedule = Schedule::new(&tree, &run.selection(&config.skip_phases))?;
    let (program, alone, report) = (run.program, run.phase.is_some(), run.report.clone());
    let mut reset = Reset { config, options, program, alone, fate: Fate::Unknown, lock: None, report };
    schedule.run(&mut reset).await?;
    if run.phase.is_none() {
        run.report.say(LEFT_ALONE);
    }
    Ok(())
}

const LEFT_ALONE: &str = "
The reset process does not perform cleanup of CNI plugin configuration,
network filtering rules and kubeconfig files.

For information on how to perform this cleanup manually, please see:
    https://k8s.io/docs/reference/setup-tools/kubeadm/kubeadm-reset/
";

async fn confirm(reset: &mut Reset) -> Result {
    if !reset.config.force && !reset.config.dry_run {
        let program = reset.program;
        reset.report.warn(&format!(
            "[reset] WARNING: Changes made to this host by '{program} init' or '{program} join' will be reverted."
        ));
        reset.describe_backups();
        if !reset.report.confirm("[reset] Are you sure you want to proceed?") {
            return Err(Failure::new("aborted reset operation; nothing was changed"));
        }
    }
    reset.report.say("[preflight] Running pre-flight checks");
    let findings =
        preflight::run(&[Check::IsPrivilegedUser], &Ignored::new(&reset.config.ignore_preflight_errors)).await;
    crate::steps::preflight::judge(findings, &*reset.report)
}

/// Whatever holds a cluster's keys or data on a host that is no node any more, as after `kubeadm reset`.
pub fn leftovers() -> Result<Vec<std::path::PathBuf>> {
    let backups = backups::find(&[paths::ETCD_DATA_DIR.into()], paths::PKI_DIR)?.into_iter().map(|backup| backup.path);
    let state = [features::agent::KUBECONFIG.into(), Path::new(node::state::DIR).join(crate::journal::FILE)];
    Ok(backups.chain(state.into_iter().filter(|path| path.exists())).collect())
}

impl Reset {
    /// Every phase that changes the host begins with this.
    fn take_lock(&mut self) -> Result {
        if self.lock.is_none() && !self.config.dry_run {
            self.lock = crate::lock_host(&*self.report)?;
        }
        Ok(())
    }

    /// Without `local`, as when etcd's manifest is damaged, only the default places are searched.
    fn backups(&self, local: Option<&Local>) -> Result<Vec<Backup>> {
        let local_member = local.and_then(|local| local.local_member.as_ref());
        let etcd = local.map_or_else(|| vec![paths::ETCD_DATA_DIR.into()], Local::paths);
        backups::find(
            &etcd,
            local_member.map_or(&self.config.certificates_dir, |local_member| &local_member.certificates_dir),
        )
    }

    /// Says what will become of the backups. What cannot be read is reported by the phase that needs it.
    fn describe_backups(&self) {
        let local = Local::find().ok();
        let found = self.backups(local.as_ref()).unwrap_or_default();
        let tell = |what: &str, which: &dyn Fn(&&Backup) -> bool| match backups::list(found.iter().filter(which)) {
            listed if listed.is_empty() => {}
            listed => self.report.warn(&format!("[reset] {what}:{listed}")),
        };
        let in_tmp = |it: &Backup| self.config.cleanup_tmp_dir && it.path.starts_with(paths::TMP_DIR);
        let goes = |it: &Backup| self.options.delete_backups || in_tmp(it);
        let may_go =
            |it: &Backup| it.is_this_clusters && local.as_ref().is_some_and(|local| local.local_member.is_some());
        tell("These backups will be deleted, even if they are a cluster's last copy", &|it| goes(it));
        tell("These backups will be deleted if the cluster lives on, and else kept", &|it| !goes(it) && may_go(it));
        tell(&format!("These backups will be kept, unless you add {}", backups::FLAG), &|it| !goes(it) && !may_go(it));
    }

    fn delete_backups<'a>(&self, backups: impl IntoIterator<Item = &'a Backup>) -> Result {
        for backup in backups {
            if self.announce("Deleting", "delete", &format!("the backup {}", backup.path.display())) {
                backups::remove_tree(&backup.path)?;
            }
        }
        Ok(())
    }

    /// Says `doing` and returns true, or in a dry run says what it `would` do and returns false.
    fn announce(&self, doing: &str, would: &str, object: &str) -> bool {
        let dry_run = self.config.dry_run;
        self.report.say(&if dry_run {
            format!("[dryrun] Would {would} {object}")
        } else {
            format!("[reset] {doing} {object}")
        });
        !dry_run
    }

    /// From here on, `init` and `join` have nothing to resume.
    fn begin_deleting(&self, marker: ResetRecord) -> Result {
        // A full disk is a common reason to reset, and must not stand in the way.
        if let Err(failure) = node::state::store(RESET_RECORD, &marker) {
            self.report.warn(&format!("[reset] Going on with no record of this reset: {failure}"));
        }
        // On a host that booted from rendered assets, a retry of init may be waiting for our lock.
        let unit = render::assets::INIT_UNIT;
        if host::systemd::is_running() && host::systemd::state(unit)?.exists() {
            host::systemd::stop(unit)?;
        }
        crate::journal::Journal::remove()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frozen_marker() {
        let text = include_str!("../../../../fixtures/format-1/reset.json");
        let mut read = serde_json::json!(serde_json::from_str::<ResetRecord>(text).unwrap());
        read["formatVersion"] = 1.into();
        assert_eq!(read, serde_json::from_str::<serde_json::Value>(text).unwrap());
    }
}
