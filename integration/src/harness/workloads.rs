//! Pods and DaemonSets for tests, in the `default` namespace.

use serde_json::{Value, json};

use super::Lab;
use super::product::is_serving;

pub(super) const PODS: &str = "/api/v1/namespaces/default/pods";

/// The image's own command waits, and ends at once on SIGTERM.
fn idle() -> Value {
    json!({"containers": [{"name": "main", "image": "busybox:1"}], "automountServiceAccountToken": false})
}

/// An idle pod, labelled `app: <name>`, that the scheduler may put only on `node`.
pub fn pod(name: &str, node: &str) -> Value {
    let mut spec = idle();
    spec["nodeSelector"] = json!({"kubernetes.io/hostname": node});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec})
}

/// A DaemonSet of idle pods, labelled `app: <name>`.
pub fn daemon_set(name: &str) -> Value {
    let labels = json!({"app": name});
    json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name}, "spec": {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": idle()},
    }})
}

impl Lab {
    #[track_caller]
    pub fn create_pod(&self, pod: &Value) {
        self.create(PODS, pod);
    }

    /// Makes a service account with the rights by which upstream's operator is known.
    pub fn grant_operators_rights(&self, namespace: &str, account: &str) {
        let rbac = "rbac.authorization.k8s.io";
        let rule = json!({"apiGroups": ["", "skyhook.nvidia.com"], "resources": ["nodes", "skyhooks"], "verbs": ["patch"]});
        let (version, metadata) = (format!("{rbac}/v1"), json!({"name": "lab-operator"}));
        self.apply(json!({"apiVersion": "v1", "kind": "List", "items": [
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account, "namespace": namespace}},
            {"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": [rule]},
            {
                "apiVersion": version, "kind": "ClusterRoleBinding", "metadata": metadata,
                "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "lab-operator"},
                "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
            },
        ]}));
    }

    pub fn find_pod(&self, name: &str) -> Option<Value> {
        self.get(&format!("{PODS}/{name}"))
    }

    /// Whether a pod labelled `app: <app>` is running on `node`, and is not terminating.
    pub fn is_running(&self, app: &str, node: &str) -> bool {
        let pods = self.list(&format!(
            "{PODS}?labelSelector=app%3D{app}&fieldSelector=spec.nodeName%3D{node}"
        ));
        pods.iter().any(is_serving)
    }

    #[track_caller]
    pub fn wait_running(&self, app: &str, node: &str) {
        self.wait(&format!("{app} runs on {node}"), || {
            self.is_running(app, node)
        });
    }
}
