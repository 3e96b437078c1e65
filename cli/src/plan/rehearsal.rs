//! A rollout played through in the simulator.
//!
//! Every step and health check succeeds, and all take equally long. No time passes, so notices, soaks and windows are left out.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use nodewright_api::{
    reason::Reason,
    spec::{Interrupt, InterruptKind},
    time::{GoDuration, Timestamp},
};
use nodewright_controller::{catalog::Resource, pod::PodView};
use nodewright_simulator::{History, Machine, Manifests, Pod, Simulation};
use serde::Serialize;

use super::presumed;
use crate::cluster::{Cluster, Definitions, Member};

/// A soak also paces the rollout, so it stays, at this length.
const SOAK: Duration = Duration::from_nanos(1);
/// Time for a million of those, and for no retry.
const MOMENT: Duration = Duration::from_millis(1);

/// What one resource does on one node.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Course {
    /// By package and version.
    pub stages: BTreeMap<String, Vec<&'static str>>,
    pub drained: bool,
    pub reboots: usize,
    /// The other interrupts.
    pub restarts: Vec<String>,
}

impl Course {
    /// `None` if it does nothing.
    pub fn of(history: &History, resource: &Resource) -> Option<Self> {
        let mut course = Self {
            drained: history
                .drains
                .iter()
                .any(|purpose| purpose.is_for(&resource.uid)),
            ..Self::default()
        };
        for step in history
            .steps
            .iter()
            .filter(|step| step.resource == resource.name && step.stage != "check")
        {
            let package = format!("{} {}", step.package, step.spec.version);
            course.stages.entry(package).or_default().push(step.stage);
        }
        for (_, interrupt) in history
            .interrupts
            .iter()
            .filter(|(name, _)| *name == resource.name)
        {
            course.reboots += usize::from(interrupt.kind == InterruptKind::Reboot);
            course.restarts.extend(restart(interrupt));
        }
        Some(course).filter(|course| *course != Self::default())
    }
}

fn restart(interrupt: &Interrupt) -> Option<String> {
    match interrupt.kind {
        InterruptKind::Service => Some(format!("restart of {}", interrupt.services.join(", "))),
        InterruptKind::RestartAllServices => Some("reload of sysctl settings".into()),
        InterruptKind::Reboot | InterruptKind::Noop => None,
    }
}

/// What the node's drain would wait for.
pub fn blockers(history: &History, resource: &Resource) -> BTreeSet<String> {
    let reasons = history
        .reasons
        .iter()
        .filter(|(uid, _)| *uid == resource.uid)
        .map(|(_, reason)| reason);
    let blocked = reasons.filter(|reason| {
        matches!(
            reason,
            Reason::ProtectedPods { .. } | Reason::DrainBlocked { .. }
        )
    });
    blocked.map(Reason::to_string).collect()
}

pub struct Rehearsal {
    /// Its machines are in the order of the cluster's members.
    pub simulation: Simulation,
    /// Nodes in the middle of earlier work, whose stages are a best guess.
    pub guessed: Vec<String>,
}

impl Rehearsal {
    /// Every member must have its pods.
    pub fn play(cluster: Cluster) -> Self {
        let Cluster {
            definitions,
            members,
            slots,
            now,
        } = cluster;
        let (mut machines, mut guessed) = (Vec::new(), Vec::new());
        for member in members {
            let (machine, is_guess) = machine(member, &definitions, now);
            if is_guess {
                guessed.push(machine.node.name.clone());
            }
            machines.push(machine);
        }
        let Definitions {
            mut catalog,
            revisions,
            settings,
            ..
        } = definitions;
        for spec in catalog
            .resources
            .iter_mut()
            .map(|resource| &mut resource.spec)
        {
            spec.notice = None;
            spec.validate_after_interrupt = false;
            spec.windows.clear();
            spec.drain_config.timeout = None;
            spec.soak = spec.soak.map(|soak| GoDuration(soak.0.min(SOAK)));
        }
        let start = nodewright_simulator::Cluster {
            machines,
            slots,
            now,
            ..Default::default()
        };
        let mut simulation = Simulation::new(
            Manifests {
                catalog,
                revisions,
                settings,
                ..Manifests::default()
            },
            start,
        );
        simulation.run_for(MOMENT);
        while end_blocking_pods(&mut simulation) {
            simulation.run_for(MOMENT);
        }
        Self {
            simulation,
            guessed,
        }
    }
}

/// Also says whether its host's state is a guess.
fn machine(member: Member, definitions: &Definitions, now: Timestamp) -> (Machine, bool) {
    let is_hurt = member
        .node
        .ledger()
        .is_some_and(|ledger| !ledger.checks.is_empty());
    let report = member
        .reported()
        .filter(|_| is_hurt || !member.node.is_dead());
    let host = report.map(|report| presumed::state(report, definitions, now));
    let pods = member
        .pods
        .into_iter()
        .flatten()
        .filter(|pod| !pod.terminating);
    let mut machine = Machine {
        grant: member.grant,
        report: member.report,
        pods: pods
            .map(|view| Pod {
                // The health check passes at once.
                view: PodView {
                    daemon: None,
                    ..view
                },
                ..Pod::default()
            })
            .collect(),
        ..Machine::new(member.node)
    };
    // Its fix will have brought it back.
    if is_hurt {
        machine.set_condition("Ready", "True", now);
    }
    machine.node.devices.clear();
    if let Some(Ok(ledger)) = &mut machine.node.ledger {
        for check in ledger.checks.values_mut() {
            check.baseline.pods.clear();
            check.baseline.devices.clear();
            check.baseline.watch = GoDuration(Duration::ZERO);
        }
        ledger.backoff = None;
    }
    let Some((state, is_guess)) = host else {
        return (machine, false);
    };
    // The agent must not start on a grant that the manifests have outdated.
    let stored = machine.grant.take();
    machine.start_agent(state, &definitions.revisions, now);
    machine.grant = stored;
    (machine, is_guess)
}

/// With nothing else moving, supposes that the pods which hold nodes up have ended. False if none does.
fn end_blocking_pods(simulation: &mut Simulation) -> bool {
    let (cluster, catalog) = (simulation.cluster(), &simulation.manifests().catalog);
    let mut changes = Vec::new();
    for (position, machine) in cluster.machines.iter().enumerate() {
        let mut pods = machine.pods.clone();
        for resource in &catalog.resources {
            match simulation
                .index()
                .status(&machine.node.uid, &resource.uid)
                .map(|status| &status.reason)
            {
                Some(Reason::ProtectedPods { .. }) => pods.retain(|pod| {
                    !pod.view
                        .is_protected(&[&resource.spec.pod_non_interrupt_labels], cluster.now)
                }),
                Some(Reason::DrainBlocked { .. }) => pods.clear(),
                _ => {}
            }
        }
        if pods.len() < machine.pods.len() {
            changes.push((position, pods));
        }
    }
    let has_changes = !changes.is_empty();
    for (position, pods) in changes {
        simulation.change(position, |machine, _, _| machine.pods = pods);
    }
    has_changes
}

#[cfg(test)]
mod tests {
    use nodewright_api::{crd::Group, node::NodeView, protocol::Report};
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::cluster::Messages;

    /// On nodes that are in service and have run nothing.
    fn play(nodes: usize, specs: &[(&str, Value)]) -> Rehearsal {
        let mut definitions = Definitions::default();
        for (name, spec) in specs {
            let object =
                json!({"metadata": {"name": name, "uid": name, "generation": 1}, "spec": spec});
            definitions.objects.insert(
                (Group::NodeWright, name.to_string()),
                from_value(object).unwrap(),
            );
        }
        definitions.rebuild();
        let node = |number| {
            let metadata = json!({"name": format!("n{number:04}"), "uid": format!("u{number}")});
            let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
            NodeView::from(
                from_value::<k8s_openapi::api::core::v1::Node>(
                    json!({"metadata": metadata, "status": status}),
                )
                .unwrap(),
            )
        };
        let mut cluster = Cluster::new(
            definitions,
            (0..nodes).map(node).collect(),
            Messages::default(),
        );
        for member in &mut cluster.members {
            member.report = Some(Ok(Report {
                node_uid: member.node.uid.clone(),
                ..Report::default()
            }));
            member.pods = Some(Vec::new());
        }
        Rehearsal::play(cluster)
    }

    fn batches(rehearsal: &Rehearsal, resource: &str) -> BTreeMap<usize, usize> {
        let mut sizes = BTreeMap::new();
        rehearsal
            .simulation
            .histories()
            .iter()
            .for_each(|it| *sizes.entry(it.admitted[&resource.into()]).or_default() += 1);
        sizes
    }

    fn rebooting() -> Value {
        json!({"a": {"version": "1", "interrupt": {"type": "reboot"}}})
    }

    #[test]
    fn a_fleet_reboots_once_in_waves_that_grow_to_a_tenth() {
        let rehearsal = play(200, &[("base", json!({"packages": rebooting()}))]);
        assert!(
            rehearsal
                .simulation
                .cluster()
                .machines
                .iter()
                .all(|machine| machine.reboots == 1)
        );
        assert_eq!(
            Vec::from_iter(batches(&rehearsal, "base").into_values()),
            [1, 2, 4, 8, 16, 20, 20, 20, 20, 20, 20, 20, 20, 9]
        );
    }

    #[test]
    fn a_later_resource_starts_once_the_barrier_before_it_has_opened() {
        let spec = |priority, count| json!({"packages": rebooting(), "priority": priority, "sequencing": "all", "interruptionBudget": {"count": count}});
        let rehearsal = play(4, &[("first", spec(1, 1)), ("second", spec(2, 2))]);
        let (first, second) = (batches(&rehearsal, "first"), batches(&rehearsal, "second"));
        assert!(first.keys().max() < second.keys().min());
        assert_eq!(
            Vec::from_iter(first.into_values().chain(second.into_values())),
            [1, 1, 1, 1, 2, 2]
        );
    }
}
