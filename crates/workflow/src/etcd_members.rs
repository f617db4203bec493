//! `etcd members`: who is in etcd, and how they are.

use cluster::etcd::{Etcd, Health};
use config::ExternalEtcd;
use ops::{Failure, Result, etcd::Seat, pods::Manifest};
use render::pods::Component;

/// The etcd that this control plane uses.
pub(crate) struct Reach {
    pub etcd: Etcd,
    pub endpoints: Vec<String>,
    /// This host's place in it, unless it is external.
    pub seat: Option<Seat>,
}

/// Every member with its health. It needs no API server, and no quorum.
pub async fn list() -> Result<Vec<Health>> {
    let reach = Reach::from_this_host()?;
    let mut members = reach.etcd.health(&reach.endpoints).await?;
    members.sort_by_key(|health| health.member.label());
    Ok(members)
}

impl Reach {
    pub fn from_this_host() -> Result<Self> {
        if let Some(seat) = Seat::on_this_host()? {
            let remembered = ops::balancer::Members::load().unwrap_or_default();
            let mut endpoints = seat.endpoints.clone();
            endpoints.extend(remembered.addresses().map(|server| render::pods::etcd_client_url(server.ip())));
            return Ok(Self { etcd: seat.client()?, endpoints, seat: Some(seat) });
        }
        let elsewhere = || Failure::new("this host is not a control plane").line("run the command on one that is");
        let api_server = Manifest::read(Component::ApiServer)?.ok_or_else(elsewhere)?;
        let flag = |name| api_server.flag(name).unwrap_or_default().to_owned();
        let external = ExternalEtcd {
            endpoints: flag("etcd-servers").split(',').map(str::to_owned).collect(),
            ca_file: flag("etcd-cafile"),
            cert_file: flag("etcd-certfile"),
            key_file: flag("etcd-keyfile"),
        };
        Ok(Self { etcd: ops::etcd::external_client(&external)?, endpoints: external.endpoints, seat: None })
    }
}
