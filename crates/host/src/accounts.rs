//! Users and groups, through the host's own programs: a static binary cannot ask its name service.

use std::path::Path;

use crate::{Result, command};

/// The owner of a file, as `user:group`.
pub fn owner(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref().to_string_lossy();
    command::output("stat", &["-L", "-c", "%U:%G", "--", &path]).map(|text| text.trim().to_owned())
}

/// Gives a directory to the user and group called `name`. Both are made if need be, with no login.
pub fn give_to_system_user(directory: &str, name: &str) -> Result<()> {
    if command::output("getent", &["group", name]).is_err() {
        command::output("groupadd", &["--system", name])?;
    }
    if command::output("getent", &["passwd", name]).is_err() {
        let flags =
            ["--system", "--no-create-home", "--home-dir=/nonexistent", "--shell=/sbin/nologin", "--gid", name, name];
        command::output("useradd", &flags)?;
    }
    command::output("chown", &["--", &format!("{name}:{name}"), directory]).map(drop)
}
