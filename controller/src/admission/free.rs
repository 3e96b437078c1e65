//! Taking back the slots that nodes have given up, and scoring their batches.

use std::collections::BTreeSet;

use nodewright_api::{
    id::NodeUid,
    protocol::{Slot, Slots},
};

use super::batch;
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
        if let Some(outcome) = outcome
            && let Some(name) = slot.batch.take()
        {
            let rollout = next
                .rollouts
                .values_mut()
                .find(|it| slot.purpose.revision() == Some(&it.revision));
            if let Some(batch) = rollout.and_then(|rollout| rollout.batches.get_mut(&name)) {
                batch::score(batch, outcome);
            }
        }
        if !is_over {
            next.slots.insert(uid.clone(), slot);
        }
    }
    // Someone may have deleted the Lease; the Nodes still say which of them are down.
    for (uid, entry) in index.queued() {
        if let Some((ticket, purpose)) = entry.admission.down.clone() {
            let node = entry.admission.name.clone();
            let slot = Slot {
                node,
                ticket,
                purpose,
                disrupt: true,
                recalled: false,
                batch: None,
            };
            next.slots.entry(uid.clone()).or_insert(slot).disrupt = true;
        }
    }
    next
}
