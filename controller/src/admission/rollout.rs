//! Each resource's record in the slot Lease: how far it has come, its batches, and its quarantined nodes.

use std::collections::BTreeMap;

use nodewright_api::{
    id::{NodeUid, RevisionId},
    protocol::{Batch, Rollout, Slot, Slots},
    status::{BatchState, State},
};

use super::{batch, pool::Pools};
use crate::{
    catalog::{Catalog, Resource},
    fleet_index::{FleetIndex, ResourceIndex},
};

const DEFAULT_QUARANTINE_PERCENT: u32 = 20;
/// For all resources together: like the slots, these have to fit the Lease.
const QUARANTINE_LIMIT: usize = 1000;

pub fn follow(slots: &mut Slots, catalog: &Catalog, index: &FleetIndex, pools: &Pools) {
    let Slots { slots, rollouts } = slots;
    rollouts.retain(|uid, _| catalog.get(uid).is_some());
    for resource in &catalog.resources {
        let Some(target) = &resource.target else {
            continue;
        };
        let others = rollouts.iter().filter(|(uid, _)| **uid != resource.uid);
        let quarantined: usize = others.map(|(_, rollout)| rollout.quarantined.len()).sum();
        let rollout = rollouts.entry(resource.uid.clone()).or_default();
        if aim(rollout, resource, target, index.resource(&resource.uid)) {
            for slot in slots
                .values_mut()
                .filter(|slot| slot.purpose.is_for(&resource.uid))
            {
                slot.batch = None;
            }
        }
        turn_batches_over(rollout, resource, slots, pools);
        quarantine(
            rollout,
            resource,
            index,
            QUARANTINE_LIMIT.saturating_sub(quarantined),
        );
    }
}

/// Takes note of an edit, a reset or the rollout's end. True if one of them has ended the current batches.
fn aim(
    rollout: &mut Rollout,
    resource: &Resource,
    target: &RevisionId,
    nodes: &ResourceIndex,
) -> bool {
    let is_edited = rollout.revision != *target;
    if is_edited {
        rollout.revision = target.clone();
        rollout.complete = false;
        rollout.next_order = 0;
    }
    let is_reset = rollout.reset != resource.reset;
    rollout.reset.clone_from(&resource.reset);

    let is_through = nodes.is_through() && !resource.deleting;
    let has_just_ended = is_through && !rollout.complete;
    rollout.complete |= is_through;
    if is_through && nodes.count(State::Complete) > 0 {
        rollout.last_good = Some(target.clone());
    }

    if is_reset || ((is_edited || has_just_ended) && resource.resets_batches()) {
        rollout.batches.clear();
    } else if is_edited {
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
    is_reset || is_edited || has_just_ended
}

fn turn_batches_over(
    rollout: &mut Rollout,
    resource: &Resource,
    slots: &BTreeMap<NodeUid, Slot>,
    pools: &Pools,
) {
    // An uninstall follows the budget alone: batches that have stopped must not hang a deletion.
    let compartments = pools
        .by_resource
        .get(&resource.uid)
        .filter(|_| !resource.deleting);
    let compartments = compartments.into_iter().flat_map(|it| &it.by_name);
    let batched: BTreeMap<_, _> = compartments
        .filter(|(_, it)| it.pace.batches().is_some())
        .collect();
    rollout.batches.retain(|name, _| batched.contains_key(name));
    for (name, compartment) in batched {
        let is_member = |slot: &Slot| {
            slot.purpose.revision() == Some(&rollout.revision) && slot.batch.as_ref() == Some(name)
        };
        let has_members = slots.values().any(is_member);
        batch::turn_over(
            rollout.batches.entry(name.clone()).or_default(),
            compartment,
            has_members,
        );
    }
}

fn quarantine(rollout: &mut Rollout, resource: &Resource, index: &FleetIndex, room: usize) {
    let Some(quarantine) = &resource.spec.quarantine else {
        return rollout.quarantined.clear();
    };
    let nodes = index.resource(&resource.uid).total();
    let limit = quarantine
        .limit
        .ceiling(nodes, DEFAULT_QUARANTINE_PERCENT)
        .min(room);
    let faulty: BTreeMap<&NodeUid, bool> = index
        .queued()
        .filter_map(|(uid, entry)| Some((uid, *entry.admission.faults.get(&resource.uid)?)))
        .collect();
    rollout.quarantined.retain(|uid| faulty.contains_key(uid));
    // A node that is marked already counts, even past the limit.
    let marked = faulty.iter().filter(|(_, is_marked)| **is_marked);
    rollout
        .quarantined
        .extend(marked.map(|(uid, _)| (*uid).clone()));
    for uid in faulty.into_keys() {
        if rollout.quarantined.len() < limit {
            rollout.quarantined.insert(uid.clone());
        }
    }
}
