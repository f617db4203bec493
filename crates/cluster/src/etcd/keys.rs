//! The few keys and alarms that a restore and its aftermath deal with.

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, GetOptions};

use super::{CHANGE_TIMEOUT, Etcd, READ_TIMEOUT};
use crate::Result;

/// What one member has under a key.
#[derive(Clone, Debug)]
pub struct Reading {
    /// The id of its etcd cluster. A restore makes a new one.
    pub cluster_id: u64,
    /// The value, if the key exists.
    pub value: Option<Vec<u8>>,
}

impl Etcd {
    /// Reads a key from the disk of the member at `endpoint`. That needs no quorum.
    pub async fn read(&self, endpoint: &str, key: &str) -> Result<Reading> {
        let get = async |client: &mut Client| client.get(key, Some(GetOptions::new().with_serializable())).await;
        let answer = self.call(endpoint, READ_TIMEOUT, get).await?;
        let cluster_id = answer.header().map(|header| header.cluster_id()).unwrap_or_default();
        Ok(Reading { cluster_id, value: answer.kvs().first().map(|pair| pair.value().to_vec()) })
    }

    /// Writes a key.
    pub async fn write(&self, endpoint: &str, key: &str, value: &str) -> Result<()> {
        self.call(endpoint, CHANGE_TIMEOUT, async |client| client.put(key, value, None).await).await.map(drop)
    }

    /// Ends every alarm. etcd raises `NOSPACE` again if its cause remains.
    pub async fn disarm(&self, endpoint: &str) -> Result<()> {
        self.disarm_only(endpoint, &[AlarmType::Nospace, AlarmType::Corrupt]).await
    }

    /// Ends the `NOSPACE` alarms, and leaves any other.
    pub async fn disarm_no_space(&self, endpoint: &str) -> Result<()> {
        self.disarm_only(endpoint, &[AlarmType::Nospace]).await
    }

    async fn disarm_only(&self, endpoint: &str, kinds: &[AlarmType]) -> Result<()> {
        let disarm = async |client: &mut Client| {
            let listed = client.alarm(AlarmAction::Get, AlarmType::None, None).await?;
            for raised in listed.alarms().iter().filter(|raised| kinds.contains(&raised.alarm())) {
                let mut options = AlarmOptions::new();
                options.with_member(raised.member_id());
                client.alarm(AlarmAction::Deactivate, raised.alarm(), Some(options)).await?;
            }
            Ok(())
        };
        self.call(endpoint, CHANGE_TIMEOUT, disarm).await
    }
}
