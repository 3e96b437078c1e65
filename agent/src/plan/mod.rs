//! The agent's decisions: a grant, outcomes and the time go in; tasks, the next state and a report come out.

mod adoption;
mod checks;
mod choice;
mod health;
mod inherit;
mod record;
mod report;
mod schedule;
mod state;
mod steps;
mod survey;
mod task;
mod tries;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use nodewright_api::{
    id::{NodeUid, RevisionId},
    protocol::{
        Activity, Assignment, FailureReason, Goal, Grant, Permit, Pinned, Report, Revision, Scope,
    },
    time::{self, Timestamp},
};

pub use self::{
    record::{Record, retarget},
    state::{Baseline, HostState, Interrupting, ResourceRecord, Retained},
    survey::{SETTLE, Survey, Unit},
    task::{Inquiry, Job, Outcome, Task, TaskId, Work},
    tries::{ATTEMPTS, DAY},
};
use self::{task::PackageId, tries::Tries};

/// One resource's records, as they should be for its goal.
type Plan = BTreeMap<String, Record>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Planner {
    /// Must be on disk before the tasks that come with it start.
    pub state: HostState,
    pub grant: Grant,
    /// This agent's public key.
    key: String,
    revisions: BTreeMap<RevisionId, Fetch<Arc<Revision>>>,
    /// Each with the package that it was for.
    prepared: BTreeMap<PackageId, (Pinned, Fetch<()>)>,
    checked: BTreeMap<PackageId, checks::Checked>,
    /// By resource, as is the next.
    watches: BTreeMap<String, health::Watch>,
    /// The goals under which a stored report says that the host has been changed.
    announced: BTreeMap<String, Goal>,
    /// What this process is doing now. A record can be running without being here, after a restart.
    busy: BTreeSet<TaskId>,
    /// The step that each of those is at, and since when.
    steps: BTreeMap<TaskId, (String, Timestamp)>,
    /// The stored grant is older than `grant`, and is ignored.
    outdated: bool,
    /// A permit that the Node backed a moment ago. It is good for one round.
    confirmed: Option<u64>,
    /// Something has run since the last collection.
    untidy: bool,
    /// When to collect in any case, for what is kept only for a time.
    collect_at: Timestamp,
    /// When to try again to put a deleted resource's records away.
    retain_at: Option<Timestamp>,
}

/// Something to get, which is tried until it is there.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Fetch<T> {
    Ready(T),
    Failing(Tries),
}

impl<T> Fetch<T> {
    fn tries(&self) -> Option<&Tries> {
        match self {
            Self::Ready(_) => None,
            Self::Failing(tries) => Some(tries),
        }
    }

    fn is_due(this: Option<&Self>, now: Timestamp) -> bool {
        this.is_none_or(|fetch| fetch.tries().is_some_and(|tries| !tries.is_waiting(now)))
    }

    fn after(
        earlier: Option<&Self>,
        result: Result<T, nodewright_api::protocol::Failure>,
        now: Timestamp,
    ) -> Self {
        result.map(Self::Ready).unwrap_or_else(|failure| {
            let mut tries = earlier.and_then(Self::tries).cloned().unwrap_or_default();
            tries.fail(failure, now);
            Self::Failing(tries)
        })
    }
}

/// What one call of [`Planner::step`] decides.
#[derive(Debug, Default)]
pub struct Round {
    pub tasks: Vec<Task>,
    /// Those of them that are on record already, because an earlier agent began them.
    pub resumed: BTreeSet<TaskId>,
    /// Running tasks that should stop.
    pub cancelled: BTreeSet<TaskId>,
    pub report: Report,
    /// Call again at this time, if nothing has happened before.
    pub wake: Option<Timestamp>,
    now: Timestamp,
    confirmed: Option<u64>,
    /// The live permit is still of use.
    keep_permit: bool,
}

impl Round {
    fn wake_at(&mut self, at: Option<Timestamp>) {
        self.wake = self
            .wake
            .into_iter()
            .chain(at.filter(|at| *at > self.now))
            .min();
    }
}

impl Planner {
    pub fn new(state: HostState, node_uid: NodeUid, key: String) -> Self {
        let mut planner = Self {
            state,
            key,
            ..Self::default()
        };
        planner.grant.sequence = planner.state.sequence;
        planner.go_without_grant(node_uid);
        planner
    }

    /// Nothing new starts. What runs keeps its values, so that it can finish.
    pub fn go_without_grant(&mut self, node_uid: NodeUid) {
        let sequence = if node_uid == self.state.node_uid {
            self.grant.sequence
        } else {
            0
        };
        let (sealed, reapply_on_reboot) = (self.grant.sealed.clone(), self.state.reapply_on_reboot);
        self.receive(Grant {
            node_uid,
            sequence,
            sealed,
            reapply_on_reboot,
            ..Grant::default()
        });
    }

    pub fn receive(&mut self, mut grant: Grant) {
        self.outdated =
            grant.node_uid == self.state.node_uid && grant.sequence < self.grant.sequence;
        if self.outdated {
            return;
        }
        // A grant that contradicted itself would have records made and dropped without end.
        let mut names = BTreeSet::new();
        grant
            .assignments
            .retain(|it| names.insert(it.name.clone()) && !grant.forget.contains(&it.uid));
        if grant.node_uid != self.state.node_uid {
            self.state.node_uid = grant.node_uid.clone();
            (self.state.answered, self.state.settled, self.state.notified) = Default::default();
            self.state
                .interrupting
                .iter_mut()
                .for_each(|interrupting| interrupting.permit = 0);
        }
        if grant.sealed != self.grant.sealed {
            self.reconsider_values(&grant);
        }
        if let Some(call) = grant.roll_call {
            self.state.answered = call;
        }
        self.state.reapply_on_reboot = grant.reapply_on_reboot;
        self.revisions
            .retain(|id, _| grant.assignments.iter().any(|it| it.goal.revision == *id));
        self.grant = grant;
    }

    /// A Secret may have been mended. Or it may have gone, and then the node must not be drained in vain.
    fn reconsider_values(&mut self, grant: &Grant) {
        let is_lost = |reference| {
            let kind = |grant: &Grant| {
                grant
                    .sealed
                    .values
                    .get(&reference)
                    .map(std::mem::discriminant)
            };
            kind(grant) != kind(&self.grant)
        };
        self.prepared.retain(|_, (package, fetch)| {
            fetch.tries().is_none() && !package.spec.value_refs().any(is_lost)
        });
        for record in self
            .state
            .resources
            .values_mut()
            .flat_map(|resource| resource.packages.values_mut())
        {
            if record
                .tries
                .last
                .as_ref()
                .is_some_and(|failure| failure.reason == FailureReason::ValueMissing)
            {
                record.tries.retry_at = None;
            }
        }
    }

    pub fn step(&mut self, now: Timestamp) -> Round {
        let mut round = Round {
            now,
            confirmed: self.confirmed.take(),
            ..Round::default()
        };
        self.forget(&mut round);
        self.resume(&mut round);

        let assignments = self.grant.assignments.clone();
        // The order can change under a running stage; two resources never run at once.
        let quiet = !self
            .state
            .resources
            .values()
            .any(ResourceRecord::is_running);
        let mut first = true;
        for assignment in &assignments {
            let running = self
                .state
                .resources
                .get(&assignment.name)
                .is_some_and(ResourceRecord::is_running);
            let activity = self.pursue(assignment, first && (quiet || running), &mut round);
            first &= activity == Activity::Complete;
        }
        self.check(&assignments, &mut round);
        self.report_the_rest(&mut round);
        self.follow_health(&assignments, &mut round);
        self.follow_steps(&mut round);
        self.give_notice(&mut round);
        self.settle(&mut round);
        self.collect(&mut round);

        let report = &mut round.report;
        self.withhold_output(report);
        report.answered = self.state.answered;
        report.newer_grant = self.outdated.then_some(self.grant.sequence);
        (report.node_uid, report.boot_id) =
            (self.state.node_uid.clone(), self.state.boot_id.clone());
        (report.key, report.reboots) = (self.key.clone(), self.state.reboots.clone());
        round
    }

    fn collect(&mut self, round: &mut Round) {
        let is_working = round.report.is_working()
            || self
                .busy
                .iter()
                .any(|task| !matches!(task, TaskId::Check(_) | TaskId::Survey(_)));
        if !is_working && (self.untidy || self.collect_at <= round.now) {
            (self.untidy, self.collect_at) = (false, time::after(round.now, DAY));
            self.start(
                Task::Host(Work::Collect(Arc::new(self.state.clone()))),
                round,
            );
        }
        round.wake_at(Some(self.collect_at));
    }

    pub fn finish(&mut self, task: &Task, outcome: Outcome, now: Timestamp) {
        self.busy.remove(&task.id());
        self.steps.remove(&task.id());
        match task {
            Task::Load {
                revision: id,
                resource,
            } => {
                if let Some(retained) = outcome.retained {
                    self.recall(resource, *retained, now);
                }
                let result = outcome
                    .failure
                    .map_or_else(|| Ok(outcome.revision.unwrap_or_default()), Err);
                self.revisions.insert(
                    id.clone(),
                    Fetch::after(self.revisions.get(id), result, now),
                );
            }
            Task::Confirm(permit) if outcome.failure.is_none() => {
                self.confirmed = Some(permit.number)
            }
            Task::Confirm(Permit { number, .. }) | Task::Host(Work::PowerOff(number)) => {
                self.spend(*number)
            }
            Task::Host(Work::Prepare(job)) => {
                let id = job.package_id();
                let earlier = self.preparation(&id, &job.record);
                let fetch = Fetch::after(earlier, outcome.failure.map_or(Ok(()), Err), now);
                self.prepared
                    .insert(id, (job.record.package.clone(), fetch));
            }
            Task::Host(Work::Stage(job)) => self.end_stage(&job.resource, &job.key, outcome, now),
            Task::Host(Work::Survey(inquiry)) => {
                self.end_survey(inquiry, *outcome.survey.unwrap_or_default(), now)
            }
            Task::Host(Work::Check(job)) => self.end_check(job, outcome, now),
            Task::Host(Work::Interrupt(_)) => {
                let Some(Interrupting {
                    permit,
                    resource,
                    packages,
                    ..
                }) = self.state.interrupting.take()
                else {
                    return;
                };
                self.spend(permit);
                packages
                    .iter()
                    .for_each(|key| self.end_stage(&resource, key, outcome.clone(), now));
            }
            Task::Host(Work::Retain(name, retained)) => {
                self.end_retain(name, retained, outcome.failure.is_none(), now)
            }
            Task::Host(Work::Signal(_) | Work::Collect(_)) => {}
        }
    }

    fn end_stage(&mut self, resource: &str, key: &str, outcome: Outcome, now: Timestamp) {
        let Some(packages) = self
            .state
            .resources
            .get_mut(resource)
            .map(|it| &mut it.packages)
        else {
            return;
        };
        let Some(record) = packages.get_mut(key) else {
            return;
        };
        record.running = false;
        record.done_steps.extend(outcome.done_steps);
        if let Some(baseline) = self
            .state
            .baselines
            .get_mut(resource)
            .filter(|_| !outcome.output.is_empty())
        {
            // The record may be gone, and its Secrets forgotten, by the time that this is reported.
            baseline.output = if record.knows_secrets() {
                report::WITHHELD.into()
            } else {
                outcome.output
            };
        }
        match outcome.failure {
            Some(failure) => {
                // Nobody knows how far a cancelled step had come.
                record.disturbed |= failure.reason == FailureReason::Cancelled;
                record.tries.fail(failure, now);
            }
            None => record.advance(now),
        }
        // An attempt that circumstances have broken off goes on later, and repeats none of its steps.
        if !record.tries.could_not_run() {
            record.run = None;
        }
        if record.todo.is_empty() || record.tries.could_not_run() {
            let id = (resource.to_owned(), key.to_owned());
            self.prepared.remove(&id);
            self.checked.remove(&id);
        }
        packages.retain(|_, record| !record.uninstalled);
        self.untidy = true;
    }

    /// Starts a task unless its like is under way.
    fn start(&mut self, task: Task, round: &mut Round) {
        if self.busy.insert(task.id()) {
            round.tasks.push(task);
        }
    }

    fn job(&self, name: &str, key: &str, record: &Record) -> Arc<Job> {
        let resource = &self.state.resources[name];
        Arc::new(Job {
            resource: name.to_owned(),
            uid: resource.uid.clone(),
            lineage: resource.lineage_of(record).clone(),
            order: resource.order,
            key: key.to_owned(),
            record: record.clone(),
            revision: self
                .revision(&resource.goal.revision)
                .filter(|_| !resource.goal.remove),
        })
    }

    fn revision(&self, id: &RevisionId) -> Option<Arc<Revision>> {
        match self.revisions.get(id)? {
            Fetch::Ready(revision) => Some(revision.clone()),
            Fetch::Failing(_) => None,
        }
    }

    /// After a restart the grant's values are sealed to the last agent's key, until the controller has seen ours.
    fn has_values(&self) -> bool {
        self.grant.sealed.values.is_empty() || self.grant.sealed.key == self.key
    }

    /// Re-attaches to what an earlier agent started in this boot.
    fn resume(&mut self, round: &mut Round) {
        let mut tasks = Vec::from_iter(self.state.interrupting.clone().map(Work::Interrupt));
        for (name, resource) in self.state.resources.iter().filter(|_| self.has_values()) {
            for (key, record) in &resource.packages {
                if record.running && record.stage().is_some_and(|stage| !stage.is_interrupt()) {
                    tasks.push(Work::Stage(self.job(name, key, record)));
                }
            }
        }
        for task in tasks.into_iter().map(Task::Host) {
            round.resumed.insert(task.id());
            self.start(task, round);
        }
    }

    /// The granted permit, if it is for this boot and has not been dealt with.
    fn live_permit(&self) -> Option<&Permit> {
        self.grant
            .permit
            .as_ref()
            .filter(|it| it.number > self.state.settled && it.boot_id == self.state.boot_id)
    }

    fn permit_for(&self, assignment: Option<&Assignment>, scope: Scope) -> Option<Permit> {
        let revision = assignment.map(|assignment| &assignment.goal.revision);
        let fits = |permit: &&Permit| {
            !permit.revoked && permit.scope == scope && permit.revision.as_ref() == revision
        };
        self.live_permit()
            .filter(fits)
            .filter(|_| assignment.is_none_or(|it| !it.hold))
            .cloned()
    }

    /// Whether to act on the permit now. A permit may have waited in the grant while a person uncordoned the node,
    /// with no controller there to revoke it, so the Node itself is asked first.
    fn confirm(&mut self, permit: &Permit, round: &mut Round) -> bool {
        round.keep_permit = true;
        let confirmed = round.confirmed == Some(permit.number);
        if !confirmed {
            self.start(Task::Confirm(permit.clone()), round);
        }
        confirmed
    }

    fn spend(&mut self, permit: u64) {
        self.state.settled = self.state.settled.max(permit);
    }

    /// Gives back a permit that is of no more use.
    fn settle(&mut self, round: &mut Round) {
        let running = self
            .state
            .resources
            .values()
            .any(ResourceRecord::is_running);
        if let Some(permit) = self.permit_for(None, Scope::PowerOff) {
            round.keep_permit = true;
            if !running && !self.busy.contains(&TaskId::Interrupt) && self.confirm(&permit, round) {
                self.start(Task::Host(Work::PowerOff(permit.number)), round);
            }
        }
        let mut records = self
            .state
            .resources
            .values()
            .flat_map(|resource| resource.packages.values());
        let in_use = self.busy.contains(&TaskId::Interrupt)
            || records.any(|it| it.running && it.needs().is_some());
        if let Some(permit) = self.live_permit().filter(|_| !round.keep_permit && !in_use) {
            self.state.settled = permit.number;
        }
        // A refused confirmation spends a permit at once, while an earlier stage may still run under it.
        let outstanding = in_use
            && self
                .grant
                .permit
                .as_ref()
                .is_some_and(|it| it.number == self.state.settled);
        round.report.settled = self.state.settled.saturating_sub(outstanding.into());
    }

    fn give_notice(&mut self, round: &mut Round) {
        let Some(notice) = self
            .grant
            .notice
            .clone()
            .filter(|_| !self.busy.contains(&TaskId::Signal))
        else {
            return;
        };
        let (ticket, told) = &mut self.state.notified;
        if notice.ticket > *ticket {
            (*ticket, *told) = (notice.ticket, BTreeSet::new());
        }
        let new: BTreeMap<_, _> = notice
            .signals
            .into_iter()
            .filter(|(id, _)| notice.ticket == *ticket && told.insert(id.clone()))
            .collect();
        if !new.is_empty() {
            self.start(Task::Host(Work::Signal(new)), round);
        }
    }
}
