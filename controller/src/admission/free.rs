//! Taking back the slots that nodes have given up, and scoring their rollouts and batches.

use std::collections::BTreeSet;

use nodewright_api::{
    id::NodeUid,
    protocol::{Slot, Slots},
};

use super::{batch, score};
use crate::{fleet_index::FleetIndex, request::Outcome};

pub fn free(stored: &Slots, index: &FleetIndex, gone: &BTreeSet<NodeUid>) -> Slots {
    let mut next = Slots {
        slots: Default::default(),
        rollouts: stored.rollouts.clone(),
    };
    for (uid, slot) in &stored.slots {
        let facts = index.nodes.get(uid).map(|entry| &entry.admission);
        let is_over = gone.contains(uid) || facts.is_some_and(|facts| facts.closed >= slot.ticket);
        let outcome = match facts.and_then(|facts| facts.outcome.as_ref()) {
            Some((purpose, outcome)) if *purpose == slot.purpose => Some(*outcome),
            _ => is_over.then_some(Outcome::Blocked),
        };
        let mut slot = slot.clone();
        if let Some(rollout) = next
            .rollouts
            .values_mut()
            .find(|it| slot.purpose.revision() == Some(&it.revision))
        {
            slot.trial = slot.trial.and_then(|trial| {
                score::count(&mut rollout.score, trial, outcome, gone.contains(uid))
            });
            if let Some(outcome) = outcome
                && let Some(batch) = slot
                    .batch
                    .take()
                    .and_then(|name| rollout.batches.get_mut(&name))
            {
                batch::score(batch, outcome);
            }
        }
        if !is_over {
            next.slots.insert(uid.clone(), slot);
        }
    }
    // Someone may have deleted the Lease; the Nodes still say which of them are down, or have an unproven change.
    for (uid, entry) in index.queued() {
        let facts = &entry.admission;
        let unproven = || Some((facts.ticket, facts.unproven.clone()?));
        if let Some((ticket, purpose)) = facts.down.clone().or_else(unproven) {
            let outcome = facts.outcome.as_ref().filter(|(of, _)| *of == purpose);
            let trial = purpose.revision().map(|revision| {
                let rollout = stored.rollouts.values().find(|it| it.revision == *revision);
                score::take_up(rollout.map(|it| &it.score), outcome.map(|(_, it)| *it))
            });
            let slot = Slot {
                node: facts.name.clone(),
                ticket,
                purpose,
                disrupt: false,
                recalled: false,
                batch: None,
                trial,
            };
            next.slots.entry(uid.clone()).or_insert(slot).disrupt |= facts.down.is_some();
        }
    }
    next
}
