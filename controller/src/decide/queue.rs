//! What a node tells admission: the slot that it asks for, and how it has fared under the one that it has.

use std::time::Duration;

use nodewright_api::{
    ledger::{Claim, Mark, Phase, RollbackCause, candidate_taint},
    protocol::{Activity, Blame, Purpose},
    reason::Reason,
    time::{self, Timestamp},
};

use super::{
    disruption::Disruption,
    effects::Effects,
    health::{self, Health},
    inherit::InheritedCordon,
    marks::Marks,
    need::{Need, Next},
    observation::Observation,
    pods,
    progress::{self, Progress},
    quarantine::Quarantines,
    safety,
};
use crate::request::{AdmissionFacts, Nomination, Outcome, Rank, SlotRequest};

/// A PodDisruptionBudget refuses for a while in any busy cluster. Only after this long does a batch go on without
/// the node.
const STUCK_AFTER: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Queue {
    pub admission: AdmissionFacts,
    /// Why it has no slot that it could use.
    pub reason: Option<Reason>,
    pub marks: Marks,
    pub effects: Effects,
}

pub fn ask(
    seen: &Observation,
    all: &[Progress],
    next: &Next,
    disruption: &Disruption,
    inherited: &InheritedCordon,
    quarantines: &Quarantines,
) -> Queue {
    let mut queue = Queue::default();
    if let Some(need) = next.need.as_ref().filter(|need| !need.exempt) {
        let pinned = inherited.is_held || safety::danger(seen).is_some();
        let rank = rank(seen, all, need);
        queue = request(seen, need, pinned || rank == Rank::Hurt, rank);
        if disruption.cycle.is_none() && is_candidate(seen, need, next) {
            queue
                .marks
                .claim(Claim::Candidate, [Mark::Taint(candidate_taint())]);
        }
    }

    let stuck_at = stuck_at(seen, disruption);
    queue.effects.wake_at(stuck_at, seen.now);
    let unproven = all.iter().find_map(unproven);
    // By the stored slot, since the outcome is scored after its ticket has closed.
    let purpose = seen
        .stored
        .slots
        .slots
        .get(&seen.node.uid)
        .map(|slot| &slot.purpose);
    let outcome = purpose.or(unproven.as_ref()).and_then(|purpose| {
        let progress = progress::for_purpose(all, purpose)?;
        Some((
            purpose.clone(),
            outcome(seen, progress, stuck_at <= seen.now)?,
        ))
    });
    let down = match seen.cycle() {
        Some(cycle) if !cycle.exempt => Some((cycle.ticket, cycle.purpose.clone())),
        _ => inherited
            .purpose
            .clone()
            .map(|purpose| (seen.next_ticket(), purpose)),
    };
    queue.admission = AdmissionFacts {
        name: seen.node.name.clone(),
        request: queue.admission.request,
        deferred: next.deferred.clone(),
        ticket: seen.next_ticket(),
        closed: seen
            .ledger
            .closed
            .min(seen.grant.map_or(0, |grant| grant.closed)),
        down,
        unproven,
        outcome,
        faults: quarantines.requests.clone(),
    };
    queue
}

fn unproven(progress: &Progress) -> Option<Purpose> {
    let revision = &progress.health.check.as_ref()?.goal.revision;
    // That of an earlier resource of the same name has no rollout to be counted in.
    (progress.health.is_unproven() && revision.belongs_to(&progress.resource.uid))
        .then(|| Purpose::Revision(revision.clone()))
}

fn rank(seen: &Observation, all: &[Progress], need: &Need) -> Rank {
    let own = progress::for_purpose(all, &need.purpose).map(|progress| &progress.health);
    // A change that is only half made is no fix for itself.
    let is_fix = |health: &Health| {
        health.is_hurt() && (health.is_outdated || health.failure().is_some() || health.is_repair())
    };
    if need.resource.is_some() && all.iter().any(|progress| is_fix(&progress.health)) {
        Rank::Hurt
    } else if own.is_some_and(|health| health.is_outdated) {
        Rank::Retry
    } else if !seen.node.is_ready() {
        Rank::NotReady
    } else if seen.node.cordoned && !seen.ledger.owns_cordon() {
        Rank::Cordoned
    } else if seen.settings.node_name.as_ref() == Some(&seen.node.name) {
        Rank::RunsController
    } else {
        Rank::Sound
    }
}

fn request(seen: &Observation, need: &Need, pinned: bool, rank: Rank) -> Queue {
    let mut queue = Queue::default();
    if !need.is_admitted(seen) {
        queue.reason = Some(Reason::Queued);
    }
    let mut busy = Some(false);
    if need.disrupt {
        let pods = pods::sort(seen, need.resource);
        busy = pods.as_ref().map(|pods| !pods.protected.is_empty());
        if let Some(pods) = pods {
            queue.effects = pods.follow(seen);
            if !pods.protected.is_empty() {
                queue.reason = Some(Reason::ProtectedPods {
                    pods: pods::names(&pods.protected),
                });
            }
        }
        // Pods that are known stay known, so that a busy node is seen to become idle.
        queue.effects.needs_pods = seen.pods.is_some()
            || seen.slot.is_some()
            || seen.stored.nomination >= Nomination::Look;
    }
    queue.admission.request = Some(SlotRequest {
        purpose: need.purpose.clone(),
        disrupt: need.disrupt,
        near: need.near,
        busy,
        pinned,
        rank,
    });
    queue
}

/// The nodes that will be drained next get a `PreferNoSchedule` taint, so that new pods avoid them.
fn is_candidate(seen: &Observation, need: &Need, next: &Next) -> bool {
    let was_candidate = seen.ledger.claims.contains_key(&Claim::Candidate);
    let is_next = match seen.stored.nomination {
        Nomination::Pending => was_candidate,
        nomination => nomination == Nomination::Next,
    };
    // One that has been admitted, and is fetching its packages, is nearer still.
    let is_preparing = was_candidate && need.is_admitted(seen) && next.deferred.is_none();
    is_preparing || (is_next && need.near)
}

/// When the node's batch stops waiting for its drain.
fn stuck_at(seen: &Observation, disruption: &Disruption) -> Timestamp {
    match seen.cycle().map(|cycle| cycle.phase) {
        Some(Phase::Draining(since)) if disruption.is_blocked => time::after(since, STUCK_AFTER),
        _ => Timestamp::MAX,
    }
}

/// `None` while it is still open.
fn outcome(seen: &Observation, progress: &Progress, is_drain_stuck: bool) -> Option<Outcome> {
    let health = &progress.health;
    if let Some(finding) = health.failure().filter(|_| !health.is_outdated) {
        return Some(if health::is_silence(finding) {
            Outcome::Silent
        } else {
            Outcome::Unhealthy
        });
    }
    if progress.soak.has_failed() {
        return Some(Outcome::Unhealthy);
    }
    if progress.goals.finished && progress.is_done() {
        return Some(if health.proves_nothing() {
            Outcome::Unproven
        } else {
            Outcome::Succeeded
        });
    }
    let cause = seen.ledger.backoff.as_ref().map(|backoff| &backoff.cause);
    if seen.slot.is_none() && matches!(cause, Some(RollbackCause::DrainTimedOut(_))) {
        return Some(Outcome::NotStarted);
    }
    // A step that has failed may have broken the host too, which weighs more.
    if (health.is_unproven() || progress.is_broken_off()) && !is_drain_stuck {
        return None;
    }
    let blame = progress
        .current()
        .and_then(|it| it.failure())
        .map(|(.., failure)| failure.reason.blame());
    match progress.activity() {
        _ if matches!(progress.obstacle, Some(Reason::RebootLimit { .. })) => {
            Some(Outcome::StepFailed)
        }
        Some(Activity::Failed) if blame == Some(Blame::Package) => Some(Outcome::NotStarted),
        Some(Activity::Failed) => Some(Outcome::StepFailed),
        Some(Activity::Stalled) => Some(Outcome::Blocked),
        _ => is_drain_stuck.then_some(Outcome::Blocked),
    }
}
