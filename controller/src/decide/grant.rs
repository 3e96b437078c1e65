//! The node's next grant.

use std::collections::BTreeSet;

use nodewright_api::{
    id::ResourceUid,
    protocol::{Grant, Notice, Report, Unreadable, ValueRef},
};

use super::{effects::Effects, observation::Observation, progress::Progress};

/// The list of deleted resources comes from the node's own word, and goes into a Lease of bounded size.
const FORGOTTEN_AT_ONCE: usize = 64;

pub struct Granted {
    pub grant: Option<Grant>,
    pub values: BTreeSet<ValueRef>,
    pub effects: Effects,
}

pub fn next(
    seen: &Observation,
    all: &[Progress],
    roll_call: Option<u64>,
    notice: Option<Notice>,
) -> Granted {
    let deleted = deleted_resources(seen);
    // Emptying the list once the agent has acted on it would cost a write and gain nothing.
    let listed = seen
        .grant
        .map(|grant| &grant.forget)
        .filter(|listed| deleted.is_subset(listed));
    let forgets_more = listed.is_none() && !deleted.is_empty();
    let mut assigned = seen.grant.iter().flat_map(|grant| &grant.assignments);
    let drops_one = assigned.any(|it| !seen.catalog.versions.contains_key(&it.uid));

    let running = seen
        .report
        .iter()
        .flat_map(|report| report.running())
        .map(|(.., step)| &step.run);
    // Someone has deleted the grant or put an old one back, if the agent has had a later one.
    let newer = seen.last_report.and_then(|report| report.newer_grant);
    let grant = Grant {
        node_uid: seen.node.uid.clone(),
        sequence: seen
            .grant
            .map(|grant| grant.sequence)
            .max(newer)
            .unwrap_or(0),
        assignments: all
            .iter()
            .filter_map(|progress| progress.assignment.clone())
            .collect(),
        roll_call,
        cancel: running
            .filter(|run| seen.node.cancelled_runs().contains(run.as_str()))
            .cloned()
            .collect(),
        forget: listed.cloned().unwrap_or(deleted),
        // These two are copied from the stored ledger, never from the next one.
        closed: seen.closed,
        permit: seen.permit().cloned(),
        notice,
        sealed: Default::default(),
        reapply_on_reboot: seen.settings.reapply_on_reboot,
        unheard: matches!(seen.stored.report, None | Some(Err(Unreadable::Corrupt(_)))),
    };
    Granted {
        grant: Some(grant).filter(|grant| is_needed(seen, all, grant)),
        values: values(seen, all),
        effects: Effects {
            needs_fresh_catalog: forgets_more || drops_one,
            ..Effects::default()
        },
    }
}

fn is_needed(seen: &Observation, all: &[Progress], grant: &Grant) -> bool {
    let has_content = !grant.assignments.is_empty() || !grant.forget.is_empty() || grant.closed > 0;
    // An agent that outlives its Node learns of the next one only from a grant, and gets no slot until it reports.
    let awaits_report = seen.report.is_none() && !all.iter().all(Progress::is_done);
    has_content || awaits_report || seen.cycle().is_some() || seen.stored.grant.is_some()
}

/// Those that the agent still keeps records of.
fn deleted_resources(seen: &Observation) -> BTreeSet<ResourceUid> {
    let catalog = seen.catalog;
    let exists = |uid: &ResourceUid| {
        catalog.versions.contains_key(uid)
            || catalog
                .resources
                .iter()
                .any(|it| it.succeeds.as_ref() == Some(uid))
    };
    let recorded = seen
        .report
        .iter()
        .flat_map(|report| report.resources.values().map(|it| &it.uid));
    recorded
        .filter(|uid| !exists(uid) && uid.as_str().len() <= 64)
        .take(FORGOTTEN_AT_ONCE)
        .cloned()
        .collect()
}

/// The values to seal. A node's word gets it only those that it has, or that a resource which selects it names.
fn values(seen: &Observation, all: &[Progress]) -> BTreeSet<ValueRef> {
    let sealed = seen
        .grant
        .iter()
        .flat_map(|grant| grant.sealed.values.keys());
    let is_asked_for = |value: &ValueRef| {
        seen.report
            .iter()
            .flat_map(|report| report.resources.values())
            .any(|it| it.values.contains(value))
    };
    // The report may not yet speak of a stage that has begun.
    let keeps_all =
        seen.report.is_none_or(Report::is_working) || all.iter().any(Progress::has_work);
    let mut values: BTreeSet<ValueRef> = sealed
        .filter(|value| keeps_all || is_asked_for(value))
        .cloned()
        .collect();

    for progress in all
        .iter()
        .filter(|progress| progress.resource.selects(seen.node))
    {
        let revisions = &progress.resource.revisions;
        if let Some(revision) = progress
            .assignment
            .as_ref()
            .and_then(|it| revisions.get(&it.goal.revision))
        {
            values.extend(revision.values.iter().cloned());
        }
        let asked = progress
            .reported
            .into_iter()
            .flat_map(|reported| &reported.values);
        values.extend(
            asked
                .filter(|value| revisions.values().any(|it| it.values.contains(value)))
                .cloned(),
        );
    }
    if all.iter().any(|progress| progress.assignment.is_some()) {
        let pull_secrets = seen
            .settings
            .image_pull_secret
            .iter()
            .filter(|name| !name.is_empty());
        values.extend(pull_secrets.map(|name| ValueRef::pull_secret(name)));
    }
    values
}
