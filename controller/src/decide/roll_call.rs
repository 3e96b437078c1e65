//! The roll call: a node keeps a slot, and is drained, only for an agent that is still there. Its last report may be
//! hours old.

use super::observation::Observation;

fn last_call(seen: &Observation) -> Option<u64> {
    seen.grant?.roll_call
}

pub fn is_answered(seen: &Observation) -> bool {
    seen.report
        .is_some_and(|report| Some(report.answered) == last_call(seen))
}

/// Whether the agent has been called and is not there. One that has been called reports every 10 s.
pub fn is_absent(seen: &Observation) -> bool {
    if last_call(seen).is_none() || seen.is_permit_out() {
        return false;
    }
    // The call outlives the slot until it is answered, so that a dead agent does not take one slot after another.
    seen.is_silent() || (seen.slot.is_none() && !is_answered(seen))
}

/// The call for the grant. It ends while pods are waited for, so that a new one follows the wait.
pub fn next(seen: &Observation, is_due: bool, waits_for_pods: bool) -> Option<u64> {
    if waits_for_pods {
        return None;
    }
    if seen.slot.is_none() {
        return last_call(seen).filter(|_| !is_answered(seen));
    }
    let new_call = seen
        .report
        .filter(|_| is_due)
        .map(|report| report.answered.wrapping_add(1));
    last_call(seen).or(new_call)
}
