//! A cluster left to itself. Work takes no time, and the clock moves only from one timer to the next.
//!
//! As in the controller, a node is decided on only when something wakes it, so a missing timer shows as a hang.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use nodewright_agent::plan::{Task, Work};
use nodewright_api::{
    id::NodeUid,
    node::NodeView,
    protocol::CheckKind,
    time::{self, Timestamp},
};
use nodewright_controller::{
    admission::Affected, decide::Decision, fleet_index::FleetIndex, request::Nomination,
};

use crate::{
    cluster::{Cluster, Manifests, Write},
    history::{History, Step},
    machine::Machine,
};

/// Far more than a node needs to get from one wait to the next. It ends a node whose decisions go round in circles.
const TURNS: usize = 10_000;

/// What becomes of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// It also mends what an earlier step has broken.
    Passes,
    /// It succeeds, and leaves this part of the host broken.
    Breaks(CheckKind),
    /// It succeeds, and the host is never heard from again.
    CutsOff,
    Fails,
    /// Until the fate is set anew.
    KeepsRunning,
}

pub struct Simulation {
    manifests: Manifests,
    cluster: Cluster,
    fate: Box<dyn Fn(&Step) -> Fate + Send>,
    index: FleetIndex,
    nominations: Option<BTreeMap<NodeUid, Nomination>>,
    /// In the order of the machines, as are the timers.
    histories: Vec<History>,
    timers: Vec<Option<Timestamp>>,
    positions: BTreeMap<String, usize>,
    awake: BTreeSet<usize>,
    rounds: usize,
    most_down: usize,
    down: BTreeSet<usize>,
}

impl Simulation {
    pub fn new(manifests: Manifests, mut cluster: Cluster) -> Self {
        let machines = std::mem::take(&mut cluster.machines);
        let mut simulation = Self {
            manifests,
            cluster,
            fate: Box::new(|_| Fate::Passes),
            index: FleetIndex::default(),
            nominations: None,
            histories: Vec::new(),
            timers: Vec::new(),
            positions: BTreeMap::new(),
            awake: BTreeSet::new(),
            rounds: 0,
            most_down: 0,
            down: BTreeSet::new(),
        };
        for machine in machines {
            simulation.add(machine);
        }
        simulation.note_admissions();
        simulation
    }

    pub fn manifests(&self) -> &Manifests {
        &self.manifests
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn index(&self) -> &FleetIndex {
        &self.index
    }

    /// In the order of the machines.
    pub fn histories(&self) -> &[History] {
        &self.histories
    }

    /// The most nodes that have been down together.
    pub fn most_down(&self) -> usize {
        self.most_down
    }

    /// Returns its position.
    pub fn add(&mut self, machine: Machine) -> usize {
        let position = self.cluster.machines.len();
        self.positions.insert(machine.node.name.clone(), position);
        self.cluster.machines.push(machine);
        self.histories.push(History::default());
        self.timers.push(None);
        self.awake.insert(position);
        position
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut Manifests)) {
        change(&mut self.manifests);
        self.wake(Affected::All);
    }

    pub fn change(
        &mut self,
        position: usize,
        change: impl FnOnce(&mut Machine, &Manifests, Timestamp),
    ) {
        change(
            &mut self.cluster.machines[position],
            &self.manifests,
            self.cluster.now,
        );
        self.awake.insert(position);
    }

    /// Nothing tells the controller of it.
    pub fn allow_evictions(&mut self, budget: &str, evictions: u32) {
        self.cluster.budgets.insert(budget.into(), evictions);
    }

    pub fn set_fate(&mut self, fate: impl Fn(&Step) -> Fate + Send + 'static) {
        self.fate = Box::new(fate);
        let machines = self.cluster.machines.iter().enumerate();
        self.awake.extend(
            machines
                .filter(|(_, it)| !it.tasks().is_empty())
                .map(|(position, _)| position),
        );
    }

    /// A new leader knows only what is stored.
    pub fn restart_controller(&mut self) {
        self.index = FleetIndex::default();
        self.nominations = None;
        self.wake(Affected::All);
    }

    /// Our namespace is deleted, with every Lease, and the product is installed again.
    pub fn reinstall(&mut self) {
        self.cluster.slots = Default::default();
        for machine in &mut self.cluster.machines {
            machine.grant = None;
            machine.report = None;
            if machine.live_agent().is_some() {
                machine.restart_agent(&self.manifests.revisions, self.cluster.now);
            }
        }
        self.restart_controller();
    }

    /// The steps that are running.
    pub fn running(&self) -> Vec<Step> {
        let of_machine = |machine: &Machine| -> Vec<Step> {
            machine
                .tasks()
                .iter()
                .flat_map(|task| self.steps(machine, task))
                .collect()
        };
        self.cluster.machines.iter().flat_map(of_machine).collect()
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = time::after(self.cluster.now, duration);
        self.settle();
        while let Some(at) = self
            .timers
            .iter()
            .flatten()
            .min()
            .copied()
            .filter(|at| *at <= end)
        {
            self.cluster.now = self.cluster.now.max(at);
            for (position, timer) in self.timers.iter_mut().enumerate() {
                if timer.take_if(|timer| *timer <= at).is_some() {
                    self.awake.insert(position);
                }
            }
            self.settle();
        }
        self.cluster.now = end;
    }

    /// Goes on until only time could change anything.
    pub fn settle(&mut self) {
        loop {
            for position in std::mem::take(&mut self.awake) {
                self.settle_node(position);
            }
            let admission = self.cluster.admit(&self.manifests, &self.index);
            let has_changed = admission.slots != self.cluster.slots;
            self.wake(Affected::by_slots(
                &self.cluster.slots,
                &admission.slots,
                &self.manifests.catalog,
                &self.index,
            ));
            self.wake(Affected::by_nominations(
                self.nominations.as_ref(),
                &admission.nominations,
                &self.index,
            ));
            self.nominations = Some(admission.nominations);
            self.cluster.write(Write::Slots(admission.slots));
            self.rounds += 1;
            self.note_admissions();
            if !has_changed && self.awake.is_empty() {
                return;
            }
        }
    }

    fn wake(&mut self, affected: Affected) {
        match affected {
            Affected::All => self.awake.extend(0..self.cluster.machines.len()),
            Affected::Nodes(names) => self
                .awake
                .extend(names.iter().filter_map(|name| self.positions.get(name))),
        }
    }

    fn note_admissions(&mut self) {
        for slot in self.cluster.slots.slots.values() {
            if let (Some(position), Some(revision)) =
                (self.positions.get(&slot.node), slot.purpose.revision())
            {
                self.histories[*position]
                    .admitted
                    .entry(revision.resource())
                    .or_insert(self.rounds);
            }
        }
    }

    /// Takes one node as far as it gets without admission.
    fn settle_node(&mut self, position: usize) {
        let now = self.cluster.now;
        let machine = &mut self.cluster.machines[position];
        if machine
            .live_agent()
            .and_then(|agent| agent.wake)
            .is_some_and(|at| at <= now)
        {
            machine.deliver_grant(&self.manifests.revisions, now);
        }
        for turn in 1..=TURNS {
            let machine = &self.cluster.machines[position];
            if machine.is_gone {
                self.index.remove(&machine.node.uid);
                self.down.remove(&position);
                self.timers[position] = None;
                return;
            }
            let nomination = match &self.nominations {
                Some(all) => all.get(&machine.node.uid).copied().unwrap_or_default(),
                None => Nomination::Pending,
            };
            let decision = self
                .manifests
                .decide(machine, &self.cluster.slots, nomination, now);
            let has_moved = self.write(position, &decision) || self.run_agent(position);
            if !has_moved || turn == TURNS {
                return self.publish(position, decision);
            }
        }
    }

    /// False if the controller has nothing to write.
    fn write(&mut self, position: usize, decision: &Decision) -> bool {
        let Some(write) = self.cluster.first_write(position, decision) else {
            return false;
        };
        if let Write::Node(_, next) = &write {
            self.note_node(position, next);
            let events = decision
                .effects
                .events
                .iter()
                .map(|event| (self.cluster.now, event.clone()));
            self.histories[position].events.extend(events);
        }
        self.cluster.write(write);
        true
    }

    fn note_node(&mut self, position: usize, next: &NodeView) {
        let history = &mut self.histories[position];
        let settings = &self.manifests.settings;
        if settings.is_gated(&self.cluster.machines[position].node) != settings.is_gated(next) {
            history.gate_changes.insert(settings.is_gated(next));
        }
        let Some(cycle) = next
            .ledger()
            .and_then(|ledger| ledger.cycle.as_ref())
            .filter(|cycle| !cycle.exempt)
        else {
            self.down.remove(&position);
            return;
        };
        self.down.insert(position);
        self.most_down = self.most_down.max(self.down.len());
        if cycle.permit.is_some() && !history.drains.contains(&cycle.purpose) {
            history.drains.push(cycle.purpose.clone());
        }
    }

    /// False if the agent has nothing to hear, to say or to do.
    fn run_agent(&mut self, position: usize) -> bool {
        let (revisions, now) = (&self.manifests.revisions, self.cluster.now);
        let machine = &mut self.cluster.machines[position];
        if machine.write_report(revisions, now) {
            return true;
        }
        if machine.has_grant_to_deliver() {
            machine.deliver_grant(revisions, now);
            // It ignores an outdated grant, and says so.
            if machine.write_report(revisions, now) || !machine.has_grant_to_deliver() {
                return true;
            }
        }
        let machine = &self.cluster.machines[position];
        for (task_position, task) in machine.tasks().iter().enumerate() {
            let steps = self.steps(machine, task);
            let fate = steps.iter().map(&self.fate).max().unwrap_or(Fate::Passes);
            if fate == Fate::KeepsRunning {
                continue;
            }
            let changes_host = steps.iter().any(|step| step.stage != "check");
            let history = &mut self.histories[position];
            history.steps.extend(steps);
            if let Task::Host(Work::Interrupt(it)) = task {
                history
                    .interrupts
                    .push((it.resource.clone(), it.interrupt.clone()));
            }
            let machine = &mut self.cluster.machines[position];
            match fate {
                Fate::Breaks(check) => machine.broken = Some(check),
                Fate::Passes if changes_host => machine.broken = None,
                _ => {}
            }
            machine.work(task_position, fate == Fate::Fails, revisions, now);
            if fate == Fate::CutsOff {
                machine.cut_power(now);
            }
            return true;
        }
        false
    }

    fn steps(&self, machine: &Machine, task: &Task) -> Vec<Step> {
        let steps = |agent: &crate::agent::Agent| {
            Step::of(
                task,
                &machine.node.name,
                &agent.planner.state,
                self.cluster.now,
            )
        };
        machine.agent.as_ref().map(steps).unwrap_or_default()
    }

    fn publish(&mut self, position: usize, decision: Decision) {
        let machine = &self.cluster.machines[position];
        let reasons = &mut self.histories[position].reasons;
        for (resource, status) in &decision.statuses {
            if self
                .index
                .status(&machine.node.uid, resource)
                .is_none_or(|old| old.reason != status.reason)
            {
                reasons.push((resource.clone(), status.reason.clone()));
            }
        }
        let of_agent = machine.live_agent().and_then(|agent| agent.wake);
        self.timers[position] = decision.effects.wake.into_iter().chain(of_agent).min();
        self.index.update(
            &machine.node.uid,
            decision.admission,
            decision.statuses,
            self.cluster.now,
        );
    }
}
