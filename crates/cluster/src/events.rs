//! Events about cluster-scoped objects, which `kubectl describe` shows.

use serde_json::{Value, json};

use crate::{Api, Result};

/// Something that happened.
pub struct Event {
    /// A reference to what it happened to.
    pub object: Value,
    /// Whether someone should look into it.
    pub warning: bool,
    /// One word, such as `CertificateRenewed`.
    pub reason: &'static str,
    /// The sentence for people.
    pub message: String,
}

/// A reference to a Node. Its name stands in for its UID, as in the kubelet's own Events.
pub fn node(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": name})
}

impl Event {
    /// Records it as coming from the agent on `host`.
    pub async fn record(&self, api: &Api, host: &str) -> Result<()> {
        let now = format!("{:.0}", jiff::Timestamp::now());
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"namespace": "default", "generateName": "kubewright-"},
            "involvedObject": self.object,
            "type": if self.warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": self.message,
            "source": {"component": "kubewright-agent", "host": host},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        api.create(&event).await.map(drop)
    }
}
