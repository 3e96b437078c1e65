//! The spec that NodeWright and Skyhook share. Doc comments here become the CRDs' descriptions.

mod env;
mod health;
mod package;
mod policy;
mod quantity;
mod selector;
mod typo;
mod window;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    env::*, health::*, package::*, policy::*, quantity::*, selector::*, typo::*, window::*,
};
use crate::time::GoDuration;

/// What to put on which nodes, and how carefully.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.deploymentPolicy) || size(self.deploymentPolicy) == 0 || !has(self.interruptionBudget) || !(has(self.interruptionBudget.count) || has(self.interruptionBudget.percent))",
    "message": "set deploymentPolicy or interruptionBudget, not both", "fieldPath": ".deploymentPolicy",
}, {
    "rule": "!has(self.quarantine) || self.quarantine.rules.all(r, !has(r.__package__) || (has(self.drift) && r.__package__ in self.packages))",
    "message": "a rule's package must be one of this resource's, and needs drift to run its checks", "fieldPath": ".quarantine.rules",
}]))]
pub struct Spec {
    /// The nodes to configure. Default: every node.
    #[serde(default)]
    pub node_selectors: Selector,
    /// The packages, by name. With none, the resource completes at once.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 128, "x-kubernetes-validations" = [{
        "rule": "self.all(k, k.matches('^[a-z][-a-z0-9]{0,42}$'))",
        "message": "a package's key is lower-case letters, digits and '-', starts with a letter, and has at most 43 characters",
    }, {
        "rule": "self.all(k, !has(self[k].name) || size(self[k].name) == 0 || self[k].name == k)",
        "message": "a package's name must equal its key",
    }, {
        "rule": "self.all(k, !has(self[k].dependsOn) || self[k].dependsOn.all(d, d in self && self[d].version == self[k].dependsOn[d]))",
        "message": "dependsOn must name packages of this resource, at their exact versions",
    }]))]
    pub packages: BTreeMap<String, Package>,
    /// A node keeps the runtime-required taint until this resource is complete on it.
    #[serde(default)]
    pub runtime_required: bool,
    /// With runtimeRequired: taint selected nodes that have never been touched.
    #[serde(default)]
    pub auto_taint_new_nodes: bool,
    /// The hand-off: the write that removes the taint also cordons the node, and someone else uncordons it.
    #[serde(default)]
    pub runtime_required_cordon_after: bool,
    /// Cordon each selected node once: when this completes on it or its taint is removed, whichever is first.
    #[serde(default)]
    pub cordon: bool,
    /// Lower runs first on each node; ties go by name.
    #[serde(default = "default_priority")]
    #[schemars(range(min = 1, max = 2147483647))]
    pub priority: u32,
    /// With `all`, no node starts a later resource until every node has finished this one.
    #[serde(default)]
    pub sequencing: Sequencing,
    /// One package at a time on a node. Otherwise independent packages run in parallel.
    #[serde(default)]
    pub serial: bool,
    /// How many nodes may work at once. Default: one, then waves that grow to 10% with an interrupt, or else 25%.
    #[serde(default)]
    pub interruption_budget: Budget,
    /// The name of a DeploymentPolicy in the same API group.
    #[schemars(length(max = 253))]
    pub deployment_policy: Option<String>,
    /// Settings of the DeploymentPolicy that this resource overrides.
    #[serde(default)]
    pub deployment_policy_options: PolicyOptions,
    /// A node with a NoSchedule or NoExecute taint that is not tolerated is blocked.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub additional_tolerations: Vec<Toleration>,
    /// Running or Pending pods that match are never evicted; the node waits. Default: no pod.
    #[serde(default)]
    pub pod_non_interrupt_labels: Selector,
    #[serde(default)]
    pub drain_config: DrainConfig,
    /// What keeps pods off a node while it is drained and disrupted.
    #[serde(default)]
    pub isolation: Isolation,
    /// Time between telling a node's pods and evicting them.
    pub notice: Option<GoDuration>,
    /// A finished node keeps its slot this long, and must stay Ready and pass its checks.
    pub soak: Option<GoDuration>,
    /// Disruptions start only inside one of these. Default: always.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub windows: Vec<Window>,
    #[serde(default)]
    pub health_check: HealthCheck,
    /// Hand the node off after each disruption. It keeps its slot until someone else uncordons it.
    #[serde(default)]
    pub validate_after_interrupt: bool,
    /// PromQL queries. While any gives a sample or an error, no further node is admitted.
    #[serde(default)]
    #[schemars(length(max = 16), inner(length(min = 1, max = 4096)))]
    pub hold_while: Vec<String>,
    pub drift: Option<Drift>,
    pub quarantine: Option<Quarantine>,
}

fn default_priority() -> u32 {
    200
}

impl Spec {
    pub fn policy_name(&self) -> Option<&str> {
        self.deployment_policy
            .as_deref()
            .filter(|name| !name.is_empty())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Sequencing {
    #[default]
    Node,
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Isolation {
    #[default]
    Cordon,
    Taint,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyOptions {
    /// Overrides the policy's setting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reset_batch_state_on_completion: Option<bool>,
}

/// How pods leave a node before it is disrupted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DrainConfig {
    /// Delete pods instead of evicting them, which passes PodDisruptionBudgets by.
    pub disable_eviction: bool,
    /// If false, a pod with an emptyDir volume blocks the drain.
    pub delete_empty_dir_data: bool,
    /// If false, a pod with no controller blocks the drain.
    pub force: bool,
    /// If false, DaemonSet pods that do not tolerate the mark in use are evicted too.
    pub ignore_daemon_sets: bool,
    /// How long a drain may take before it is rolled back. Default: no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<GoDuration>,
    /// How long each pod gets to stop. Default: the pod's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_period: Option<GoDuration>,
}

impl DrainConfig {
    pub const DEFAULT: Self = Self {
        disable_eviction: false,
        delete_empty_dir_data: true,
        force: true,
        ignore_daemon_sets: true,
        timeout: None,
        grace_period: None,
    };
}

impl Default for DrainConfig {
    fn default() -> Self {
        Self::DEFAULT
    }
}
