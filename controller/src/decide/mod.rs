//! What to do about one node, as a function of what is known of it.
//!
//! [`decide`] calls each part once. A part reads the observation and the results of earlier parts, changes none of
//! them, and returns a value. docs/architecture.md has the state diagram that `disruption` follows.

mod baseline;
mod decision;
mod disruption;
mod drain;
mod effects;
#[cfg(test)]
mod example;
mod explain;
mod gate;
mod goal;
mod grant;
mod health;
mod hold;
mod inherit;
mod ledger;
mod marks;
mod need;
mod observation;
mod obstacle;
mod pods;
mod progress;
mod quarantine;
mod queue;
mod roll_call;
mod safety;
mod soak;

use nodewright_api::{claims, protocol::Unreadable, reason::Reason};

pub use self::{
    decision::{Decision, Write},
    effects::{Effects, PodAction},
    hold::Hold,
    observation::Facts,
    progress::UNPLACED,
    safety::Danger,
};
use self::{marks::Marks, observation::Observation};
use crate::{node_status::NodeStatus, request::AdmissionFacts};

pub fn decide(facts: Facts) -> Decision {
    if let Some(Err(error)) = &facts.node.ledger {
        return stand_back(facts, error);
    }
    let seen = &Observation::new(facts);

    let quarantines = quarantine::follow(seen);
    let progress = progress::of_all(seen, &quarantines);
    let next = need::next(seen, &progress);
    let unfinished = progress
        .iter()
        .filter(|it| !it.is_done())
        .map(|it| (it.resource, it.purpose()));
    let inherited = inherit::cordon(seen, &quarantines.marks, unfinished);
    let is_in_doubt = progress::keep_node_down(seen, &progress);
    let disruption = disruption::next(seen, next.need.as_ref(), is_in_doubt);
    let hold = hold::hold(seen, &progress, next.need.as_ref(), &disruption, &inherited);
    let queue = queue::ask(
        seen,
        &progress,
        &next,
        &disruption,
        &inherited,
        &quarantines,
    );
    let gate = gate::decide(seen, &progress, disruption.has_ended);

    let marks = Marks::merge([
        &quarantines.marks,
        &inherited.marks,
        &disruption.marks,
        &queue.marks,
        &gate.marks,
    ]);
    let ledger = ledger::next(seen, &progress, &quarantines, &disruption, hold, &gate);
    let wait = explain::wait(&next, &disruption, &queue);
    let conditions = quarantines.conditions.iter().chain(&disruption.conditions);
    let explained = explain::explain(
        seen,
        &progress,
        wait.as_ref(),
        disruption.cycle.as_ref(),
        conditions,
    );
    let finalizer = seen.wants_finalizer() && !disruption.retired;
    let node = claims::apply(
        seen.node,
        marks.wanted(seen, ledger, explained.labels, finalizer),
    );
    let calls_roll = next
        .need
        .as_ref()
        .is_some_and(|need| need.takes_roll_call());
    let roll_call = roll_call::next(seen, calls_roll, disruption.waits_for_pods);
    let granted = grant::next(seen, &progress, roll_call, disruption.notice);

    let of_parts = [
        quarantines.effects,
        next.effects,
        inherited.effects,
        disruption.effects,
        queue.effects,
        gate.effects,
        explained.effects,
        granted.effects,
    ];
    let mut effects: Effects = progress
        .into_iter()
        .map(|it| it.effects)
        .chain(of_parts)
        .collect();
    // A stale catalog must not open the gate.
    effects.needs_fresh_catalog |= seen.gated && !seen.settings.is_gated(&node);
    Decision {
        node,
        grant: granted.grant,
        values: granted.values,
        statuses: explained.statuses,
        admission: queue.admission,
        hold,
        danger: safety::danger(seen).or(is_in_doubt.then_some(Danger::Unhealthy)),
        effects,
    }
}

/// With a ledger that cannot be read, nothing says which marks are ours. Nothing is written, so a slot stays too.
fn stand_back(facts: Facts, error: &Unreadable) -> Decision {
    let node = facts.node;
    let resources = facts
        .catalog
        .resources
        .iter()
        .filter(|resource| resource.selects(node));
    let statuses = resources.map(|resource| {
        let status = NodeStatus {
            reason: Reason::ClaimsUnreadable(error.clone()),
            running: None,
            conditions: Default::default(),
            matches: resource.matches(node),
        };
        (resource.uid.clone(), status)
    });
    Decision {
        node: node.clone(),
        grant: None,
        values: Default::default(),
        statuses: statuses.collect(),
        admission: AdmissionFacts {
            name: node.name.clone(),
            ..AdmissionFacts::default()
        },
        hold: None,
        danger: None,
        effects: Effects::default(),
    }
}
