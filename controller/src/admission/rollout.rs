//! Each resource's record in the slot Lease: how far it has come, its batches, and its quarantined nodes.

use std::collections::BTreeMap;

use nodewright_api::{
    id::{NodeUid, RevisionId},
    protocol::{Batch, Rollout, Slot, Slots, Trial},
    status::{BatchState, Score, State, Status},
};

use super::{batch, pool::Pools, score, signals::Signals};
use crate::{
    catalog::{Catalog, Resource},
    fleet_index::{FleetIndex, ResourceIndex},
};

const DEFAULT_QUARANTINE_PERCENT: u32 = 20;
/// For all resources together: like the slots, these have to fit the Lease.
const QUARANTINE_LIMIT: usize = 1000;

pub fn follow(
    slots: &mut Slots,
    catalog: &Catalog,
    index: &FleetIndex,
    pools: &Pools,
    signals: &Signals,
) {
    let Slots { slots, rollouts } = slots;
    rollouts.retain(|uid, _| catalog.get(uid).is_some());
    for resource in &catalog.resources {
        let Some(target) = &resource.target else {
            continue;
        };
        let others = rollouts.iter().filter(|(uid, _)| **uid != resource.uid);
        let quarantined: usize = others.map(|(_, rollout)| rollout.quarantined.len()).sum();
        let rollout = rollouts.entry(resource.uid.clone()).or_insert_with(|| {
            signals
                .statuses
                .get(&resource.uid)
                .map(|status| restore(status))
                .unwrap_or_default()
        });
        let turn = aim(rollout, resource, target, index.resource(&resource.uid));
        for slot in slots
            .values_mut()
            .filter(|slot| slot.purpose.is_for(&resource.uid))
        {
            if turn != Turn::None {
                slot.batch = None;
            }
            if turn == Turn::Resumed && matches!(slot.trial, Some(Trial::Failed | Trial::Silent)) {
                slot.trial = Some(Trial::Excused);
            }
            // The uninstall is a change of its own, under the same revision.
            if turn == Turn::Edited && slot.purpose.revision() == Some(target) {
                slot.trial = Some(Trial::Open);
            }
        }
        if rollout.score.stopped.is_none() && !index.resource(&resource.uid).is_through() {
            rollout.score.stopped = score::stop(&rollout.score, !resource.has_failure_threshold());
        }
        rollout.held = signals
            .answers
            .get(&resource.uid)
            .cloned()
            .flatten()
            .filter(|_| !resource.spec.hold_while.is_empty());
        turn_batches_over(rollout, resource, slots, pools);
        quarantine(
            rollout,
            resource,
            index,
            QUARANTINE_LIMIT.saturating_sub(quarantined),
        );
    }
}

/// The slot Lease goes with our namespace, and a rollout that has stopped must stay stopped.
fn restore(status: &Status) -> Rollout {
    let Some(recorded) = status.rollout.clone() else {
        return Rollout::default();
    };
    let batches = status
        .compartment_statuses
        .iter()
        .filter_map(|(name, compartment)| {
            let state = compartment.batch_state.clone()?;
            Some((
                name.clone(),
                Batch {
                    size: state.last_batch_size,
                    state,
                    ..Batch::default()
                },
            ))
        });
    Rollout {
        revision: recorded.revision.into(),
        removing: recorded.removing,
        reset: recorded.reset,
        score: recorded.score,
        batches: batches.collect(),
        ..Rollout::default()
    }
}

/// What has ended the current batches.
#[derive(Clone, Copy, PartialEq)]
enum Turn {
    None,
    Edited,
    Resumed,
    Completed,
}

fn aim(
    rollout: &mut Rollout,
    resource: &Resource,
    target: &RevisionId,
    nodes: &ResourceIndex,
) -> Turn {
    let is_edited = rollout.revision != *target || rollout.removing != resource.deleting;
    if is_edited {
        let has_passed =
            rollout.score.passed > 0 || rollout.last_good.as_ref() == Some(&rollout.revision);
        if has_passed && rollout.score.stopped.is_none() {
            rollout.last_passed = Some(rollout.revision.clone());
        }
        // A revert makes an earlier revision the one in doubt.
        rollout.last_passed.take_if(|passed| passed == target);
        rollout.revision = target.clone();
        rollout.removing = resource.deleting;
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

    if is_edited || is_reset {
        rollout.score = Score::default();
    } else if is_through && rollout.score.stopped.is_some() {
        // Every node has come right after all, and those that join must not be kept from it.
        rollout.score = Score {
            passed: rollout.score.passed,
            ..Score::default()
        };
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
    if is_edited {
        Turn::Edited
    } else if is_reset {
        Turn::Resumed
    } else if has_just_ended {
        Turn::Completed
    } else {
        Turn::None
    }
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
