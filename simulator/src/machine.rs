//! One node: what is stored of it, its pods, and its host.

use nodewright_agent::plan::{HostState, Outcome, Task, Work};
use nodewright_api::{
    ledger::Mark,
    node::NodeView,
    protocol::{CheckKind, Failure, FailureReason, Grant, Report, Unreadable},
    spec::InterruptKind,
    time::Timestamp,
};
use nodewright_controller::pod::{Kind, PodView};

use crate::agent::{Agent, Revisions};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    pub node: NodeView,
    pub grant: Option<Grant>,
    pub report: Option<Result<Report, Unreadable>>,
    pub pods: Vec<Pod>,
    /// `None` where none has ever run.
    pub agent: Option<Agent>,
    /// Since when the agent has been dead or cut off.
    pub silent_since: Option<Timestamp>,
    /// What a survey of the host finds failing.
    pub broken: Option<CheckKind>,
    pub reboots: u32,
    /// The Node has been deleted.
    pub is_gone: bool,
    /// A disruptive stage or an interrupt began while a workload was there.
    pub disrupted_a_pod: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pod {
    pub view: PodView,
    /// The name of its PodDisruptionBudget.
    pub budget: Option<String>,
    /// Only an uncached list shows it as yet.
    pub is_unseen: bool,
}

impl Machine {
    /// With no agent yet.
    pub fn new(node: NodeView) -> Self {
        Self {
            node,
            grant: None,
            report: None,
            pods: Vec::new(),
            agent: None,
            silent_since: None,
            broken: None,
            reboots: 0,
            is_gone: false,
            disrupted_a_pod: false,
        }
    }

    pub fn is_down(&self) -> bool {
        self.node
            .ledger()
            .is_some_and(|ledger| ledger.cycle.is_some())
    }

    /// The agent, unless it is silent.
    pub fn live_agent(&self) -> Option<&Agent> {
        self.agent.as_ref().filter(|_| self.silent_since.is_none())
    }

    pub fn tasks(&self) -> &[Task] {
        self.live_agent().map_or(&[], |agent| &agent.tasks)
    }

    /// As `kubectl cordon` and `uncordon`, which send nothing if the node already is so.
    pub fn set_cordon(&mut self, cordoned: bool) {
        if self.node.cordoned == cordoned {
            return;
        }
        self.node.cordoned = cordoned;
        if cordoned {
            self.node.theirs.insert(Mark::Cordon);
        } else {
            self.node.theirs.remove(&Mark::Cordon);
        }
    }

    pub fn set_condition(&mut self, kind: &str, status: &str, now: Timestamp) {
        self.node
            .conditions
            .insert(kind.into(), (status.into(), now));
    }

    pub fn start_agent(&mut self, state: HostState, revisions: &Revisions, now: Timestamp) {
        let mut agent = Agent::new(state, &self.node, now);
        // A real one writes its report as it starts, even if that is the same.
        if let Some(Ok(report)) = &self.report {
            agent.planner.note_written(report);
        }
        self.agent = Some(agent);
        self.silent_since = None;
        self.deliver_grant(revisions, now);
    }

    pub fn restart_agent(&mut self, revisions: &Revisions, now: Timestamp) {
        let state = self.agent.take().map(|agent| agent.planner.state);
        self.start_agent(state.unwrap_or_default(), revisions, now);
    }

    pub fn reboot(&mut self, revisions: &Revisions, now: Timestamp) {
        self.reboots += 1;
        self.node.boot_id = format!("boot-{}", self.reboots).into();
        self.restart_agent(revisions, now);
    }

    /// Neither the kubelet nor the agent is heard from again, until `power_on`.
    pub fn cut_power(&mut self, now: Timestamp) {
        self.silent_since = Some(now);
        self.set_condition("Ready", "Unknown", now);
    }

    pub fn power_on(&mut self, revisions: &Revisions, now: Timestamp) {
        self.set_condition("Ready", "True", now);
        self.reboot(revisions, now);
    }

    /// Whether the stored grant is news to a live agent.
    pub fn has_grant_to_deliver(&self) -> bool {
        matches!((&self.grant, self.live_agent()), (Some(grant), Some(agent)) if *grant != agent.planner.grant)
    }

    /// The agent reads its grant, if it has one, and looks at the clock.
    pub fn deliver_grant(&mut self, revisions: &Revisions, now: Timestamp) {
        let Some(agent) = self.agent.as_mut().filter(|_| self.silent_since.is_none()) else {
            return;
        };
        match self.grant.clone() {
            Some(grant) => agent.planner.receive(grant),
            None => agent.planner.go_without_grant(self.node.uid.clone()),
        }
        self.step(revisions, now);
    }

    /// False if the agent has nothing new to say.
    pub fn write_report(&mut self, revisions: &Revisions, now: Timestamp) -> bool {
        let Some(agent) = self.live_agent() else {
            return false;
        };
        let is_news = !matches!(&self.report, Some(Ok(report)) if *report == agent.outbox);
        if is_news && let Some(agent) = &mut self.agent {
            self.report = Some(Ok(agent.outbox.clone()));
            agent.planner.note_written(&agent.outbox);
            self.step(revisions, now);
        }
        is_news
    }

    /// Ends the task at this position as a sound host would, unless it `fails`.
    pub fn work(&mut self, position: usize, fails: bool, revisions: &Revisions, now: Timestamp) {
        match &self.tasks()[position] {
            Task::Confirm(permit) => self.finish(position, self.node.backs(permit), revisions, now),
            Task::Host(Work::Interrupt(it))
                if it.interrupt.kind == InterruptKind::Reboot && !fails =>
            {
                self.reboot(revisions, now)
            }
            _ => self.finish(position, !fails, revisions, now),
        }
    }

    /// Tells the agent that the task at this position has ended.
    pub fn finish(
        &mut self,
        position: usize,
        succeeded: bool,
        revisions: &Revisions,
        now: Timestamp,
    ) {
        let Some(agent) = &mut self.agent else {
            return;
        };
        let task = agent.tasks.remove(position);
        let failure = (!succeeded).then(|| Failure::new(FailureReason::StepFailed, "it failed"));
        agent.planner.finish(
            &task,
            Outcome {
                failure,
                ..Outcome::default()
            },
            now,
        );
        self.step(revisions, now);
    }

    fn step(&mut self, revisions: &Revisions, now: Timestamp) {
        let Some(agent) = &mut self.agent else {
            return;
        };
        let is_disruptive = |task: &Task| match task {
            Task::Host(Work::Stage(job)) => job.record.needs().is_some(),
            task => matches!(task, Task::Host(Work::Interrupt(_))),
        };
        if agent
            .step(self.broken, revisions, now)
            .iter()
            .any(is_disruptive)
        {
            self.disrupted_a_pod |= self
                .pods
                .iter()
                .any(|pod| matches!(pod.view.kind, Kind::Managed | Kind::Bare));
        }
    }
}
