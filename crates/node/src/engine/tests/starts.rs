//! Whether a file has changed since a program read it.

use jiff::Timestamp;

use super::fake::Fake;
use crate::engine::{File, Instance, Starts};

const NOW: i64 = 100;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn run(started: i64) -> Instance {
    Instance { id: started.to_string(), started: at(started) }
}

fn file(content: &str, changed: i64) -> File {
    File { content: content.into(), mode: 0o600, changed: at(changed) }
}

#[test]
fn digests_decide_where_there_are_any_and_times_elsewhere() {
    // Each look is the start of the run, the file's content and ctime, and whether a restart is due.
    for (name, looks) in [
        ("untouched", &[(10, "a", 5, false), (10, "a", 5, false)][..]),
        ("chmod", &[(10, "a", 5, false), (10, "a", 20, false)]),
        ("replaced", &[(10, "a", 5, false), (10, "b", 20, true), (10, "b", 20, true)]),
        ("replaced after the clock went back", &[(10, "a", 5, false), (10, "b", 7, true)]),
        ("replaced and put back", &[(10, "a", 5, false), (10, "b", 20, true), (10, "a", 30, false)]),
        ("replaced and restarted", &[(10, "a", 5, false), (10, "b", 20, true), (30, "b", 20, false)]),
        ("replaced before the first look", &[(10, "b", 20, true), (10, "b", 20, true), (30, "b", 20, false)]),
        ("put back after a restart", &[(10, "a", 5, false), (30, "a", 40, true)]),
        ("written in the future", &[(10, "a", NOW + 1, false), (10, "b", NOW + 2, true)]),
    ] {
        let disk = Fake::default();
        for (index, &(started, content, changed, expected)) in looks.iter().enumerate() {
            let mut starts = Starts::load(&disk).unwrap();
            let found = starts.has_changed("program", &run(started), "/file", &file(content, changed), at(NOW));
            assert_eq!(found, expected, "{name}, look {index}");
            starts.store(&disk);
        }
    }
}

#[test]
fn a_reload_counts_for_one_program_and_one_file() {
    let (mut starts, new) = (Starts::default(), file("b", 20));
    starts.note_reload("server", &run(10), "/file", &new);
    let found = [("server", "/file"), ("server", "/other"), ("client", "/file")]
        .map(|(program, path)| starts.has_changed(program, &run(10), path, &new, at(NOW)));
    assert_eq!(found, [false, true, true]);
}

#[test]
fn a_damaged_file_leaves_the_times_to_decide() {
    let disk = Fake::default();
    Starts::default().store(&disk);
    let path = disk.0.borrow().disk.keys().next().unwrap().clone();
    disk.put(&path, "{");
    assert!(Starts::load(&disk).unwrap().has_changed("program", &run(10), "/file", &file("a", 20), at(NOW)));
}
