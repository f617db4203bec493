//! Backups: etcd's database by itself, or in one file with all that a control plane needs to serve it again.

mod database;

use std::path::Path;

use host::files::{PRIVATE, Pending};

use crate::{Result, etcd::Seat};

/// Saves a verified snapshot of this host's member, in etcd's own format.
pub async fn save_etcd(seat: &Seat, path: &Path) -> Result {
    let download = seat.client()?.snapshot(seat.endpoints.first().map_or("", String::as_str)).await?;
    let mut file = Pending::create(path, PRIVATE)?;
    database::receive(download, &mut file).await?;
    Ok(file.commit()?)
}
