//! A node's disruption: isolate, drain, permit, release.

use std::{collections::BTreeSet, time::Duration};

use nodewright_api::{
    ledger::{
        Claim, Cycle, Mark, Phase, Setback, SetbackCause, disrupting_taint, terminating_taint,
    },
    protocol::{Permit, Purpose, Scope},
    spec::Isolation,
    status::State,
    time,
};

use super::{Event, Lane, Pass, PodAction, drain::Drain, turn::Need};
use crate::standing::{Flag, Verdict};

const LONGEST_SETBACK: Duration = Duration::from_secs(3600);

/// What becomes of a cycle.
enum Next {
    Stay,
    Release,
    RollBack(SetbackCause),
}

impl Pass<'_> {
    pub(super) fn is_retiring(&self) -> bool {
        let node = self.facts.node;
        let terminating = self
            .old
            .cycle
            .as_ref()
            .is_some_and(|cycle| cycle.phase == Phase::Terminating);
        let asked =
            node.wants_retiring() && (self.facts.settings.retire_on_node_delete || !node.deleting);
        terminating || (asked && !node.is_ignored() && node.removal().is_none())
    }

    /// Starts, moves on or ends the node's cycle. True if the node cannot be given back as it is.
    pub(super) fn disrupt(&mut self, lanes: &[Lane], need: Option<&Need>, admitted: bool) -> bool {
        let (node, need) = (self.facts.node, need.filter(|need| need.disrupt));
        self.wanted.finalizer = self.facts.settings.retire_on_node_delete
            && node.is_selectable()
            && (!node.deleting || self.is_retiring());
        // A dead node can be neither drained nor powered off, and must not hang its own deletion.
        if self.is_retiring() && node.is_dead() {
            self.wanted.ledger.claims.extend(
                self.old
                    .claims
                    .get_key_value(&Claim::Disruption)
                    .map(|(k, v)| (k.clone(), v.clone())),
            );
            self.finish_retirement();
            return true;
        }
        let Some(mut cycle) = self.old.cycle.clone() else {
            if let Some(need) =
                need.filter(|need| admitted && (need.ask.is_some() || need.resource.is_none()))
            {
                if need.exempt || need.resource.is_none() || self.has_answered() {
                    self.begin(need);
                } else {
                    self.turn = Some(super::roll_call::awaits_answer());
                }
            }
            return false;
        };
        self.effects.needs_pods = true;

        let permit_out = cycle
            .permit
            .as_ref()
            .is_some_and(|it| !self.report.is_some_and(|report| report.has_settled(it)));
        let half_changed = self.is_kept_half_changed(&cycle, lanes, permit_out);
        if !cycle.overruled
            && cycle.phase != Phase::Terminating
            && node.has_lost(&Claim::Disruption)
        {
            cycle.overruled = true;
            let note = "someone removed a mark of the disruption, so it is rolled back and the node queues again later";
            self.effects
                .events
                .push(Event::warning("DisruptionOverruled", note));
        }
        let recalled = self.slot.is_some_and(|slot| slot.recalled) || (cycle.exempt && !admitted);
        let go = need.filter(|_| admitted && !cycle.overruled);

        let next = match go {
            _ if node.released_ticket() == Some(cycle.ticket) => {
                Next::RollBack(SetbackCause::Released)
            }
            _ if cycle.phase == Phase::Terminating => self.terminate(&mut cycle, permit_out),
            _ if permit_out => {
                let unwanted = cycle.overruled
                    || node.cordon_changed_hands()
                    || (self.report.is_some() && need.is_none());
                cycle
                    .permit
                    .iter_mut()
                    .for_each(|permit| permit.revoked |= unwanted);
                if node.is_dead() || (self.report.is_none() && self.is_silent()) {
                    let message = "the node has not come back from its disruption, and keeps its slot until it does or is deleted";
                    self.turn = Some(Verdict::new(State::Unknown, "NodeDown", message));
                }
                Next::Stay
            }
            _ if cycle.overruled => Next::RollBack(SetbackCause::Overruled),
            Some(need) => self.advance(&mut cycle, need, half_changed),
            None if half_changed || (need.is_some() && !recalled) => Next::Stay,
            None => Next::Release,
        };
        match next {
            Next::Stay => self.hold(cycle),
            Next::Release => self.end(&cycle, None),
            Next::RollBack(cause) => self.end(&cycle, Some(cause)),
        }
        permit_out || half_changed
    }

    /// Whether the node stays out because its host is half-changed. Says so where nothing is going to finish the change.
    fn is_kept_half_changed(&mut self, cycle: &Cycle, lanes: &[Lane], permit_out: bool) -> bool {
        let super::Facts { node, catalog, .. } = self.facts;
        let mut is_kept = false;
        for (name, said) in self
            .report
            .into_iter()
            .flat_map(|report| &report.resources)
            .filter(|(_, said)| said.unsettled)
        {
            // Deleting a resource is the way to give it up.
            let Some(resource) = catalog
                .resources
                .iter()
                .find(|resource| resource.name == *name)
            else {
                continue;
            };
            let is_selected = lanes.iter().any(|lane| lane.resource.uid == resource.uid);
            if is_selected && !resource.is_skipped() && !node.is_ignored() {
                // A paused resource gives its node back, unless that would put workloads on a host that it has broken.
                is_kept |= !resource.paused || said.failure().is_some();
            } else if cycle.has_served(&said.uid) {
                is_kept = true;
                if !permit_out {
                    let note = format!(
                        "{name} has left the host half-changed, so the node stays out until that goes on, or until \
                         `kubectl nodewright node release {}`",
                        node.name
                    );
                    self.effects
                        .remarks
                        .insert(Event::warning("HalfChanged", &note));
                    self.flag(&resource.uid, Flag::HalfChanged, note);
                }
            }
        }
        is_kept
    }

    fn begin(&mut self, need: &Need) {
        let name = need
            .resource
            .map_or("retirement", |resource| &resource.name);
        self.effects.events.push(Event::normal(
            "DisruptionStarted",
            format!("isolated for {name}"),
        ));
        if !need.exempt {
            // The drain is about to make the node look as if it had never had pods.
            self.wanted
                .ledger
                .released
                .get_or_insert(self.facts.node.boot_id.clone());
        }
        // The taint keeps new pods away while the others are told and waited for. A candidate repels them already.
        let is_empty = self
            .sort_pods(need.resource)
            .is_some_and(|it| it.protected.is_empty() && it.leaving.is_empty());
        let tells = need
            .resource
            .is_some_and(|resource| resource.spec.notice.is_some());
        let is_clear = is_empty && !tells && self.old.claims.contains_key(&Claim::Candidate);
        self.hold(Cycle {
            ticket: self
                .slot
                .map_or(self.closed.saturating_add(1), |slot| slot.ticket),
            purpose: need.purpose.clone(),
            exempt: need.exempt,
            isolation: need
                .resource
                .map(|resource| resource.spec.isolation)
                .unwrap_or_default(),
            started: self.facts.now,
            phase: if is_clear {
                Phase::Draining(self.facts.now)
            } else {
                Phase::Isolated
            },
            permit: None,
            overruled: false,
            served: BTreeSet::new(),
        });
    }

    fn hold(&mut self, cycle: Cycle) {
        let mut marks = Vec::from(Mark::shields());
        let cordoned = cycle.isolation == Isolation::Cordon && cycle.phase != Phase::Isolated;
        // Someone else's cordon can be lifted and put back without a trace, so under it our taint stays too.
        let node = self.facts.node;
        let claimed = self
            .old
            .claims
            .values()
            .any(|marks| marks.contains(&Mark::Cordon));
        let theirs = node.cordoned
            && (!claimed
                || self.old.foreign.contains(&Mark::Cordon)
                || node.cordon_changed_hands());
        marks.extend(cordoned.then_some(Mark::Cordon));
        marks.extend((!cordoned || theirs).then(|| Mark::Taint(disrupting_taint())));
        marks.extend((cycle.phase == Phase::Terminating).then(|| Mark::Taint(terminating_taint())));
        self.claim(Claim::Disruption, marks);
        self.turn.get_or_insert(Verdict::new(
            State::InProgress,
            "Disrupting",
            "the node is isolated, and its agent at work",
        ));
        self.wanted.ledger.cycle = Some(cycle);
    }

    fn end(&mut self, cycle: &Cycle, cause: Option<SetbackCause>) {
        // Once the cycle is gone nothing watches the pods, so those that were told are told otherwise first.
        let told = self
            .facts
            .pods
            .into_iter()
            .flatten()
            .filter(|pod| pod.told && !pod.terminating);
        self.effects
            .pod_actions
            .extend(told.map(|pod| (pod.clone(), PodAction::Untell)));
        for (name, said) in self.report.iter().flat_map(|report| &report.resources) {
            if said.unsettled && cycle.has_served(&said.uid) {
                let note = format!(
                    "the node is given back, though {name:.253} has left the host half-changed"
                );
                self.effects
                    .events
                    .push(Event::warning("ReleasedHalfChanged", note));
            }
        }
        let ledger = &mut self.wanted.ledger;
        ledger.cycle = None;
        if cause.is_some() || self.slot.is_none() {
            ledger.closed = ledger.closed.max(cycle.ticket);
        }
        let Some(cause) = cause else {
            self.effects
                .events
                .push(Event::normal("DisruptionEnded", "the node is given back"));
            return;
        };
        let count = self.old.setback.as_ref().map_or(0, |setback| setback.count);
        let wait = time::backoff(
            self.facts.settings.disruption_backoff.0,
            count,
            LONGEST_SETBACK,
        );
        let setback = Setback {
            cause,
            until: time::after(self.facts.now, wait),
            count: count.saturating_add(1),
        };
        let verdict = explain(&setback);
        self.effects
            .events
            .push(Event::warning("DisruptionRolledBack", &verdict.message));
        (ledger.setback, self.turn) = (Some(setback), Some(verdict));
    }

    /// The node holds a slot for `need`, its marks are whole, and no permit is out.
    fn advance(&mut self, cycle: &mut Cycle, need: &Need, half_changed: bool) -> Next {
        if let Purpose::Revision(earlier) = &cycle.purpose
            && !need.purpose.is_for(&earlier.resource())
        {
            cycle.served.insert(earlier.resource());
        }
        (cycle.purpose, cycle.exempt) = (need.purpose.clone(), cycle.exempt && need.exempt);
        let retiring = need.purpose == Purpose::Retire {};
        if need.ask.is_none() && !retiring {
            return Next::Stay;
        }
        let before = cycle.phase;
        match self.drain(cycle, need.resource) {
            Drain::Waiting => {}
            Drain::TimedOut(what) if !half_changed => {
                return Next::RollBack(SetbackCause::DrainTimedOut(what));
            }
            Drain::TimedOut(what) => {
                let message = format!(
                    "the drain has timed out, and goes on because the host is half-changed: {what}"
                );
                self.turn = Some(Verdict::new(State::Erroring, "DrainTimedOut", message));
            }
            Drain::Empty if retiring => cycle.phase = Phase::Terminating,
            Drain::Empty => {
                let Purpose::Revision(revision) = &need.purpose else {
                    return Next::Stay;
                };
                let scope = need.ask.unwrap_or(Scope::Stages);
                if scope == Scope::Reboot {
                    let boot = &self.facts.node.boot_id;
                    let (count, last) = self
                        .wanted
                        .ledger
                        .reboots
                        .entry(revision.clone())
                        .or_default();
                    (*count, *last) = (*count + usize::from(last != boot), boot.clone());
                    let name = need.resource.map_or("", |resource| &resource.name);
                    self.effects.events.push(Event::normal(
                        "Rebooting",
                        format!("drained, and may reboot for {name}"),
                    ));
                }
                cycle.permit = Some(Permit {
                    revision: Some(revision.clone()),
                    ..self.permit(scope)
                });
                cycle.phase = Phase::Down;
            }
        }
        // With no pod in sight nothing is evicted on the strength of the cordon, and the permit has its own list.
        // That one would come too late for a pod that is owed notice.
        let tells = need
            .resource
            .is_some_and(|resource| resource.spec.notice.is_some());
        let evicts = self
            .sort_pods(need.resource)
            .is_some_and(|pods| !pods.leaving.is_empty());
        self.effects.needs_fresh_pods |=
            cycle.phase != before && (evicts || tells || before != Phase::Isolated);
        Next::Stay
    }

    fn permit(&mut self, scope: Scope) -> Permit {
        // The agent's count is the higher one if someone has deleted the ledger.
        let number = self
            .old
            .permits
            .max(self.report.map_or(0, |report| report.settled))
            .saturating_add(1);
        self.wanted.ledger.permits = number;
        (
            self.effects.needs_fresh_pods,
            self.effects.needs_fresh_catalog,
        ) = (true, true);
        Permit {
            number,
            boot_id: self.facts.node.boot_id.clone(),
            revision: None,
            scope,
            revoked: false,
        }
    }

    fn terminate(&mut self, cycle: &mut Cycle, permit_out: bool) -> Next {
        if self.wait_for_daemons() {
            return Next::Stay;
        }
        let told = cycle
            .permit
            .as_ref()
            .is_some_and(|permit| permit.scope == Scope::PowerOff);
        if self.facts.settings.retire_power_off && !told && self.report.is_some() {
            cycle.permit = Some(self.permit(Scope::PowerOff));
        } else if !told
            || !permit_out
            || self.is_silent() && self.grant.is_some_and(|grant| grant.permit == cycle.permit)
        {
            self.effects.needs_fresh_pods |= !told;
            self.finish_retirement();
        }
        Next::Stay
    }

    fn finish_retirement(&mut self) {
        self.wanted.finalizer = false;
        self.effects.delete_node = !self.facts.node.deleting;
    }
}

pub(super) fn explain(setback: &Setback) -> Verdict {
    let (state, reason, what) = match &setback.cause {
        SetbackCause::Overruled => (
            State::Waiting,
            "Overruled",
            "someone removed a mark of its disruption".into(),
        ),
        SetbackCause::Released => (
            State::Waiting,
            "Released",
            "someone released the node".into(),
        ),
        SetbackCause::DrainTimedOut(what) => (
            State::Erroring,
            "DrainTimedOut",
            format!("the drain timed out ({what})"),
        ),
    };
    Verdict::new(
        state,
        reason,
        format!("{what}; it queues again at {:.0}", setback.until),
    )
}
