//! A resource's status, from the index. Its size does not grow with the fleet, and the same facts give the same status.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use nodewright_api::{
    crd::NodeWright,
    id::NodeUid,
    protocol::{Invalid, Rollout},
    spec::{Pace, opening},
    status::{CompartmentStatus, NodeDetail, RolloutStatus, State, Status},
    text,
    time::{self, Timestamp},
};

use crate::{
    catalog::{Problem, Resource, SHADOWED},
    compartment::Stop,
    fleet_index::{FleetIndex, ResourceIndex},
    node_status::ConditionType,
};

pub const NOT_STORED: &str = "RevisionNotStored";
pub const HELD: &str = "RolloutHeld";
/// A condition, and the reason of `Blocked`, while a compartment admits no node.
pub const STOPPED: &str = "RolloutStopped";
const NODES_LISTED: usize = 100;
const NODES_DETAILED: usize = 20;
const MESSAGE_BYTES: usize = 4096;

/// Builds conditions, keeping the transition times of those that have not changed.
struct Conditions<'a> {
    object: &'a NodeWright,
    now: Timestamp,
    list: Vec<Condition>,
}

impl Conditions<'_> {
    fn set(&mut self, kind: &str, holds: bool, reason: &str, message: &str) {
        let status = if holds { "True" } else { "False" };
        let mut old = self
            .object
            .status
            .iter()
            .flat_map(|status| &status.conditions);
        let since = old
            .find(|old| old.type_ == kind && old.status == status)
            .map(|old| old.last_transition_time.clone());
        let now = Timestamp::from_second(self.now.as_second()).unwrap_or(self.now);
        self.list.push(Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: text::head(message, MESSAGE_BYTES).into(),
            observed_generation: self.object.metadata.generation,
            last_transition_time: since.unwrap_or(Time(time::to_api(now))),
        });
    }

    fn raise(&mut self, kind: &str, message: &str) {
        self.set(kind, true, kind, message);
    }

    fn of_spec(&mut self, resource: &Resource) {
        match &resource.problem {
            Some(Problem::Invalid(why)) => {
                let kind = if matches!(why, Invalid::Typo(..)) {
                    "PackageInvalid"
                } else {
                    "DependencyGraphInvalid"
                };
                self.raise(
                    kind,
                    &format!("{why} (the last valid packages stay in force)"),
                )
            }
            Some(Problem::Unreadable(why)) => self.raise("SpecUnreadable", why),
            Some(Problem::NotStored(why)) => self.raise(NOT_STORED, why),
            None => {}
        }
        if resource.lacks_policy()
            && let Some(name) = resource.spec.policy_name()
        {
            let group = resource.group.name();
            self.raise(
                "DeploymentPolicyNotFound",
                &format!("DeploymentPolicy {name} does not exist in {group}, or cannot be read"),
            );
        }
    }

    fn of_blocked(&mut self, resource: &Resource, fleet: &FleetIndex, stopped: &[String]) {
        let blocked = fleet.resource(&resource.uid).states.get(&State::Blocked);
        let mut reason = (!stopped.is_empty()).then_some(STOPPED);
        let mut lines = stopped.to_vec();
        for (name, uid) in blocked.into_iter().flatten().take(10) {
            if let Some(status) = fleet.status(uid, &resource.uid) {
                reason.get_or_insert(status.reason.name());
                lines.push(format!("{name}: {}", status.message()));
            }
        }
        if let Some(reason) = reason {
            self.set("Blocked", true, reason, &lines.join("; "));
        }
    }

    fn of_nodes(&mut self, resource: &Resource, index: &ResourceIndex) {
        // A type appears once, and the resource's own mistakes come first.
        let has_mistakes = !resource.mistakes.is_empty();
        if has_mistakes {
            self.raise("RequestInvalid", &resource.mistakes.join("; "));
        }
        for (kind, nodes) in &index.conditions {
            if has_mistakes && *kind == ConditionType::RequestInvalid {
                continue;
            }
            let lines = nodes.iter().map(|(name, text)| {
                if text.is_empty() {
                    name.clone()
                } else {
                    format!("{name} ({text})")
                }
            });
            self.raise(&kind.to_string(), &text::list(lines, nodes.len()));
        }
    }

    fn of_deletion(&mut self, resource: &Resource, details: &[NodeDetail]) {
        let is_stuck =
            |detail: &&NodeDetail| !matches!(detail.status, State::InProgress | State::Waiting);
        if resource.deleting
            && let Some(NodeDetail { node, message, .. }) = details.iter().find(is_stuck)
        {
            let way_out = format!(
                "edit the resource to mend that, or give up with `kubectl nodewright abandon {}`",
                resource.name
            );
            self.raise(
                "DeletionBlocked",
                &format!("packages are still to be uninstalled; {way_out}. {node}: {message}"),
            );
        }
    }
}

/// How far a resource has come. Status and metrics both tell it.
pub struct Overview {
    pub state: State,
    /// Without a policy there is one, which has the resource's own budget.
    pub compartments: BTreeMap<String, (Pace, CompartmentStatus)>,
    /// Why compartments with unfinished nodes admit none.
    stopped: Vec<String>,
}

impl Overview {
    pub fn of(resource: &Resource, index: &ResourceIndex, rollout: Option<&Rollout>) -> Self {
        let mut compartments = BTreeMap::new();
        let mut stopped = Vec::new();
        for (name, compartment) in index.compartments(resource).by_name {
            let batch = rollout.and_then(|rollout| rollout.batches.get(&name));
            match compartment
                .stop(&name, rollout)
                .filter(|_| compartment.complete < compartment.nodes)
            {
                Some(Stop::FailedNodes) if stopped.is_empty() => {
                    stopped.extend(rollout.and_then(|it| it.score.stopped.clone()))
                }
                Some(Stop::FailedNodes) => {}
                Some(Stop::FailedBatches) => stopped.push(format!(
                    "compartment {name} has stopped after failed batches"
                )),
                Some(Stop::ZeroBudget) => {
                    stopped.push(format!("the budget of compartment {name} admits no node"))
                }
                None => {}
            }
            let status = CompartmentStatus {
                matched: compartment.nodes as u32,
                ceiling: compartment.ceiling() as u32,
                in_progress: compartment.in_progress as u32,
                completed: compartment.complete as u32,
                progress_percent: compartment.percent_complete(),
                batch_state: batch.map(|batch| batch.state.clone()),
            };
            compartments.insert(name, (compartment.pace, status));
        }

        let worst = index
            .states
            .keys()
            .max()
            .copied()
            .unwrap_or(State::Complete);
        let hindered = resource.problem.is_some() || resource.lacks_policy() || !stopped.is_empty();
        let state = match worst {
            _ if resource.disabled => State::Disabled,
            _ if resource.paused => State::Paused,
            _ if hindered => worst.max(State::Blocked),
            State::Complete if resource.deleting => State::InProgress,
            worst => worst,
        };
        Self {
            state,
            compartments,
            stopped,
        }
    }
}

pub fn of_shadowed(object: &NodeWright, now: Timestamp) -> Status {
    let message = "a NodeWright of the same name has taken this Skyhook's place for good; the Skyhook can be deleted";
    let mut conditions = Conditions {
        object,
        now,
        list: Vec::new(),
    };
    conditions.set("Ready", false, State::Disabled.reason(), message);
    conditions.raise(SHADOWED, message);
    let observed_generation = object.metadata.generation.unwrap_or(0);
    Status {
        status: State::Disabled,
        observed_generation,
        conditions: conditions.list,
        ..Status::default()
    }
}

pub fn of(
    object: &NodeWright,
    resource: &Resource,
    fleet: &FleetIndex,
    rollout: Option<&Rollout>,
    now: Timestamp,
) -> Status {
    let index = fleet.resource(&resource.uid);
    let Overview {
        state,
        compartments,
        stopped,
    } = Overview::of(resource, index, rollout);
    let compartments = compartments
        .into_iter()
        .filter(|_| resource.policy.is_some());
    let node_details = details(object, resource, fleet);

    let mut conditions = Conditions {
        object,
        now,
        list: Vec::new(),
    };
    conditions.set(
        "Ready",
        state == State::Complete,
        state.reason(),
        &summary(index, &node_details),
    );
    conditions.of_spec(resource);
    conditions.of_blocked(resource, fleet, &stopped);
    if !stopped.is_empty() {
        conditions.raise(STOPPED, &stopped.join("; "));
    }
    if let Some(why) = rollout.and_then(|rollout| rollout.held.as_ref()) {
        conditions.raise(HELD, why);
    }
    conditions.of_nodes(resource, index);
    conditions.of_deletion(resource, &node_details);

    let window = opening(&resource.spec.windows, now);
    let packages = object
        .spec
        .packages
        .iter()
        .map(|(key, package)| format!("{key}:{}", package.version));
    Status {
        status: state,
        observed_generation: resource.generation,
        complete_nodes: format!("{}/{}", index.count(State::Complete), index.total()),
        nodes_in_progress: index.count(State::InProgress) as u32,
        package_list: packages.collect::<Vec<_>>().join(","),
        node_status: worst_first(index)
            .take(NODES_LISTED)
            .map(|(state, name, _)| (name.clone(), state))
            .collect(),
        node_details,
        compartment_statuses: compartments
            .map(|(name, (_, status))| (name, status))
            .collect(),
        rollout: rollout.map(|rollout| RolloutStatus {
            revision: rollout.revision.to_string(),
            removing: rollout.removing,
            reset: rollout.reset.clone(),
            score: rollout.score.clone(),
        }),
        next_window: window
            .until
            .filter(|_| !window.open)
            .map(|at| at.to_string()),
        conditions: conditions.list,
    }
}

fn worst_first(index: &ResourceIndex) -> impl Iterator<Item = (State, &String, &NodeUid)> {
    let states = index.states.iter().rev();
    states.flat_map(|(state, nodes)| nodes.iter().map(|(name, uid)| (*state, name, uid)))
}

fn details(object: &NodeWright, resource: &Resource, fleet: &FleetIndex) -> Vec<NodeDetail> {
    let unfinished = worst_first(fleet.resource(&resource.uid))
        .take_while(|(state, ..)| *state != State::Complete);
    let details = unfinished.take(NODES_DETAILED).map(|(state, node, uid)| {
        let (status, since) = &fleet.nodes[uid].statuses[&resource.uid];
        let reason = status.reason.name();
        // A new leader has only just learnt of it; the last one knew since when.
        let mut old = object.status.iter().flat_map(|status| &status.node_details);
        let old = old.find(|old| old.node == *node && old.status == state && old.reason == reason);
        NodeDetail {
            node: node.clone(),
            status: state,
            since: old.map_or(format!("{since:.0}"), |old| old.since.clone()),
            reason: reason.into(),
            message: status.message(),
        }
    });
    details.collect()
}

/// The message of the condition `Ready`.
fn summary(index: &ResourceIndex, details: &[NodeDetail]) -> String {
    let mut message = format!(
        "{}/{} nodes complete",
        index.count(State::Complete),
        index.total()
    );
    for (state, nodes) in index
        .states
        .iter()
        .rev()
        .filter(|(state, _)| **state != State::Complete)
    {
        message += &format!(
            "; {}: {}",
            state.as_str(),
            text::list(nodes.keys(), nodes.len())
        );
    }
    if let Some(first) = details
        .first()
        .filter(|detail| detail.status == State::Erroring)
    {
        message += &format!(". {}: {}", first.node, first.message);
    }
    message
}
