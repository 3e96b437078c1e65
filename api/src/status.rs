//! A resource's status.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// From the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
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
    pub const ALL: [Self; 8] = [
        Self::Erroring,
        Self::InProgress,
        Self::Blocked,
        Self::Unknown,
        Self::Waiting,
        Self::Paused,
        Self::Disabled,
        Self::Complete,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Complete => "complete",
            Self::Disabled => "disabled",
            Self::Paused => "paused",
            Self::Waiting => "waiting",
            Self::Unknown => "unknown",
            Self::Blocked => "blocked",
            Self::InProgress => "in_progress",
            Self::Erroring => "erroring",
        }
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
    pub status: State,
    pub observed_generation: i64,
    /// Complete and selected nodes, as `3/5`.
    pub complete_nodes: String,
    pub nodes_in_progress: u32,
    pub package_list: String,
    /// At most 100 nodes, unfinished ones first.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_status: BTreeMap<String, State>,
    /// What unfinished nodes wait for, or why they failed: at most 20, the worst first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub node_details: Vec<NodeDetail>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub compartment_statuses: BTreeMap<String, CompartmentStatus>,
    /// When the next window opens, while all are closed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_window: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeDetail {
    pub node: String,
    pub status: State,
    pub reason: String,
    pub message: String,
    pub since: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CompartmentStatus {
    pub matched: u32,
    pub ceiling: u32,
    pub in_progress: u32,
    pub completed: u32,
    pub progress_percent: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_state: Option<BatchState>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BatchState {
    /// Counted from 1.
    pub current_batch: u32,
    pub consecutive_failures: u32,
    pub completed_nodes: u32,
    pub failed_nodes: u32,
    pub should_stop: bool,
    pub last_batch_size: u32,
    pub last_batch_failed: bool,
}
