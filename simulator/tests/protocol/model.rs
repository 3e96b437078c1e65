//! Every interleaving of a rebooting rollout over two nodes with a budget of one, with faults thrown in.

use std::time::Duration;

use nodewright_agent::plan::Task;
use nodewright_api::{
    protocol::{Assignment, CheckKind, Goal, Grant, Slots},
    time::{self, GoDuration, Timestamp},
};
use nodewright_controller::request::Nomination;
use nodewright_simulator::{Cluster, Machine, Manifests, Pod, Write};
use stateright::{Checker, HasDiscoveries, Model, Property};

use crate::setup::{MINUTE, apply, budget, cluster, plain, pod, rebooting};

const BUDGET: &str = "at most one node is down";
const DRAINED: &str = "nothing disruptive starts over a pod";
const THEIRS: &str = "an admin's cordon stays";
const ONCE: &str = "a node reboots once";
const CANARY: &str = "a change that harms every host reaches one";
const STOPPED: &str = "no node starts once the rollout has stopped";
const CLEAN: &str = "when nothing is left to do, all is done and given back";

/// The faults all strike the first node, and the second competes for its slot.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    /// Cordons and uncordons this often, and pods land whenever they can.
    Admin(u8),
    /// A leader that has been replaced wakes up with a write in hand, or with an old copy of the slots.
    StaleLeader,
    /// The agent is killed, or the host loses power.
    Crash,
    /// The change breaks each host that it runs on. Time passes once, and a replaced leader wakes up.
    Harm,
}

/// What a test can take out, to show that the model finds the fault.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Guard {
    ConditionalWrites,
    ClosedTickets,
    AgentReadsItsNode,
    UncachedPodList,
    ManagedFields,
    Waves,
    /// Admission gives out a slot though the rollout has stopped.
    Stop,
}

struct Protocol {
    manifests: Manifests,
    without: Option<Guard>,
    nodes: usize,
    trouble: Trouble,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    cluster: Cluster,
    admin_cordon: bool,
    faults_left: u8,
    pods_left: u8,
    power_cuts: u32,
    started_after_stop: bool,
    late_write: Option<Write>,
    stale_slots: Option<Slots>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    // The controller keeps nothing between writes, so its crash is any pause between these two.
    Reconcile(usize),
    Admit,
    DeliverGrant(usize),
    Work(usize),
    Report(usize),
    PodSeen,
    PodLands,
    ToggleCordon,
    FreezeReconciler,
    FreezeAdmission,
    Thaw,
    CopySlots,
    ReconcileWithStaleSlots,
    KillAgent,
    CutPower,
    PassTime,
}

impl Protocol {
    fn new(trouble: Trouble, without: Option<Guard>) -> Self {
        let mut manifests = Manifests::default();
        manifests.settings.disruption_backoff = GoDuration(Duration::ZERO);
        let spec = match (trouble, without) {
            (Trouble::Harm, Some(Guard::Waves)) => budget(2, plain("1")),
            (Trouble::Harm, _) => plain("1"),
            _ => rebooting("1"),
        };
        apply(&mut manifests, "r", spec);
        Self {
            manifests,
            without,
            nodes: if trouble == Trouble::Admin(3) { 1 } else { 2 },
            trouble,
        }
    }

    /// The node as the controller sees it, which depends on the guard that is out.
    fn view(&self, machine: &Machine) -> Machine {
        let mut view = Machine {
            agent: None,
            ..machine.clone()
        };
        match self.without {
            Some(Guard::ManagedFields) => view.node.theirs.clear(),
            Some(Guard::UncachedPodList) => view.pods.retain(|pod| !pod.is_unseen),
            _ => {}
        }
        view
    }

    /// The one write that a reconciler with this copy of the slots would make.
    fn reconcile(&self, cluster: &Cluster, position: usize, slots: &Slots) -> Option<Write> {
        let machine = &cluster.machines[position];
        let (mut view, mut slots) = (self.view(machine), slots.clone());
        if slots != cluster.slots
            && let (Some(grant), Some(Ok(report))) = (&mut view.grant, &view.report)
        {
            // A stale leader gets one write here, so it is spared the roll call that would take it another.
            grant.roll_call = Some(report.answered);
            if self.without == Some(Guard::ClosedTickets) {
                slots.slots.values_mut().for_each(|slot| slot.ticket += 10);
                grant.closed = 0;
            }
        }
        let mut decision = self
            .manifests
            .decide(&view, &slots, Nomination::None, cluster.now);
        decision.node.theirs = machine.node.theirs.clone();
        // Labels, places and sequence numbers decide nothing here, and would only multiply the states.
        decision.node.states = machine.node.states.clone();
        for assignment in decision
            .grant
            .iter_mut()
            .flat_map(|grant| &mut grant.assignments)
        {
            assignment.order = 0;
        }
        let mut write = cluster.first_write(position, &decision)?;
        if let Write::Grant(_, grant) = &mut write {
            grant.sequence = 0;
        }
        Some(write)
    }

    fn admit(&self, cluster: &Cluster) -> Option<Write> {
        if self.without == Some(Guard::Stop)
            && is_stopped(cluster)
            && let Some(mut slot) = cluster.slots.slots.values().next().cloned()
        {
            let other = cluster
                .machines
                .iter()
                .find(|it| !cluster.slots.slots.contains_key(&it.node.uid))?;
            slot.node = other.node.name.clone();
            let mut slots = cluster.slots.clone();
            slots.slots.insert(other.node.uid.clone(), slot);
            return Some(Write::Slots(slots));
        }
        let slots = cluster
            .admit(&self.manifests, &cluster.index(&self.manifests))
            .slots;
        (slots != cluster.slots).then_some(Write::Slots(slots))
    }

    fn ordinary_actions(&self) -> Vec<Action> {
        let of_node = |n| {
            [
                Action::Reconcile(n),
                Action::DeliverGrant(n),
                Action::Work(n),
                Action::Report(n),
            ]
        };
        (0..self.nodes)
            .flat_map(of_node)
            .chain([Action::Admit, Action::PodSeen])
            .collect()
    }
}

fn is_stopped(cluster: &Cluster) -> bool {
    cluster
        .slots
        .rollouts
        .values()
        .any(|it| it.score.stopped.is_some())
}

fn reached(cluster: &Cluster) -> usize {
    cluster
        .machines
        .iter()
        .filter(|it| it.broken.is_some())
        .count()
}

impl Model for Protocol {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let (faults_left, pods_left) = if let Trouble::Admin(edits) = self.trouble {
            (edits, 1)
        } else {
            (1, 0)
        };
        let mut cluster = cluster(self.nodes);
        // Both nodes have the revision already, so that they race for the slot to go down under.
        if self.trouble == Trouble::StaleLeader {
            let revision = self.manifests.catalog.resources[0].target.clone().unwrap();
            let goal = Goal {
                revision,
                generation: 1,
                ..Goal::default()
            };
            for machine in &mut cluster.machines {
                let assignment = Assignment {
                    name: "r".into(),
                    uid: "r".into(),
                    goal: goal.clone(),
                    ..Assignment::default()
                };
                machine.grant = Some(Grant {
                    node_uid: machine.node.uid.clone(),
                    assignments: vec![assignment],
                    ..Grant::default()
                });
            }
        }
        vec![State {
            cluster,
            admin_cordon: false,
            faults_left,
            pods_left,
            power_cuts: 0,
            started_after_stop: false,
            late_write: None,
            stale_slots: None,
        }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        use Action::*;
        actions.extend(self.ordinary_actions());
        actions.extend([Thaw, ReconcileWithStaleSlots, PodLands]);
        if self.trouble == Trouble::Harm
            && reached(&state.cluster) > 0
            && state
                .cluster
                .machines
                .iter()
                .all(|it| it.tasks().is_empty())
            && state.cluster.now == Timestamp::UNIX_EPOCH
        {
            actions.push(PassTime);
        }
        actions.extend(match self.trouble {
            _ if state.faults_left == 0 => &[][..],
            Trouble::Admin(_) => &[ToggleCordon],
            Trouble::StaleLeader => &[FreezeReconciler, FreezeAdmission, CopySlots],
            Trouble::Crash => &[KillAgent, CutPower],
            Trouble::Harm => &[FreezeReconciler, FreezeAdmission],
        });
    }

    fn next_state(&self, last: &State, action: Action) -> Option<State> {
        use Action::*;
        let (revisions, before, now) = (&self.manifests.revisions, &last.cluster, last.cluster.now);
        let is_reported = |machine: &Machine| {
            machine.report.as_ref().and_then(|it| it.as_ref().ok())
                == machine.agent.as_ref().map(|it| &it.outbox)
        };
        let struck = &before.machines[0];
        let write = match action {
            Reconcile(n) => Some(self.reconcile(before, n, &before.slots)?),
            FreezeReconciler => Some(self.reconcile(before, 0, &before.slots)?),
            ReconcileWithStaleSlots => {
                Some(self.reconcile(before, 0, last.stale_slots.as_ref()?)?)
            }
            Admit | FreezeAdmission => Some(self.admit(before)?),
            Thaw => Some(last.late_write.clone()?),
            Work(n) if before.machines[n].tasks().is_empty() => return None,
            Report(n) if is_reported(&before.machines[n]) => return None,
            DeliverGrant(n) if !before.machines[n].has_grant_to_deliver() => return None,
            PodSeen if !struck.pods.iter().any(|pod| pod.is_unseen) => return None,
            PodLands
                if last.pods_left == 0
                    || !struck.pods.is_empty()
                    || !struck.node.is_schedulable() =>
            {
                return None;
            }
            _ => None,
        };
        let mut state = last.clone();
        let machines = &mut state.cluster.machines;
        match action {
            Reconcile(_) | Admit => state.cluster.write(write?),
            Thaw | ReconcileWithStaleSlots => {
                state.cluster.write(write?);
                (state.late_write, state.stale_slots) = (None, None);
            }
            DeliverGrant(n) => machines[n].deliver_grant(revisions, now),
            Work(n)
                if self.without == Some(Guard::AgentReadsItsNode)
                    && matches!(machines[n].tasks()[0], Task::Confirm(_)) =>
            {
                machines[n].finish(0, true, revisions, now)
            }
            Work(n) => {
                if self.trouble == Trouble::Harm {
                    machines[n].broken = Some(CheckKind::Kubelet);
                }
                machines[n].work(0, false, revisions, now);
            }
            PassTime => {
                state.cluster.now = time::after(now, MINUTE);
                for machine in machines {
                    machine.deliver_grant(revisions, state.cluster.now);
                }
            }
            Report(n) => assert!(machines[n].write_report(revisions, now)),
            PodSeen => machines[0].pods[0].is_unseen = false,
            PodLands => {
                machines[0].pods.push(Pod {
                    is_unseen: true,
                    ..pod("job")
                });
                state.pods_left = 0;
            }
            ToggleCordon => {
                state.admin_cordon = !struck.node.cordoned;
                machines[0].set_cordon(state.admin_cordon);
            }
            FreezeReconciler | FreezeAdmission => state.late_write = write,
            CopySlots => {
                // A roll-back leaves the node wanting the slot that the copy says it has.
                machines[0].set_cordon(false);
                state.stale_slots = Some(before.slots.clone());
            }
            KillAgent => machines[0].restart_agent(revisions, now),
            CutPower => {
                machines[0].reboot(revisions, now);
                state.power_cuts += 1;
            }
        }
        if matches!(
            action,
            ToggleCordon | FreezeReconciler | FreezeAdmission | CopySlots | KillAgent | CutPower
        ) {
            state.faults_left -= 1;
        }
        state.started_after_stop |= is_stopped(before) && reached(&state.cluster) > reached(before);
        // The API server refuses a write whose object has changed since it was read.
        let after = &state.cluster;
        state.late_write.take_if(|write| match write {
            _ if self.without == Some(Guard::ConditionalWrites) => false,
            Write::Node(n, _) | Write::DeleteNode(n) => {
                before.machines[*n].node != after.machines[*n].node
            }
            Write::Grant(n, _) => before.machines[*n].grant != after.machines[*n].grant,
            Write::Pods(n, _) => before.machines[*n].pods != after.machines[*n].pods,
            Write::Slots(_) => before.slots != after.slots,
        });
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(BUDGET, |_, state: &State| {
                state
                    .cluster
                    .machines
                    .iter()
                    .filter(|it| it.is_down())
                    .count()
                    <= 1
            }),
            Property::always(DRAINED, |_, state: &State| {
                state.cluster.machines.iter().all(|it| !it.disrupted_a_pod)
            }),
            Property::always(THEIRS, |_, state: &State| {
                state.cluster.machines[0].node.cordoned || !state.admin_cordon
            }),
            Property::always(ONCE, |_, state: &State| {
                state
                    .cluster
                    .machines
                    .iter()
                    .all(|it| it.reboots <= 1 + state.power_cuts)
            }),
            Property::always(CANARY, |_, state: &State| reached(&state.cluster) <= 1),
            Property::always(STOPPED, |_, state: &State| !state.started_after_stop),
            Property::always(CLEAN, |model: &Self, state: &State| {
                if model.trouble == Trouble::Harm {
                    let is_waiting = state.cluster.now == Timestamp::UNIX_EPOCH;
                    return is_waiting
                        || is_stopped(&state.cluster)
                        || model
                            .ordinary_actions()
                            .into_iter()
                            .any(|action| model.next_state(state, action).is_some());
                }
                let given_back = |(n, it): (usize, &Machine)| {
                    it.reboots > 0
                        && it.node.cordoned == (n == 0 && state.admin_cordon)
                        && it.node.taints.is_empty()
                        && it.node.annotations.is_empty()
                };
                (state.cluster.slots.slots.is_empty()
                    && state.cluster.machines.iter().enumerate().all(given_back))
                    || model
                        .ordinary_actions()
                        .into_iter()
                        .rev()
                        .any(|action| model.next_state(state, action).is_some())
            }),
        ]
    }
}

fn holds(trouble: Trouble) {
    let checker = Protocol::new(trouble, None)
        .checker()
        .finish_when(HasDiscoveries::AnyFailures)
        .spawn_bfs()
        .join();
    let violations: Vec<_> = checker
        .discoveries()
        .into_iter()
        .map(|(name, path)| (name, path.into_actions()))
        .collect();
    assert!(violations.is_empty(), "{violations:?}");
    println!("{trouble:?}: {} states", checker.unique_state_count());
}

#[test]
fn the_invariants_hold_against_an_admin() {
    holds(Trouble::Admin(1));
    holds(Trouble::Admin(3));
}

#[test]
fn the_invariants_hold_against_a_stale_leader() {
    holds(Trouble::StaleLeader);
}

#[test]
fn the_invariants_hold_through_crashes() {
    holds(Trouble::Crash);
}

#[test]
fn the_invariants_hold_for_a_change_that_harms_every_host() {
    holds(Trouble::Harm);
}

#[test]
fn the_model_finds_the_fault_when_a_guard_is_taken_out() {
    for (guard, trouble, broken) in [
        (Guard::ConditionalWrites, Trouble::StaleLeader, BUDGET),
        (Guard::ClosedTickets, Trouble::StaleLeader, BUDGET),
        (Guard::AgentReadsItsNode, Trouble::Admin(3), DRAINED),
        (Guard::UncachedPodList, Trouble::Admin(3), DRAINED),
        (Guard::ManagedFields, Trouble::Admin(3), THEIRS),
        (Guard::Waves, Trouble::Harm, CANARY),
        (Guard::Stop, Trouble::Harm, STOPPED),
    ] {
        let checker = Protocol::new(trouble, Some(guard))
            .checker()
            .finish_when(HasDiscoveries::AnyOf([broken].into()));
        assert!(
            checker.spawn_bfs().join().discovery(broken).is_some(),
            "without {guard:?} it still holds that {broken}"
        );
    }
}
