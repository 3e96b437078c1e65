//! A resource's status.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// From the best to the worst.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    Complete,
    Disabled,
    Paused,
    Waiting,
    #[default]
    Unknown,
    Blocked,
    InProgress,
    Erroring,
}

impl State {
    pub fn worst_first() -> impl Iterator<Item = Self> {
        <Self as strum::VariantArray>::VARIANTS
            .iter()
            .rev()
            .copied()
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// The reason of the `Ready` condition.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Complete => "NodesConverged",
            Self::Disabled => "Disabled",
            Self::Paused => "Paused",
            Self::Waiting => "Waiting",
            Self::Unknown => "Unknown",
            Self::Blocked => "Blocked",
            Self::InProgress => "Progressing",
            Self::Erroring => "Erroring",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The worst status of any node, unless the resource is disabled, paused or blocked as a whole.
    pub status: State,
    /// The generation that this status is about.
    pub observed_generation: i64,
    /// Complete and selected nodes, as `3/5`.
    pub complete_nodes: String,
    /// How many nodes are at work.
    pub nodes_in_progress: u32,
    /// Each package, as `name:version`.
    pub package_list: String,
    /// At most 100 nodes, unfinished ones first.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_status: BTreeMap<String, State>,
    /// What unfinished nodes wait for, or why they failed: at most 20, the worst first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub node_details: Vec<NodeDetail>,
    /// With a DeploymentPolicy: each compartment's progress, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub compartment_statuses: BTreeMap<String, CompartmentStatus>,
    /// How the present revision has fared on serving nodes. A new installation goes on from this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutStatus>,
    /// When the next window opens, while all are closed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_window: Option<String>,
    /// `Ready` is always there; the others only while they are true.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeDetail {
    /// The node's name.
    pub node: String,
    /// This resource's status on the node.
    pub status: State,
    /// The cause, in one word.
    pub reason: String,
    /// The cause in full, with a failure's last lines.
    pub message: String,
    /// When the status or the reason last changed.
    pub since: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CompartmentStatus {
    /// Nodes in the compartment.
    pub matched: u32,
    /// Nodes that its budget admits at once.
    pub ceiling: u32,
    /// Nodes at work.
    pub in_progress: u32,
    /// Nodes that are complete.
    pub completed: u32,
    /// Complete nodes, in percent.
    pub progress_percent: u32,
    /// With a strategy: how its batches have gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_state: Option<BatchState>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BatchState {
    /// Counted from 1.
    pub current_batch: u32,
    /// Failed batches in a row.
    pub consecutive_failures: u32,
    /// Nodes that succeeded in batches that have ended.
    pub completed_nodes: u32,
    /// Nodes that failed in batches that have ended.
    pub failed_nodes: u32,
    /// Failed batches have stopped the compartment.
    pub should_stop: bool,
    /// Nodes in the last batch that ended.
    pub last_batch_size: u32,
    /// That batch missed the threshold.
    pub last_batch_failed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutStatus {
    /// The name of its ControllerRevision.
    pub revision: String,
    /// It is the uninstall that is being rolled out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub removing: bool,
    /// The last request to resume or reset it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reset: Option<String>,
    #[serde(flatten)]
    pub score: Score,
}

// Serving nodes since the last edit or resume.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Score {
    /// Nodes that have passed their health check.
    pub passed: u32,
    /// Nodes that have failed their health check or soak.
    pub failed_checks: u32,
    /// Nodes on which a step has failed for good.
    pub failed_steps: u32,
    /// Nodes that fell silent under the change, and were then deleted.
    pub vanished: u32,
    /// Why no further node starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<String>,
}
