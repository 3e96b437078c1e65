//! Every interleaving of a rebooting rollout over two nodes with a budget of one, with faults thrown in.

use std::time::Duration;

use nodewright_api::{protocol::Slots, time::GoDuration};
use nodewright_controller::pod::PodView;
use serde_json::json;
use stateright::{Checker, HasDiscoveries, Model, Property};

use crate::world::{Guard, Setup, World, Write};

const BUDGET: &str = "at most one node is down";
const DRAINED: &str = "nothing disruptive starts over a pod";
const THEIRS: &str = "an admin's cordon stays";
const ONCE: &str = "a node reboots once";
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
}

struct Protocol {
    setup: Setup,
    nodes: usize,
    trouble: Trouble,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    world: World,
    faults_left: u8,
    pods_left: u8,
    power_cuts: u32,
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
}

impl Protocol {
    fn new(trouble: Trouble, without: Option<Guard>) -> Self {
        let mut setup = Setup {
            without,
            ..Setup::default()
        };
        setup.settings.disruption_backoff = GoDuration(Duration::ZERO);
        setup.apply(
            "r",
            json!({"packages": {"p": {"version": "1", "interrupt": {"type": "reboot"}}}}),
            None,
        );
        Self {
            setup,
            nodes: if trouble == Trouble::Admin(3) { 1 } else { 2 },
            trouble,
        }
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

impl Model for Protocol {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let (faults_left, pods_left) = if let Trouble::Admin(edits) = self.trouble {
            (edits, 1)
        } else {
            (1, 0)
        };
        let world = World::new(self.nodes, &self.setup);
        vec![State {
            world,
            faults_left,
            pods_left,
            power_cuts: 0,
            late_write: None,
            stale_slots: None,
        }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        use Action::*;
        actions.extend(self.ordinary_actions());
        actions.extend([Thaw, ReconcileWithStaleSlots, PodLands]);
        actions.extend(match self.trouble {
            _ if state.faults_left == 0 => &[][..],
            Trouble::Admin(_) => &[ToggleCordon],
            Trouble::StaleLeader => &[FreezeReconciler, FreezeAdmission, CopySlots],
            Trouble::Crash => &[KillAgent, CutPower],
        });
    }

    fn next_state(&self, last: &State, action: Action) -> Option<State> {
        use Action::*;
        let (setup, before, now) = (&self.setup, &last.world, last.world.now);
        let write = match action {
            Reconcile(n) => Some(before.reconcile(n, &before.slots, setup)?),
            FreezeReconciler => Some(before.reconcile(0, &before.slots, setup)?),
            ReconcileWithStaleSlots => {
                Some(before.reconcile(0, last.stale_slots.as_ref()?, setup)?)
            }
            Admit | FreezeAdmission => Some(before.admit(setup)?),
            Thaw => Some(last.late_write.clone()?),
            Work(n) if before.machines[n].tasks.is_empty() => return None,
            Report(n) if before.machines[n].report.as_ref() == Some(&before.machines[n].outbox) => {
                return None;
            }
            DeliverGrant(n)
                if before.machines[n].grant.as_ref()? == &before.machines[n].planner.grant =>
            {
                return None;
            }
            PodSeen if !before.machines[0].pod_unseen => return None,
            PodLands if last.pods_left == 0 || before.machines[0].pod.is_some() => return None,
            _ => None,
        };
        let mut state = last.clone();
        let world = &mut state.world;
        let first = &mut world.machines[0];
        match action {
            Reconcile(_) | Admit => world.write(write?),
            Thaw | ReconcileWithStaleSlots => {
                world.write(write?);
                (state.late_write, state.stale_slots) = (None, None);
            }
            DeliverGrant(n) => world.machines[n].deliver_grant(setup, now),
            Work(n) => world.machines[n].work(false, setup, now),
            Report(n) => world.machines[n].report = Some(world.machines[n].outbox.clone()),
            PodSeen => first.pod_unseen = false,
            PodLands if !first.is_schedulable() => return None,
            PodLands => {
                (first.pod, first.pod_unseen, state.pods_left) = (Some(PodView::default()), true, 0)
            }
            ToggleCordon => first.admin_sets_cordon(!first.node.cordoned),
            FreezeReconciler | FreezeAdmission => state.late_write = write,
            CopySlots => {
                // A roll-back leaves the node wanting the slot that the copy says it has.
                first.admin_sets_cordon(false);
                state.stale_slots = Some(world.slots.clone());
            }
            KillAgent => first.start_agent(first.planner.state.clone(), setup, now),
            CutPower => {
                first.reboot(setup, now);
                state.power_cuts += 1;
            }
        }
        if matches!(
            action,
            ToggleCordon | FreezeReconciler | FreezeAdmission | CopySlots | KillAgent | CutPower
        ) {
            state.faults_left -= 1;
        }
        // The API server refuses a write whose object has changed since it was read.
        let after = &state.world;
        state.late_write.take_if(|write| match write {
            _ if setup.without == Some(Guard::ConditionalWrites) => false,
            Write::Node(n, _) => before.machines[*n].node != after.machines[*n].node,
            Write::Grant(n, _) => before.machines[*n].grant != after.machines[*n].grant,
            Write::Evict(n) => before.machines[*n].pod != after.machines[*n].pod,
            Write::Slots(_) => before.slots != after.slots,
        });
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(BUDGET, |_, state: &State| {
                state
                    .world
                    .machines
                    .iter()
                    .filter(|it| it.is_down())
                    .count()
                    <= 1
            }),
            Property::always(DRAINED, |_, state: &State| {
                state.world.machines.iter().all(|it| !it.disrupted_a_pod)
            }),
            Property::always(THEIRS, |_, state: &State| {
                state
                    .world
                    .machines
                    .iter()
                    .all(|it| it.node.cordoned || !it.admin_cordon)
            }),
            Property::always(ONCE, |_, state: &State| {
                state
                    .world
                    .machines
                    .iter()
                    .all(|it| it.reboots <= 1 + state.power_cuts)
            }),
            Property::always(CLEAN, |model: &Self, state: &State| {
                let given_back = |it: &crate::world::Machine| {
                    it.reboots > 0
                        && it.node.cordoned == it.admin_cordon
                        && it.node.taints.is_empty()
                        && it.node.annotations.is_empty()
                };
                (state.world.slots.slots.is_empty() && state.world.machines.iter().all(given_back))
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
fn the_model_finds_the_fault_when_a_guard_is_taken_out() {
    for (guard, trouble, broken) in [
        (Guard::ConditionalWrites, Trouble::StaleLeader, BUDGET),
        (Guard::ClosedTickets, Trouble::StaleLeader, BUDGET),
        (Guard::AgentReadsItsNode, Trouble::Admin(3), DRAINED),
        (Guard::UncachedPodList, Trouble::Admin(3), DRAINED),
        (Guard::ManagedFields, Trouble::Admin(3), THEIRS),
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
