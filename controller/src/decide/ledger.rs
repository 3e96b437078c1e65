//! The Node's next ledger, from what each part has decided. `marks` adds the claims.

use std::{collections::BTreeMap, time::Duration};

use nodewright_api::{
    id::{BootId, RevisionId},
    ledger::{Check, CheckState, Ledger},
    protocol::{CheckKind, Finding, Permit, Scope},
    time,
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

/// A resource that has been deleted may be made again as its own fix, so its failed check is kept for a while.
const ORPHANS_KEPT_FOR: Duration = Duration::from_secs(600);
const ORPHANS_KEPT: usize = 8;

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
    // A fix waits for no back-off.
    let has_work = has_work
        && !all
            .iter()
            .any(|it| it.health.is_hurt() && it.health.is_outdated);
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
        checks: checks(seen, all),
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

fn checks(seen: &Observation, all: &[Progress]) -> BTreeMap<String, Check> {
    let followed = || {
        all.iter()
            .filter(|progress| !progress.resource.is_skipped())
    };
    let is_worth_keeping = |check: &Check| match check.state {
        CheckState::Passed { .. } => false,
        CheckState::Failed { at, .. } if seen.now < time::after(at, ORPHANS_KEPT_FOR) => true,
        _ => !seen.node.is_ready(),
    };
    let orphans = seen.ledger.checks.iter().filter(|(name, check)| {
        is_worth_keeping(check) && !followed().any(|it| it.resource.name == **name)
    });
    let orphans = orphans
        .take(ORPHANS_KEPT)
        .map(|(name, check)| (name.clone(), check.clone()));
    let own = followed()
        .filter_map(|progress| Some((progress.resource.name.clone(), check(seen, progress)?)));
    own.chain(orphans).collect()
}

fn check(seen: &Observation, progress: &Progress) -> Option<Check> {
    let mut check = progress.health.check.clone()?;
    if let Soak::Failed { how } = &progress.soak
        && progress.health.is_clear()
        && !progress.health.is_outdated
        && progress.goals.finished
    {
        let finding = Finding::new(CheckKind::Soak, how);
        check.state = CheckState::Failed {
            finding,
            at: seen.now,
            boot_id: seen.node.boot_id.clone(),
        };
    }
    // Admission takes a finished node for one that has passed, unless the check is still there to say otherwise.
    let slot = seen
        .stored
        .slots
        .slots
        .get(&seen.node.uid)
        .filter(|slot| slot.purpose.is_for(&progress.resource.uid));
    let has_news = progress.health.proves_nothing() && slot.is_some();
    (!progress.is_done() || has_news).then_some(check)
}

fn failed_soak(seen: &Observation, progress: &Progress) -> Option<(RevisionId, String)> {
    let revision = progress.goals.revision().filter(|_| !progress.is_rerun())?;
    let how = match &progress.soak {
        Soak::Failed { how } => how,
        _ => seen.ledger.failed_soaks.get(revision)?,
    };
    Some((revision.clone(), how.clone()))
}
