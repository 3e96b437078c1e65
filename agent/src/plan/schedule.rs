//! Moving one resource towards its goal: its plan, the fetching of its packages, and starting what `choice` picks.

use std::{collections::BTreeSet, sync::Arc};

use nodewright_api::{
    protocol::{Activity, Assignment, Revision, Stage},
    time::Timestamp,
};

use super::{
    Fetch, Interrupting, PackageId, Plan, Planner, Record, ResourceRecord, Round, Task, TaskId,
    Work,
    choice::{self, Choice, Readiness, Situation, Start},
    inherit,
    record::retarget,
    state::REMEDY,
};

impl Planner {
    /// Moves one resource towards its goal, and reports on it. Without `turn` it only fetches ahead of need.
    pub(super) fn pursue(
        &mut self,
        assignment: &Assignment,
        turn: bool,
        round: &mut Round,
    ) -> Activity {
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
        let activity = if complete {
            Activity::Complete
        } else {
            let mut choice = choice::choose(&plan, &self.situation(assignment, &plan, turn, round));
            if !choice.starts.is_empty() && !self.may_change(assignment) {
                self.announce_change(assignment);
                choice.starts.clear();
            }
            self.carry_out(name, &plan, &choice, round);
            choice.activity
        };
        self.state
            .resources
            .entry(name.clone())
            .and_modify(|resource| resource.complete = complete);
        self.report_planned(assignment, &plan, activity, round);
        activity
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

    fn situation(
        &self,
        assignment: &Assignment,
        plan: &Plan,
        turn: bool,
        round: &Round,
    ) -> Situation {
        let id = |key: &String| (assignment.name.clone(), key.clone());
        let readiness = |key: &String, record: &Record| match self.preparation(&id(key), record) {
            _ if !runs_steps(record) => Readiness::of_tries(&record.tries, round.now),
            Some(Fetch::Ready(())) => Readiness::of_tries(&record.tries, round.now),
            fetch => Readiness::of_fetch(fetch.and_then(Fetch::tries))
                .max(Readiness::of_tries(&record.tries, round.now)),
        };
        let permit = self
            .live_permit()
            .and_then(|permit| self.permit_for(Some(assignment), permit.scope));
        Situation {
            turn,
            hold: assignment.hold,
            serial: assignment.serial,
            has_values: self.has_values(),
            is_collecting: self.is_collecting(),
            readiness: plan
                .iter()
                .map(|(key, record)| (key.clone(), readiness(key, record)))
                .collect(),
            checking: plan
                .keys()
                .filter(|key| self.busy.contains(&TaskId::Check(id(key))))
                .cloned()
                .collect(),
            is_confirmed: permit
                .as_ref()
                .is_some_and(|permit| round.confirmed == Some(permit.number)),
            permit,
        }
    }

    fn carry_out(&mut self, name: &str, plan: &Plan, choice: &Choice, round: &mut Round) {
        round.keep_permit |= choice.keep_permit;
        self.stop_checks(|(resource, key)| resource == name && choice.stop_checks.contains(key));
        for start in &choice.starts {
            let task = match start {
                Start::Confirm(permit) => Task::Confirm(permit.clone()),
                Start::Stage(key) => {
                    let record = self.begin(name, key, &plan[key], round.now);
                    Task::Host(Work::Stage(self.job(name, key, &record)))
                }
                Start::Interrupt {
                    permit,
                    packages,
                    interrupt,
                } => {
                    for key in packages {
                        self.begin(name, key, &plan[key], round.now);
                    }
                    if let Some(baseline) = self.state.baselines.get_mut(name) {
                        baseline
                            .restarted
                            .extend(interrupt.services.iter().map(|service| unit_name(service)));
                    }
                    let interrupting = Interrupting {
                        run: self.state.runs,
                        permit: *permit,
                        resource: name.to_owned(),
                        packages: packages.clone(),
                        interrupt: interrupt.clone(),
                    };
                    self.state.interrupting = Some(interrupting.clone());
                    Task::Host(Work::Interrupt(interrupting))
                }
            };
            self.start(task, round);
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

/// As systemctl takes it.
fn unit_name(service: &str) -> String {
    let has_type = service.rsplit_once('.').is_some_and(|(_, kind)| {
        ["service", "socket", "target", "timer", "path", "mount"].contains(&kind)
    });
    if has_type {
        service.to_owned()
    } else {
        format!("{service}.service")
    }
}

fn runs_steps(record: &Record) -> bool {
    record.todo.iter().any(|stage| !stage.is_interrupt())
}
