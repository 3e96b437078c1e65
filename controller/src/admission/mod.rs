//! Admission: which nodes hold a slot. Its result counts only once a compare-and-swap has stored it.

mod batch;
mod rollout;
mod size;

use std::collections::{BTreeMap, BTreeSet};

use nodewright_api::{
    id::{NodeUid, ResourceUid},
    protocol::{Batch, Purpose, Slot, Slots},
    spec::DEFAULT_COMPARTMENT,
};

use crate::{
    catalog::Catalog,
    tally::{Entry, Part, Parts, Tally},
};

/// What one node tells admission.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Seat {
    pub name: String,
    pub want: Option<Want>,
    /// What it will want once a window opens. It keeps its place in the queue meanwhile.
    pub deferred: Option<Purpose>,
    /// The ticket for its next slot.
    pub ticket: u64,
    /// Both its Node and its grant record this ticket as closed, so no write under it can still succeed.
    pub closed: u64,
    /// The ticket and purpose of the cycle that it is in, unless that needs no slot.
    pub down: Option<(u64, Purpose)>,
    pub outcome: Option<(Purpose, Outcome)>,
    /// The resources that would quarantine it, and whether each already has.
    pub faults: BTreeMap<ResourceUid, bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Want {
    pub purpose: Purpose,
    pub disrupt: bool,
    /// The slot will take it down, even if it wants one only to work as yet.
    pub near: bool,
    /// It runs protected pods; `None` until its pods have been looked at.
    pub busy: Option<bool>,
    /// It is down and cannot be given back as it is.
    pub pinned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Succeeded,
    Failed,
    Blocked,
}

/// What admission tells a node that has no slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Nomination {
    /// Admission has not run yet.
    Pending,
    #[default]
    None,
    /// Its turn is near: find out whether it is busy.
    Look,
    /// It is next in line.
    Next,
}

pub struct Admission {
    pub slots: Slots,
    pub nominations: BTreeMap<NodeUid, Nomination>,
}

/// The nodes that share one budget: a resource's compartment, or the whole fleet for retirement.
type Pool = (Option<ResourceUid>, String);

type Waiter<'a> = (&'a NodeUid, &'a Entry, &'a Want);

struct Desk<'a> {
    slots: Slots,
    nominations: BTreeMap<NodeUid, Nomination>,
    tally: &'a Tally,
    parts: BTreeMap<ResourceUid, Parts>,
    /// Pools in which a node that is not known to be busy still waits, and whether one of those is known to be idle.
    starved: BTreeMap<Pool, bool>,
    /// At most what the slot Lease would take now.
    bytes: usize,
}

/// `gone` are Nodes whose deletion a read has confirmed. `tally` must cover every node, for this catalog.
pub fn admit(
    slots: &Slots,
    catalog: &Catalog,
    tally: &Tally,
    gone: &BTreeSet<NodeUid>,
) -> Admission {
    let parts = catalog
        .resources
        .iter()
        .filter_map(|it| Some((it.uid.clone(), tally.resources.get(&it.uid)?.parts(it))));
    let mut desk = Desk {
        slots: slots.clone(),
        nominations: BTreeMap::new(),
        tally,
        parts: parts.collect(),
        starved: BTreeMap::new(),
        bytes: 0,
    };
    desk.free(gone);
    let only_freed = desk.slots.clone();
    rollout::follow(&mut desk.slots, catalog, tally, &desk.parts);
    desk.bytes = size::compact(&mut desk.slots.clone());

    let mut lines: BTreeMap<(bool, Pool), Vec<Waiter>> = BTreeMap::new();
    for (uid, entry) in tally.queue.iter().map(|uid| (uid, &tally.nodes[uid])) {
        let Some(want) = entry
            .seat
            .want
            .as_ref()
            .filter(|want| !desk.is_served(uid, want))
        else {
            continue;
        };
        if let Some(pool) = desk.pool(entry, catalog.of(&want.purpose).map(|it| &it.uid)) {
            // A purpose from another catalog than ours waits for that one.
            if pool.0.is_some() || want.purpose == (Purpose::Retire {}) {
                lines
                    .entry((want.busy == Some(true) && !want.pinned, pool))
                    .or_default()
                    .push((uid, entry, want));
            }
        }
    }
    // Busy nodes sort last: they get only what no other node wants.
    for ((_, pool), mut line) in lines {
        line.sort_by_key(|(uid, entry, _)| {
            (
                !desk.slots.slots.contains_key(*uid),
                entry.queued,
                &entry.seat.name,
            )
        });
        desk.serve(&pool, &line);
    }
    desk.recall_busy_holders();
    let slots = if size::compact(&mut desk.slots) <= size::LIMIT {
        desk.slots
    } else {
        only_freed
    };
    Admission {
        slots,
        nominations: desk.nominations,
    }
}

impl Desk<'_> {
    fn free(&mut self, gone: &BTreeSet<NodeUid>) {
        let Slots { slots, rollouts } = &mut self.slots;
        slots.retain(|uid, slot| {
            let seat = self.tally.nodes.get(uid).map(|entry| &entry.seat);
            let over = gone.contains(uid) || seat.is_some_and(|seat| seat.closed >= slot.ticket);
            let told = seat
                .and_then(|seat| seat.outcome.as_ref())
                .filter(|(purpose, _)| *purpose == slot.purpose);
            if let Some(outcome) = told
                .map(|(_, outcome)| *outcome)
                .or(over.then_some(Outcome::Blocked))
            {
                let rollout = rollouts
                    .values_mut()
                    .find(|it| slot.purpose == Purpose::Revision(it.revision.clone()));
                if let Some(batch) = slot
                    .batch
                    .take()
                    .and_then(|name| rollout?.batches.get_mut(&name))
                {
                    batch::score(batch, outcome);
                }
            }
            !over
        });
        // Someone may have deleted the Lease; the Nodes still say which of them are down.
        for (uid, seat) in self
            .tally
            .queue
            .iter()
            .map(|uid| (uid, &self.tally.nodes[uid].seat))
        {
            if let Some((ticket, purpose)) = seat.down.clone() {
                let slot = Slot {
                    node: seat.name.clone(),
                    ticket,
                    purpose,
                    disrupt: true,
                    recalled: false,
                    batch: None,
                };
                slots.entry(uid.clone()).or_insert(slot).disrupt = true;
            }
        }
    }

    fn is_served(&self, uid: &NodeUid, want: &Want) -> bool {
        self.slots.slots.get(uid).is_some_and(|slot| {
            let closing =
                slot.ticket < self.tally.nodes[uid].seat.ticket || (slot.recalled && !want.pinned);
            closing
                || (slot.purpose == want.purpose
                    && !slot.recalled
                    && (slot.disrupt || !want.disrupt))
        })
    }

    /// The node's pool under this resource, if the resource selects it.
    fn pool(&self, entry: &Entry, resource: Option<&ResourceUid>) -> Option<Pool> {
        let Some(resource) = resource else {
            return Some((None, DEFAULT_COMPARTMENT.into()));
        };
        let name = self
            .parts
            .get(resource)?
            .names
            .get(&entry.standings.get(resource)?.0.matches)?;
        Some((Some(resource.clone()), name.clone()))
    }

    /// A node that we know nothing of counts against every budget.
    fn is_in(&self, uid: &NodeUid, pool: &Pool) -> bool {
        self.tally
            .nodes
            .get(uid)
            .is_none_or(|entry| self.pool(entry, pool.0.as_ref()).as_ref() == Some(pool))
    }

    fn batch(&mut self, (resource, name): &Pool) -> Option<&mut Batch> {
        self.slots
            .rollouts
            .get_mut(resource.as_ref()?)?
            .batches
            .get_mut(name)
    }

    fn serve(&mut self, pool: &Pool, line: &[Waiter]) {
        let whole_fleet = Part {
            nodes: self.tally.nodes.len(),
            ..Part::default()
        };
        let ceiling = pool
            .0
            .as_ref()
            .map_or(&whole_fleet, |uid| &self.parts[uid].by_name[&pool.1])
            .ceiling();
        let is_ours = |slot: &Slot| pool.0.as_ref().is_some_and(|uid| slot.purpose.is_for(uid));
        // What a slot adds to the nodes that are down, and to those that are down or at this resource's work.
        let weight = |slot: &Slot| {
            (
                usize::from(slot.disrupt),
                usize::from(slot.disrupt || is_ours(slot)),
            )
        };
        let held = self
            .slots
            .slots
            .iter()
            .filter(|(uid, _)| self.is_in(uid, pool))
            .map(|(_, slot)| weight(slot));
        let (mut down, mut taken) = held.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        let stopped = ceiling == 0
            || self
                .batch(pool)
                .is_some_and(|batch| batch.state.should_stop);
        let (mut next_in_line, mut looked_at) = (0, 0);

        for (uid, entry, want) in line {
            let old = self.slots.slots.get(*uid).cloned();
            let own = old.as_ref().map_or((0, 0), weight);
            let carries_on = old
                .as_ref()
                .is_some_and(|slot| slot.purpose == want.purpose && !slot.recalled);
            let batch_room = self
                .batch(pool)
                .is_none_or(|batch| batch::room(batch) > 0 && (batch.admitted as usize) < ceiling);
            let fits = match &old {
                // Only more work on it can bring it back.
                Some(slot) if want.pinned && slot.disrupt => {
                    is_ours(slot) || (ceiling > 0 && batch_room)
                }
                // Counting fellow workers here could leave each waiting for the others.
                Some(_) if carries_on => down - own.0 < ceiling,
                _ => {
                    taken - own.1 < ceiling
                        && batch_room
                        && (old.is_some() || self.bytes < size::FULL)
                }
            };
            let yields = want.busy == Some(true)
                && !want.pinned
                && self.starved.keys().any(|pool| self.is_in(uid, pool));
            if fits && want.busy.is_some() && !yields {
                let joins = self
                    .batch(pool)
                    .filter(|_| !carries_on)
                    .map(|batch| batch.admitted += 1)
                    .is_some();
                let slot = Slot {
                    node: entry.seat.name.clone(),
                    ticket: old.as_ref().map_or(entry.seat.ticket, |slot| slot.ticket),
                    purpose: want.purpose.clone(),
                    disrupt: want.disrupt || own.0 > 0,
                    recalled: false,
                    batch: if carries_on {
                        old.and_then(|slot| slot.batch)
                    } else {
                        joins.then(|| pool.1.clone())
                    },
                };
                (down, taken) = (
                    down - own.0 + weight(&slot).0,
                    taken - own.1 + weight(&slot).1,
                );
                self.bytes += size::of_slot(&slot);
                self.slots.slots.insert((*uid).clone(), slot);
                continue;
            }
            if let Some(slot) = self
                .slots
                .slots
                .get_mut(*uid)
                .filter(|_| !want.pinned && want.busy.is_some())
            {
                // A node stays down only for work that is admissible now.
                slot.recalled |= !carries_on || yields;
            }
            if stopped || want.busy == Some(true) {
                continue;
            }
            *self.starved.entry(pool.clone()).or_default() |= want.busy.is_some();
            if want.near && looked_at < 2 * ceiling {
                // It has waited longer than those behind it, which must not pass it while its pods are being listed.
                taken += usize::from(fits && old.is_none());
                let is_next = want.busy.is_some() && next_in_line < ceiling;
                (looked_at, next_in_line) = (looked_at + 1, next_in_line + usize::from(is_next));
                self.nominations.insert(
                    (*uid).clone(),
                    if is_next {
                        Nomination::Next
                    } else {
                        Nomination::Look
                    },
                );
            }
        }
    }

    /// A node that waits for its protected pods gives way to one that could go now.
    fn recall_busy_holders(&mut self) {
        let is_busy = |uid: &&NodeUid| {
            let want = self
                .tally
                .nodes
                .get(*uid)
                .and_then(|entry| entry.seat.want.as_ref());
            want.is_some_and(|want| want.busy == Some(true) && !want.pinned)
                && self
                    .starved
                    .iter()
                    .any(|(pool, idle)| *idle && self.is_in(uid, pool))
        };
        for uid in self
            .slots
            .slots
            .keys()
            .filter(is_busy)
            .cloned()
            .collect::<Vec<_>>()
        {
            self.slots
                .slots
                .entry(uid)
                .and_modify(|slot| slot.recalled = true);
        }
    }
}
