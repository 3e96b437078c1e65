//! A package's environment: the part of a container's `env` that has a meaning on a host.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.valueFrom) || !has(self.value) || size(self.value) == 0", "message": "set value or valueFrom, not both",
}]))]
pub struct EnvVar {
    /// The variable's name.
    #[schemars(regex(pattern = r"^[ -<>-~]+$"))]
    pub name: String,
    /// `$(VAR)` stands for an earlier variable, KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT; `$$` for `$`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// In place of a value: one source of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_from: Option<EnvSource>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub struct EnvSource {
    /// A Secret in the controller's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_key_ref: Option<KeyRef>,
    /// A ConfigMap in the controller's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map_key_ref: Option<KeyRef>,
    /// A fact about the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field_ref: Option<FieldRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_field_ref: Option<PodOnly>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_key_ref: Option<PodOnly>,
}

impl EnvSource {
    pub fn is_supported(&self) -> bool {
        self.resource_field_ref.is_none()
            && self.file_key_ref.is_none()
            && self
                .field_ref
                .as_ref()
                .is_none_or(|field| field.field_path != FieldPath::Unsupported)
    }
}

/// Refused: steps do not run in a pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true, "x-kubernetes-validations" = [{
    "rule": "false", "message": "not supported: steps do not run in a pod",
}]))]
pub struct PodOnly {}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct KeyRef {
    /// The object's name.
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9][-a-z0-9.]*$"))]
    pub name: String,
    /// The key within it.
    #[schemars(length(max = 253), regex(pattern = r"^[-._a-zA-Z0-9]+$"))]
    pub key: String,
    /// If the object or the key is missing, leave the variable unset and do not fail.
    #[serde(default)]
    pub optional: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FieldRef {
    /// The node's name, or its address.
    pub field_path: FieldPath,
    /// Accepted as in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^(v1)?$"))]
    pub api_version: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum FieldPath {
    #[serde(rename = "spec.nodeName")]
    NodeName,
    #[serde(rename = "status.hostIP")]
    HostIp,
    /// Only in a resource that was stored under upstream's CRD.
    #[serde(other)]
    #[schemars(skip)]
    Unsupported,
}
