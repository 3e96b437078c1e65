//! Who asks for a slot, and in what order they are served.

use std::collections::BTreeMap;

use nodewright_api::{
    id::NodeUid,
    protocol::{Purpose, Slot, Slots},
};

use super::pool::{Pool, Pools};
use crate::{
    catalog::Catalog,
    fleet_index::{Entry, FleetIndex},
    request::{Nomination, Rank, SlotRequest},
};

pub struct Member<'a> {
    pub uid: &'a NodeUid,
    pub entry: &'a Entry,
    pub request: &'a SlotRequest,
}

/// Nodes that get their slots together or not at all. Each node is a unit of its own.
pub struct Unit<'a> {
    pub members: Vec<Member<'a>>,
}

impl Unit<'_> {
    pub fn uids(&self) -> impl Iterator<Item = &NodeUid> {
        self.members.iter().map(|member| member.uid)
    }

    fn requests(&self) -> impl Iterator<Item = &SlotRequest> {
        self.members.iter().map(|member| member.request)
    }

    pub fn are_pods_known(&self) -> bool {
        self.requests().all(|request| request.busy.is_some())
    }

    pub fn is_busy(&self) -> bool {
        self.requests().any(|request| request.busy == Some(true))
    }

    pub fn can_give_way(&self) -> bool {
        self.is_busy() && !self.requests().any(|request| request.pinned)
    }
}

pub struct Line<'a> {
    pub pool: Pool,
    pub units: Vec<Unit<'a>>,
}

/// Each pool's line, and after all of them each pool's line of busy units. In a line, nodes go by their rank; then those that
/// hold a slot for other work come first, and then those that have waited longest.
pub fn lines<'a>(
    slots: &Slots,
    catalog: &Catalog,
    index: &'a FleetIndex,
    pools: &Pools,
) -> Vec<Line<'a>> {
    let mut members: Vec<Member> = Vec::new();
    for (uid, entry) in index.queued() {
        let Some(request) = &entry.admission.request else {
            continue;
        };
        let member = Member {
            uid,
            entry,
            request,
        };
        if !slots
            .slots
            .get(uid)
            .is_some_and(|slot| is_served(&member, slot))
        {
            members.push(member);
        }
    }
    let has_passed = |purpose: &Purpose| {
        purpose
            .revision()
            .and_then(|it| slots.rollouts.get(&it.resource()))
            .is_none_or(|it| it.score.passed > 0)
    };
    members.sort_by_cached_key(|it| {
        let rank = it.request.rank;
        (
            if has_passed(&it.request.purpose) {
                rank.min(Rank::Sound)
            } else {
                rank
            },
            !slots.slots.contains_key(it.uid),
            it.entry.queued,
            &it.entry.admission.name,
        )
    });

    let mut lines: BTreeMap<(bool, Pool), Vec<Unit>> = BTreeMap::new();
    for member in members {
        if let Some(pool) = pool_of(&member, catalog, pools) {
            let unit = Unit {
                members: vec![member],
            };
            lines
                .entry((unit.can_give_way(), pool))
                .or_default()
                .push(unit);
        }
    }
    lines
        .into_iter()
        .map(|((_, pool), units)| Line { pool, units })
        .collect()
}

/// A slot that is being given up cannot be changed. Its node asks again once it has gone.
fn is_served(member: &Member, slot: &Slot) -> bool {
    let is_closing =
        slot.ticket < member.entry.admission.ticket || (slot.recalled && !member.request.pinned);
    is_closing || slot.satisfies(&member.request.purpose, member.request.disrupt)
}

/// `None` for a purpose from another catalog than ours, which waits for that one.
fn pool_of(member: &Member, catalog: &Catalog, pools: &Pools) -> Option<Pool> {
    if member.request.purpose == (Purpose::Retire {}) {
        return Some(Pool::Retirement);
    }
    let resource = catalog.of(&member.request.purpose)?.uid.clone();
    let name = pools.name(member.entry, &resource)?.clone();
    Some(Pool::Compartment { resource, name })
}

/// Counts the nodes of one line that have been told that their turn is near.
#[derive(Default)]
pub struct Nominees {
    all: usize,
    next: usize,
}

impl Nominees {
    /// As many nodes as the budget takes are next. As many again have their pods looked at, since some will be busy.
    pub fn add(&mut self, unit: &Unit, ceiling: usize) -> Option<Nomination> {
        if self.all >= 2 * ceiling || !unit.requests().any(|request| request.near) {
            return None;
        }
        self.all += unit.members.len();
        if !unit.are_pods_known() || self.next >= ceiling {
            return Some(Nomination::Look);
        }
        self.next += unit.members.len();
        Some(Nomination::Next)
    }
}
