//! Each resource's record in the slot Lease: its progress, its batches, and its quarantined nodes.

use std::collections::BTreeMap;

use nodewright_api::{
    id::ResourceUid,
    protocol::{Batch, Purpose, Rollout, Slots},
    status::{BatchState, State},
};

use super::batch;
use crate::{
    catalog::{Catalog, Resource},
    tally::{Parts, Sums, Tally},
};

const DEFAULT_QUARANTINE_PERCENT: u32 = 20;
/// For all resources together: like the slots, these have to fit the Lease.
const QUARANTINE_LIMIT: usize = 1000;

pub fn follow(
    slots: &mut Slots,
    catalog: &Catalog,
    tally: &Tally,
    parts: &BTreeMap<ResourceUid, Parts>,
) {
    let Slots { slots, rollouts } = slots;
    rollouts.retain(|uid, _| catalog.get(uid).is_some());
    let nobody = Sums::default();
    for resource in &catalog.resources {
        let Some(target) = &resource.target else {
            continue;
        };
        let others = rollouts.iter().filter(|(uid, _)| **uid != resource.uid);
        let room = QUARANTINE_LIMIT
            .saturating_sub(others.map(|(_, rollout)| rollout.quarantined.len()).sum());
        let rollout = rollouts.entry(resource.uid.clone()).or_default();
        let sums = tally.resources.get(&resource.uid).unwrap_or(&nobody);
        let purpose = Purpose::Revision(target.clone());

        let (edited, asked) = (rollout.revision != *target, rollout.reset != resource.reset);
        let completed = !resource.deleting && sums.is_through() && (edited || !rollout.complete);
        if edited {
            (rollout.revision, rollout.complete, rollout.next_order) = (target.clone(), false, 0);
        }
        rollout.reset = resource.reset.clone();
        rollout.complete |= completed;
        if sums.is_through() && sums.count(State::Complete) > 0 && !resource.deleting {
            rollout.last_good = Some(target.clone());
        }
        if asked || ((edited || completed) && resource.resets_batches()) {
            rollout.batches.clear();
        } else if edited {
            // Whatever stopped the last revision, the edit may be its cure.
            for batch in rollout.batches.values_mut() {
                let state = BatchState {
                    should_stop: false,
                    consecutive_failures: 0,
                    ..batch.state.clone()
                };
                *batch = Batch {
                    size: batch.size,
                    state,
                    ..Batch::default()
                };
            }
        }
        if asked || edited || completed {
            slots
                .values_mut()
                .filter(|slot| slot.purpose.is_for(&resource.uid))
                .for_each(|slot| slot.batch = None);
        }

        // An uninstall follows the budget alone: batches that have stopped must not hang a deletion.
        let parts = parts
            .get(&resource.uid)
            .into_iter()
            .flat_map(|parts| &parts.by_name);
        let batched: BTreeMap<_, _> = parts
            .filter(|(_, part)| part.pace.batches().is_some() && !resource.deleting)
            .collect();
        rollout.batches.retain(|name, _| batched.contains_key(name));
        for (name, part) in batched {
            let has_members = slots
                .values()
                .any(|slot| slot.purpose == purpose && slot.batch.as_ref() == Some(name));
            batch::turn_over(
                rollout.batches.entry(name.clone()).or_default(),
                part,
                has_members,
            );
        }
        quarantine(rollout, resource, sums, tally, room);
    }
}

fn quarantine(rollout: &mut Rollout, resource: &Resource, sums: &Sums, tally: &Tally, room: usize) {
    let Some(quarantine) = &resource.spec.quarantine else {
        return rollout.quarantined.clear();
    };
    let limit = quarantine
        .limit
        .ceiling(sums.total(), DEFAULT_QUARANTINE_PERCENT)
        .min(room);
    let fault = |uid| {
        tally
            .nodes
            .get(uid)?
            .seat
            .faults
            .get(&resource.uid)
            .copied()
    };
    rollout.quarantined.retain(|uid| {
        tally
            .nodes
            .get(uid)
            .is_some_and(|it| it.seat.faults.contains_key(&resource.uid))
    });
    rollout.quarantined.extend(
        tally
            .queue
            .iter()
            .filter(|uid| fault(*uid) == Some(true))
            .cloned(),
    );
    for uid in tally.queue.iter().filter(|uid| fault(*uid).is_some()) {
        if rollout.quarantined.len() < limit {
            rollout.quarantined.insert(uid.clone());
        }
    }
}
