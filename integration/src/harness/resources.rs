//! Writing NodeWright resources, and reading their status.

use serde_json::{Value, json};

use super::{Lab, must};

/// The API path of the NodeWright collection.
pub const RESOURCES: &str = "/apis/nodewright.nvidia.com/v1alpha1/nodewrights";
/// The API path of the Skyhook collection.
pub const SKYHOOKS: &str = "/apis/skyhook.nvidia.com/v1alpha1/skyhooks";

pub fn manifest(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "nodewright.nvidia.com/v1alpha1", "kind": "NodeWright", "metadata": {"name": name}, "spec": spec})
}

/// A package whose `apply` stage is this bash script.
pub fn script(apply: &str) -> Value {
    json!({"version": "1.0.0", "configMap": {"apply.sh": apply}})
}

/// A [`script`] package with an interrupt of this type.
pub fn interrupting(kind: &str, apply: &str) -> Value {
    let mut package = script(apply);
    package["interrupt"] = json!({"type": kind});
    package
}

/// A script that appends a line to the host's `/lab/ran`, for [`Lab::runs`] to count.
pub const COUNT: &str = "mkdir -p /lab; echo ran >> /lab/ran";
/// A script that runs from [`Lab::wait_held`] until [`Lab::let_go`].
pub const HOLD: &str = "mkdir -p /lab; touch /lab/held; until [ -e /lab/go ]; do sleep 0.05; done";

/// The spec of a required resource with one package.
pub fn required(package: Value) -> Value {
    json!({"runtimeRequired": true, "packages": {"setup": package}})
}

/// `spec`, with `fields` added.
pub fn with(mut spec: Value, fields: Value) -> Value {
    fields
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(key, value)| spec[key] = value.clone());
    spec
}

/// `spec`, for these nodes only.
pub fn on_nodes(nodes: &[&str], spec: Value) -> Value {
    with(spec, json!({"nodeSelectors": only_on(nodes)}))
}

/// A `nodeSelectors` for these nodes.
pub fn only_on(nodes: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}]})
}

/// The same resource in the older API group.
pub fn skyhook(name: &str, spec: Value) -> Value {
    with(
        manifest(name, spec),
        json!({"apiVersion": "skyhook.nvidia.com/v1alpha1", "kind": "Skyhook"}),
    )
}

/// One of an object's status conditions; null if it has none of that type.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

impl Lab {
    /// Creates a NodeWright, or replaces its spec.
    #[track_caller]
    pub fn apply_resource(&self, name: &str, spec: Value) {
        let params = kube::api::PatchParams::apply("lab")
            .force()
            .validation_strict();
        let patch = kube::api::Patch::Apply(manifest(name, spec));
        let request = must(kube::core::Request::new(RESOURCES).patch(name, &params, &patch));
        must(self.block_on(self.client.request_text(request)));
    }

    #[track_caller]
    pub fn resource(&self, name: &str) -> Value {
        must(
            self.get(&format!("{RESOURCES}/{name}"))
                .ok_or_else(|| format!("there is no NodeWright {name}")),
        )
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
    pub fn wait_resource(
        &self,
        name: &str,
        what: &str,
        condition: impl Fn(&Value) -> bool,
    ) -> Value {
        self.wait_for(&format!("{name} {what}"), || {
            let resource = self.resource(name);
            let current =
                resource["status"]["observedGeneration"] == resource["metadata"]["generation"];
            (current && condition(&resource)).then_some(resource)
        })
    }

    /// Waits until `status.status` is `status`, and returns the resource.
    #[track_caller]
    pub fn wait_status(&self, name: &str, status: &str) -> Value {
        self.wait_resource(name, &format!("is {status}"), |resource| {
            resource["status"]["status"] == status
        })
    }
}
