//! The Node's next ledger, from what each part has decided. `marks` adds the claims.

use std::collections::BTreeMap;

use nodewright_api::{
    id::{BootId, RevisionId},
    ledger::Ledger,
    protocol::{Permit, Scope},
};

use super::{
    disruption::Disruption,
    gate::Gate,
    hold::{self, Hold},
    inherit::Stages,
    observation::Observation,
    progress::Progress,
    quarantine::Quarantines,
    soak::Soak,
};

pub fn next(
    seen: &Observation,
    all: &[Progress],
    quarantines: &Quarantines,
    disruption: &Disruption,
    hold: Option<Hold>,
    gate: &Gate,
) -> Ledger {
    let old = seen.ledger;
    let cycle = disruption.cycle.as_ref();
    let permit = cycle.and_then(|cycle| cycle.permit.as_ref());
    let new_permit =
        permit.filter(|permit| seen.permit().is_none_or(|old| old.number != permit.number));

    // The drain is about to make the node look as if it had never had pods.
    let is_drained = seen.cycle().is_none() && cycle.is_some_and(|cycle| !cycle.exempt);
    let released = gate
        .released
        .clone()
        .or_else(|| is_drained.then(|| seen.node.boot_id.clone()));

    let taken_over = all
        .iter()
        .filter(|progress| matches!(progress.inherited, Stages::TakenOver));
    let inherited = taken_over
        .map(|progress| &progress.resource.name)
        .chain(&old.inherited)
        .cloned()
        .collect();

    // Rollbacks count as in a row until the node has nothing left to do.
    let has_work = seen.is_retiring() || !all.iter().all(Progress::is_done);
    let backoff = disruption
        .backoff
        .as_ref()
        .or(old.backoff.as_ref().filter(|_| has_work))
        .cloned();

    let soak = all.iter().find_map(|progress| match &progress.soak {
        Soak::Running { record, .. } => Some(record.clone()),
        _ => None,
    });
    Ledger {
        claims: BTreeMap::new(),
        foreign: old.foreign.clone(),
        released,
        cordoned: gate.cordoned.clone(),
        inherited,
        closed: hold::closed_ticket(seen, hold),
        permits: new_permit.map_or(old.permits, |permit| permit.number),
        cycle: cycle.cloned(),
        backoff,
        reboots: reboots(seen, all, new_permit),
        soak,
        failed_soaks: all
            .iter()
            .filter_map(|progress| failed_soak(seen, progress))
            .collect(),
        faults: quarantines.faults.clone(),
    }
}

fn reboots(
    seen: &Observation,
    all: &[Progress],
    new_permit: Option<&Permit>,
) -> BTreeMap<RevisionId, (usize, BootId)> {
    let unfinished = all
        .iter()
        .filter(|progress| !progress.goals.finished && !progress.is_rerun());
    let counts = unfinished.filter_map(|progress| {
        seen.ledger
            .reboots
            .get_key_value(progress.goals.revision()?)
    });
    let mut reboots: BTreeMap<_, _> = counts
        .map(|(revision, count)| (revision.clone(), count.clone()))
        .collect();
    if let Some(Permit {
        scope: Scope::Reboot,
        revision: Some(revision),
        boot_id,
        ..
    }) = new_permit
    {
        let (count, last_boot) = reboots.entry(revision.clone()).or_default();
        if last_boot != boot_id {
            *count += 1;
            last_boot.clone_from(boot_id);
        }
    }
    reboots
}

fn failed_soak(seen: &Observation, progress: &Progress) -> Option<(RevisionId, String)> {
    let revision = progress.goals.revision().filter(|_| !progress.is_rerun())?;
    let how = match &progress.soak {
        Soak::Failed { how } => how,
        _ => seen.ledger.failed_soaks.get(revision)?,
    };
    Some((revision.clone(), how.clone()))
}
