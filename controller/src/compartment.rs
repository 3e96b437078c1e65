//! A resource's compartments, as the fleet fills them. Without a policy there is one, which has the resource's budget.

use std::collections::BTreeMap;

use nodewright_api::{
    protocol::Rollout,
    spec::{Budget, Pace},
    status::State,
};

use crate::catalog::{Matches, Resource};

#[derive(Clone, Debug, Default)]
pub struct Compartment {
    pub pace: Pace,
    pub nodes: usize,
    pub complete: usize,
    pub in_progress: usize,
}

/// Why a compartment admits no node until a person acts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// The whole rollout has stopped, by its score.
    FailedNodes,
    FailedBatches,
    ZeroBudget,
}

impl Compartment {
    pub fn ceiling(&self) -> usize {
        self.pace
            .budget
            .ceiling(self.nodes, Budget::DEFAULT_PERCENT)
    }

    pub fn percent_complete(&self) -> u32 {
        (self.complete * 100).checked_div(self.nodes).unwrap_or(0) as u32
    }

    pub fn stop(&self, name: &str, rollout: Option<&Rollout>) -> Option<Stop> {
        let batch = rollout.and_then(|rollout| rollout.batches.get(name));
        if rollout.is_some_and(|rollout| rollout.score.stopped.is_some()) {
            Some(Stop::FailedNodes)
        } else if batch.is_some_and(|batch| batch.state.should_stop) {
            Some(Stop::FailedBatches)
        } else if self.ceiling() == 0 {
            Some(Stop::ZeroBudget)
        } else {
            None
        }
    }
}

#[derive(Default)]
pub struct Compartments {
    pub by_name: BTreeMap<String, Compartment>,
    /// The one compartment that a node with these matches is in.
    pub names: BTreeMap<Matches, String>,
}

impl Compartments {
    /// `counts` has the resource's nodes by the selectors that they match, and by their state.
    pub fn of(resource: &Resource, counts: &BTreeMap<Matches, BTreeMap<State, usize>>) -> Self {
        let mut all = Self::default();
        let declared = resource
            .policy
            .iter()
            .flat_map(|policy| &policy.compartments);
        for position in (0..)
            .zip(declared)
            .map(|(position, _)| Some(position))
            .chain([None])
        {
            let (name, pace) = resource.compartment(position);
            all.by_name.insert(
                name.to_owned(),
                Compartment {
                    pace,
                    ..Compartment::default()
                },
            );
        }
        // A node that several selectors match goes to the most careful of them.
        let boldness = |position: &u8| {
            let (name, pace) = resource.compartment(Some(*position));
            let matching = counts
                .iter()
                .filter(|(matches, _)| matches.contains(position));
            let nodes = matching.flat_map(|(_, states)| states.values()).sum();
            (
                pace.rank(),
                pace.budget.ceiling(nodes, Budget::DEFAULT_PERCENT),
                name,
            )
        };
        for (matches, states) in counts {
            let (name, _) = resource.compartment(matches.iter().copied().min_by_key(boldness));
            let compartment = all.by_name.entry(name.to_owned()).or_default();
            compartment.nodes += states.values().sum::<usize>();
            compartment.complete += states.get(&State::Complete).unwrap_or(&0);
            compartment.in_progress += states.get(&State::InProgress).unwrap_or(&0);
            all.names.insert(matches.clone(), name.to_owned());
        }
        all
    }
}
