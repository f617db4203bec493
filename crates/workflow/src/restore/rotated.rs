//! Restoring a snapshot from before a rotation. The host's present keys stay, since its nodes and pods depend on them.

use config::{ClusterConfiguration, yaml};
use features::{
    rotation::{Local, encryption},
    snapshot::Snapshot,
};
use host::files;
use node::{Result, manifest::Manifest};
use render::{encryption::Providers, paths, pods::Component};

use crate::{context::RunContext, rotate::finish};

/// What a control plane that has been through a rotation needs, to serve a snapshot of its own cluster.
pub struct Rotated {
    cluster: ClusterConfiguration,
    pub local: Local,
    /// Its encryption configuration, with what the snapshot needs as further keys to read with.
    pub encryption: Option<String>,
}

impl Rotated {
    pub fn find(snapshot: &Snapshot) -> Result<Option<Self>> {
        let provisional = || features::agent::Settings::provisional().map(|settings| settings.cluster).ok();
        let Some(cluster) = snapshot.contents.as_ref().map(|saved| saved.cluster.clone()).or_else(provisional) else {
            return Ok(None);
        };
        let Some(local) = Local::load(&cluster)? else { return Ok(None) };
        let (path, retired) = (render::encryption::path(&cluster), encryption::retired_path(&cluster));
        let needed = match snapshot.contents {
            Some(_) => snapshot.files.get(&path).map(|file| encryption::parse(&path, &file.content)),
            // etcd's database alone does not say what it was encrypted with.
            None => files::read_optional(&retired)?
                .map(|text| Ok(encryption::parse(&retired, &text)?.also_reading(&Providers::default()))),
        };
        let needed = needed.transpose()?.unwrap_or_default();
        let encryption = encryption::in_use(&cluster)?.and_then(|own| own.also_reading(&needed).to_yaml());
        Ok(Some(Self { cluster, local, encryption }))
    }

    /// Gives the stopped API server those keys.
    pub fn write(&self) -> Result {
        let Some((text, server)) = self.encryption.as_ref().zip(Manifest::read(Component::ApiServer)?) else {
            return Ok(());
        };
        files::write(render::encryption::path(&self.cluster), text, files::PRIVATE)?;
        let next = encryption::with_flag(&server.pod, &self.cluster, true);
        if next != server.pod {
            files::write(Component::ApiServer.manifest_path(), yaml::to_string(&next), files::PRIVATE)?;
        }
        Ok(())
    }

    /// Brings the restored objects that hold a key's public half up to date.
    pub async fn update_cluster(&self, context: &RunContext) -> Result {
        let api = node::admin::connect(paths::ADMIN_CONF, context.patience()).await?;
        self.local.publish(&api).await?;
        finish::update_objects(&api, &self.local.rotation).await?;
        // Otherwise the next `reconfigure` would take encryption back to the time of the snapshot.
        finish::store_encryption(&api, &self.cluster, !self.local.rotation.is_active()).await?;
        if self.encryption.is_some() {
            context.say("[restore] 'kubewright rotate encryption-key' drops the keys that only the snapshot needs");
        }
        Ok(())
    }
}
