//! Where a snapshot goes: a file, which appears whole or not at all, or a stream.

use std::{
    fs::{File, OpenOptions, Permissions},
    io::{self, IsTerminal, Write},
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use age::stream::StreamWriter;
use host::files::{PRIVATE, Pending};
use node::{Failure, Result};

const STANDARD_OUTPUT: [&str; 4] = ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"];

/// A destination that is being written.
pub struct Output {
    path: PathBuf,
    is_file: bool,
    writer: Writer,
}

enum Writer {
    Plain(Sink),
    Encrypted(Box<StreamWriter<Sink>>),
}

enum Sink {
    File(Pending),
    Stream(File),
}

impl Output {
    /// A file with mode 0600.
    pub fn file(path: &Path) -> Result<Self> {
        Ok(Self {
            path: path.into(),
            is_file: true,
            writer: Writer::Plain(Sink::File(Pending::create(path, PRIVATE)?)),
        })
    }

    /// What a user named: a file, a pipe, a device, or `-` for standard output.
    pub fn named(name: &str) -> Result<Self> {
        Self::check_name(name)?;
        let path = Path::new(name);
        let is_stream = path.metadata().is_ok_and(|it| it.file_type().is_fifo() || it.file_type().is_char_device());
        let (path, opened) = if STANDARD_OUTPUT.contains(&name) {
            (Path::new("standard output"), io::stdout().as_fd().try_clone_to_owned().map(File::from))
        } else if is_stream {
            (path, OpenOptions::new().write(true).open(path))
        } else {
            return Self::file(path);
        };
        let stream = opened.map_err(unwritable(path))?;
        if stream.is_terminal() {
            return Err(Failure::new(format!(
                "{} is a terminal, and a snapshot holds the cluster's keys",
                path.display()
            ))
            .line("name a file, or send the output to a pipe"));
        } else if is_regular(&stream) {
            // The shell created the redirected file with the user's umask.
            stream.set_permissions(Permissions::from_mode(PRIVATE)).map_err(unwritable(path))?;
        }
        Ok(Self::stream(path, stream))
    }

    /// A file that is open already. `name` is for messages.
    pub fn stream(name: &Path, stream: File) -> Self {
        Self { path: name.into(), is_file: false, writer: Writer::Plain(Sink::Stream(stream)) }
    }

    /// Encrypts all that follows to these age public keys, if there are any.
    pub fn encrypted_to(self, recipients: &[String]) -> Result<Self> {
        let keys = recipients.iter().map(|text| config::age_recipient(text)).collect::<Result<Vec<_>, _>>()?;
        let writer = match self.writer {
            Writer::Plain(sink) if !keys.is_empty() => {
                let encryptor = age::Encryptor::with_recipients(keys.iter().map(AsRef::as_ref))?;
                Writer::Encrypted(Box::new(encryptor.wrap_output(sink)?))
            }
            other => other,
        };
        Ok(Self { writer, ..self })
    }

    /// Refuses a remote location. `s3://bucket/x` and `host:/x` are valid local paths too, and nobody means them so.
    pub fn check_name(name: &str) -> Result {
        let Some((first, rest)) = name.split_once('/') else { return Ok(()) };
        if first.contains(':') && (rest.starts_with('/') || !Path::new(first).is_dir()) {
            // The rest of a URL may hold a password.
            let place = first.split(':').next().unwrap_or_default();
            return Err(Failure::new(format!("\"{place}:\" names a remote location, and only s3:// is known"))
                .line("'etcd snapshot save -' writes to standard output, for a program that uploads it")
                .line("for a local path, start the name with ./"));
        }
        Ok(())
    }

    /// Its name in messages.
    pub fn name(&self) -> String {
        self.path.display().to_string()
    }

    /// The path of the file that it will become, unless it is a stream.
    pub fn path(&self) -> Option<&Path> {
        self.is_file.then_some(&self.path)
    }

    /// Adds to the content.
    pub fn append(&mut self, content: &[u8]) -> Result {
        let written = match &mut self.writer {
            Writer::Plain(sink) => sink.write_all(content),
            Writer::Encrypted(writer) => writer.write_all(content),
        };
        written.map_err(unwritable(&self.path))
    }

    /// Ends it, durably where it is on a disk.
    pub fn commit(self) -> Result {
        let sink = match self.writer {
            Writer::Plain(sink) => sink,
            Writer::Encrypted(writer) => writer.finish().map_err(unwritable(&self.path))?,
        };
        match sink {
            Sink::File(file) => Ok(file.commit()?),
            Sink::Stream(stream) if is_regular(&stream) => stream.sync_all().map_err(unwritable(&self.path)),
            Sink::Stream(_) => Ok(()),
        }
    }
}

impl Write for Sink {
    fn write(&mut self, content: &[u8]) -> io::Result<usize> {
        match self {
            Self::File(file) => match file.append(content) {
                Err(host::Error::Io { cause, .. }) => Err(cause),
                other => other.map(|()| content.len()).map_err(io::Error::other),
            },
            Self::Stream(stream) => stream.write(content),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn is_regular(stream: &File) -> bool {
    stream.metadata().is_ok_and(|found| found.is_file())
}

fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> Failure {
    move |error| Failure::new(format!("could not write to {}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::{io::Read, os::fd::AsRawFd};

    use super::*;

    #[test]
    fn a_remote_location_is_refused() {
        for name in ["s3://bucket/x.tar", "https://user:hunter2@host/x", "backup:/srv/x.tar", "remote:bucket/x.tar"] {
            let failure = Output::named(name).err().unwrap().to_string();
            assert!(failure.contains("remote location") && !failure.contains("hunter2"), "{failure}");
        }
        for name in ["12:00.tar", "./s3://x", "/backup/12:00/x.tar"] {
            assert_eq!(Output::check_name(name), Ok(()));
        }
    }

    #[test]
    fn a_pipe_gets_the_bytes_and_is_not_replaced() {
        let (mut reader, writer) = io::pipe().unwrap();
        let mut output = Output::named(&format!("/proc/self/fd/{}", writer.as_raw_fd())).unwrap();
        assert_eq!(output.path(), None);
        output.append(b"abc").unwrap();
        output.commit().unwrap();
        drop(writer);
        let mut received = String::new();
        reader.read_to_string(&mut received).unwrap();
        assert_eq!(received, "abc");
    }
}
