//! Standard input and output. Each has a thread, so that neither a busy host nor a dead link holds up the other.

use std::{
    io::{self, BufRead, Read, Write},
    path::{Component, Path, PathBuf},
    sync::mpsc as sync,
    thread,
};

use host::files::{self, Pending};
use node::{Failure, Report, Result};
use rustix::event::{PollFd, PollFlags, poll};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::protocol::{Call, Hello, Reply, Request, SILENCE};

/// Holds the uploads of the run that has the lock.
pub const UPLOADS: &str = "/var/cache/kubewright";

#[derive(Clone)]
pub struct Connection(sync::Sender<(u64, Reply)>);

/// The way back to whoever made one call.
pub struct Caller {
    id: u64,
    connection: Connection,
}

impl Connection {
    /// The receiver ends with the connection.
    pub fn open(hello: &Hello) -> Result<(Self, mpsc::UnboundedReceiver<Call>)> {
        writeln!(io::stdout(), "{}", serde_json::to_string(hello)?)?;
        let ((replies, to_write), (calls, received)) = (sync::channel(), mpsc::unbounded_channel());
        let write = |reply: (u64, Reply)| writeln!(io::stdout(), "{}", serde_json::json!(reply));
        thread::Builder::new().spawn(move || to_write.into_iter().try_for_each(write))?;
        let connection = Self(replies);
        let reader = connection.clone();
        thread::Builder::new().spawn(move || reader.read(&calls))?;
        Ok((connection, received))
    }

    pub fn caller(&self, id: u64) -> Caller {
        Caller { id, connection: self.clone() }
    }

    fn read(&self, calls: &mpsc::UnboundedSender<Call>) -> Option<()> {
        let mut input = io::BufReader::with_capacity(1 << 18, Input);
        loop {
            let mut line = String::new();
            input.read_line(&mut line).ok().filter(|length| *length > 0)?;
            // An empty line is a heartbeat.
            if line.trim().is_empty() {
                continue;
            }
            let call: Call = serde_json::from_str(&line).ok()?;
            if let Request::Upload { name, size } = &call.request {
                let mut content = input.by_ref().take(*size);
                if let Err(failure) = store(UPLOADS.as_ref(), name, &mut content) {
                    io::copy(&mut content, &mut io::sink()).ok()?;
                    self.caller(call.id).done(Err(failure));
                    continue;
                }
            }
            calls.send(call).ok()?;
        }
    }
}

/// Where the upload of this name is.
pub fn upload(name: &str) -> PathBuf {
    Path::new(UPLOADS).join(name)
}

/// An upload may be a decrypted snapshot. A program gets its mode when it is installed.
fn store(directory: &Path, name: &str, content: &mut io::Take<impl BufRead>) -> Result {
    if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
        return Err(Failure::new(format!("{name:?} cannot be the name of an upload")));
    }
    files::make_dir(directory, 0o700)?;
    let mut file = Pending::create(directory.join(name), files::PRIVATE)?;
    while content.limit() > 0 {
        let piece = content.fill_buf()?;
        let length = piece.len();
        if length == 0 {
            return Err(Failure::new(format!("{name} was cut short")));
        }
        file.append(piece)?;
        content.consume(length);
    }
    Ok(file.commit()?)
}

/// Standard input, which ends after a long silence: sshd may take hours to notice that a workstation is gone.
struct Input;

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (input, limit) = (io::stdin(), SILENCE.try_into().ok());
        match poll(&mut [PollFd::new(&input, PollFlags::IN)], limit.as_ref())? {
            0 => Ok(0),
            _ => Ok(rustix::io::read(&input, buffer)?),
        }
    }
}

impl Caller {
    pub fn done(&self, result: Result<Value>) {
        self.send(Reply::Done(result.map_err(|failure| failure.to_string())));
    }

    fn send(&self, reply: Reply) {
        self.connection.0.send((self.id, reply)).ok();
    }
}

impl Report for Caller {
    fn say(&self, line: &str) {
        self.send(Reply::Progress(line.to_owned()));
    }

    fn warn(&self, line: &str) {
        self.send(Reply::Notice(line.to_owned()));
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn an_upload_is_private_and_whole_or_absent() {
        let directory = tempfile::tempdir().unwrap();
        let (path, send) =
            (directory.path().join("snapshot"), |size| store(directory.path(), "snapshot", &mut b"keys".take(size)));
        assert_eq!((send(5), path.exists()), (Err(Failure::new("snapshot was cut short")), false));
        send(4).unwrap();
        assert_eq!(
            (files::read(&path).unwrap(), path.metadata().unwrap().permissions().mode() & 0o777),
            (b"keys".into(), 0o600)
        );
    }
}
