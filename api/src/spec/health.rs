//! Keeping nodes right: the health check after a change, drift checks and quarantine rules.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Budget, Interrupt, Taint};
use crate::time::GoDuration;

/// After a change, a serving node keeps its slot until all that worked before works again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.timeout) || duration(self.timeout) >= duration('1s')", "message": "must be at least 1s", "fieldPath": ".timeout",
}]))]
pub struct HealthCheck {
    /// How long pods and devices have to come back, and a host to reboot. Default: 20m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<GoDuration>,
    /// What the change is meant to take away: units, extended resources, and DaemonSets or static pods as
    /// `namespace/name`. `*` matches anything.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 320)))]
    pub ignore: Vec<String>,
}

impl HealthCheck {
    /// Firmware takes 5 to 10 minutes, and a GPU driver as long again.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20 * 60);

    pub fn timeout(&self) -> Duration {
        self.timeout
            .map_or(Self::DEFAULT_TIMEOUT, |timeout| timeout.0)
    }
}

/// Run finished packages' checks again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "duration(self.interval) >= duration('1s')", "message": "must be at least 1s", "fieldPath": ".interval",
}]))]
pub struct Drift {
    /// Time between two runs of the checks, give or take a tenth.
    pub interval: GoDuration,
    /// `Repair` runs a package again when its checks fail.
    #[serde(default)]
    pub action: DriftAction,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum DriftAction {
    #[default]
    Report,
    Repair,
}

/// Keep workloads off faulty nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Quarantine {
    /// Past this many nodes, no more are quarantined. Default 20%.
    #[serde(default)]
    pub limit: Budget,
    /// Each names one fault, and what to do about it.
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.nodeCondition) != has(self.__package__)", "message": "set one trigger: nodeCondition or package",
}, {
    "rule": "self.cordon || size(self.taints) > 0", "message": "a rule needs cordon or taints",
}]))]
pub struct Rule {
    /// Names the rule in status and Events.
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9][-a-z0-9]*$"))]
    pub name: String,
    /// The fault: the Node has this condition.
    pub node_condition: Option<NodeCondition>,
    /// The fault: this package's checks fail.
    #[schemars(length(max = 43))]
    pub package: Option<String>,
    /// How long the fault must last before the node is marked. Default 0.
    #[serde(rename = "for")]
    pub hold: Option<GoDuration>,
    /// Cordon the node while the fault lasts.
    #[serde(default)]
    pub cordon: bool,
    /// Taints for the node while the fault lasts.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub taints: Vec<Taint>,
    /// The remedy: drain the node and do this, once.
    pub interrupt: Option<Interrupt>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeCondition {
    /// The condition's type, such as `KernelDeadlock`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The status that means a fault.
    #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
    pub status: String,
}
