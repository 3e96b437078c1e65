//! The soak: a finished node keeps its slot for a while, and must stay healthy.

use nodewright_api::{
    ledger::Soak,
    status::State,
    time::{self, GoDuration},
};

use super::{Event, Lane, Pass};
use crate::standing::{Verdict, describe};

impl Pass<'_> {
    pub(super) fn soak(&mut self, lane: &mut Lane) {
        let Some(revision) = lane.due.clone() else {
            return;
        };
        let failed = |how: &str| {
            Some(Verdict::new(
                State::Erroring,
                "SoakFailed",
                format!("while it soaked, {how}"),
            ))
        };
        if let Some(how) = self.old.failed_soaks.get(&revision) {
            lane.soak = failed(how);
            return;
        }
        let length = lane
            .resource
            .spec
            .soak
            .and_then(GoDuration::non_zero)
            .filter(|_| !lane.resource.deleting);
        let slot = self.slot.filter(|slot| {
            Some(&slot.purpose) == lane.purpose().as_ref() && !self.facts.node.is_ignored()
        });
        let (Some(length), Some(slot)) = (length, slot) else {
            self.wanted
                .ledger
                .soak
                .take_if(|soak| soak.revision == revision);
            return;
        };
        let soaking = |message: String| Some(Verdict::new(State::InProgress, "Soaking", message));
        let ready = self.facts.node.is_ready();
        let Some(soak) = self
            .old
            .soak
            .as_ref()
            .filter(|soak| soak.revision == revision && soak.ticket == slot.ticket)
        else {
            if lane.finished {
                // It begins when the node serves again.
                let serving = ready && self.old.cycle.is_none();
                self.wanted.ledger.soak = serving.then_some(Soak {
                    revision,
                    ticket: slot.ticket,
                    since: self.facts.now,
                });
                lane.soak = soaking("soaks once it is Ready".into());
            }
            return;
        };

        let drift = lane.said.and_then(|said| said.drift());
        let rebooted =
            self.report.is_none() && self.facts.report.is_some_and(|report| report.is_ok());
        let fault = match drift {
            _ if !ready => Some("the node stopped being Ready".to_owned()),
            _ if rebooted => Some("the host rebooted".to_owned()),
            Some((key, failure)) => Some(format!(
                "the checks of {key:.64} failed: {}",
                describe(failure)
            )),
            None => None,
        };
        if let Some(how) = fault {
            lane.soak = failed(&how);
            self.effects
                .events
                .push(Event::failure("SoakFailed", lane.resource, &how));
            self.wanted.ledger.failed_soaks.insert(revision, how);
            self.wanted.ledger.soak = None;
            return;
        }
        let over = self.has_come(soak.since, length);
        if over
            && lane.finished
            && lane
                .said
                .is_some_and(|said| said.verified == Some(slot.ticket))
        {
            // The ticket closes in this same write, or the node would soak again.
            (self.wanted.ledger.soak, self.wanted.ledger.closed) = (None, slot.ticket);
            return;
        }
        lane.assignment
            .iter_mut()
            .for_each(|assignment| assignment.verify = over.then_some(slot.ticket));
        lane.soak = soaking(format!(
            "soaks until {:.0}",
            time::after(soak.since, length)
        ));
    }
}
