//! A node's disruption: isolate, drain, permit, release. docs/architecture.md has its state diagram.

use std::{collections::BTreeSet, time::Duration};

use nodewright_api::{
    ledger::{
        Backoff, Claim, Cycle, Mark, Phase, RollbackCause, disrupting_taint, terminating_taint,
    },
    protocol::{Notice, Permit, Purpose, Scope},
    reason::Reason,
    spec::{HealthCheck, Isolation},
    text, time,
};

use super::{
    drain::{self, Drain},
    effects::{Effects, PodAction},
    marks::Marks,
    need::Need,
    observation::Observation,
    pods, roll_call, safety,
};
use crate::{
    event::Event,
    node_status::{Condition, ConditionType},
    pod::{Kind, PodView},
};

const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

/// The disruption after one more step.
#[derive(Default)]
pub struct Disruption {
    /// `None` for a node that serves, or is given back by this step.
    pub cycle: Option<Cycle>,
    /// This step ends it as planned.
    pub has_ended: bool,
    /// Set if this step rolls it back.
    pub backoff: Option<Backoff>,
    /// What it waits for, if there is more to say than that the node is down.
    pub reason: Option<Reason>,
    /// The drain waits for protected pods, or for their notice to run out.
    pub waits_for_pods: bool,
    /// The drain cannot go on until some pod ends, or its budget allows more.
    pub is_blocked: bool,
    pub notice: Option<Notice>,
    /// The Node can be deleted.
    pub retired: bool,
    pub marks: Marks,
    pub conditions: Vec<Condition>,
    pub effects: Effects,
}

/// The arrows of the state diagram.
#[derive(Debug)]
enum Step<'n, 'a> {
    Serve,
    AwaitRollCall,
    Isolate(&'n Need<'a>),
    /// Through `Isolated` and `Draining`, to a permit or to `Terminating`.
    Drain(&'n Need<'a>),
    AwaitPermit,
    /// The host is half-changed or has yet to pass its health check, or the slot is being changed over to the node's next work.
    StayDown,
    Terminate,
    Release,
    RollBack(RollbackCause),
}

/// `need` is the node's next work, if that has to be done with the node down.
fn choose<'n, 'a>(
    seen: &Observation,
    need: Option<&'n Need<'a>>,
    is_in_doubt: bool,
) -> Step<'n, 'a> {
    let admitted = need.filter(|need| need.is_admitted(seen));
    let Some(cycle) = seen.cycle() else {
        return match admitted.filter(|need| need.awaits_drain()) {
            None => Step::Serve,
            Some(need) if need.takes_roll_call() && !roll_call::is_answered(seen) => {
                Step::AwaitRollCall
            }
            Some(need) => Step::Isolate(need),
        };
    };
    if seen.is_released(cycle.ticket) {
        return Step::RollBack(RollbackCause::Released);
    }
    if cycle.phase == Phase::Terminating {
        return Step::Terminate;
    }
    if seen.is_permit_out() {
        return Step::AwaitPermit;
    }
    if is_overruled(seen, cycle) {
        return Step::RollBack(RollbackCause::Overruled);
    }
    if let Some(need) = admitted {
        return Step::Drain(need);
    }
    let may_stay_down = !cycle.exempt && !seen.slot.is_some_and(|slot| slot.recalled);
    if is_in_doubt || safety::danger(seen).is_some() || (need.is_some() && may_stay_down) {
        Step::StayDown
    } else {
        Step::Release
    }
}

/// `is_in_doubt` says that a health check keeps the node down.
pub fn next(seen: &Observation, need: Option<&Need>, is_in_doubt: bool) -> Disruption {
    // A dead node can be neither drained nor powered off, and must not hang its own deletion.
    if seen.is_retiring() && seen.node.is_dead() {
        let mut disruption = Disruption {
            cycle: seen.cycle().cloned(),
            ..retired(seen)
        };
        disruption.marks.keep(Claim::Disruption, seen.ledger);
        return disruption;
    }
    let need = need.filter(|need| need.disrupt);
    let cycle = seen.cycle().map(|cycle| Cycle {
        overruled: is_overruled(seen, cycle),
        ..cycle.clone()
    });
    let mut disruption = match (choose(seen, need, is_in_doubt), cycle) {
        (Step::Isolate(need), _) => isolate(seen, need),
        (Step::AwaitRollCall, _) => Disruption {
            reason: Some(Reason::RollCall),
            ..Disruption::default()
        },
        (Step::Serve, _) | (_, None) => Disruption::default(),
        (Step::Drain(need), Some(cycle)) => drain(seen, cycle, need),
        (Step::AwaitPermit, Some(cycle)) => await_permit(seen, cycle, need.is_some()),
        (Step::StayDown, Some(cycle)) => down(cycle),
        (Step::Terminate, Some(cycle)) => terminate(seen, cycle),
        (Step::Release, Some(cycle)) => release(seen, &cycle),
        (Step::RollBack(cause), Some(cycle)) => roll_back(seen, &cycle, cause),
    };
    if let Some(cycle) = &disruption.cycle {
        disruption
            .marks
            .claim(Claim::Disruption, marks(seen, cycle));
    }
    if let Some(cycle) = seen.cycle() {
        disruption.effects.needs_pods = true;
        disruption.effects.wake_at(seen.silent_at, seen.now);
        if !cycle.overruled && is_overruled(seen, cycle) {
            let note = "someone removed a mark of the disruption, so it is rolled back and the node queues again later";
            disruption
                .effects
                .events
                .insert(0, Event::warning("DisruptionOverruled", note));
        }
        for condition in abandoned_changes(seen) {
            disruption
                .effects
                .remarks
                .insert(Event::warning("HalfChanged", &condition.text));
            disruption.conditions.push(condition);
        }
    }
    disruption
}

/// Once someone has removed a mark, nothing more is done on the strength of them, even if it comes back.
fn is_overruled(seen: &Observation, cycle: &Cycle) -> bool {
    cycle.overruled || (cycle.phase != Phase::Terminating && seen.node.has_lost(&Claim::Disruption))
}

fn marks(seen: &Observation, cycle: &Cycle) -> Vec<Mark> {
    let node = seen.node;
    let mut marks = Vec::from(Mark::shields());
    let cordons = cycle.isolation == Isolation::Cordon && cycle.phase != Phase::Isolated;
    if cordons {
        marks.push(Mark::Cordon);
    }
    // Someone else's cordon can be lifted and put back without a trace, so under it our taint stays too.
    let is_theirs = node.cordoned && (!seen.ledger.owns_cordon() || node.cordon_changed_hands());
    if !cordons || is_theirs {
        marks.push(Mark::Taint(disrupting_taint()));
    }
    if cycle.phase == Phase::Terminating {
        marks.push(Mark::Taint(terminating_taint()));
    }
    marks
}

/// The half-made changes that keep the node down, and that nothing is going to finish.
fn abandoned_changes(seen: &Observation) -> Vec<Condition> {
    if seen.is_permit_out() {
        return Vec::new();
    }
    let abandoned = safety::half_changed(seen).filter(|resource| !safety::goes_on(seen, resource));
    let conditions = abandoned.map(|resource| {
        let note = format!(
            "{} has left the host half-changed, so the node stays out until that goes on, or until \
             `kubectl nodewright node release {}`",
            resource.name, seen.node.name
        );
        Condition::new(resource, ConditionType::HalfChanged, note)
    });
    conditions.collect()
}

fn down(cycle: Cycle) -> Disruption {
    Disruption {
        cycle: Some(cycle),
        ..Disruption::default()
    }
}

fn gives_notice(need: &Need) -> bool {
    need.resource
        .is_some_and(|resource| resource.spec.notice.is_some())
}

fn isolate(seen: &Observation, need: &Need) -> Disruption {
    // The taint keeps new pods away while the others are told and waited for. A candidate repels them already.
    let is_empty = pods::sort(seen, need.resource).is_some_and(|pods| pods.is_empty());
    let can_skip_taint =
        is_empty && !gives_notice(need) && seen.ledger.claims.contains_key(&Claim::Candidate);
    let mut disruption = down(Cycle {
        ticket: seen.slot.map_or(seen.next_ticket(), |slot| slot.ticket),
        purpose: need.purpose.clone(),
        exempt: need.exempt,
        isolation: need
            .resource
            .map(|resource| resource.spec.isolation)
            .unwrap_or_default(),
        started: seen.now,
        phase: if can_skip_taint {
            Phase::Draining(seen.now)
        } else {
            Phase::Isolated
        },
        permit: None,
        overruled: false,
        served: BTreeSet::new(),
    });
    let name = need
        .resource
        .map_or("retirement", |resource| &resource.name);
    disruption.effects.events.push(Event::normal(
        "DisruptionStarted",
        format!("isolated for {name}"),
    ));
    disruption
}

/// The node holds a slot for `need`, its marks are whole, and no permit is out.
fn drain(seen: &Observation, mut cycle: Cycle, need: &Need) -> Disruption {
    if let Purpose::Revision(earlier) = &cycle.purpose
        && !need.purpose.is_for(&earlier.resource())
    {
        cycle.served.insert(earlier.resource());
    }
    cycle.purpose = need.purpose.clone();
    cycle.exempt &= need.exempt;
    if !need.awaits_drain() {
        return down(cycle);
    }
    let plan = drain::plan(seen, &cycle, need.resource);
    let mut disruption = Disruption {
        reason: plan.drain.reason(),
        waits_for_pods: matches!(plan.drain, Drain::Protected { .. } | Drain::Notice { .. }),
        is_blocked: matches!(plan.drain, Drain::Protected { .. } | Drain::Blocked { .. }),
        notice: plan.notice,
        effects: plan.effects,
        ..Disruption::default()
    };
    if let (Drain::Blocked { blockers }, Some(resource)) = (&plan.drain, need.resource) {
        disruption.conditions.push(Condition::new(
            resource,
            ConditionType::DrainBlocked,
            blockers.clone(),
        ));
    }
    if plan.timed_out
        && let Some(reason) = &disruption.reason
    {
        let blockers = text::head(&reason.to_string(), 512).to_owned();
        if safety::danger(seen).is_none() {
            return roll_back(seen, &cycle, RollbackCause::DrainTimedOut(blockers));
        }
        disruption.reason = Some(Reason::DrainTimedOut {
            blockers,
            until: None,
        });
        disruption.is_blocked = false;
    }

    let before = cycle.phase;
    cycle.phase = match (&plan.drain, need.ask) {
        // Long waits happen under the taint, where an admin's `kubectl cordon` still takes effect.
        (Drain::Protected { .. }, _) if cycle.permit.is_none() => Phase::Isolated,
        (Drain::Protected { .. }, _) => Phase::Down,
        (Drain::Cordoning, _) => Phase::Draining(seen.now),
        (Drain::Empty, None) => Phase::Terminating,
        (Drain::Empty, Some(scope)) => {
            let (permit, effects) = issue_permit(seen, Some(need), scope);
            cycle.permit = Some(permit);
            disruption.effects.add(effects);
            Phase::Down
        }
        _ => before,
    };
    // With no pod in sight nothing is evicted on the strength of the cordon, and the permit has its own list.
    // That one would come too late for a pod that is owed notice.
    let evicts = pods::sort(seen, need.resource).is_some_and(|pods| !pods.leaving.is_empty());
    let rests_on_pods = evicts || gives_notice(need) || before != Phase::Isolated;
    disruption.effects.needs_fresh_pods |= cycle.phase != before && rests_on_pods;
    Disruption {
        cycle: Some(cycle),
        ..disruption
    }
}

fn issue_permit(seen: &Observation, need: Option<&Need>, scope: Scope) -> (Permit, Effects) {
    // The agent's count is the higher one if someone has deleted the ledger.
    let last = seen
        .ledger
        .permits
        .max(seen.report.map_or(0, |report| report.settled));
    let permit = Permit {
        number: last.saturating_add(1),
        boot_id: seen.node.boot_id.clone(),
        revision: need.and_then(|need| need.purpose.revision()).cloned(),
        scope,
        revoked: false,
    };
    let mut effects = Effects {
        needs_fresh_pods: true,
        needs_fresh_catalog: true,
        ..Effects::default()
    };
    if scope == Scope::Reboot
        && let Some(resource) = need.and_then(|need| need.resource)
    {
        effects.events.push(Event::normal(
            "Rebooting",
            format!("drained, and may reboot for {}", resource.name),
        ));
    }
    (permit, effects)
}

fn await_permit(seen: &Observation, mut cycle: Cycle, is_needed: bool) -> Disruption {
    // Without a report, the host may be in the middle of the very reboot that the permit is for.
    let is_needless = seen.report.is_some() && !is_needed;
    if let Some(permit) = &mut cycle.permit {
        permit.revoked |= cycle.overruled || seen.node.cordon_changed_hands() || is_needless;
    }
    let mut disruption = Disruption::default();
    if seen.is_rebooting() {
        let timeout = seen
            .catalog
            .of(&cycle.purpose)
            .map_or(HealthCheck::DEFAULT_TIMEOUT, |it| {
                it.spec.health_check.timeout()
            });
        let lost_at = time::after(seen.stored.active_at, timeout);
        disruption.effects.wake_at(lost_at, seen.now);
        let is_gone = seen.node.is_dead() || seen.is_silent();
        disruption.reason = Some(if is_gone && lost_at <= seen.now {
            Reason::NodeDown
        } else {
            Reason::Rebooting
        });
    } else if seen.is_silent() && (seen.node.is_dead() || seen.report.is_none()) {
        disruption.reason = Some(Reason::NodeDown);
    }
    Disruption {
        cycle: Some(cycle),
        ..disruption
    }
}

fn give_back(seen: &Observation, cycle: &Cycle) -> Disruption {
    let mut effects = Effects::default();
    // Once the disruption is over nothing watches the pods, so those that were told are told otherwise first.
    for pod in seen
        .pods
        .into_iter()
        .flatten()
        .filter(|pod| pod.told && !pod.terminating)
    {
        effects.pod_actions.push((pod.clone(), PodAction::Untell));
    }
    for (name, reported) in seen.report.iter().flat_map(|report| &report.resources) {
        if reported.unsettled && cycle.has_served(&reported.uid) {
            let note = format!(
                "the node is given back, though {name:.253} has left the host half-changed"
            );
            effects
                .events
                .push(Event::warning("ReleasedHalfChanged", note));
        }
    }
    Disruption {
        effects,
        ..Disruption::default()
    }
}

fn release(seen: &Observation, cycle: &Cycle) -> Disruption {
    let mut disruption = give_back(seen, cycle);
    disruption
        .effects
        .events
        .push(Event::normal("DisruptionEnded", "the node is given back"));
    Disruption {
        has_ended: true,
        ..disruption
    }
}

fn roll_back(seen: &Observation, cycle: &Cycle, cause: RollbackCause) -> Disruption {
    let count = seen
        .ledger
        .backoff
        .as_ref()
        .map_or(0, |backoff| backoff.count);
    let wait = time::backoff(seen.settings.disruption_backoff.0, count, LONGEST_BACKOFF);
    let backoff = Backoff {
        cause,
        until: time::after(seen.now, wait),
        count: count.saturating_add(1),
    };
    let reason = Reason::of_backoff(&backoff);
    let mut disruption = give_back(seen, cycle);
    disruption
        .effects
        .events
        .push(Event::warning("DisruptionRolledBack", reason.to_string()));
    Disruption {
        backoff: Some(backoff),
        reason: Some(reason),
        ..disruption
    }
}

/// Waits for the DaemonSet pods that the taint evicts, powers the host off if that is set, and deletes the Node.
fn terminate(seen: &Observation, mut cycle: Cycle) -> Disruption {
    let Some(all) = seen.pods else {
        return down(cycle);
    };
    let leaving: Vec<&PodView> = all
        .iter()
        .filter(|pod| pod.kind != Kind::Mirror && !pod.tolerates(&terminating_taint()))
        .collect();
    let was_told = cycle
        .permit
        .as_ref()
        .is_some_and(|permit| permit.scope == Scope::PowerOff);
    let is_granted = seen.grant.is_some_and(|grant| grant.permit == cycle.permit);
    let is_off = !seen.is_permit_out() || (is_granted && seen.is_silent());
    let mut disruption = Disruption::default();
    if !leaving.is_empty() {
        disruption.effects.follow_pods = true;
    } else if seen.settings.retire_power_off && !was_told && seen.report.is_some() {
        let (permit, effects) = issue_permit(seen, None, Scope::PowerOff);
        cycle.permit = Some(permit);
        disruption.effects = effects;
    } else if !was_told || is_off {
        disruption = retired(seen);
        disruption.effects.needs_fresh_pods = !was_told;
    }
    Disruption {
        cycle: Some(cycle),
        reason: Some(Reason::Terminating {
            pods: pods::names(&leaving),
        }),
        ..disruption
    }
}

fn retired(seen: &Observation) -> Disruption {
    let effects = Effects {
        delete_node: !seen.node.deleting,
        ..Effects::default()
    };
    Disruption {
        retired: true,
        effects,
        ..Disruption::default()
    }
}

#[cfg(test)]
mod tests {
    use nodewright_api::protocol::Activity;
    use serde_json::json;

    use super::*;
    use crate::decide::example::{Example, at, check};

    #[derive(Debug, PartialEq)]
    enum To {
        Serving,
        Phase(Phase),
        Permit(Scope),
        Revoked,
        RolledBack(RollbackCause),
        Deleted,
    }

    fn next_state(example: &Example) -> To {
        let decision = example.decide();
        let ledger = decision.node.ledger().unwrap().clone();
        match (ledger.cycle, ledger.backoff) {
            _ if decision.effects.delete_node => To::Deleted,
            (
                Some(Cycle {
                    permit: Some(permit),
                    ..
                }),
                _,
            ) if permit.revoked => To::Revoked,
            (
                Some(Cycle {
                    permit: Some(permit),
                    ..
                }),
                _,
            ) => To::Permit(permit.scope),
            (Some(cycle), _) => To::Phase(cycle.phase),
            (None, Some(backoff)) => To::RolledBack(backoff.cause),
            (None, None) => To::Serving,
        }
    }

    fn settle_permit(it: &mut Example, then: Activity) {
        it.issue_permit(Scope::Stages);
        it.agent_is(then);
        it.report.as_mut().unwrap().settled = 1;
    }

    fn time_out(it: &mut Example) {
        it.set(json!({"drainConfig": {"timeout": "30s"}}));
        it.add_pod(PodView::default());
        it.now = at(30);
    }

    fn retire(it: &mut Example) {
        it.annotate("retire", "true");
        it.slot().purpose = Purpose::Retire {};
    }

    #[test]
    fn a_node_is_isolated_only_with_a_slot_and_an_agent_that_has_answered() {
        #[rustfmt::skip]
        check(Example::admitted, next_state, vec![
            ("admitted", |_| {}, To::Phase(Phase::Isolated)),
            ("no slot", |it| it.slots.slots.clear(), To::Serving),
            ("a slot only to work", |it| it.slot().disrupt = false, To::Serving),
            ("a closed ticket", |it| it.grant.closed = 1, To::Serving),
            ("no answer", |it| it.grant.roll_call = Some(7), To::Serving),
            ("still fetching", |it| it.agent_is(Activity::Working), To::Serving),
            ("an empty candidate", |it| drop(it.ledger().claims.insert(Claim::Candidate, [].into())), To::Phase(Phase::Draining(at(0)))),
            ("isolated", |it| it.enter(Phase::Isolated), To::Phase(Phase::Draining(at(0)))),
        ]);
    }

    #[test]
    fn each_arrow_of_the_diagram_is_taken_when_it_should_be() {
        let draining = || To::Phase(Phase::Draining(at(0)));
        #[rustfmt::skip]
        check(Example::draining, next_state, vec![
            ("empty", |_| {}, To::Permit(Scope::Stages)),
            ("a pod is left", |it| it.add_pod(PodView::default()), draining()),
            ("the pods are not known", |it| it.pods = None, draining()),
            ("a pod has protected itself", Example::add_protected_pod, To::Phase(Phase::Isolated)),
            ("timed out", time_out, To::RolledBack(RollbackCause::DrainTimedOut("waits for default/job".into()))),
            ("timed out, half-changed", |it| { time_out(it); it.reported().unsettled = true }, draining()),
            ("uncordoned", |it| it.node.cordoned = false, To::RolledBack(RollbackCause::Overruled)),
            ("recalled", |it| it.slot().recalled = true, To::Serving),
            ("paused", |it| it.resource().paused = true, To::Serving),
            ("uncordoned under a permit", |it| { it.issue_permit(Scope::Stages); it.node.cordoned = false }, To::Revoked),
            ("paused under a permit", |it| { it.issue_permit(Scope::Stages); it.resource().paused = true }, To::Revoked),
            ("rebooting", |it| { it.issue_permit(Scope::Reboot); it.reboot() }, To::Permit(Scope::Reboot)),
            ("released under a permit", |it| { it.issue_permit(Scope::Reboot); it.annotate("release", "1") }, To::RolledBack(RollbackCause::Released)),
            ("the interrupt needs its own permit", |it| settle_permit(it, Activity::Asking(Scope::Reboot)), To::Permit(Scope::Reboot)),
            ("finished", |it| settle_permit(it, Activity::Complete), To::Serving),
            ("failed half-way", |it| { settle_permit(it, Activity::Failed); it.reported().unsettled = true }, To::Permit(Scope::Stages)),
            ("retiring", retire, To::Phase(Phase::Terminating)),
            ("terminating", |it| { retire(it); it.enter(Phase::Terminating) }, To::Deleted),
            ("retiring and dead", |it| { retire(it); it.set_ready("Unknown") }, To::Deleted),
        ]);
    }
}
