//! One resource on one node: whether it is finished, what holds it back, and what its agent is told to do.

use nodewright_api::{
    protocol::{Activity, Assignment, FailureReason, Inherited, Purpose, ResourceReport},
    reason::Reason,
    spec::{Isolation, Sequencing},
};

use super::{
    effects::Effects,
    goal::{self, Goals},
    health::{self, Health, Vitals},
    inherit::{self, Stages},
    observation::Observation,
    obstacle::{self, Earlier},
    quarantine::Quarantines,
    soak::{self, Soak},
};
use crate::{catalog::Resource, event::Event};

/// An assignment's `order` until the caller has drawn the node's place in the rollout.
pub const UNPLACED: u64 = u64::MAX;

pub struct Progress<'a> {
    pub resource: &'a Resource,
    pub goals: Goals<'a>,
    /// What the agent says of the resource, for whichever goal.
    pub reported: Option<&'a ResourceReport>,
    pub obstacle: Option<Reason>,
    /// The first earlier resource that is not done.
    pub behind: Option<&'a str>,
    pub inherited: Stages,
    /// All of its work needs a slot, and not only a disruption.
    pub needs_slot: bool,
    pub health: Health,
    pub soak: Soak,
    /// For the next grant.
    pub assignment: Option<Assignment>,
    pub effects: Effects,
}

impl<'a> Progress<'a> {
    /// What the agent says of the assigned goal, if that is the due one.
    pub fn current(&self) -> Option<&'a ResourceReport> {
        let goal = &self.assignment.as_ref()?.goal;
        let is_due =
            Some(&goal.revision) == self.goals.revision() && goal.remove == self.resource.deleting;
        self.reported
            .filter(|reported| is_due && reported.goal == *goal)
    }

    /// What the agent is doing about the due goal.
    pub fn activity(&self) -> Option<Activity> {
        Some(self.current()?.activity)
    }

    /// The agent has something left to do for the assigned goal, or has not said.
    pub fn has_work(&self) -> bool {
        self.assignment.as_ref().is_some_and(|assignment| {
            !self
                .reported
                .is_some_and(|it| it.goal == assignment.goal && it.activity == Activity::Complete)
        })
    }

    /// Later resources need not wait for it.
    pub fn is_done(&self) -> bool {
        self.resource.is_skipped()
            || (self.goals.finished && self.health.is_clear() && self.soak.reason().is_none())
    }

    /// In waves: the change has begun and cannot go on. It may have filled the disk itself, so it must not spread.
    pub fn is_broken_off(&self) -> bool {
        let is_full = self
            .current()
            .and_then(|it| it.failure())
            .is_some_and(|(.., failure)| failure.reason == FailureReason::DiskFull);
        self.resource.goes_in_waves() && self.health.vitals == Vitals::Sound && is_full
    }

    /// The due goal has failed its health check, so nothing more of it runs.
    pub fn is_unhealthy(&self) -> bool {
        self.health.failure().is_some() && !self.health.is_outdated
    }

    pub fn purpose(&self) -> Option<Purpose> {
        self.goals.revision().cloned().map(Purpose::Revision)
    }

    /// A person has asked for a rerun, which the agent has yet to take up. That forgives the past.
    pub fn is_rerun(&self) -> bool {
        matches!((self.reported, &self.assignment), (Some(reported), Some(next)) if reported.goal.rerun != next.goal.rerun)
    }

    /// Whether the agent would take it for done before we do.
    fn is_hidden_from_agent(&self) -> bool {
        let is_assigned = self
            .assignment
            .as_ref()
            .is_some_and(|it| Some(&it.goal.revision) == self.goals.revision());
        let soaks = self.resource.spec.soak.is_some() && self.needs_slot;
        !self.is_done() && (!is_assigned || soaks || self.soak.reason().is_some())
    }
}

/// That of the resource which a slot is for.
pub fn for_purpose<'p, 'a>(all: &'p [Progress<'a>], purpose: &Purpose) -> Option<&'p Progress<'a>> {
    let revision = purpose.revision()?;
    all.iter()
        .find(|progress| progress.goals.revision() == Some(revision))
}

/// Whether a node that is down stays so for a health check.
pub fn keep_node_down(seen: &Observation, all: &[Progress]) -> bool {
    let Some(cycle) = seen.cycle() else {
        return false;
    };
    // If its pods come back soon, the node is spared a second drain for the next resource.
    let goes_down_again = |progress: &Progress| {
        let revision = progress
            .goals
            .revision()
            .and_then(|it| progress.resource.revisions.get(it));
        !progress.goals.finished
            && progress.obstacle.is_none()
            && revision.is_some_and(|it| it.interrupts)
    };
    let can_wait_down = cycle.isolation == Isolation::Cordon && all.iter().any(goes_down_again);
    all.iter().any(|it| {
        it.health.keeps_node_down()
            || (can_wait_down && it.health.stay_down_until() > Some(seen.now))
    })
}

/// For each resource that concerns the node, in the order in which they run.
pub fn of_all<'a>(seen: &Observation<'a>, quarantines: &Quarantines) -> Vec<Progress<'a>> {
    let mut all = Vec::new();
    let mut earlier = Earlier::default();
    for resource in &seen.catalog.resources {
        if seen.concerns(resource) {
            let progress = of(seen, resource, quarantines, earlier);
            if !progress.is_done() && !progress.goals.presumed {
                earlier.behind.get_or_insert(&resource.name);
            }
            earlier.hidden |= progress.is_hidden_from_agent();
            all.push(progress);
        }
        if is_closed_barrier(seen, resource) {
            earlier.barrier.get_or_insert(&resource.name);
        }
    }
    all
}

fn is_closed_barrier(seen: &Observation, resource: &Resource) -> bool {
    if resource.spec.sequencing != Sequencing::All || resource.is_skipped() {
        return false;
    }
    let Some(rollout) = seen.rollout(resource) else {
        return true;
    };
    let is_through = rollout.complete && Some(&rollout.revision) == resource.target.as_ref();
    // A joining node does not wait for the fleet to finish an edit.
    let is_spared = rollout.last_good.is_some() && seen.is_fresh();
    !is_through && !is_spared
}

fn of<'a>(
    seen: &Observation<'a>,
    resource: &'a Resource,
    quarantines: &Quarantines,
    earlier: Earlier<'a>,
) -> Progress<'a> {
    let (goals, effects) = goal::of(seen, resource, quarantines.remedies(resource));
    let inherited = inherit::stages(seen, resource);
    let obstacle = obstacle::find(seen, resource, &goals, earlier).or_else(|| match &inherited {
        Stages::Unreadable(reason) => Some(reason.clone()),
        _ => None,
    });
    let mut progress = Progress {
        resource,
        needs_slot: needs_slot(seen, resource, &goals),
        health: Health::default(),
        goals,
        reported: seen.reported(resource),
        obstacle,
        behind: earlier.behind,
        inherited,
        soak: Soak::None,
        assignment: None,
        effects,
    };
    if resource.is_skipped() || (resource.deleting && progress.goals.needless) {
        return progress;
    }
    progress.health = health::of(seen, resource, &progress.goals);
    progress
        .effects
        .add(std::mem::take(&mut progress.health.effects));
    progress.soak = soak::of(seen, resource, &progress.goals, &progress.health);
    progress.assignment = assignment(seen, &progress, earlier);
    match &progress.soak {
        Soak::Running { until, .. } => progress.effects.wake_at(*until, seen.now),
        Soak::Failed { how }
            if !progress
                .goals
                .revision()
                .is_some_and(|it| seen.ledger.failed_soaks.contains_key(it)) =>
        {
            progress
                .effects
                .events
                .push(Event::failure("SoakFailed", resource, how));
        }
        _ => {}
    }
    if !progress.goals.finished {
        progress.effects.wake_at(seen.silent_at, seen.now);
    }
    progress
}

fn needs_slot(seen: &Observation, resource: &Resource, goals: &Goals) -> bool {
    if resource.is_paced() {
        return !goals.exempt;
    }
    // Work that began while the node was gated goes on, as does work that is only repeated after a boot.
    let is_change = seen.ledger.checks.contains_key(&resource.name)
        || (seen.has_served() && !goals.was_let_start());
    is_change && !goals.finished
}

/// The due goal once the node may start on it. Until then it stays where it is, and starts nothing.
fn assignment(seen: &Observation, progress: &Progress, earlier: Earlier) -> Option<Assignment> {
    let Progress {
        resource, goals, ..
    } = progress;
    let is_admitted = seen
        .slot
        .zip(progress.purpose())
        .is_some_and(|(slot, purpose)| slot.satisfies(&purpose, false));
    // The baseline is taken only once the agent has reported from this boot.
    let is_checked = goals.finished
        || (progress.health.check.is_some()
            && !progress.health.is_outdated
            && !progress.health.awaits_baseline);
    let has_turn = (is_admitted && (is_checked || goals.was_let_start())) || !progress.needs_slot;
    let may_start = has_turn && progress.obstacle.is_none() && !progress.is_unhealthy();
    let inherited: &[Inherited] = match &progress.inherited {
        Stages::Offered(stages) => stages,
        _ => &[],
    };
    // Taking note of upstream's work runs nothing, so it waits for no slot and no pause.
    let only_inherits = !inherited.is_empty() && !seen.node.is_ignored();
    let moves_on = (may_start || goals.needless || only_inherits) && !goals.is_stale();
    let goal = goals
        .due
        .as_ref()
        .filter(|_| moves_on)
        .or(goals.present.as_ref())?;
    let verify = match &progress.soak {
        Soak::Running { record, until } if *until <= seen.now => Some(record.ticket),
        _ => None,
    };
    Some(Assignment {
        name: resource.name.clone(),
        uid: resource.uid.clone(),
        goal: goal.clone(),
        order: goals
            .granted
            .filter(|it| it.goal.revision == goal.revision)
            .map_or(UNPLACED, |it| it.order),
        serial: resource.spec.serial,
        hold: !may_start || goals.is_stale() || earlier.hidden,
        succeeds: resource.succeeds.clone(),
        inherited: inherited.to_vec(),
        drift: resource.spec.drift.filter(|_| !seen.node.is_ignored()),
        verify,
        health: progress
            .health
            .request(resource, progress.soak.reason().is_some()),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::example::{Example, check};

    #[derive(Debug, PartialEq)]
    enum Told {
        Nothing,
        Wait,
        Go,
    }

    /// What the agent is told, and whether the resource is done.
    fn told(example: &Example) -> (Told, bool) {
        let progress = of_all(&example.observe(), &Quarantines::default()).remove(0);
        let told = match &progress.assignment {
            None => Told::Nothing,
            Some(assignment) if assignment.hold => Told::Wait,
            Some(_) => Told::Go,
        };
        (told, progress.is_done())
    }

    /// With no budget, a fresh node needs no slot.
    fn unpace(it: &mut Example) {
        it.set(json!({"interruptionBudget": {}}));
    }

    fn make_fresh(it: &mut Example) {
        it.taint("nodewright.nvidia.com=runtime-required:NoSchedule");
        it.ledger().released = None;
    }

    #[test]
    fn a_node_hears_of_a_revision_only_when_it_may_start() {
        #[rustfmt::skip]
        check(Example::serving, told, vec![
            ("no slot", |_| {}, (Told::Nothing, false)),
            ("a slot", |it| it.slots = Example::admitted().slots, (Told::Go, false)),
            ("no budget", unpace, (Told::Nothing, false)),
            ("no budget, fresh, pods not listed", |it| { unpace(it); make_fresh(it); it.pods = None }, (Told::Go, false)),
            ("fresh", make_fresh, (Told::Go, false)),
            ("fresh, with a pod", |it| { make_fresh(it); it.add_pod(Default::default()) }, (Told::Nothing, false)),
            ("fresh, pods not listed", |it| { make_fresh(it); it.pods = None }, (Told::Nothing, false)),
            ("tainted", |it| { make_fresh(it); it.taint("odd:NoSchedule") }, (Told::Nothing, false)),
            ("disabled", |it| it.resource().disabled = true, (Told::Nothing, true)),
            ("deleted before it began", |it| it.resource().deleting = true, (Told::Nothing, true)),
        ]);
    }

    #[test]
    fn work_that_has_begun_goes_on_until_something_holds_it() {
        #[rustfmt::skip]
        check(Example::admitted, told, vec![
            ("tainted in mid-stage", |it| { it.agent_is(Activity::Working); it.taint("odd:NoSchedule") }, (Told::Go, false)),
            ("tainted before its drain", |it| it.taint("odd:NoSchedule"), (Told::Wait, false)),
            ("paused", |it| it.resource().paused = true, (Told::Wait, false)),
            ("recalled", |it| it.slot().recalled = true, (Told::Wait, false)),
            ("complete", |it| it.agent_is(Activity::Complete), (Told::Go, true)),
            ("complete in an earlier boot", |it| { it.agent_is(Activity::Complete); it.reboot() }, (Told::Go, false)),
            ("complete, and asked to rerun", |it| { it.agent_is(Activity::Complete); it.annotate("rerun", r#"{"r": {"id": "1"}}"#) }, (Told::Go, false)),
            ("complete, and to soak", |it| { it.agent_is(Activity::Complete); it.set(json!({"soak": "1m"})) }, (Told::Go, false)),
            ("granted by a newer leader", |it| { let goal = &mut it.grant.assignments[0].goal; goal.generation = 2; goal.revision = "r-2".into() }, (Told::Wait, false)),
        ]);
    }
}
