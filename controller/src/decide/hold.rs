//! Whether a node keeps its slot. This is the only place that decides it: a slot with no [`Hold`] is given up.
//!
//! Whether the node also stays isolated is for `disruption` to say. Admission takes a slot away only from a Node that
//! has been deleted.

use nodewright_api::protocol::{Activity, Slot};

use super::{
    disruption::Disruption,
    inherit::InheritedCordon,
    need::Need,
    observation::Observation,
    progress::{self, Progress},
    roll_call,
    soak::Soak,
};

/// Why a node keeps its slot.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Hold {
    #[strum(serialize = "it is isolated")]
    Disrupted,
    #[strum(serialize = "upstream's operator had cordoned it for work that is not done")]
    InheritedCordon,
    /// Even if the resource has been paused or edited since.
    #[strum(serialize = "a stage is running")]
    Working,
    #[strum(serialize = "its change has yet to pass the health check")]
    HealthCheck,
    #[strum(serialize = "it has failed the health check, and is not as healthy as it was")]
    Unhealthy,
    #[strum(serialize = "its change has filled the disk, or found it full")]
    BrokenOff,
    /// Our change may be why, so silence frees nothing.
    #[strum(serialize = "its agent has not reported since the node booted")]
    AwaitingReport,
    #[strum(serialize = "it soaks")]
    Soaking,
    #[strum(serialize = "it has failed its soak, and is not Ready")]
    DownAfterSoak,
    #[strum(serialize = "it has work left")]
    Needed,
}

pub fn hold(
    seen: &Observation,
    all: &[Progress],
    need: Option<&Need>,
    disruption: &Disruption,
    inherited: &InheritedCordon,
) -> Option<Hold> {
    if disruption.cycle.is_some() {
        return Some(Hold::Disrupted);
    }
    let slot = seen.slot?;
    let progress = progress::for_purpose(all, &slot.purpose);
    let soak = progress.map_or(&Soak::None, |progress| &progress.soak);

    let checked = all
        .iter()
        .find(|it| slot.purpose.is_for(&it.resource.uid) && it.health.is_unproven());

    // Each of these ends the node's turn, whatever it has left to do. It queues again for that.
    let is_rolled_back = disruption.backoff.is_some();
    if seen.is_released(slot.ticket) || is_rolled_back || *soak == Soak::Passed {
        return None;
    }

    if inherited.is_held {
        Some(Hold::InheritedCordon)
    } else if let Some(progress) = checked {
        Some(if progress.health.failure().is_some() {
            Hold::Unhealthy
        } else {
            Hold::HealthCheck
        })
    } else if progress.is_some_and(Progress::is_broken_off) {
        Some(Hold::BrokenOff)
    } else if is_working(seen, slot) {
        Some(Hold::Working)
    } else if seen.report.is_none()
        && progress.is_some_and(|it| it.obstacle.is_none() && !it.goals.finished)
    {
        Some(Hold::AwaitingReport)
    } else if soak.is_pending() {
        Some(Hold::Soaking)
    } else if soak.has_failed() && !seen.node.is_ready() {
        Some(Hold::DownAfterSoak)
    } else if need.is_some_and(|need| can_use(slot, need)) {
        Some(Hold::Needed)
    } else {
        None
    }
}

/// Whether the agent is there, and at work on the slot's resource.
fn is_working(seen: &Observation, slot: &Slot) -> bool {
    let mut reported = seen
        .report
        .iter()
        .flat_map(|report| report.resources.values());
    !roll_call::is_absent(seen)
        && reported.any(|it| slot.purpose.is_for(&it.uid) && it.activity == Activity::Working)
}

/// Admission changes a slot over to the node's next work, or else recalls it.
fn can_use(slot: &Slot, need: &Need) -> bool {
    // A slot to disrupt counts against every budget, so it is not kept while the disruption waits for a window.
    let awaits_window = slot.disrupt && need.ask.is_some() && !need.disrupt;
    !need.exempt && !slot.recalled && !awaits_window
}

/// The ticket that the ledger records as closed. Admission frees the slot once the grant says so too.
pub fn closed_ticket(seen: &Observation, hold: Option<Hold>) -> u64 {
    // A Node whose ledger has been taken away gets none back just for this number, unless a slot waits to see it.
    if seen.node.ledger.is_none() && !seen.stored.slots.slots.contains_key(&seen.node.uid) {
        return 0;
    }
    if hold.is_some() {
        return seen.closed;
    }
    let of_slot = seen.slot.map_or(0, |slot| slot.ticket);
    let of_cycle = seen.cycle().map_or(0, |cycle| cycle.ticket);
    seen.closed.max(of_slot).max(of_cycle)
}

#[cfg(test)]
mod tests {
    use nodewright_api::{
        ledger::{self, Phase},
        protocol::{CheckKind, Finding, HostHealth, Scope},
    };
    use serde_json::json;

    use super::*;
    use crate::decide::example::{Example, at, check};

    fn soak(it: &mut Example) {
        it.set(json!({"soak": "1m"}));
        it.agent_is(Activity::Complete);
        let revision = it.resource().target.clone().unwrap();
        it.ledger().soak = Some(ledger::Soak {
            revision,
            ticket: 1,
            since: at(0),
        });
    }

    #[test]
    fn a_slot_is_kept_for_a_reason_and_its_ticket_is_closed_without_one() {
        let hold = |it: &Example| {
            let decision = it.decide();
            assert_eq!(
                decision.node.ledger().unwrap().closed,
                u64::from(decision.hold.is_none())
            );
            decision.hold
        };
        #[rustfmt::skip]
        check(Example::admitted, hold, vec![
            ("isolated", |_| {}, Some(Hold::Disrupted)),
            ("called", |it| it.grant.roll_call = None, Some(Hold::Needed)),
            ("finished", |it| it.agent_is(Activity::Complete), None),
            ("failed", |it| it.agent_is(Activity::Failed), None),
            ("stalled", |it| it.agent_is(Activity::Stalled), None),
            ("recalled", |it| it.slot().recalled = true, None),
            ("paused", |it| it.resource().paused = true, None),
            ("paused in mid-stage", |it| { it.agent_is(Activity::Working); it.resource().paused = true }, Some(Hold::Working)),
            ("its agent has died in the queue", |it| it.now = at(45), None),
            ("its window has closed", |it| it.set(json!({"windows": [{"days": ["Mon"], "start": "01:00", "end": "02:00"}]})), None),
            ("silent after a boot", |it| { it.reboot(); it.now = at(9999) }, Some(Hold::AwaitingReport)),
            ("released while silent", |it| { it.reboot(); it.annotate("release", "1") }, None),
            ("failed half-way", |it| { it.enter(Phase::Down); it.agent_is(Activity::Failed); it.reported().unsettled = true }, Some(Hold::Disrupted)),
            ("dead under a permit", |it| { it.issue_permit(Scope::Reboot); it.set_ready("Unknown") }, Some(Hold::Disrupted)),
            ("uncordoned by a person", |it| { it.enter(Phase::Down); it.node.cordoned = false }, None),
            ("cordoned by upstream", |it| { it.agent_is(Activity::Failed); it.node.cordoned = true; it.annotate("cordon_r", "true") }, Some(Hold::InheritedCordon)),
            ("being checked", |it| { it.agent_is(Activity::Complete); it.checks(HostHealth::Waiting(Finding::new(CheckKind::Kubelet, ""))) }, Some(Hold::HealthCheck)),
            ("checked", |it| { it.agent_is(Activity::Complete); it.checks(HostHealth::Passed) }, None),
            ("unhealthy", |it| { it.agent_is(Activity::Complete); it.checks(HostHealth::Failed(Finding::new(CheckKind::Kubelet, ""))) }, Some(Hold::Unhealthy)),
            ("soaking", soak, Some(Hold::Soaking)),
            ("soaked, but not checked", |it| { soak(it); it.now = at(60) }, Some(Hold::Soaking)),
            ("soaked and checked", |it| { soak(it); it.now = at(60); it.reported().verified = Some(1) }, None),
            ("not Ready in its soak", |it| { soak(it); it.set_ready("False") }, Some(Hold::DownAfterSoak)),
        ]);
    }
}
