//! Admission: which nodes hold a slot. Its result counts only once a compare-and-swap has stored it.
//!
//! `queue` says who is next, `room` what a budget has left, `batch` what a strategy allows, and `score` how large a
//! wave is and when a rollout stops.

mod batch;
mod free;
mod pool;
mod queue;
mod rollout;
mod room;
mod score;
mod signals;
mod size;
#[cfg(test)]
mod tests;
mod wake;

use std::collections::BTreeMap;

use nodewright_api::{id::NodeUid, protocol::Slots};

use self::{
    pool::{Pool, Pools},
    queue::{Line, Nominees, Unit},
    room::Room,
};
pub use self::{signals::Signals, wake::Affected};
use crate::{
    catalog::Catalog,
    fleet_index::FleetIndex,
    request::{Nomination, Rank},
};

pub struct Admission {
    pub slots: Slots,
    pub nominations: BTreeMap<NodeUid, Nomination>,
}

/// What is known of the units that a pool could not take.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Waiting {
    /// Their pods have not been looked at.
    MaybeIdle,
    /// One could go now.
    Idle,
}

/// `index` must cover every node, for this catalog.
pub fn admit(
    stored: &Slots,
    catalog: &Catalog,
    index: &FleetIndex,
    signals: &Signals,
) -> Admission {
    let pools = Pools::new(catalog, index);
    let freed = free::free(stored, index, &signals.gone);
    let mut next = Admission {
        slots: freed.clone(),
        nominations: BTreeMap::new(),
    };
    rollout::follow(&mut next.slots, catalog, index, &pools, signals);
    recall_from_stopped_rollouts(&mut next.slots, index);

    let mut bytes = size::compact(&mut next.slots.clone());
    let mut waiting: BTreeMap<Pool, Waiting> = BTreeMap::new();
    for line in queue::lines(&next.slots, catalog, index, &pools) {
        let room = Room::of(&line.pool, &next.slots, &pools, catalog, signals, bytes);
        let served = serve(&mut next, &line, room, &pools, &waiting);
        bytes = served.bytes;
        if let Some(left) = served.left {
            let known = waiting.entry(line.pool).or_insert(left);
            *known = left.max(*known);
        }
    }
    recall_busy_holders(&mut next.slots, index, &pools, &waiting);

    if size::compact(&mut next.slots) > size::LIMIT {
        next.slots = freed;
    }
    next
}

struct Served {
    left: Option<Waiting>,
    /// At most what the slot Lease would take now.
    bytes: usize,
}

/// Gives slots to the units of one line that fit, and nominates those that come next.
fn serve(
    next: &mut Admission,
    line: &Line,
    mut room: Room,
    pools: &Pools,
    waiting: &BTreeMap<Pool, Waiting>,
) -> Served {
    let mut nominees = Nominees::default();
    let mut left = None;
    for unit in &line.units {
        let offer = room.offer(unit, &next.slots);
        let fits = offer.is_some();
        // Busy nodes get only what no other node wants.
        let gives_way = unit.can_give_way()
            && waiting
                .keys()
                .any(|pool| unit.uids().any(|uid| pools.contains(pool, uid)));
        match offer {
            Some(offer) if unit.are_pods_known() && !gives_way => {
                room = offer.left;
                next.slots.slots.extend(offer.slots);
                continue;
            }
            _ => recall(&mut next.slots, unit, gives_way),
        }
        if room.is_stopped || room.is_held || unit.is_busy() {
            continue;
        }
        left = left.max(Some(if unit.are_pods_known() {
            Waiting::Idle
        } else {
            Waiting::MaybeIdle
        }));
        if let Some(nomination) = nominees.add(unit, room.pace()) {
            // It has waited longer than those behind it, which must not pass it while its pods are being listed.
            if fits {
                room.reserve(unit, &next.slots);
            }

            next.nominations
                .extend(unit.uids().map(|uid| (uid.clone(), nomination)));
        }
    }

    if let (Some(stored), Some(batch)) = (line.pool.batch_mut(&mut next.slots), room.batch) {
        *stored = batch;
    }
    Served {
        left,
        bytes: room.bytes,
    }
}

/// A node that has been admitted must not go on to be drained, or to its next stage, once the rollout has stopped.
fn recall_from_stopped_rollouts(slots: &mut Slots, index: &FleetIndex) {
    for rollout in slots
        .rollouts
        .values()
        .filter(|rollout| rollout.score.stopped.is_some())
    {
        for (uid, slot) in slots
            .slots
            .iter_mut()
            .filter(|(_, slot)| slot.purpose.revision() == Some(&rollout.revision))
        {
            let request = index
                .nodes
                .get(uid)
                .and_then(|entry| entry.admission.request.as_ref());
            slot.recalled |=
                request.is_some_and(|request| !request.pinned && request.rank > Rank::Retry);
        }
    }
}

/// A node stays down only for work that is admissible now.
fn recall(slots: &mut Slots, refused: &Unit, gives_way: bool) {
    for member in &refused.members {
        let request = member.request;
        if !request.pinned
            && request.busy.is_some()
            && let Some(slot) = slots.slots.get_mut(member.uid)
        {
            slot.recalled |= gives_way || slot.purpose != request.purpose;
        }
    }
}

/// A node that waits for its protected pods gives way to one that could go now.
fn recall_busy_holders(
    slots: &mut Slots,
    index: &FleetIndex,
    pools: &Pools,
    waiting: &BTreeMap<Pool, Waiting>,
) {
    for (uid, slot) in &mut slots.slots {
        let request = index
            .nodes
            .get(uid)
            .and_then(|entry| entry.admission.request.as_ref());
        if request.is_some_and(|request| request.can_give_way()) {
            slot.recalled |= waiting
                .iter()
                .any(|(pool, who)| *who == Waiting::Idle && pools.contains(pool, uid));
        }
    }
}
