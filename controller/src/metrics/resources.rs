//! Each resource's status, health and rollout.

use std::collections::BTreeMap;

use nodewright_api::{protocol::CheckKind, reason::Reason, spec::Growth, status::State};

use super::{Fleet, Gauges, NAME, Registry};
use crate::{catalog::Resource, node_status::ConditionType, status::Overview};

const HEALTH: [(ConditionType, &str, &str); 4] = [
    (
        ConditionType::NodesIgnored,
        "ignored_nodes",
        "Nodes with the ignore label, which also count as blocked",
    ),
    (
        ConditionType::Drifted,
        "drifted_nodes",
        "Nodes on which the checks of a finished package fail",
    ),
    (
        ConditionType::Quarantined,
        "quarantined_nodes",
        "Nodes in quarantine",
    ),
    (
        ConditionType::QuarantineLimitReached,
        "quarantine_refused_nodes",
        "Faulty nodes that the limit keeps out of quarantine",
    ),
];

const ROLLOUT: [(&str, &str); 8] = [
    ("rollout_matched_nodes", "Nodes in the compartment"),
    ("rollout_ceiling", "Nodes that the budget admits at once"),
    ("rollout_in_progress", "Nodes in progress"),
    ("rollout_completed", "Nodes that are complete"),
    ("rollout_progress_percent", "Complete nodes, in percent"),
    (
        "rollout_current_batch",
        "The number of the batch, from 1; 0 without a strategy",
    ),
    ("rollout_consecutive_failures", "Failed batches in a row"),
    (
        "rollout_should_stop",
        "1 if failed nodes or batches have stopped the compartment",
    ),
];

pub fn measure(registry: &mut Registry, fleet: &Fleet) {
    let status = Gauges::new(
        registry,
        "status",
        "1 for the status that the resource has, 0 for the others",
    );
    let by_status = Gauges::new(registry, "node_status_count", "Selected nodes, by status");
    let targets = Gauges::new(registry, "node_target_count", "Selected nodes");
    let health = HEALTH.map(|(flag, name, help)| (flag, Gauges::new(registry, name, help)));
    let checks = Gauges::new(
        registry,
        "health_check_nodes",
        "Nodes that wait for a health check, or have failed it",
    );
    let held = Gauges::new(registry, "rollout_held", "1 while holdWhile admits no node");
    let rollout = ROLLOUT.map(|(name, help)| Gauges::new(registry, name, help));

    for resource in &fleet.catalog.resources {
        let index = fleet.index.resource(&resource.uid);
        let overview = Overview::of(resource, index, fleet.slots.rollouts.get(&resource.uid));
        let name = (NAME, resource.name.as_str());
        for state in State::worst_first() {
            status.set(&[name, ("status", state.as_str())], state == overview.state);
            by_status.set(&[name, ("status", state.as_str())], index.count(state));
        }
        targets.set(&[name], index.total());
        let stored = fleet.slots.rollouts.get(&resource.uid);
        let is_stopped = stored.is_some_and(|it| it.score.stopped.is_some());
        held.set(&[name], stored.is_some_and(|it| it.held.is_some()));
        for ((check, state), count) in health_checks(fleet, resource) {
            checks.set(&[name, ("check", check.as_str()), ("state", state)], count);
        }
        for (flag, gauges) in &health {
            gauges.set(&[name], index.count_with(*flag));
        }
        for (compartment, (pace, it)) in overview.compartments {
            let strategy = match pace.batches() {
                Some((Growth::Fixed, _)) => "fixed",
                Some((Growth::Linear(_), _)) => "linear",
                Some((Growth::Exponential(_), _)) => "exponential",
                None => "none",
            };
            let policy = (
                "policy_name",
                resource.spec.policy_name().unwrap_or_default(),
            );
            let labels = [
                name,
                policy,
                ("compartment_name", &compartment),
                ("strategy", strategy),
            ];
            let batch = it.batch_state.unwrap_or_default();
            let values: [u32; ROLLOUT.len()] = [
                it.matched,
                it.ceiling,
                it.in_progress,
                it.completed,
                it.progress_percent,
                batch.current_batch,
                batch.consecutive_failures,
                (batch.should_stop || is_stopped).into(),
            ];
            rollout
                .iter()
                .zip(values)
                .for_each(|(gauges, value)| gauges.set(&labels, value));
        }
    }
}

/// Always with a series for failures of the kubelet's check, so that a query has data on a sound fleet too.
fn health_checks(fleet: &Fleet, resource: &Resource) -> BTreeMap<(CheckKind, &'static str), usize> {
    let mut counts = BTreeMap::from([((CheckKind::Kubelet, "failed"), 0)]);
    let states = fleet.index.resource(&resource.uid).states.iter();
    let nodes = states
        .filter(|(state, _)| **state != State::Complete)
        .flat_map(|(_, nodes)| nodes.values());
    for status in nodes.filter_map(|node| fleet.index.status(node, &resource.uid)) {
        let key = match &status.reason {
            Reason::HealthCheck { finding, .. } => (finding.check, "waiting"),
            Reason::HealthCheckFailed { finding, .. } => (finding.check, "failed"),
            Reason::SoakFailed { .. } => (CheckKind::Soak, "failed"),
            Reason::Rebooting => (CheckKind::Boot, "waiting"),
            Reason::NodeDown => (CheckKind::Boot, "failed"),
            _ => continue,
        };
        *counts.entry(key).or_default() += 1;
    }
    counts
}
