//! Making a data folder of a snapshot with etcd's own tool, and exchanging it for the old one.

use std::path::{Path, PathBuf};

use config::PullPolicy;
use host::{
    cri::{Job, Runtime},
    files,
};
use jiff::Timestamp;
use ops::{Failure, Report, Result, etcd::Seat, images::Pull, logs, pods::Manifest, snapshot::Snapshot};

/// Inside the data folder, which may be a disk of its own, so that the exchange is a rename.
const STAGING: &str = ".restoring";
const MEMBER: &str = "member";
/// Clients must never meet a revision that they have seen. It grows by one more for each millisecond of the snapshot's
/// age, which also keeps a second restore of one snapshot ahead of the first.
const REVISION_BUMP: u128 = 1_000_000_000;

/// Where `etcdutl` comes from.
pub enum Tool {
    /// This image, or else that of etcd's manifest.
    Image(Option<String>),
    /// A program on the host.
    Binary(String),
}

/// A complete data folder that is not in use yet. Dropped, it is deleted.
pub struct Staged {
    data_dir: PathBuf,
    folder: PathBuf,
}

/// Makes the data of the member that `etcd` describes.
pub async fn stage(
    snapshot: &Snapshot,
    etcd: &Manifest,
    tool: &Tool,
    runtime: &Runtime,
    report: &dyn Report,
) -> Result<Staged> {
    let data_dir = PathBuf::from(Seat::of(etcd).data_dir);
    files::make_dir(&data_dir, 0o700)?;
    let staged = Staged { folder: data_dir.join(STAGING), data_dir };
    files::make_private_dir(&staged.folder)?;
    files::empty_dir(&staged.folder)?;
    let (database, folder) = (staged.folder.join("snapshot.db"), staged.folder.display());
    snapshot.extract_database(&database)?;

    let own = |flag| format!("--{flag}={}", etcd.flag(flag).unwrap_or_default());
    let age = Timestamp::now().duration_since(snapshot.created()).unsigned_abs().as_millis();
    let arguments = [
        "snapshot".to_owned(),
        "restore".to_owned(),
        database.display().to_string(),
        format!("--data-dir={folder}/data"),
        own("name"),
        own("initial-cluster"),
        own("initial-advertise-peer-urls"),
        // The cluster's id comes from it. With the old id, an old member that came back would be taken for a peer.
        format!("--initial-cluster-token=restored-{}", u64::from_le_bytes(pki::random()?)),
        format!("--bump-revision={}", REVISION_BUMP + age),
        "--mark-compacted".to_owned(),
    ];
    let _busy = report.busy("Restoring etcd's data");
    match tool {
        Tool::Binary(program) => drop(host::command::output(program, &arguments.each_ref().map(String::as_str))?),
        Tool::Image(image) => {
            let image = image.as_deref().unwrap_or(etcd.image());
            in_image(image, &arguments, &staged.folder, runtime, report).await?;
        }
    }
    if !files::exists(staged.member().join("snap/db"))? {
        return Err(Failure::new("the restoring program succeeded, but made no data folder"));
    }
    Ok(staged)
}

async fn in_image(image: &str, arguments: &[String], folder: &Path, runtime: &Runtime, report: &dyn Report) -> Result {
    let pull = Pull { runtime, policy: PullPolicy::IfNotPresent, serial: true, tag: "[restore]", report };
    pull.all(&[image.to_owned()]).await.pop().map_or(Ok(()), Err)?;
    let systemd_cgroups = match runtime.status().await?.cgroup_driver {
        Some(driver) => driver == "systemd",
        None => ops::kubelet::config().map_or(true, |config| config["cgroupDriver"] == "systemd"),
    };
    let mut failure = Failure::new(format!("neither etcdutl nor etcdctl starts in {image}"));
    // 3.5's images have only etcdctl, and 3.6's etcdctl no longer restores.
    for program in ["etcdutl", "etcdctl"] {
        let command = &[&[program.to_owned()], arguments].concat();
        match runtime.run_job(&Job { name: "restore", image, command, folder, systemd_cgroups }).await {
            Ok(ended) if ended.exit_code == Some(0) => return Ok(()),
            Ok(ended) => {
                let said = logs::cause(&ended.log_tail(200)?).unwrap_or(ended.reason);
                return Err(Failure::new(format!("{program} could not restore the snapshot"))
                    .line(format!("its log ends: {said}")));
            }
            Err(error) => failure = failure.line(logs::shorten(&error.to_string())),
        }
    }
    Err(failure.line("--etcd-image names another image, and --etcd-binary a program on this host"))
}

impl Staged {
    /// Moves the old data aside, and this into its place. etcd must not be running, or able to start.
    pub fn put_in_place(self, report: &dyn Report) -> Result {
        let current = self.data_dir.join(MEMBER);
        if files::exists(&current)? {
            let label = format!("before-restore-{}", Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
            // Beside the data folder it outlasts a reset, but a rename cannot leave a disk.
            let mut aside = self.data_dir.with_added_extension(&label);
            if files::make_dir(&aside, 0o700).and_then(|_| files::rename(&current, aside.join(MEMBER))).is_err() {
                files::remove(&aside).ok();
                aside = self.data_dir.join(&label);
                files::rename(&current, aside.join(MEMBER))?;
            }
            report.say(&format!("[restore] The old data is now in {}", aside.display()));
        }
        Ok(files::rename(self.member(), current)?)
    }

    fn member(&self) -> PathBuf {
        self.folder.join("data").join(MEMBER)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        // It holds nothing but copies, and the next restore clears what is left.
        files::empty_dir(&self.folder).and_then(|_| files::remove(&self.folder)).ok();
    }
}
