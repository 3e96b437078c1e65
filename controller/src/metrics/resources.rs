//! Each resource's status, health and rollout.

use nodewright_api::{spec::Growth, status::State};

use super::{Fleet, Gauges, NAME, Registry};
use crate::{node_status::ConditionType, status::Overview};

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
        "1 if failed batches have stopped the compartment",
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
                batch.should_stop.into(),
            ];
            rollout
                .iter()
                .zip(values)
                .for_each(|(gauges, value)| gauges.set(&labels, value));
        }
    }
}
