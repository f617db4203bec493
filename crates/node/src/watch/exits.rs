//! Telling a component that can never start from one that exits while a slow host catches up.

use std::path::PathBuf;

use host::cri::Container;

use crate::logs;

/// The kubelet restarts a container at once the first time, so a second exit shows a loop within seconds.
const CRASH_LOOP: usize = 2;
/// What a process exits with when the kubelet stops it, as for a probe that it was too slow to answer.
const STOPPED: [i32; 3] = [0, 128 + 9, 128 + 15];

/// The exits of one component, oldest first.
#[derive(Default)]
pub struct Exits(Vec<Exit>);

pub struct Exit {
    id: String,
    /// The line of its log that most likely gives the cause.
    pub words: String,
    pub log_path: PathBuf,
    /// Whether a later start may well succeed.
    is_transient: bool,
}

impl Exits {
    /// Records an exit, once. `port_is_held` says that the container of an earlier manifest still runs.
    pub fn note(&mut self, container: &Container, port_is_held: bool, words: impl FnOnce() -> Option<String>) {
        if self.0.iter().any(|exit| exit.id == container.id) {
            return;
        }
        let code = container.exit_code.unwrap_or(-1);
        let words = words().unwrap_or_else(|| format!("(empty; exit status {code})"));
        let was_stopped = STOPPED.contains(&code) && container.reason != "OOMKilled";
        let is_transient = was_stopped || port_is_held || logs::is_transient(&words);
        self.0.push(Exit { id: container.id.clone(), words, log_path: container.log_path.clone(), is_transient });
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The last exit, if the component keeps exiting for a cause that waiting does not cure.
    pub fn crash_loop(&self) -> Option<&Exit> {
        self.0.last_chunk::<CRASH_LOOP>().filter(|last| last.iter().all(|exit| !exit.is_transient))?.last()
    }

    /// Finishes a sentence that starts with the component's name.
    pub fn summary(&self) -> Option<String> {
        Some(format!("has exited; its log ends: {}", self.0.last()?.words))
    }
}

#[cfg(test)]
pub mod tests {
    use host::cri::{ContainerState, PodSandbox};

    use super::*;

    pub fn exited(id: usize, code: i32, reason: &str) -> Container {
        let text = String::new;
        Container {
            id: id.to_string(),
            name: text(),
            pod: PodSandbox {
                id: text(),
                name: text(),
                namespace: text(),
                uid: text(),
                ready: true,
                annotations: Default::default(),
            },
            image: text(),
            state: ContainerState::Exited,
            attempt: 0,
            exit_code: Some(code),
            reason: reason.into(),
            message: text(),
            created_at: Default::default(),
            started_at: None,
            finished_at: None,
            log_path: Default::default(),
        }
    }

    #[test]
    fn only_two_exits_in_a_row_that_waiting_cannot_cure_are_a_crash_loop() {
        let flag = (1, "Error", false, "unknown flag: --x");
        let late = (255, "Error", false, "context deadline exceeded");
        let (killed, starved) = ((137, "Error", false, "serving"), (137, "OOMKilled", false, "serving"));
        let blocked = (1, "Error", true, "bind: address already in use");
        for (history, is_loop) in [
            (&[flag][..], false),
            (&[flag, flag], true),
            (&[late, late, late, late], false),
            (&[flag, late, flag], false),
            (&[late, flag, flag], true),
            (&[killed, killed], false),
            (&[starved, starved], true),
            (&[blocked, blocked], false),
        ] {
            let mut exits = Exits::default();
            for (id, (code, reason, held, words)) in history.iter().enumerate().flat_map(|exit| [exit; 2]) {
                exits.note(&exited(id, *code, reason), *held, || Some((*words).into()));
            }
            assert_eq!((exits.count(), exits.crash_loop().is_some()), (history.len(), is_loop), "{history:?}");
            assert!(exits.summary().unwrap().ends_with(history.last().unwrap().3));
        }
    }
}
