//! Finding the line of a log that says why a program gave up.

const LONGEST: usize = 700;

/// Signs of a line that gives the cause, strongest first. A bad flag is reported before or after a page of usage.
const SIGNS: [fn(&str) -> bool; 3] = [
    |line| line.contains("unknown flag") || line.starts_with("flag provided but not defined"),
    |line| {
        let starts = ["Error:", "error:", "panic:", "invalid value", "invalid boolean"];
        let holds = ["\"command failed\"", r#""level":"fatal""#, r#""level":"panic""#, "failed to verify flags"];
        starts.iter().any(|text| line.starts_with(text)) || holds.iter().any(|text| line.contains(text))
    },
    |line| line.strip_prefix(['E', 'F']).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit())),
];

/// The last line with the strongest sign of being the cause, or else the last line.
pub fn cause(lines: &[String]) -> Option<String> {
    let last = |sign: fn(&str) -> bool| lines.iter().rfind(|line| sign(line));
    SIGNS.into_iter().find_map(last).or_else(|| last(|line| !line.trim().is_empty())).map(|line| shorten(line))
}

/// Whether a line blames something that is late or not up yet, which a slow host gets over by itself.
pub fn is_transient(line: &str) -> bool {
    const LATE: [&str; 16] = [
        "deadline exceeded",
        "deadlineexceeded",
        "context canceled",
        "timed out",
        "i/o timeout",
        "handshake timeout",
        "client.timeout",
        "connection refused",
        "connection reset",
        "leaderelection lost",
        "lost leader",
        "poststarthook",
        "etcdserver: ",
        "unable to handle the request",
        // An API server starts serving before it has created the default RBAC roles.
        "is forbidden",
        // containerd is still at work on a request that the kubelet gave up on.
        "failed to reserve",
    ];
    let line = line.to_lowercase();
    LATE.iter().any(|sign| line.contains(sign))
}

/// Shortens a log line for quoting in a message.
pub fn shorten(line: &str) -> String {
    let line = line.split(r#","stacktrace":"#).next().unwrap_or(line);
    line.trim().chars().filter(|c| !c.is_control()).take(LONGEST).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_lateness_is_transient() {
        for (line, transient) in [
            ("F0101 Error creating leases: error creating storage factory: context deadline exceeded", true),
            (r#"F0101 PostStartHook "rbac/bootstrap-roles" failed: unable to initialize roles"#, true),
            ("E0101 Leaderelection lost", true),
            ("Error syncing pod: rpc error: code = DeadlineExceeded", true),
            ("Error: unknown flag: --request-timeout-x", false),
            (r#""command failed" err="open /etc/audit.yaml: no such file or directory""#, false),
        ] {
            assert_eq!(super::is_transient(line), transient, "{line}");
        }
    }

    #[test]
    fn picks_the_cause() {
        for (log, wanted) in [
            ("flag provided but not defined: -x\nUsage:\n  etcd [flags]", Some("flag provided but not defined: -x")),
            ("E0101 noise\nError: unknown flag: --x\nkubelet.service: Failed", Some("Error: unknown flag: --x")),
            ("E0101 \"command failed\" err=a\nE0101 later noise", Some("E0101 \"command failed\" err=a")),
            (r#"{"level":"fatal","error":"a","stacktrace":"long"}"#, Some(r#"{"level":"fatal","error":"a""#)),
            ("I0101 fine\nF0101 bad\nEvery goroutine", Some("F0101 bad")),
            ("first\nlast\n ", Some("last")),
            ("", None),
        ] {
            let lines: Vec<_> = log.lines().map(str::to_owned).collect();
            assert_eq!(super::cause(&lines).as_deref(), wanted);
        }
    }
}
