//! Which of one resource's stages run now: dependencies, attempts, permits, and the merging of interrupts.

use std::{collections::BTreeSet, sync::Arc};

use nodewright_api::{
    protocol::{Assignment, Progress, Revision, Scope, Stage},
    spec::Interrupt,
    time::Timestamp,
};

use super::{
    Fetch, Interrupting, PackageId, Plan, Planner, Record, ResourceRecord, Round, Task, TaskId,
    Tries, Work, inherit,
    record::{retarget, scope_of},
    state::REMEDY,
};

impl Planner {
    /// Moves one resource towards its goal, and reports on it. Without `turn` it only fetches ahead of need.
    pub(super) fn pursue(
        &mut self,
        assignment: &Assignment,
        turn: bool,
        round: &mut Round,
    ) -> Progress {
        let Some(plan) = self.plan(assignment, round) else {
            return self.report_unplanned(assignment, round);
        };
        let name = &assignment.name;
        for (key, record) in plan.iter().filter(|(_, record)| runs_steps(record)) {
            let id = (name.clone(), key.clone());
            let preparation = self.preparation(&id, record);
            round.wake_at(
                preparation
                    .and_then(Fetch::tries)
                    .and_then(|tries| tries.retry_at),
            );
            if Fetch::is_due(preparation, round.now)
                && !record.running
                && self.has_values()
                && !self.is_collecting()
            {
                self.start(
                    Task::Host(Work::Prepare(self.job(name, key, record))),
                    round,
                );
            }
        }
        plan.values()
            .for_each(|record| round.wake_at(record.tries.retry_at));

        let complete = plan.values().all(|record| record.todo.is_empty());
        let progress = if complete {
            Progress::Complete
        } else {
            self.advance(assignment, &plan, turn, round)
        };
        self.state
            .resources
            .entry(name.clone())
            .and_modify(|resource| resource.complete = complete);
        self.report_planned(assignment, &plan, progress, round);
        progress
    }

    /// `None` while the revision is not here, or something runs for an earlier goal.
    fn plan(&mut self, assignment: &Assignment, round: &mut Round) -> Option<Plan> {
        // After a restart, each revision that is not needed is a request less before the next stage can run.
        if let Some(resource) = self
            .state
            .resources
            .get(&assignment.name)
            .filter(|it| it.is_at_rest(assignment))
        {
            return Some(resource.packages.clone());
        }
        let (name, removing) = (&assignment.name, assignment.goal.remove);
        let revision = self.load(assignment, round)?;
        let resource = self.state.resources.entry(name.clone()).or_insert_with(|| {
            let inherit = |(key, wanted): (&String, _)| {
                Some((
                    key.clone(),
                    inherit::record(key, wanted, &assignment.inherited, round.now)?,
                ))
            };
            ResourceRecord {
                packages: revision.packages.iter().filter_map(inherit).collect(),
                ..ResourceRecord::new(assignment)
            }
        });
        if resource.uid != assignment.uid || resource.goal != assignment.goal {
            if resource.is_running() {
                return None;
            }
            resource.adopt(assignment);
            self.prepared.retain(|(resource, _), _| resource != name);
            self.untidy = true;
        }

        let keys: BTreeSet<String> = resource
            .packages
            .keys()
            .chain(revision.packages.keys())
            .cloned()
            .collect();
        let mut plan = Plan::new();
        for key in keys {
            let latest = revision.packages.get(&key);
            let wanted = latest.filter(|_| !removing);
            if let Some(wanted) = wanted {
                resource.take_back(&key, wanted);
            }
            if let Some(record) = resource
                .packages
                .get(&key)
                .filter(|record| record.running || key == REMEDY)
            {
                plan.insert(key, record.clone());
                continue;
            }
            let mut planned = retarget(resource.packages.get(&key), wanted);
            if let Some(mut record) = planned.clone().filter(Record::is_uninstalling)
                && let Some(latest) =
                    latest.filter(|latest| removing || latest.spec.wants_uninstall())
            {
                // An uninstall undoes what was applied, so it takes a later spec only if that mends or forbids it.
                let preparation = self
                    .prepared
                    .get(&(name.clone(), key.clone()))
                    .filter(|it| it.0 == record.package);
                let has_failed = record.tries.last.is_some()
                    || preparation.is_some_and(|it| it.1.tries().is_some());
                if latest.spec != *record.spec() && (has_failed || !latest.spec.can_uninstall()) {
                    record.edit(latest);
                    planned = retarget(Some(&record), wanted);
                    resource.packages.insert(key.clone(), record);
                }
            }
            match &planned {
                // With nothing to run there is nothing to wait for.
                Some(record) if record.todo.is_empty() => {
                    drop(resource.packages.insert(key.clone(), record.clone()))
                }
                Some(_) => {}
                None => resource.leave(&key),
            }
            plan.extend(planned.map(|record| (key, record)));
        }
        Some(plan)
    }

    /// The goal's revision, once it is here.
    fn load(&mut self, assignment: &Assignment, round: &mut Round) -> Option<Arc<Revision>> {
        let id = &assignment.goal.revision;
        let is_failing = self.revisions.get(id).and_then(Fetch::tries).is_some();
        round.wake_at(
            self.revisions
                .get(id)
                .and_then(Fetch::tries)
                .and_then(|tries| tries.retry_at),
        );
        if Fetch::is_due(self.revisions.get(id), round.now) {
            self.start(
                Task::Load {
                    revision: id.clone(),
                    resource: assignment.name.clone(),
                },
                round,
            );
        }
        // The records are enough for an uninstall, and the garbage collector may be deleting the revisions.
        self.revision(id)
            .or_else(|| (is_failing && assignment.goal.remove).then(Arc::default))
    }

    fn advance(
        &mut self,
        assignment: &Assignment,
        plan: &Plan,
        turn: bool,
        round: &mut Round,
    ) -> Progress {
        let (name, now) = (&assignment.name, round.now);
        let id = |key: &String| (name.clone(), key.clone());
        let running = plan.values().any(|record| record.running);
        // Whether each package is prepared; those that are not yet, or keep failing to be, cannot start.
        let fetches: Vec<(&String, Option<Fetch<()>>)> = (plan.iter())
            .filter(|(_, record)| runs_steps(record) && !record.running)
            .map(|(key, record)| (key, self.preparation(&id(key), record).cloned()))
            .collect();
        let unprepared = |key: &String| {
            fetches
                .iter()
                .any(|(it, fetch)| *it == key && *fetch != Some(Fetch::Ready(())))
        };
        let unfetched = || {
            fetches
                .iter()
                .filter_map(|(_, fetch)| fetch.as_ref()?.tries())
        };
        let waiting = || {
            plan.values()
                .map(|record| &record.tries)
                .filter(|tries| tries.is_waiting(now))
        };
        let failed = waiting().chain(unfetched()).any(Tries::is_exhausted);
        let stalled = waiting().chain(unfetched()).any(Tries::is_stalled);
        let is_stuck = |tries: &Tries| tries.is_exhausted() || tries.is_stalled();
        let preparing = fetches.iter().any(|(key, fetch)| {
            unprepared(key) && !fetch.as_ref().and_then(Fetch::tries).is_some_and(is_stuck)
        });
        let backing_off = waiting().any(|tries| !is_stuck(tries));

        let ready = |(key, record): &(&String, &Record)| {
            !record.running
                && !record.tries.is_waiting(now)
                && !unprepared(key)
                && is_unblocked(plan, key, record)
        };
        let (interrupts, stages): (Vec<_>, Vec<_>) = plan
            .iter()
            .filter(ready)
            .partition(|(_, record)| record.stage().is_some_and(Stage::is_interrupt));
        let (free, guarded): (Vec<_>, Vec<_>) = stages
            .into_iter()
            .partition(|(_, record)| record.needs().is_none());
        let interrupt = Interrupt::merge(
            interrupts
                .iter()
                .filter_map(|(_, record)| record.owed.clone()),
        );
        let may_start = turn && !assignment.hold && self.has_values();

        let permit = self
            .permit_for(Some(assignment), Scope::Stages)
            .filter(|_| turn);
        let under_way = running || preparing || backing_off || !free.is_empty();
        round.keep_permit |= permit.is_some()
            && under_way
            && plan.values().any(|it| it.needs() == Some(Scope::Stages));
        let wanted = permit.is_some()
            && !(guarded.is_empty() || failed || stalled || (assignment.serial && running));
        // A package's check reads the folder that its stage would rewrite, so it is stopped first.
        let next = free
            .iter()
            .chain(guarded.iter().filter(|_| wanted))
            .filter(|_| may_start);
        let next: Vec<PackageId> = next.map(|(key, _)| id(key)).collect();
        self.stop_checks(|package| next.contains(package));
        let occupied = self.is_collecting()
            || next
                .into_iter()
                .any(|it| self.busy.contains(&TaskId::Check(it)));
        round.keep_permit |= wanted && occupied;
        let mut startable = free;
        if permit
            .as_ref()
            .is_some_and(|permit| wanted && !occupied && self.confirm(permit, round))
        {
            startable.extend(&guarded);
            startable.sort_by_key(|(key, _)| *key);
        }
        let room = if assignment.serial {
            usize::from(!running)
        } else {
            usize::MAX
        };
        for (key, record) in startable
            .into_iter()
            .take(room)
            .filter(|_| may_start && !occupied)
        {
            let record = self.begin(name, key, record, now);
            self.start(Task::Host(Work::Stage(self.job(name, key, &record))), round);
        }

        // A node goes down only when nothing else is left to do, and never with a package of it broken: the host may
        // not boot from what that left behind.
        let ask = if guarded.is_empty() {
            interrupt.as_ref().map(scope_of)
        } else {
            Some(Scope::Stages)
        };
        match ask {
            _ if running || (under_way && turn && !assignment.hold) => Progress::Working,
            _ if failed => Progress::Failed,
            _ if stalled => Progress::Stalled,
            Some(scope) if turn && !under_way => {
                let Some(permit) = self.permit_for(Some(assignment), scope) else {
                    return Progress::Asking(scope);
                };
                if let Some(interrupt) =
                    interrupt.filter(|_| scope != Scope::Stages && self.confirm(&permit, round))
                {
                    interrupts
                        .iter()
                        .for_each(|(key, record)| drop(self.begin(name, key, record, now)));
                    let packages = interrupts.iter().map(|(key, _)| (*key).clone()).collect();
                    let (run, permit, resource) = (self.state.runs, permit.number, name.clone());
                    let interrupting = Interrupting {
                        run,
                        permit,
                        resource,
                        packages,
                        interrupt,
                    };
                    self.state.interrupting = Some(interrupting.clone());
                    self.start(Task::Host(Work::Interrupt(interrupting)), round);
                }
                Progress::Working
            }
            _ => Progress::Pending,
        }
    }

    /// Stores a planned record, as running its next stage.
    fn begin(&mut self, resource: &str, key: &str, planned: &Record, now: Timestamp) -> Record {
        let mut record = planned.clone();
        if record.tries.last.is_none() {
            record.since = Some(now);
        }
        if record.run.is_none() || record.stage().is_some_and(Stage::is_interrupt) {
            self.state.runs += 1;
            record.run = Some(self.state.runs);
        }
        record.running = true;
        record.disturbed |= record.needs().is_some();
        if let Some(resource) = self.state.resources.get_mut(resource) {
            // What was left under this key is being overwritten, but the Secrets that it wrote may still be there.
            record.had_secrets |= resource
                .left
                .remove(key)
                .is_some_and(|left| left.knows_secrets());
            resource.packages.insert(key.to_owned(), record.clone());
        }
        record
    }

    pub(super) fn preparation(&self, id: &PackageId, record: &Record) -> Option<&Fetch<()>> {
        self.prepared
            .get(id)
            .filter(|(package, _)| *package == record.package)
            .map(|(_, fetch)| fetch)
    }

    pub(super) fn is_collecting(&self) -> bool {
        self.busy.contains(&TaskId::Collect)
    }
}

fn runs_steps(record: &Record) -> bool {
    record.todo.iter().any(|stage| !stage.is_interrupt())
}

/// Uninstalls go first, dependents before what they depend on; then installs, the other way round.
fn is_unblocked(plan: &Plan, key: &str, record: &Record) -> bool {
    let uninstalls = || {
        plan.iter()
            .filter(|(_, other)| other.stage() == Some(Stage::Uninstall))
    };
    let needed =
        |key: &str| uninstalls().any(|(_, other)| other.spec().depends_on.contains_key(key));
    match record.stage() {
        None => false,
        // Records from different revisions can depend on each other in a circle; then any order will do.
        Some(Stage::Uninstall) => !needed(key) || uninstalls().all(|(key, _)| needed(key)),
        // What has been done to the host is seen through, whatever else has come up since.
        Some(Stage::UninstallInterrupt | Stage::Interrupt | Stage::PostInterrupt) => true,
        Some(Stage::Apply | Stage::Upgrade | Stage::Config) => {
            let finished = |key: &String| plan.get(key).is_none_or(|other| other.todo.is_empty());
            uninstalls().next().is_none() && record.spec().depends_on.keys().all(finished)
        }
    }
}
