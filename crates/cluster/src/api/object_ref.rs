//! Where an API object lives.

use std::fmt;

use serde_json::Value;

/// The kind, namespace and name of an API object. With an empty name, its collection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectRef {
    api_version: String,
    kind: String,
    namespace: Option<String>,
    name: String,
}

impl ObjectRef {
    /// An object of any kind whose resource name is the regular plural of that kind.
    pub fn new(api_version: &str, kind: &str, namespace: Option<&str>, name: &str) -> Self {
        let namespace = namespace.map(str::to_owned);
        Self { api_version: api_version.to_owned(), kind: kind.to_owned(), namespace, name: name.to_owned() }
    }

    /// An object of the core group in `kube-system`.
    pub fn system(kind: &str, name: &str) -> Self {
        Self::new("v1", kind, Some("kube-system"), name)
    }

    /// A Node.
    pub fn node(name: &str) -> Self {
        Self::new("v1", "Node", None, name)
    }

    /// The address of a pod from a list, whose members do not name their kind.
    pub fn pod(pod: &Value) -> Self {
        Self { api_version: "v1".to_owned(), kind: "Pod".to_owned(), ..Self::of(pod) }
    }

    /// The address that an object gives for itself.
    pub fn of(object: &Value) -> Self {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let required = |pointer| text(pointer).unwrap_or_default();
        Self::new(required("/apiVersion"), required("/kind"), text("/metadata/namespace"), required("/metadata/name"))
    }

    pub(super) fn collection(&self) -> String {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let scope = self.namespace.as_ref().map(|name| format!("/namespaces/{}", escape(name))).unwrap_or_default();
        let plural = if self.kind.ends_with('s') { "" } else { "s" };
        format!("/{root}/{}{scope}/{}{plural}", self.api_version, self.kind.to_lowercase())
    }

    pub(super) fn path(&self) -> String {
        format!("{}/{}", self.collection(), escape(&self.name))
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

/// Keeps a user's text inside one path segment or query value.
pub(crate) fn escape(text: &str) -> String {
    let keep = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte);
    text.bytes().map(|byte| if keep(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") }).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn paths() {
        let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role",
            "metadata": {"namespace": "kube-public", "name": "kubeadm:x"}});
        for (address, path) in [
            (ObjectRef::of(&role), "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-public/roles/kubeadm:x"),
            (ObjectRef::node("a/../b?c"), "/api/v1/nodes/a%2F..%2Fb%3Fc"),
            (ObjectRef::system("Endpoints", "x"), "/api/v1/namespaces/kube-system/endpoints/x"),
        ] {
            assert_eq!(address.path(), path);
        }
    }
}
