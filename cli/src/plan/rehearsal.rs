//! A rollout played through in memory, by the controller's decisions, its admission and the agent's planner.
//!
//! Every step succeeds, and all take equally long. No time passes, so notices, soaks and windows are left out.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use nodewright_agent::plan::{Outcome, Planner, Task, Work};
use nodewright_api::{
    id::ResourceUid,
    ledger::Mark,
    protocol::{Purpose, Slots},
    spec::{Interrupt, InterruptKind},
    time::{self, GoDuration},
};
use nodewright_controller::{
    admission::admit,
    decide::{Decision, PodAction, UNPLACED},
    tally::Tally,
};
use serde::Serialize;

use super::presumed;
use crate::cluster::Cluster;

/// Far more than a node needs to get from one wait to the next. It ends a node whose decisions go round in circles.
const TURNS: usize = 10_000;
const TICK: Duration = Duration::from_nanos(1);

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

#[derive(Default)]
pub struct Story {
    /// By the resource's name.
    pub courses: BTreeMap<String, Course>,
    /// The round of admission in which the node got each resource's slot.
    pub admitted: BTreeMap<ResourceUid, usize>,
    /// What its drain would wait for, by the resource's name.
    pub blockers: BTreeSet<(String, String)>,
    /// What else happens to the Node.
    pub effects: BTreeSet<&'static str>,
    pub guessed: bool,
}

pub struct Rehearsal {
    pub cluster: Cluster,
    pub tally: Tally,
    /// In the order of the cluster's members, as are the planners.
    pub stories: Vec<Story>,
    /// `None` where no agent would answer.
    planners: Vec<Option<Planner>>,
}

impl Rehearsal {
    /// Every member must have its pods.
    pub fn play(mut cluster: Cluster) -> Self {
        for spec in cluster
            .definitions
            .catalog
            .resources
            .iter_mut()
            .map(|resource| &mut resource.spec)
        {
            (spec.notice, spec.windows, spec.drain_config.timeout) = (None, Vec::new(), None);
            // A soak also paces the rollout, so it stays.
            spec.soak = spec.soak.map(|soak| GoDuration(soak.0.min(TICK)));
        }
        let (mut stories, mut planners) = (Vec::new(), Vec::new());
        for member in &mut cluster.members {
            member
                .node
                .ledger
                .iter_mut()
                .flatten()
                .for_each(|ledger| ledger.setback = None);
            member.active_at = cluster.now;
            let said = member.said().filter(|_| !member.node.is_dead());
            let (state, guessed) = said
                .map(|it| presumed::state(it, &cluster.definitions, cluster.now))
                .unzip();
            stories.push(Story {
                guessed: guessed.unwrap_or(false),
                ..Story::default()
            });
            planners.push(state.map(|mut state| {
                state.boot(&member.node.boot_id, cluster.now);
                Planner::new(state, member.node.uid.clone(), String::new())
            }));
        }
        let mut rehearsal = Self {
            cluster,
            tally: Tally::default(),
            stories,
            planners,
        };
        rehearsal.run();
        rehearsal
    }

    fn run(&mut self) {
        let places: BTreeMap<_, _> = self
            .cluster
            .members
            .iter()
            .map(|it| it.node.uid.clone())
            .zip(0..)
            .collect();
        let gone = self
            .cluster
            .slots
            .slots
            .keys()
            .filter(|uid| !places.contains_key(*uid))
            .cloned()
            .collect();
        let mut due: BTreeSet<usize> = places.values().copied().collect();
        let mut old = Slots::default();
        for round in 0.. {
            for (uid, slot) in self
                .cluster
                .slots
                .slots
                .iter()
                .filter(|(uid, _)| places.contains_key(*uid))
            {
                let resource = self.cluster.definitions.catalog.of(&slot.purpose);
                let admitted = &mut self.stories[places[uid]].admitted;
                resource.map(|resource| admitted.entry(resource.uid.clone()).or_insert(round));
            }
            std::mem::take(&mut due)
                .into_iter()
                .for_each(|place| self.settle(place));
            let admission = admit(
                &self.cluster.slots,
                &self.cluster.definitions.catalog,
                &self.tally,
                &gone,
            );
            old.clone_from(&self.cluster.slots);
            self.cluster.slots = admission.slots;
            let new = &self.cluster.slots;
            // Nodes read these of a rollout, as well as their own slots.
            let gates = |slots: &Slots| -> Vec<_> {
                let rollouts = slots.rollouts.values();
                rollouts
                    .map(|it| {
                        (
                            it.revision.clone(),
                            it.complete,
                            it.last_good.clone(),
                            it.quarantined.len(),
                        )
                    })
                    .collect()
            };
            if gates(&old) != gates(new) {
                due.extend(places.values());
            }
            let moved = old
                .slots
                .keys()
                .chain(new.slots.keys())
                .filter(|uid| old.slots.get(*uid) != new.slots.get(*uid));
            due.extend(moved.filter_map(|uid| places.get(uid)));
            if old == *new {
                due = places
                    .values()
                    .copied()
                    .filter(|place| self.unblock(*place))
                    .collect();
                if due.is_empty() {
                    break;
                }
            }
        }
    }

    /// Takes one node as far as it gets without admission.
    fn settle(&mut self, place: usize) {
        for turn in 1..=TURNS {
            self.cluster.now = time::after(self.cluster.now, TICK);
            let decision = self.cluster.decide(&self.cluster.members[place]);
            if !(self.write(place, &decision) || self.work(place)) || turn == TURNS {
                let uid = &self.cluster.members[place].node.uid;
                self.tally
                    .update(uid, decision.seat, decision.standings, self.cluster.now);
                return;
            }
        }
    }

    /// The controller's part: one write, as there. False if there is none to make.
    fn write(&mut self, place: usize, decision: &Decision) -> bool {
        let (member, story) = (&mut self.cluster.members[place], &mut self.stories[place]);
        let definitions = &self.cluster.definitions;
        let evicted = decision
            .effects
            .pod_actions
            .iter()
            .filter(|it| matches!(it.1, PodAction::Evict { .. }));
        let evicted: Vec<&String> = evicted.map(|(pod, _)| &pod.uid).collect();
        let pods = member.pods.get_or_insert_default();
        let before = pods.len();
        pods.retain(|pod| !pod.terminating && !evicted.contains(&&pod.uid));
        if pods.len() < before {
            return true;
        }
        for resource in &definitions.catalog.resources {
            let verdict = decision
                .standings
                .get(&resource.uid)
                .map(|standing| &standing.verdict);
            let blocked = verdict
                .filter(|it| ["ProtectedPods", "DrainBlocked"].contains(&it.reason.as_str()));
            story
                .blockers
                .extend(blocked.map(|it| (resource.name.clone(), it.message.clone())));
        }
        if decision.node != member.node {
            let gates = definitions.settings.gates().map(Mark::Taint);
            let [was, is] =
                [&member.node, &decision.node].map(|node| gates.iter().any(|gate| node.has(gate)));
            story.effects.extend((was != is).then_some(if is {
                "gets the gate taint"
            } else {
                "has its gate opened"
            }));
            let cycle = decision
                .node
                .ledger()
                .and_then(|ledger| ledger.cycle.as_ref());
            if let Some(cycle) = cycle.filter(|cycle| cycle.permit.is_some() && !cycle.exempt) {
                let resource = definitions
                    .catalog
                    .of(&cycle.purpose)
                    .filter(|_| cycle.purpose != Purpose::Retire {});
                resource.into_iter().for_each(|it| {
                    story.courses.entry(it.name.clone()).or_default().drained = true
                });
            }
            member.node = decision.node.clone();
            return true;
        }
        let Some(mut grant) = decision.grant.clone() else {
            return false;
        };
        grant
            .assignments
            .iter_mut()
            .filter(|it| it.order == UNPLACED)
            .for_each(|it| it.order = 0);
        member.grant.replace(grant.clone()) != Some(grant)
    }

    /// The agent's part: one round of its planner. False if it has nothing to do or to say.
    fn work(&mut self, place: usize) -> bool {
        let (member, story) = (&mut self.cluster.members[place], &mut self.stories[place]);
        let (Some(planner), Some(grant)) = (&mut self.planners[place], &member.grant) else {
            return false;
        };
        let now = self.cluster.now;
        planner.receive(grant.clone());
        let round = planner.step(now);
        for task in &round.tasks {
            let mut outcome = Outcome::default();
            match task {
                Task::Load { revision: id, .. } => {
                    outcome.revision = self.cluster.definitions.revisions.get(id).cloned()
                }
                Task::Host(Work::Stage(job)) => {
                    let stages = &mut story
                        .courses
                        .entry(job.resource.clone())
                        .or_default()
                        .stages;
                    let package = format!("{} {}", job.key, job.record.spec().version);
                    stages
                        .entry(package)
                        .or_default()
                        .extend(job.record.stage().map(|stage| stage.as_str()));
                }
                Task::Host(Work::Interrupt(it)) => {
                    let course = story.courses.entry(it.resource.clone()).or_default();
                    for key in &it.packages {
                        let record = &planner.state.resources[&it.resource].packages[key];
                        let stages = course
                            .stages
                            .entry(format!("{key} {}", record.spec().version))
                            .or_default();
                        stages.extend(record.stage().map(|stage| stage.as_str()));
                    }
                    course.restarts.extend(restart(&it.interrupt));
                    if it.interrupt.kind == InterruptKind::Reboot {
                        course.reboots += 1;
                        member.node.boot_id = format!("{}+", member.node.boot_id).into();
                        planner.state.boot(&member.node.boot_id, now);
                        *planner = Planner::new(
                            planner.state.clone(),
                            member.node.uid.clone(),
                            String::new(),
                        );
                        return true;
                    }
                }
                _ => {}
            }
            planner.finish(task, outcome, now);
        }
        let news = member.said() != Some(&round.report);
        member.report = Some(Ok(round.report));
        news || !round.tasks.is_empty()
    }

    /// With nothing else moving, supposes that the pods which hold a node up have ended. False if none does.
    fn unblock(&mut self, place: usize) -> bool {
        let (member, now) = (&mut self.cluster.members[place], self.cluster.now);
        let (Some(pods), Some(entry)) = (&mut member.pods, self.tally.nodes.get(&member.node.uid))
        else {
            return false;
        };
        let before = pods.len();
        for resource in &self.cluster.definitions.catalog.resources {
            match entry
                .standings
                .get(&resource.uid)
                .map(|(standing, _)| standing.verdict.reason.as_str())
            {
                Some("ProtectedPods") => pods.retain(|pod| {
                    !pod.is_protected(&[&resource.spec.pod_non_interrupt_labels], now)
                }),
                Some("DrainBlocked") => pods.clear(),
                _ => {}
            }
        }
        pods.len() < before
    }
}

fn restart(interrupt: &Interrupt) -> Option<String> {
    match interrupt.kind {
        InterruptKind::Service => Some(format!("restart of {}", interrupt.services.join(", "))),
        InterruptKind::RestartAllServices => Some("reload of sysctl settings".into()),
        InterruptKind::Reboot | InterruptKind::Noop => None,
    }
}

#[cfg(test)]
mod tests {
    use nodewright_api::{crd::Group, node::NodeView, protocol::Report};
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::cluster::{Definitions, Messages};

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
            .stories
            .iter()
            .for_each(|it| *sizes.entry(it.admitted[&resource.into()]).or_default() += 1);
        sizes
    }

    fn rebooting() -> Value {
        json!({"a": {"version": "1", "interrupt": {"type": "reboot"}}})
    }

    #[test]
    fn a_fleet_reboots_once_a_tenth_at_a_time() {
        let rehearsal = play(200, &[("base", json!({"packages": rebooting()}))]);
        assert!(
            rehearsal
                .stories
                .iter()
                .all(|story| story.courses["base"].reboots == 1)
        );
        assert_eq!(
            Vec::from_iter(batches(&rehearsal, "base").into_values()),
            [20; 10]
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
