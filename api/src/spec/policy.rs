//! Budgets, and the spec of a DeploymentPolicy.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Selector;

pub const DEFAULT_COMPARTMENT: &str = "__default__";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.count) || !has(self.percent)", "message": "set count or percent, not both",
}]))]
pub struct Budget {
    /// A number of nodes. Zero admits none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 2147483647))]
    pub count: Option<u32>,
    /// A share of the nodes, rounded down, and at least 1. Zero admits none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 100))]
    pub percent: Option<u32>,
}

impl Budget {
    /// For disruptive work, where nothing else is said.
    pub const DEFAULT_PERCENT: u32 = 10;

    pub fn is_set(self) -> bool {
        self.count.is_some() || self.percent.is_some()
    }

    pub fn ceiling(self, nodes: usize, default_percent: u32) -> usize {
        match (self.count, self.percent.unwrap_or(default_percent)) {
            (Some(count), _) => count as usize,
            (None, 0) => 0,
            (None, percent) => (nodes * percent as usize / 100).max(1),
        }
    }
}

/// Splits a fleet into compartments, each with its own budget and batches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicySpec {
    /// For nodes in no compartment.
    pub default: Pace,
    /// A node in several takes fixed before linear before exponential, then the lower ceiling, then the name.
    #[serde(default)]
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub compartments: Vec<Compartment>,
    /// Start again from the first batch after completion or a new revision. Default true.
    pub reset_batch_state_on_completion: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.name != '__default__'", "message": "__default__ is reserved", "fieldPath": ".name",
}]))]
pub struct Compartment {
    /// Names the compartment in status and metrics.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// The compartment's nodes, among those that the resource selects.
    pub selector: Selector,
    #[serde(flatten)]
    pub pace: Pace,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pace {
    /// How many of these nodes may work at once. It also caps each batch.
    #[schemars(extend("minProperties" = 1))]
    pub budget: Budget,
    /// Without one, nodes go as the budget allows, in no batches.
    pub strategy: Option<Strategies>,
}

/// At most one of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("maxProperties" = 1))]
pub struct Strategies {
    /// Every batch has the first one's size.
    pub fixed: Option<Batching>,
    /// A batch grows by `delta` after success, and shrinks by it after failure.
    pub linear: Option<Linear>,
    /// A batch is multiplied by `growthFactor` after success, and divided by it after failure.
    pub exponential: Option<Exponential>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Batching {
    /// The size of the first batch.
    #[schemars(range(min = 1, max = 2147483647))]
    pub initial_batch: u32,
    /// The percentage of a batch that must succeed.
    #[schemars(range(min = 1, max = 100))]
    pub batch_threshold: u32,
    /// Failed batches in a row that stop the compartment. Default: it never stops.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 2147483647))]
    pub failure_threshold: Option<u32>,
    /// The progress, in percent, from which failures no longer shrink batches or stop the compartment.
    #[schemars(range(min = 1, max = 100))]
    pub safety_limit: u32,
}

impl Default for Batching {
    fn default() -> Self {
        Self {
            initial_batch: 1,
            batch_threshold: 100,
            failure_threshold: None,
            safety_limit: 50,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Linear {
    #[serde(flatten)]
    pub batching: Batching,
    /// Default 1.
    #[schemars(range(min = 1, max = 2147483647))]
    pub delta: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Exponential {
    #[serde(flatten)]
    pub batching: Batching,
    /// Default 2.
    #[schemars(range(min = 2, max = 2147483647))]
    pub growth_factor: Option<u32>,
}

/// How batches change size, from the most careful to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growth {
    Fixed,
    Linear(u32),
    Exponential(u32),
}

impl Pace {
    pub fn batches(&self) -> Option<(Growth, Batching)> {
        let Strategies {
            fixed,
            linear,
            exponential,
        } = self.strategy?;
        fixed
            .map(|batching| (Growth::Fixed, batching))
            .or(linear.map(|linear| (Growth::Linear(linear.delta.unwrap_or(1)), linear.batching)))
            .or(exponential.map(|it| {
                (
                    Growth::Exponential(it.growth_factor.unwrap_or(2)),
                    it.batching,
                )
            }))
    }

    /// A node in several compartments takes the one with the lowest rank.
    pub fn rank(&self) -> u8 {
        match self.batches() {
            Some((Growth::Fixed, _)) => 0,
            Some((Growth::Linear(_), _)) => 1,
            Some((Growth::Exponential(_), _)) => 2,
            None => 3,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentages_round_down_to_at_least_one_and_zero_admits_none() {
        let ceiling = |percent, nodes| {
            Budget {
                count: None,
                percent,
            }
            .ceiling(nodes, Budget::DEFAULT_PERCENT)
        };
        assert_eq!(
            [
                ceiling(None, 3),
                ceiling(None, 59),
                ceiling(Some(25), 7),
                ceiling(Some(0), 99)
            ],
            [1, 5, 1, 0]
        );
    }
}
