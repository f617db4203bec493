//! What `init` and `join` share: the reporter, where files go, and whether this is a dry run.

use std::{rc::Rc, time::Duration};

use config::{Documents, Kind, Timeouts, yaml};
use host::files::{self, Changed};
use node::{
    Report, Result,
    engine::{self, HostFiles, LocalNode, Service},
};
use render::{Node, paths, pods::Component};
use serde_json::Value;

use crate::{Program, Run};

pub struct RunContext {
    pub program: Program,
    pub report: Rc<dyn Report>,
    pub documents: Documents,
    pub node: Node,
    pub timeouts: Timeouts,
    /// Whether one phase runs by itself.
    pub alone: bool,
    /// Whether this run resumes a killed or failed one, whose files and listening ports may still be there.
    pub resuming: bool,
    /// In a dry run, the directory that takes every file.
    rehearsal: Option<String>,
}

impl RunContext {
    /// `dry_run` names the workflow if this is one.
    pub fn new(run: &Run, node: Node, timeouts: Timeouts, dry_run: Option<&str>) -> Result<Self> {
        Ok(Self {
            program: run.program,
            report: run.report.clone(),
            documents: run.documents.clone(),
            node: render::Node { start_timeout: timeouts.control_plane_component_health_check, ..node },
            timeouts,
            alone: run.phase.is_some(),
            resuming: false,
            rehearsal: dry_run.map(rehearsal_directory).transpose()?,
        })
    }

    pub fn say(&self, line: impl AsRef<str>) {
        self.report.say(line.as_ref());
    }

    pub fn is_dry_run(&self) -> bool {
        self.rehearsal.is_some()
    }

    /// How long an API request may be repeated.
    pub fn patience(&self) -> Duration {
        self.timeouts.kubernetes_api_call.as_std()
    }

    /// Where files that belong in `directory` go in this run.
    pub fn directory<'a>(&'a self, directory: &'a str) -> &'a str {
        self.rehearsal.as_deref().unwrap_or(directory)
    }

    /// Where the file that belongs at `path` goes in this run.
    pub fn file(&self, path: &str) -> String {
        let (directory, name) = path.rsplit_once('/').unwrap_or((".", path));
        format!("{}/{name}", self.directory(directory))
    }

    /// As [`RunContext::file`], keeping the layout inside the cluster's certificates directory.
    pub fn certificate_file(&self, cluster: &config::ClusterConfiguration, path: &str) -> String {
        match (&self.rehearsal, path.strip_prefix(&paths::join(&cluster.certificates_dir, ""))) {
            (Some(directory), Some(inside)) => paths::join(directory, inside),
            _ => self.file(path),
        }
    }

    /// Writes a file that holds no secret. A dry run shows it too.
    pub fn write(&self, path: &str, content: &str, mode: u32) -> Result<Changed> {
        if self.is_dry_run() {
            self.say(format!("[dryrun] Would write file {path:?} with content:\n{}", content.trim_end()));
        }
        Ok(files::write(self.file(path), content, mode)?)
    }

    /// Calls `write`, and records `render` as the service's, so that later commands can tell hand edits from it.
    pub fn record<T>(&self, service: Service, render: &Value, write: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.is_dry_run() { write() } else { engine::record_render(&HostFiles, service, render, write) }
    }

    /// This host as the engine sees it. `cluster` is the configuration to bring it to.
    pub fn local_node<'a>(
        &'a self,
        cluster: Option<&'a config::ClusterConfiguration>,
        kubeconfig: &'a str,
    ) -> LocalNode<'a> {
        LocalNode::new(&self.node, cluster, kubeconfig, self.timeouts, &*self.report)
    }

    /// In a dry run, says what would be done and returns true.
    pub fn only_would(&self, action: &str) -> bool {
        if self.is_dry_run() {
            self.say(format!("[dryrun] Would {action}"));
        }
        self.is_dry_run()
    }

    /// In a dry run, shows the objects that would be stored and returns true.
    pub fn only_would_store(&self, objects: &[Value]) -> bool {
        for object in objects.iter().filter(|_| self.is_dry_run()) {
            let text =
                if object["kind"] == "Secret" { String::new() } else { format!(":\n{}", yaml::to_string(object)) };
            self.only_would(&format!("create or update {}{}", cluster::ObjectRef::of(object), text.trim_end()));
        }
        self.is_dry_run()
    }

    /// Says where the configuration gives the flag that a component's log line is about.
    pub fn blame(&self, component: Component, log_line: &str) -> Option<String> {
        let field = match component {
            Component::Etcd => "etcd.local.extraArgs",
            Component::ApiServer => "apiServer.extraArgs",
            Component::ControllerManager => "controllerManager.extraArgs",
            Component::Scheduler => "scheduler.extraArgs",
        };
        let words = log_line.split(|c: char| !c.is_alphanumeric() && c != '-');
        let flags: Vec<_> =
            words.filter(|word| word.starts_with('-')).map(|word| word.trim_start_matches('-')).collect();
        let arguments = self.documents.get(Kind::Cluster, field)?.as_array()?;
        let index = arguments.iter().position(|arg| arg["name"].as_str().is_some_and(|name| flags.contains(&name)))?;
        let origin = self.documents.origin(Kind::Cluster, &format!("{field}[{index}]"))?;
        Some(format!("that flag comes from {field} in {origin}"))
    }
}

fn rehearsal_directory(workflow: &str) -> Result<String> {
    let chosen = std::env::var(format!("KUBEADM_{}_DRYRUN_DIR", workflow.to_uppercase())).ok();
    let parent = chosen.filter(|directory| !directory.is_empty()).unwrap_or_else(|| paths::TMP_DIR.to_owned());
    let directory = format!("{parent}/kubeadm-{workflow}-dryrun{}", u32::from_le_bytes(pki::random()?));
    files::make_dir(&directory, 0o700)?;
    Ok(directory)
}
