//! The shapes of the RBAC objects.

use serde_json::{Value, json};

const API_VERSION: &str = "rbac.authorization.k8s.io/v1";

pub fn group(name: &str) -> Value {
    json!({"kind": "Group", "name": name})
}

pub fn service_account(name: &str) -> Value {
    json!({"kind": "ServiceAccount", "name": name, "namespace": super::KUBE_SYSTEM})
}

/// A Role named `name` that may get one object, and its binding to `subjects`.
pub fn readers(name: &str, namespace: &str, resource: &str, object: &str, subjects: &[Value]) -> [Value; 2] {
    let rule = json!({"apiGroups": [""], "resources": [resource], "resourceNames": [object], "verbs": ["get"]});
    bound_role(name, namespace, json!([rule]), subjects)
}

/// A Role, and its binding to `subjects`.
pub fn bound_role(name: &str, namespace: &str, rules: Value, subjects: &[Value]) -> [Value; 2] {
    let metadata = json!({"name": name, "namespace": namespace});
    [
        json!({"apiVersion": API_VERSION, "kind": "Role", "metadata": metadata, "rules": rules}),
        json!({
            "apiVersion": API_VERSION,
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": role_ref("Role", name),
            "subjects": subjects,
        }),
    ]
}

pub fn cluster_role(name: &str, rules: Value) -> Value {
    json!({"apiVersion": API_VERSION, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
}

pub fn cluster_binding(name: &str, role: &str, subject: Value) -> Value {
    json!({
        "apiVersion": API_VERSION,
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": role_ref("ClusterRole", role),
        "subjects": [subject],
    })
}

fn role_ref(kind: &str, name: &str) -> Value {
    json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name})
}
