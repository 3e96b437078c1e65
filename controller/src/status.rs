//! A resource's status, from the tally. Its size does not grow with the fleet, and the same facts give the same status.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use nodewright_api::{
    crd::NodeWright,
    protocol::{Invalid, Rollout},
    spec::{Pace, opening},
    status::{CompartmentStatus, NodeDetail, State, Status},
    text,
    time::{self, Timestamp},
};

use crate::{
    catalog::{Problem, Resource},
    standing::Flag,
    tally::{Sums, Tally},
};

pub const SHADOWED: &str = "Shadowed";
pub const NOT_STORED: &str = "RevisionNotStored";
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
}

/// How far a resource has come. Status and metrics both tell it.
pub struct Progress {
    pub state: State,
    /// Without a policy there is one, which has the resource's own budget.
    pub compartments: BTreeMap<String, (Pace, CompartmentStatus)>,
    /// Why compartments with unfinished nodes admit none.
    stopped: Vec<String>,
}

impl Progress {
    pub fn of(resource: &Resource, sums: &Sums, rollout: Option<&Rollout>) -> Self {
        let mut compartments = BTreeMap::new();
        let mut stopped = Vec::new();
        for (name, part) in sums.parts(resource).by_name {
            let batch_state = rollout
                .and_then(|rollout| rollout.batches.get(&name))
                .map(|batch| batch.state.clone());
            if part.complete < part.nodes
                && batch_state.as_ref().is_some_and(|state| state.should_stop)
            {
                stopped.push(format!(
                    "compartment {name} has stopped after failed batches"
                ));
            } else if part.complete < part.nodes && part.ceiling() == 0 {
                stopped.push(format!("the budget of compartment {name} admits no node"));
            }
            let status = CompartmentStatus {
                matched: part.nodes as u32,
                ceiling: part.ceiling() as u32,
                in_progress: part.in_progress as u32,
                completed: part.complete as u32,
                progress_percent: part.percent_complete(),
                batch_state,
            };
            compartments.insert(name, (part.pace, status));
        }

        let worst = sums.states.keys().max().copied().unwrap_or(State::Complete);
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
    tally: &Tally,
    rollout: Option<&Rollout>,
    now: Timestamp,
) -> Status {
    let nobody = Sums::default();
    let sums = tally.resources.get(&resource.uid).unwrap_or(&nobody);
    let worst_first = || {
        State::ALL
            .into_iter()
            .filter_map(|state| Some((state, sums.states.get(&state)?)))
    };
    let nodes = || {
        worst_first()
            .flat_map(|(state, nodes)| nodes.iter().map(move |(name, uid)| (state, name, uid)))
    };
    let (complete, total) = (sums.count(State::Complete), sums.total());

    let Progress {
        state,
        compartments,
        stopped,
    } = Progress::of(resource, sums, rollout);
    let compartments = compartments
        .into_iter()
        .filter(|_| resource.policy.is_some());

    let details = nodes()
        .filter(|(state, ..)| *state != State::Complete)
        .take(NODES_DETAILED)
        .map(|(status, node, uid)| {
            let (standing, since) = &tally.nodes[uid].standings[&resource.uid];
            let (reason, message) = (
                standing.verdict.reason.clone(),
                standing.verdict.message.clone(),
            );
            // A new leader has only just learnt of it; the last one knew since when.
            let mut old = object.status.iter().flat_map(|status| &status.node_details);
            let old =
                old.find(|old| (&old.node, old.status, &old.reason) == (node, status, &reason));
            NodeDetail {
                node: node.clone(),
                status,
                since: old.map_or(format!("{since:.0}"), |old| old.since.clone()),
                reason,
                message,
            }
        });
    let node_details: Vec<NodeDetail> = details.collect();

    let explain = |detail: &NodeDetail| format!("{}: {}", detail.node, detail.message);
    let mut message = format!("{complete}/{total} nodes complete");
    for (state, nodes) in worst_first().filter(|(state, _)| *state != State::Complete) {
        message += &format!(
            "; {}: {}",
            state.as_str(),
            text::list(nodes.keys(), nodes.len())
        );
    }
    if let Some(first) = node_details
        .first()
        .filter(|detail| detail.status == State::Erroring)
    {
        message += &format!(". {}", explain(first));
    }

    let mut conditions = Conditions {
        object,
        now,
        list: Vec::new(),
    };
    conditions.set("Ready", state == State::Complete, state.reason(), &message);
    match &resource.problem {
        Some(Problem::Invalid(why)) => {
            let kind = if matches!(why, Invalid::Typo(..)) {
                "PackageInvalid"
            } else {
                "DependencyGraphInvalid"
            };
            conditions.raise(
                kind,
                &format!("{why} (the last valid packages stay in force)"),
            )
        }
        Some(Problem::Unreadable(why)) => conditions.raise("SpecUnreadable", why),
        Some(Problem::NotStored(why)) => conditions.raise(NOT_STORED, why),
        None => {}
    }
    if let Some(name) = resource
        .spec
        .policy_name()
        .filter(|_| resource.lacks_policy())
    {
        conditions.raise(
            "DeploymentPolicyNotFound",
            &format!(
                "DeploymentPolicy {name} does not exist in {}, or cannot be read",
                resource.group.name()
            ),
        );
    }
    let blocked = sums
        .states
        .get(&State::Blocked)
        .into_iter()
        .flatten()
        .take(10);
    let blocked: Vec<_> = blocked
        .map(|(name, uid)| (name, &tally.nodes[uid].standings[&resource.uid].0.verdict))
        .collect();
    if let Some(reason) = stopped
        .first()
        .map(|_| "RolloutStopped")
        .or(blocked.first().map(|(_, it)| it.reason.as_str()))
    {
        let nodes = blocked
            .iter()
            .map(|(name, verdict)| format!("{name}: {}", verdict.message));
        conditions.set(
            "Blocked",
            true,
            reason,
            &stopped
                .iter()
                .cloned()
                .chain(nodes)
                .collect::<Vec<_>>()
                .join("; "),
        );
    }
    if !resource.mistakes.is_empty() {
        conditions.raise("RequestInvalid", &resource.mistakes.join("; "));
    }
    // A type appears once, and the resource's own mistakes come first.
    for (flag, nodes) in sums
        .flags
        .iter()
        .filter(|(flag, _)| **flag != Flag::RequestInvalid || resource.mistakes.is_empty())
    {
        let lines = nodes.iter().map(|(name, text)| {
            if text.is_empty() {
                name.clone()
            } else {
                format!("{name} ({text})")
            }
        });
        conditions.raise(&format!("{flag:?}"), &text::list(lines, nodes.len()));
    }
    let stuck = |detail: &&NodeDetail| {
        resource.deleting && !matches!(detail.status, State::InProgress | State::Waiting)
    };
    if let Some(detail) = node_details.iter().find(stuck) {
        let way_out = format!(
            "edit the resource to mend that, or give up with `kubectl nodewright abandon {}`",
            resource.name
        );
        conditions.raise(
            "DeletionBlocked",
            &format!(
                "packages are still to be uninstalled; {way_out}. {}",
                explain(detail)
            ),
        );
    }

    let window = opening(&resource.spec.windows, now);
    let packages = object
        .spec
        .packages
        .iter()
        .map(|(key, package)| format!("{key}:{}", package.version));
    Status {
        status: state,
        observed_generation: resource.generation,
        complete_nodes: format!("{complete}/{total}"),
        nodes_in_progress: sums.count(State::InProgress) as u32,
        package_list: packages.collect::<Vec<_>>().join(","),
        node_status: nodes()
            .take(NODES_LISTED)
            .map(|(state, name, _)| (name.clone(), state))
            .collect(),
        node_details,
        compartment_statuses: compartments
            .map(|(name, (_, status))| (name, status))
            .collect(),
        next_window: window
            .until
            .filter(|_| !window.open)
            .map(|at| at.to_string()),
        conditions: conditions.list,
    }
}
