//! A node's turn: asking for a slot, using it, and giving it up.

use nodewright_api::{
    ledger::{Claim, Mark, SetbackCause, candidate_taint},
    protocol::{Progress, Purpose, Scope},
    spec::{Opening, opening},
    status::State,
};

use super::{Lane, Pass};
use crate::{
    admission::{Nomination, Outcome, Want},
    catalog::Resource,
    standing::Verdict,
};

/// What the node would do next, if it may.
pub(super) struct Need<'a> {
    pub purpose: Purpose,
    /// `None` for retirement.
    pub resource: Option<&'a Resource>,
    /// The node should be down for it.
    pub disrupt: bool,
    /// It should be down for it, now or as soon as it has been admitted to the work.
    pub near: bool,
    /// The permit that the agent waits for.
    pub ask: Option<Scope>,
    pub exempt: bool,
}

impl<'a> Pass<'a> {
    pub(super) fn take_turn(&mut self, lanes: &mut [Lane<'a>]) {
        let need = if self.is_retiring() {
            self.need_to_retire()
        } else {
            self.need(lanes)
        };
        let fits = |need: &Need| {
            self.slot.is_some_and(|slot| {
                slot.purpose == need.purpose && !slot.recalled && (slot.disrupt || !need.disrupt)
            })
        };
        let admitted = need.as_ref().is_some_and(|need| need.exempt || fits(need));
        let inherited = self.inherit_cordon(lanes);
        let pinned = self.disrupt(lanes, need.as_ref(), admitted) || inherited;
        self.roll_call = self.call_roll(need.as_ref());

        let queues = need.as_ref().filter(|need| !need.exempt);
        let mut busy = Some(false);
        if let Some(need) = queues.filter(|need| need.disrupt) {
            // Pods that are known stay known, so that a busy node is seen to become idle.
            self.effects.needs_pods |= self.facts.pods.is_some()
                || self.slot.is_some()
                || self.facts.nomination >= Nomination::Look;
            let protected = self.sort_pods(need.resource).map(|pods| pods.protected);
            busy = protected.as_ref().map(|pods| !pods.is_empty());
            if let Some(pods) = protected.filter(|pods| !pods.is_empty()) {
                self.turn.get_or_insert(super::drain::waits_for(&pods));
            }
        }
        if queues.is_some() && !admitted {
            self.turn.get_or_insert(Verdict::new(
                State::Waiting,
                "Queued",
                "waits for a slot in the budget",
            ));
        }
        let was_next = self.old.claims.contains_key(&Claim::Candidate);
        let next_in_line = match self.facts.nomination {
            Nomination::Pending => was_next,
            nomination => nomination == Nomination::Next,
        };
        // One that has been admitted, and is fetching its packages, is nearer still.
        let preparing = was_next && admitted && self.seat.deferred.is_none();
        if queues.is_some_and(|need| preparing || (next_in_line && need.near))
            && self.wanted.ledger.cycle.is_none()
        {
            self.claim(Claim::Candidate, [Mark::Taint(candidate_taint())]);
        }

        let lane = self.slot.and_then(|slot| {
            lanes
                .iter()
                .find(|lane| lane.purpose().as_ref() == Some(&slot.purpose))
        });
        if let Some(slot) = self.slot.filter(|_| self.wanted.ledger.cycle.is_none()) {
            // A slot to disrupt counts against every budget, so one that cannot be used is given up.
            let idle = |need: &&Need| slot.disrupt && !need.disrupt && need.ask.is_some();
            let wanted = queues.filter(|need| !idle(need)).is_some() && !slot.recalled;
            // Our package may be why the node is not answering, so silence frees nothing.
            let unheard = self.report.is_none()
                && lane.is_some_and(|lane| lane.obstacle.is_none() && !lane.finished);
            let soaking = lane
                .and_then(|lane| lane.soak.as_ref())
                .is_some_and(|it| it.state != State::Erroring || !self.facts.node.is_ready());
            // A stage that was under way when the resource was paused or edited still counts against its budget.
            let mut entries = self
                .report
                .iter()
                .flat_map(|report| report.resources.values());
            let working = entries
                .any(|said| slot.purpose.is_for(&said.uid) && said.progress == Progress::Working)
                && self
                    .facts
                    .catalog
                    .of(&slot.purpose)
                    .is_some_and(Resource::is_paced);
            let released = self.facts.node.released_ticket() == Some(slot.ticket);
            if released || !(wanted || unheard || soaking || working || inherited) {
                self.wanted.ledger.closed = slot.ticket;
            }
        }

        self.seat.want = queues.map(|need| Want {
            purpose: need.purpose.clone(),
            disrupt: need.disrupt,
            near: need.near,
            busy,
            pinned,
        });
        self.seat.closed = self
            .old
            .closed
            .min(self.grant.map_or(0, |grant| grant.closed));
        self.seat.ticket = self.closed.saturating_add(1);
        let cycle = self.old.cycle.as_ref().filter(|it| !it.exempt);
        self.seat.down = cycle
            .map(|it| (it.ticket, it.purpose.clone()))
            .or(self.seat.down.take());
        self.seat.outcome = self.outcome(lanes);
    }

    /// How the node has fared under its slot, for the batch that it is in.
    fn outcome(&mut self, lanes: &[Lane]) -> Option<(Purpose, Outcome)> {
        let purpose = &self.facts.slots.slots.get(&self.facts.node.uid)?.purpose;
        let lane = lanes
            .iter()
            .find(|lane| lane.purpose().as_ref() == Some(purpose))?;
        let timed_out = self
            .old
            .setback
            .as_ref()
            .is_some_and(|it| matches!(it.cause, SetbackCause::DrainTimedOut(_)));
        let erroring = [&lane.soak, &lane.obstacle]
            .into_iter()
            .flatten()
            .any(|it| it.state == State::Erroring);
        let outcome = match () {
            () if lane.finished && lane.soak.is_none() => Outcome::Succeeded,
            () if lane.has_failed() || erroring || (timed_out && self.slot.is_none()) => {
                Outcome::Failed
            }
            () if lane.is_stalled() || self.drain_is_stuck() => Outcome::Blocked,
            // A node that has died at its work must not pass for one that never began.
            () if !lane.finished
                && self.facts.node.is_dead()
                && self.old.cycle.is_none()
                && self.slot.is_some() =>
            {
                Outcome::Failed
            }
            () => return None,
        };
        Some((purpose.clone(), outcome))
    }

    fn need(&mut self, lanes: &[Lane<'a>]) -> Option<Need<'a>> {
        let Some(lane) = lanes.iter().find(|lane| !lane.is_done()) else {
            self.wanted.ledger.setback = None;
            return None;
        };
        // Until the pods are known, it is not known whether the node needs a slot at all.
        let unsure =
            self.effects.needs_pods && self.facts.pods.is_none() && self.old.cycle.is_none();
        if lane.finished
            || lane.obstacle.is_some()
            || lane.has_failed()
            || lane.is_stalled()
            || self.report.is_none()
            || lane
                .assignment
                .as_ref()
                .is_some_and(|it| !it.inherited.is_empty())
            || (unsure && self.slot.is_none())
        {
            return None;
        }
        if self.is_set_back() {
            return None;
        }
        if self.is_absent() {
            let message = "its agent asked for a drain and has not answered since, so the node is not drained";
            self.turn = Some(Verdict::new(State::Unknown, "AgentSilent", message));
            return None;
        }
        let (resource, due) = (lane.resource, lane.due.clone()?);
        let ask = lane.current().and_then(|said| match said.progress {
            Progress::Asking(scope) if scope != Scope::PowerOff => Some(scope),
            _ => None,
        });
        let presumed = resource
            .revisions
            .get(&due)
            .is_some_and(|revision| revision.interrupts);
        let disruptive = lane.current().map_or(presumed, |said| said.disruptive);
        let mut disrupt = ask.is_some() || (disruptive && self.old.cycle.is_some());

        let permit = self
            .old
            .cycle
            .as_ref()
            .and_then(|cycle| cycle.permit.as_ref());
        let in_flight = permit
            .and_then(|it| it.revision.as_ref())
            .is_some_and(|it| it.belongs_to(&resource.uid));
        if disrupt
            && !in_flight
            && !resource.spec.windows.is_empty()
            && !self.has_nothing_to_interrupt(resource)
        {
            let window = self.window(resource);
            if !window.open {
                let when = window.until.map_or("no window ever opens".into(), |at| {
                    format!("the next opens at {at}")
                });
                self.turn = Some(Verdict::new(
                    State::Waiting,
                    "OutsideWindow",
                    format!("waits for a window: {when}"),
                ));
                self.seat.deferred = Some(Purpose::Revision(due.clone()));
                disrupt = false;
            }
        }
        // A paced node hears of the revision only with its slot, too late for its agent to say what is coming.
        let version = |key: &String| Some(&lane.said?.packages.get(key)?.version);
        let mut interrupting = resource
            .revisions
            .get(&due)
            .into_iter()
            .flat_map(|it| &it.interrupting);
        let foreseen = lane.current().is_none()
            && !resource.deleting
            && interrupting.any(|(key, wanted)| version(key) != Some(wanted));
        let near = disrupt || (foreseen && lane.needs_slot() && self.window(resource).open);
        let need = Need {
            purpose: Purpose::Revision(due),
            resource: Some(resource),
            disrupt,
            near,
            ask,
            exempt: lane.exempt,
        };
        (disrupt || lane.needs_slot()).then_some(need)
    }

    /// The node is decided on again when the answer changes.
    fn window(&mut self, resource: &Resource) -> Opening {
        let window = opening(&resource.spec.windows, self.facts.now);
        window
            .until
            .into_iter()
            .for_each(|until| self.wake_at(until));
        window
    }

    fn need_to_retire(&mut self) -> Option<Need<'a>> {
        let need = Need {
            purpose: Purpose::Retire {},
            resource: None,
            disrupt: true,
            near: true,
            ask: None,
            exempt: false,
        };
        (!self.is_set_back()).then_some(need)
    }

    fn is_set_back(&mut self) -> bool {
        let Some(setback) = self
            .old
            .setback
            .as_ref()
            .filter(|it| self.facts.now < it.until)
        else {
            return false;
        };
        self.wake_at(setback.until);
        self.turn = Some(super::cycle::explain(setback));
        true
    }
}
