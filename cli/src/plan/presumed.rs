//! A host's state file, as far as its report and the stored revisions tell it.

use nodewright_agent::plan::{ATTEMPTS, HostState, Record, ResourceRecord, retarget};
use nodewright_api::{
    protocol::{Activity, Assignment, PackageReport, Pinned, Report, ResourceReport, Stage},
    spec::Interrupt,
    status::State,
    time::Timestamp,
};

use crate::cluster::Definitions;

/// Also says whether it is a guess: a report does not tell what an unfinished package was before.
pub fn state(report: &Report, definitions: &Definitions, now: Timestamp) -> (HostState, bool) {
    let (node_uid, boot_id) = (report.node_uid.clone(), report.boot_id.clone());
    let mut state = HostState {
        node_uid,
        boot_id,
        settled: report.settled,
        ..HostState::default()
    };
    let mut guessed = false;
    for (name, reported) in &report.resources {
        let mut resource = ResourceRecord::new(&Assignment {
            uid: reported.uid.clone(),
            ..Assignment::default()
        });
        resource.goal = reported.goal.clone();
        resource.complete = reported.activity == Activity::Complete;
        resource.last_rerun = reported.goal.rerun.as_ref().map(|rerun| rerun.id.clone());
        resource.remedied = reported.goal.remedies.keys().cloned().collect();
        let revision = definitions.revisions.get(&reported.goal.revision);
        for (key, pinned) in revision.iter().flat_map(|revision| &revision.packages) {
            let package = reported.packages.get(key).map(Box::as_ref);
            if package.is_some() || !reported.goal.remove {
                resource.packages.extend(
                    record(pinned, package, reported, now).map(|record| (key.clone(), record)),
                );
            }
        }
        guessed |= definitions.catalog.get(&reported.uid).is_some()
            && (!resource.complete || revision.is_none());
        state.resources.insert(name.clone(), resource);
    }
    (state, guessed)
}

fn record(
    pinned: &Pinned,
    package: Option<&PackageReport>,
    reported: &ResourceReport,
    now: Timestamp,
) -> Option<Record> {
    // One that is still to be uninstalled was installed before.
    let mut installed = pinned.clone();
    installed
        .spec
        .uninstall
        .iter_mut()
        .filter(|_| package.is_some())
        .for_each(|uninstall| uninstall.apply = false);
    let mut record = retarget(None, Some(&installed))?;
    let unfinished =
        package.filter(|it| it.state != State::Complete && it.stage > Stage::UninstallInterrupt);
    while record
        .stage()
        .is_some_and(|stage| unfinished.is_none_or(|it| stage < it.stage))
    {
        record.advance(now);
    }
    let Some(package) = unfinished else {
        return Some(record);
    };
    if package.stage == Stage::Upgrade {
        record.todo.insert(0, Stage::Upgrade);
        (record.lead, record.installed) = (Some(Stage::Upgrade), Some("0".into()));
    }
    // After an edit of its configMap a package owes the interrupts of the changed keys, and not its own.
    if matches!(package.stage, Stage::Config | Stage::Interrupt) {
        let owed = record.owed.take().or(Interrupt::merge(
            pinned.spec.config_interrupts.values().cloned(),
        ));
        record.owed = owed.filter(|_| reported.disruptive);
        record.todo.retain(|stage| *stage == Stage::Config);
        record.todo.extend(
            record
                .owed
                .iter()
                .flat_map(|_| [Stage::Interrupt, Stage::PostInterrupt]),
        );
    }
    record.disturbed = reported.unsettled;
    if let Some(failure) = package
        .failure
        .as_ref()
        .filter(|_| reported.activity == Activity::Failed)
    {
        (0..ATTEMPTS).for_each(|_| record.tries.fail(failure.clone(), now));
    }
    Some(record)
}
