//! Writing NodeWright resources, and reading their status.

use serde_json::{Value, json};

use super::{Lab, must};

/// The API path of the NodeWright collection.
pub const RESOURCES: &str = "/apis/nodewright.nvidia.com/v1alpha1/nodewrights";

pub fn manifest(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "nodewright.nvidia.com/v1alpha1", "kind": "NodeWright", "metadata": {"name": name}, "spec": spec})
}

/// A package whose `apply` stage is this bash script.
pub fn script(apply: &str) -> Value {
    json!({"version": "1.0.0", "configMap": {"apply.sh": apply}})
}

/// A `nodeSelectors` for these nodes.
pub fn only_on(nodes: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}]})
}

/// One of an object's status conditions; null if it has none of that type.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

impl Lab {
    /// Creates a NodeWright, or replaces its spec.
    #[track_caller]
    pub fn apply_resource(&self, name: &str, spec: Value) {
        let params = kube::api::PatchParams::apply("lab").force().validation_strict();
        let patch = kube::api::Patch::Apply(manifest(name, spec));
        let request = must(kube::core::Request::new(RESOURCES).patch(name, &params, &patch));
        must(self.block_on(self.client.request_text(request)));
    }

    #[track_caller]
    pub fn resource(&self, name: &str) -> Value {
        must(self.get(&format!("{RESOURCES}/{name}")).ok_or_else(|| format!("there is no NodeWright {name}")))
    }

    /// Sends a merge patch to a NodeWright.
    #[track_caller]
    pub fn patch_resource(&self, name: &str, patch: Value) {
        self.patch(&format!("{RESOURCES}/{name}"), patch);
    }

    /// Deletes a NodeWright, and waits for its finalizer.
    #[track_caller]
    pub fn delete_resource(&self, name: &str) {
        let path = format!("{RESOURCES}/{name}");
        self.delete(&path);
        self.wait(&format!("{name} is gone"), || self.get(&path).is_none());
    }

    /// Waits until the status is about the present spec and satisfies `condition`, and returns the resource.
    #[track_caller]
    pub fn wait_resource(&self, name: &str, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        self.wait_for(&format!("{name} {what}"), || {
            let resource = self.resource(name);
            let current = resource["status"]["observedGeneration"] == resource["metadata"]["generation"];
            (current && condition(&resource)).then_some(resource)
        })
    }

    /// Waits until `status.status` is `status`, and returns the resource.
    #[track_caller]
    pub fn wait_status(&self, name: &str, status: &str) -> Value {
        self.wait_resource(name, &format!("is {status}"), |resource| resource["status"]["status"] == status)
    }
}
