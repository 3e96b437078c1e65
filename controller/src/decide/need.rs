//! What a node would do next that needs a slot or a disruption.

use nodewright_api::{
    id::RevisionId,
    protocol::{Activity, Purpose, Scope},
    reason::Reason,
    spec::opening,
};

use super::{effects::Effects, observation::Observation, pods, progress::Progress, roll_call};
use crate::catalog::Resource;

#[derive(Clone, Debug)]
pub struct Need<'a> {
    pub purpose: Purpose,
    /// `None` for retirement.
    pub resource: Option<&'a Resource>,
    /// The node should be down for it.
    pub disrupt: bool,
    /// It should be down for it, now or as soon as it has been admitted to the work.
    pub near: bool,
    /// The permit that the agent waits for.
    pub ask: Option<Scope>,
    /// The node has nothing to interrupt, and needs no slot.
    pub exempt: bool,
}

impl Need<'_> {
    const RETIREMENT: Self = Self {
        purpose: Purpose::Retire {},
        resource: None,
        disrupt: true,
        near: true,
        ask: None,
        exempt: false,
    };

    pub fn is_admitted(&self, seen: &Observation) -> bool {
        self.exempt
            || seen
                .slot
                .is_some_and(|slot| slot.satisfies(&self.purpose, self.disrupt))
    }

    /// Nothing more happens until the node is drained.
    pub fn awaits_drain(&self) -> bool {
        self.ask.is_some() || self.resource.is_none()
    }

    /// An empty node loses nothing by a drain, and a retirement needs no agent.
    pub fn takes_roll_call(&self) -> bool {
        !self.exempt && self.resource.is_some()
    }
}

#[derive(Default)]
pub struct Next<'a> {
    pub need: Option<Need<'a>>,
    /// Why the node asks for less than it has to do.
    pub wait: Option<Reason>,
    /// The disruption that it will ask for once a window opens.
    pub deferred: Option<Purpose>,
    pub effects: Effects,
}

pub fn next<'a>(seen: &Observation, all: &[Progress<'a>]) -> Next<'a> {
    if seen.is_retiring() {
        return back_off(seen).unwrap_or(Next {
            need: Some(Need::RETIREMENT),
            ..Next::default()
        });
    }
    let Some(progress) = all.iter().find(|progress| !progress.is_done()) else {
        return Next::default();
    };
    // Another resource's change is judged first, under the slot that it was made under.
    let is_on_trial = |other: &Progress| {
        other.health.is_unproven()
            && other.health.failure().is_none()
            && !other.health.is_repair()
            && other.resource.uid != progress.resource.uid
    };
    if all.iter().any(is_on_trial) && !progress.health.is_unproven() {
        return Next::default();
    }
    // Until the pods are known, it is not known whether the node needs a slot at all.
    let awaits_pods = seen.pods.is_none()
        && !seen.has_served()
        && all.iter().any(|progress| progress.effects.needs_pods);
    if !can_go_on(seen, progress) || (awaits_pods && seen.slot.is_none()) {
        return Next::default();
    }
    if let Some(next) = back_off(seen) {
        return next;
    }
    if roll_call::is_absent(seen) {
        return Next {
            wait: Some(if seen.report.is_some_and(|report| report.is_asking()) {
                Reason::RollCallUnanswered
            } else {
                Reason::AgentSilent
            }),
            ..Next::default()
        };
    }
    match progress.goals.revision() {
        Some(due) => work(seen, progress, due),
        None => Next::default(),
    }
}

/// Whether a slot or a permit is all that the resource could be waiting for.
fn can_go_on(seen: &Observation, progress: &Progress) -> bool {
    let is_stuck = matches!(
        progress.activity(),
        Some(Activity::Failed | Activity::Stalled)
    );
    let inherits = progress
        .assignment
        .as_ref()
        .is_some_and(|it| !it.inherited.is_empty());
    seen.report.is_some()
        && !progress.goals.finished
        && progress.obstacle.is_none()
        && !is_stuck
        && !inherits
        && !progress.is_unhealthy()
}

fn back_off<'a>(seen: &Observation) -> Option<Next<'a>> {
    let backoff = seen
        .ledger
        .backoff
        .as_ref()
        .filter(|it| seen.now < it.until)?;
    let mut next = Next {
        wait: Some(Reason::of_backoff(backoff)),
        ..Next::default()
    };
    next.effects.wake_at(backoff.until, seen.now);
    Some(next)
}

fn work<'a>(seen: &Observation, progress: &Progress<'a>, due: &RevisionId) -> Next<'a> {
    let resource = progress.resource;
    let purpose = Purpose::Revision(due.clone());
    let ask = progress
        .current()
        .and_then(|it| it.asks_for())
        .filter(|scope| *scope != Scope::PowerOff);
    // A node that is down stays down for further work that would only take it down again.
    let is_disruptive = match progress.current() {
        Some(reported) => reported.disruptive,
        None => resource.revisions.get(due).is_some_and(|it| it.interrupts),
    };
    let mut disrupt = ask.is_some() || (is_disruptive && seen.cycle().is_some());

    let mut next = Next::default();
    let window = opening(&resource.spec.windows, seen.now);
    if let Some(until) = window.until {
        next.effects.wake_at(until, seen.now);
    }
    let permitted = seen.permit().and_then(|permit| permit.revision.as_ref());
    let has_begun = permitted.is_some_and(|revision| revision.belongs_to(&resource.uid));
    if disrupt && !window.open && !has_begun && !progress.health.is_hurt() {
        let (is_empty, effects) = pods::has_nothing_to_interrupt(seen, resource);
        next.effects.add(effects);
        if !is_empty {
            next.wait = Some(Reason::OutsideWindow {
                opens: window.until,
            });
            next.deferred = Some(purpose.clone());
            disrupt = false;
        }
    }
    // In waves, a node that waits for a window makes way, so that work without an interrupt reaches every node.
    let makes_way = next.deferred.is_some() && !resource.is_paced();
    if disrupt || (progress.needs_slot && !makes_way) {
        let near = disrupt || (window.open && foresees_interrupt(progress, due));
        next.need = Some(Need {
            purpose,
            resource: Some(resource),
            disrupt,
            near,
            ask,
            exempt: progress.goals.exempt,
        });
    }
    next
}

/// A paced node hears of the revision only with its slot, too late for its agent to say what is coming.
fn foresees_interrupt(progress: &Progress, due: &RevisionId) -> bool {
    let installed = |key: &String| Some(&progress.reported?.packages.get(key)?.version);
    let mut interrupting = progress
        .resource
        .revisions
        .get(due)
        .into_iter()
        .flat_map(|it| &it.interrupting);
    progress.current().is_none()
        && !progress.resource.deleting
        && interrupting.any(|(key, version)| installed(key) != Some(version))
}
