//! What the report says of each resource and package.

use nodewright_api::{
    protocol::{Activity, Assignment, Blame, PackageReport, Report, ResourceReport, Stage},
    status::State,
};

use super::{Fetch, Plan, Planner, Record, ResourceRecord, Round, Tries};

/// Masking cannot know every form in which a script may print a value, nor the values that it had before.
pub(super) const WITHHELD: &str = "(a package on this host has Secrets, so output stays there: see `kubectl nodewright package logs`)";

impl Planner {
    /// One package may print the file in which another has put a Secret, so this goes by the whole host.
    pub(super) fn withhold_output(&self, report: &mut Report) {
        let mut records = self
            .state
            .resources
            .values()
            .flat_map(|it| it.packages.values().chain(it.left.values()));
        if !records.any(Record::knows_secrets) {
            return;
        }
        for resource in report.resources.values_mut() {
            if let Some(health) = resource
                .health
                .as_mut()
                .filter(|health| !health.output.is_empty())
            {
                health.output = WITHHELD.into();
            }
            for package in resource.packages.values_mut() {
                let failures = package
                    .failure
                    .iter_mut()
                    .chain(package.drift.as_mut().map(|drift| &mut drift.failure));
                for failure in
                    failures.filter(|it| it.reason.blame() == Blame::Step || !it.tail.is_empty())
                {
                    failure.tail = WITHHELD.into();
                }
            }
        }
    }

    pub(super) fn report_planned(
        &self,
        assignment: &Assignment,
        plan: &Plan,
        activity: Activity,
        round: &mut Round,
    ) {
        let resource = &self.state.resources[&assignment.name];
        let mut report = describe(resource, plan, activity);
        for (key, package) in &mut report.packages {
            let preparation = self.preparation(&(assignment.name.clone(), key.clone()), &plan[key]);
            if resource
                .packages
                .get(key)
                .is_some_and(|record| record.running)
                && package.failure.is_none()
            {
                package.state = State::InProgress;
            } else if let Some(tries) = preparation.and_then(Fetch::tries) {
                blame(package, tries);
            }
        }
        report.unsettled = resource.packages.values().any(|record| record.disturbed);
        round
            .report
            .resources
            .insert(assignment.name.clone(), report.into());
    }

    /// The goal has not been taken on yet. Unless that is failing, the report goes on speaking of the last one.
    pub(super) fn report_unplanned(&self, assignment: &Assignment, round: &mut Round) -> Activity {
        let resource = self.state.resources.get(&assignment.name);
        if let Some(tries) = self
            .revisions
            .get(&assignment.goal.revision)
            .and_then(Fetch::tries)
        {
            let mut package = PackageReport::default();
            blame(&mut package, tries);
            let report = ResourceReport {
                uid: assignment.uid.clone(),
                goal: assignment.goal.clone(),
                activity: if tries.is_stalled() {
                    Activity::Stalled
                } else {
                    Activity::Working
                },
                unsettled: resource
                    .is_some_and(|it| it.packages.values().any(|record| record.disturbed)),
                packages: [("(revision)".to_owned(), package.into())].into(),
                ..ResourceReport::default()
            };
            round
                .report
                .resources
                .insert(assignment.name.clone(), report.into());
        }
        Activity::Pending
    }

    /// Resources that are not granted now. A node that joins again with its disk is known to be complete by these.
    pub(super) fn report_the_rest(&self, round: &mut Round) {
        for (name, resource) in &self.state.resources {
            let activity = match resource
                .packages
                .values()
                .all(|record| record.todo.is_empty())
            {
                true if resource.complete => Activity::Complete,
                _ if resource.is_running() => Activity::Working,
                _ => Activity::Pending,
            };
            round
                .report
                .resources
                .entry(name.clone())
                .or_insert_with(|| describe(resource, &resource.packages, activity).into());
        }
    }
}

fn describe(resource: &ResourceRecord, records: &Plan, activity: Activity) -> ResourceReport {
    let may_run = resource
        .packages
        .values()
        .filter(|record| record.spec().can_uninstall() || !record.todo.is_empty());
    ResourceReport {
        uid: resource.uid.clone(),
        values: may_run
            .flat_map(|record| record.spec().value_refs())
            .collect(),
        goal: resource.goal.clone(),
        activity,
        disruptive: records
            .values()
            .any(|record| record.owed.is_some() || record.disturbed),
        unsettled: records.values().any(|record| record.disturbed),
        verified: None,
        health: None,
        packages: records
            .iter()
            .map(|(key, record)| (key.clone(), package_report(record).into()))
            .collect(),
    }
}

fn package_report(record: &Record) -> PackageReport {
    let last = if record.spec().interrupt.is_some() {
        Stage::PostInterrupt
    } else {
        Stage::Config
    };
    let mut report = PackageReport {
        version: record.spec().version.clone(),
        stage: record.stage().unwrap_or(last),
        state: match record.stage() {
            None => State::Complete,
            Some(_) if record.running => State::InProgress,
            Some(_) => State::Waiting,
        },
        since: record.since,
        took: record.took.clone(),
        // The first release took a check that could not run for drift.
        drift: record
            .checks
            .drift
            .clone()
            .filter(|drift| drift.failure.reason.blame() == Blame::Step),
        ..PackageReport::default()
    };
    blame(&mut report, &record.tries);
    report
}

fn blame(report: &mut PackageReport, tries: &Tries) {
    if let Some(failure) = &tries.last {
        // The count stops, so that a cause that lasts does not keep rewriting the report.
        (report.state, report.attempts) = (State::Erroring, tries.failed.min(super::ATTEMPTS));
        report.failure = Some(failure.clone());
    }
}
