//! A cluster in memory. It stands in only for the API server and the hosts: every decision is the product's own.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1::Node;
use nodewright_agent::plan::{HostState, Outcome, Planner, Task, Work};
use nodewright_api::{
    crd::{Group, NodeWright},
    id::RevisionId,
    ledger::Mark,
    node::NodeView,
    protocol::{Failure, FailureReason, Grant, Report, Revision, Slots},
    spec::{Effect, InterruptKind},
    time::Timestamp,
};
use nodewright_controller::{
    admission::{Nomination, admit},
    catalog::{Catalog, Resource, Summary},
    decide::{Decision, Facts, PodAction, UNPLACED, decide},
    pod::PodView,
    settings::Settings,
    tally::Tally,
};
use serde_json::{Value, from_value, json};

/// What users have applied, and the guard that a test has taken out.
#[derive(Default)]
pub struct Setup {
    pub catalog: Catalog,
    pub revisions: BTreeMap<RevisionId, Arc<Revision>>,
    pub settings: Settings,
    pub without: Option<Guard>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guard {
    ConditionalWrites,
    ClosedTickets,
    AgentReadsItsNode,
    UncachedPodList,
    ManagedFields,
}

impl Setup {
    /// Creates or edits a resource.
    pub fn apply(&mut self, name: &str, spec: Value, policy: Option<Value>) {
        let old = self
            .catalog
            .resources
            .iter()
            .position(|it| it.name == name)
            .map(|at| self.catalog.resources.remove(at));
        let generation = old.as_ref().map_or(1, |old| old.generation + 1);
        let metadata = json!({"name": name, "uid": name, "generation": generation});
        let object: NodeWright = from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        let mut resource = Resource::new(Group::NodeWright, &object);
        let revision = Revision::new(&object.spec.packages, generation, None).unwrap();
        let id = revision.id(&resource.uid);
        resource.policy = policy.map(|policy| from_value(policy).unwrap());
        resource.revisions = old
            .as_ref()
            .map(|old| old.revisions.clone())
            .unwrap_or_default();
        if old.is_none_or(|old| old.target.as_ref() != Some(&id)) {
            resource
                .revisions
                .insert(id.clone(), Summary::of(&revision, generation));
        }
        resource.target = Some(id.clone());
        self.revisions.entry(id).or_insert(Arc::new(revision));
        self.catalog
            .versions
            .insert(resource.uid.clone(), (generation, false, false));
        self.catalog.resources.push(resource);
        self.catalog.resources.sort_by(|a, b| a.name.cmp(&b.name));
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    pub node: NodeView,
    pub grant: Option<Grant>,
    pub report: Option<Report>,
    pub planner: Planner,
    /// What the agent would write next.
    pub outbox: Report,
    pub tasks: Vec<Task>,
    pub pod: Option<PodView>,
    /// The controller's watch has not yet shown the pod.
    pub pod_unseen: bool,
    pub admin_cordon: bool,
    pub reboots: u32,
    /// A stage or an interrupt began while a pod was there.
    pub disrupted_a_pod: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Write {
    Node(usize, Box<NodeView>),
    Grant(usize, Box<Grant>),
    Evict(usize),
    Slots(Slots),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub machines: Vec<Machine>,
    pub slots: Slots,
    pub now: Timestamp,
}

impl World {
    pub fn new(nodes: usize, setup: &Setup) -> Self {
        let now = Timestamp::UNIX_EPOCH;
        let machines = (0..nodes).map(|n| {
            // Names break ties in the queue; the first node, which the faults strike, must be able to lose them.
            let name = format!("n{}", nodes - n);
            let node: Node = from_value(json!({
                "apiVersion": "v1", "kind": "Node",
                "metadata": {"name": name, "uid": name, "labels": {"half": (n % 2).to_string()}},
                "status": {"conditions": [{"type": "Ready", "status": "True"}]},
            }))
            .unwrap();
            let mut machine = Machine {
                node: node.into(),
                grant: None,
                report: None,
                planner: Planner::default(),
                outbox: Report::default(),
                tasks: Vec::new(),
                pod: Some(PodView::default()),
                pod_unseen: false,
                admin_cordon: false,
                reboots: 0,
                disrupted_a_pod: false,
            };
            machine.start_agent(HostState::default(), setup, now);
            machine.report = Some(machine.outbox.clone());
            machine
        });
        Self {
            machines: machines.collect(),
            slots: Slots::default(),
            now,
        }
    }

    pub fn decide(&self, index: usize, slots: &Slots, setup: &Setup) -> Decision {
        let machine = &self.machines[index];
        let (mut node, mut grant, mut slots) =
            (machine.node.clone(), machine.grant.clone(), slots.clone());
        match setup.without {
            Some(Guard::ManagedFields) => node.theirs.clear(),
            Some(Guard::ClosedTickets) if slots != self.slots => {
                slots.slots.values_mut().for_each(|slot| slot.ticket += 10);
                grant.iter_mut().for_each(|grant| grant.closed = 0);
            }
            _ => {}
        }
        // A stale leader gets one write here, so it is spared the roll call that would take it another.
        if let (Some(grant), Some(report)) = (
            grant.as_mut().filter(|_| slots != self.slots),
            &machine.report,
        ) {
            grant.roll_call = Some(report.answered);
        }
        let with = |pods: &[PodView]| {
            decide(Facts {
                node: &node,
                grant: grant.as_ref(),
                report: machine.report.as_ref().map(Ok),
                active_at: self.now,
                catalog: &setup.catalog,
                slots: &slots,
                nomination: Nomination::None,
                pods: Some(pods),
                elsewhere: false,
                settings: &setup.settings,
                now: self.now,
            })
        };
        let cached = with(if machine.pod_unseen {
            &[]
        } else {
            machine.pod.as_slice()
        });
        let lists = cached.effects.needs_fresh_pods
            && machine.pod_unseen
            && setup.without != Some(Guard::UncachedPodList);
        if lists {
            with(machine.pod.as_slice())
        } else {
            cached
        }
    }

    /// The one write that a reconciler with this view of the slots would make.
    pub fn reconcile(&self, index: usize, slots: &Slots, setup: &Setup) -> Option<Write> {
        let (machine, mut decision) = (&self.machines[index], self.decide(index, slots, setup));
        decision.node.theirs = machine.node.theirs.clone();
        let assignments = decision
            .grant
            .iter_mut()
            .flat_map(|grant| &mut grant.assignments);
        assignments
            .filter(|it| it.order == UNPLACED)
            .for_each(|it| it.order = 0);
        // Labels decide nothing, and would only multiply the states.
        decision.node.states = machine.node.states.clone();
        if decision
            .effects
            .pod_actions
            .iter()
            .any(|(_, action)| matches!(action, PodAction::Evict { .. }))
        {
            Some(Write::Evict(index))
        } else if decision.node != machine.node {
            Some(Write::Node(index, Box::new(decision.node)))
        } else {
            decision
                .grant
                .filter(|grant| Some(grant) != machine.grant.as_ref())
                .map(|it| Write::Grant(index, Box::new(it)))
        }
    }

    pub fn tally(&self, setup: &Setup) -> Tally {
        let mut tally = Tally::default();
        for (index, machine) in self.machines.iter().enumerate() {
            let decision = self.decide(index, &self.slots, setup);
            tally.update(
                &machine.node.uid,
                decision.seat,
                decision.standings,
                self.now,
            );
        }
        tally
    }

    pub fn admit(&self, setup: &Setup) -> Option<Write> {
        let slots = admit(
            &self.slots,
            &setup.catalog,
            &self.tally(setup),
            &BTreeSet::new(),
        )
        .slots;
        (slots != self.slots).then_some(Write::Slots(slots))
    }

    pub fn write(&mut self, write: Write) {
        match write {
            Write::Node(index, next) => {
                let node = &mut self.machines[index].node;
                // Changing a field makes the writer its manager.
                let theirs = if next.cordoned == node.cordoned {
                    node.theirs.clone()
                } else {
                    BTreeSet::new()
                };
                *node = NodeView {
                    theirs,
                    boot_id: node.boot_id.clone(),
                    ..*next
                };
            }
            Write::Grant(index, grant) => self.machines[index].grant = Some(*grant),
            Write::Evict(index) => {
                (self.machines[index].pod, self.machines[index].pod_unseen) = (None, false)
            }
            Write::Slots(slots) => self.slots = slots,
        }
    }
}

impl Machine {
    pub fn is_down(&self) -> bool {
        self.node
            .ledger()
            .is_some_and(|ledger| ledger.cycle.is_some())
    }

    pub fn is_schedulable(&self) -> bool {
        !self.node.cordoned
            && self
                .node
                .taints()
                .all(|taint| taint.effect == Effect::PreferNoSchedule)
    }

    /// As `kubectl cordon` and `uncordon`, which send nothing if the node already is so.
    pub fn admin_sets_cordon(&mut self, cordoned: bool) {
        if self.node.cordoned != cordoned {
            (self.node.cordoned, self.admin_cordon) = (cordoned, cordoned);
            self.node.theirs = cordoned.then_some(Mark::Cordon).into_iter().collect();
        }
    }

    /// Starts an agent on the state that the last one saved.
    pub fn start_agent(&mut self, mut state: HostState, setup: &Setup, now: Timestamp) {
        self.node.boot_id = format!("boot-{}", self.reboots).into();
        state.boot(&self.node.boot_id, now);
        self.planner = Planner::new(state, self.node.uid.clone(), String::new());
        self.tasks.clear();
        self.deliver_grant(setup, now);
    }

    pub fn reboot(&mut self, setup: &Setup, now: Timestamp) {
        self.reboots += 1;
        self.start_agent(self.planner.state.clone(), setup, now);
    }

    pub fn deliver_grant(&mut self, setup: &Setup, now: Timestamp) {
        self.planner.receive(self.grant.clone().unwrap_or(Grant {
            node_uid: self.node.uid.clone(),
            ..Grant::default()
        }));
        self.step(setup, now, false);
    }

    /// Finishes the oldest task.
    pub fn work(&mut self, fails: bool, setup: &Setup, now: Timestamp) {
        let task = self.tasks.remove(0);
        let succeeds = match &task {
            Task::Host(Work::Interrupt(it)) if it.interrupt.kind == InterruptKind::Reboot => {
                return self.reboot(setup, now);
            }
            Task::Confirm(permit) => {
                self.node.backs(permit) || setup.without == Some(Guard::AgentReadsItsNode)
            }
            _ => !fails,
        };
        let failure = (!succeeds).then(|| Failure::new(FailureReason::StepFailed, ""));
        self.planner.finish(
            &task,
            Outcome {
                failure,
                ..Outcome::default()
            },
            now,
        );
        self.step(setup, now, true);
    }

    /// `new` is false where the agent can only be re-attaching to disruptive work that has already begun.
    fn step(&mut self, setup: &Setup, now: Timestamp, new: bool) {
        for _ in 0..100 {
            let running = self
                .planner
                .state
                .resources
                .values()
                .any(|resource| resource.is_running());
            let round = self.planner.step(now);
            self.outbox = round.report;
            let mut again = false;
            for task in round.tasks {
                let revision = match &task {
                    Task::Load { revision: id, .. } => setup.revisions.get(id).cloned(),
                    Task::Host(Work::Prepare(_) | Work::Collect(_)) => None,
                    _ => {
                        let disruptive = matches!(&task, Task::Host(Work::Stage(job)) if job.record.needs().is_some())
                            || matches!(task, Task::Host(Work::Interrupt(_)));
                        self.disrupted_a_pod |=
                            disruptive && (new || !running) && self.pod.is_some();
                        self.tasks.push(task);
                        continue;
                    }
                };
                self.planner.finish(
                    &task,
                    Outcome {
                        revision,
                        ..Outcome::default()
                    },
                    now,
                );
                again = true;
            }
            if !again {
                return;
            }
        }
        panic!("the agent never comes to rest: {:?}", self.planner);
    }
}
