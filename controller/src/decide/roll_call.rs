//! The roll call: a node is drained only for an agent that is still there. Its request may be hours old.

use nodewright_api::status::State;

use super::{Pass, turn::Need};
use crate::standing::Verdict;

pub(super) fn awaits_answer() -> Verdict {
    Verdict::new(
        State::InProgress,
        "Working",
        "is drained once its agent has answered",
    )
}

impl Pass<'_> {
    fn last_call(&self) -> Option<u64> {
        self.grant?.roll_call
    }

    pub(super) fn has_answered(&self) -> bool {
        self.report
            .is_some_and(|report| Some(report.answered) == self.last_call())
    }

    /// Whether the agent has asked for a permit and then gone. One that has been called speaks every 10 s.
    pub(super) fn is_absent(&mut self) -> bool {
        let Some(report) = self
            .report
            .filter(|report| report.is_asking() && self.last_call().is_some())
        else {
            return false;
        };
        let permit = self
            .old
            .cycle
            .as_ref()
            .and_then(|cycle| cycle.permit.as_ref());
        if permit.is_some_and(|permit| !report.has_settled(permit)) {
            return false;
        }
        // The call outlives the slot until it is answered, so that a dead agent does not take one slot after another.
        self.is_silent() || (self.slot.is_none() && !self.has_answered())
    }

    /// The call for the grant. It ends while pods are waited for, so that a new one follows the wait.
    pub(super) fn call_roll(&self, need: Option<&Need>) -> Option<u64> {
        if self.waits_for_pods {
            return None;
        }
        if self.slot.is_none() {
            return self
                .last_call()
                .filter(|_| self.report.is_some_and(|it| it.is_asking()) && !self.has_answered());
        }
        let is_due = need.is_some_and(|need| need.near && !need.exempt && need.resource.is_some());
        self.last_call().or(self
            .report
            .filter(|_| is_due)
            .map(|report| report.answered.wrapping_add(1)))
    }
}
