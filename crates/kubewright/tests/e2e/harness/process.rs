//! Processes that a test watches.

use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

/// How a process ended.
pub struct Outcome {
    what: String,
    /// The exit code, or 128 plus the signal that ended it.
    pub status: i32,
    /// All of its standard output.
    pub stdout: String,
    /// All of its standard error.
    pub stderr: String,
    /// From its start until it was seen to end.
    pub elapsed: Duration,
}

impl Outcome {
    /// Whether it succeeded.
    pub fn ok(&self) -> bool {
        self.status == 0
    }

    /// Fails the test unless it succeeded. Returns its output without the final line breaks.
    #[track_caller]
    pub fn success(&self) -> String {
        assert!(self.ok(), "{self}");
        self.stdout.trim_end_matches('\n').into()
    }

    /// Fails the test unless it failed and said `text` on standard error.
    #[track_caller]
    pub fn failure(&self, text: &str) {
        assert!(!self.ok() && self.stderr.contains(text), "expected a failure that says {text:?}\n{self}");
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { what, status, stdout, stderr, elapsed } = self;
        write!(f, "{what}\nexit status {status} after {elapsed:.1?}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

#[derive(Clone, Copy)]
enum Stream {
    Out,
    Err,
}

/// A process whose output can be read as it comes. One on a host that is never waited for ends with its lab.
pub struct Running {
    child: Child,
    start: Instant,
    lines: Receiver<(Stream, String)>,
    so_far: Outcome,
    killer: Option<Command>,
}

impl Running {
    /// Starts a command on the machine, in a process group of its own as a shell would.
    pub fn on_the_machine(mut command: Command) -> Self {
        command.process_group(0);
        Self::start(format!("{command:?}"), command, "", None)
    }

    /// Starts a command whose first line of output is the argument that `killer` needs.
    pub(super) fn on_a_host(what: String, command: Command, input: &str, killer: Command) -> Self {
        Self::start(what, command, input, Some(killer))
    }

    fn start(what: String, mut command: Command, input: &str, mut killer: Option<Command>) -> Self {
        let start = Instant::now();
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_owned());
        thread::spawn(move || stdin.write_all(input.as_bytes()));
        let (sender, lines) = mpsc::channel();
        forward(child.stderr.take().unwrap(), Stream::Err, sender.clone());
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        if let Some(killer) = &mut killer {
            let mut id = String::new();
            stdout.read_line(&mut id).unwrap();
            killer.arg(id.trim());
        }
        forward(stdout, Stream::Out, sender);
        let so_far = Outcome { what, status: 0, stdout: String::new(), stderr: String::new(), elapsed: Duration::ZERO };
        Self { child, start, lines, so_far, killer }
    }

    /// The machine's id of the process and, for one on the machine, of its group.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The next line on either stream. There is none after the end of the output, or when `timeout` has passed.
    pub fn next_line(&mut self, timeout: Duration) -> Option<String> {
        let (stream, line) = self.lines.recv_timeout(timeout).ok()?;
        match stream {
            Stream::Out => self.so_far.stdout.push_str(&line),
            Stream::Err => self.so_far.stderr.push_str(&line),
        }
        Some(line.trim_end_matches('\n').into())
    }

    /// Reads on to the next line that holds `text`, and fails the test if none comes in time.
    #[track_caller]
    pub fn wait_for_line(&mut self, text: &str, timeout: Duration) -> String {
        let deadline = Instant::now() + timeout;
        while let Some(line) = self.next_line(deadline.saturating_duration_since(Instant::now())) {
            if line.contains(text) {
                return line;
            }
        }
        let Outcome { what, stdout, stderr, .. } = &self.so_far;
        panic!("{what}\nprinted no line with {text:?} in {timeout:?}\n--- stdout\n{stdout}--- stderr\n{stderr}");
    }

    /// Whether it has not ended yet.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for the end of the process and of its output.
    pub fn wait(mut self) -> Outcome {
        while self.next_line(Duration::MAX).is_some() {}
        let status = self.child.wait().unwrap();
        let status = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap();
        Outcome { status, elapsed: self.start.elapsed(), ..self.so_far }
    }

    /// Sends SIGKILL, on a host to the script's whole process group. The status is 137 unless it had ended before.
    pub fn kill(mut self) -> Outcome {
        if self.is_running() {
            match &mut self.killer {
                // This fails if the script has just ended.
                Some(killer) => drop(killer.output().unwrap()),
                None => self.child.kill().unwrap(),
            }
        }
        self.wait()
    }
}

fn forward(pipe: impl Read + Send + 'static, stream: Stream, lines: Sender<(Stream, String)>) {
    thread::spawn(move || {
        let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
        while pipe.read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            // Reading goes on when nobody listens, or the process would die of a broken pipe.
            lines.send((stream, String::from_utf8_lossy(&line).into_owned())).ok();
            line.clear();
        }
    });
}
