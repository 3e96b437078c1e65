//! What one pool's budget, batch and wave have left.

use nodewright_api::{
    id::NodeUid,
    protocol::{Batch, Purpose, Slot, Slots, Trial},
    spec::Budget,
};

use super::{
    batch,
    pool::{Pool, Pools},
    queue::{Member, Unit},
    score,
    signals::Signals,
    size,
};
use crate::{catalog::Catalog, request::Rank};

/// With no budget, this share of a pool may be at work that needs no interrupt.
const WORK_PERCENT: u32 = 25;

#[derive(Clone)]
pub struct Room<'a> {
    pool: &'a Pool,
    pub ceiling: usize,
    /// Until a person acts.
    pub is_stopped: bool,
    /// By `holdWhile`.
    pub is_held: bool,
    /// The revision that is being rolled out.
    target: Option<Purpose>,
    /// With neither a budget nor a policy.
    wave: Option<Wave>,
    /// The nodes that are at the work of the pool's own resource.
    working: usize,
    /// Those of them that have the target, and no outcome yet.
    on_trial: usize,
    /// The pool's nodes that may be down, for whichever resource.
    down: usize,
    /// Those, and the ones that are at the work of the pool's own resource.
    taken: usize,
    /// The current batch, under a strategy.
    pub batch: Option<Batch>,
    /// At most what the slot Lease would take now.
    pub bytes: usize,
}

#[derive(Clone, Copy)]
struct Wave {
    /// Zero while the last wave is not over.
    size: usize,
    full_size: usize,
    /// For work that needs no interrupt. `None` under a soak, which has the lower ceiling for all.
    work_ceiling: Option<usize>,
}

/// The slots that a unit would get, and the room that would be left.
pub struct Offer<'a> {
    pub slots: Vec<(NodeUid, Slot)>,
    pub left: Room<'a>,
}

impl<'a> Room<'a> {
    pub fn of(
        pool: &'a Pool,
        slots: &Slots,
        pools: &Pools,
        catalog: &Catalog,
        signals: &Signals,
        bytes: usize,
    ) -> Self {
        let (compartment, rollout) = (pools.compartment(pool), pool.rollout(slots));
        let resource = pool.resource().and_then(|uid| catalog.get(uid));
        let batch = rollout.and_then(|rollout| rollout.batches.get(pool.name()));
        let mut room = Self {
            pool,
            ceiling: compartment.ceiling(),
            is_stopped: compartment.stop(pool.name(), rollout).is_some(),
            is_held: resource.is_some_and(|it| {
                !it.spec.hold_while.is_empty() && signals.answers.get(&it.uid) != Some(&None)
            }),
            target: rollout.map(|rollout| Purpose::Revision(rollout.revision.clone())),
            wave: None,
            working: 0,
            on_trial: 0,
            down: 0,
            taken: 0,
            batch: batch.cloned(),
            bytes,
        };
        for (uid, slot) in &slots.slots {
            if pools.contains(pool, uid) {
                room.count(slot);
            }
        }
        if let Some((resource, rollout)) = resource.filter(|it| it.goes_in_waves()).zip(rollout) {
            room.wave = Some(Wave {
                size: score::wave(&rollout.score, room.on_trial),
                full_size: score::wave(&rollout.score, 0),
                work_ceiling: (!resource.is_paced())
                    .then(|| Budget::default().ceiling(compartment.nodes, WORK_PERCENT)),
            });
        }
        room
    }

    /// `None` unless there is room for the whole unit.
    pub fn offer(&self, unit: &Unit, slots: &Slots) -> Option<Offer<'a>> {
        let mut offer = Offer {
            slots: Vec::new(),
            left: self.clone(),
        };
        for member in &unit.members {
            let held = slots.slots.get(member.uid);
            if let Some(slot) = held {
                offer.left.uncount(slot);
            }
            if !offer.left.fits(member, held) {
                return None;
            }
            offer
                .slots
                .push((member.uid.clone(), offer.left.take(member, held)));
        }
        Some(offer)
    }

    /// Keeps room for a unit that gets no slot yet.
    pub fn reserve(&mut self, unit: &Unit, slots: &Slots) {
        let nodes = unit
            .uids()
            .filter(|uid| !slots.slots.contains_key(*uid))
            .count();
        self.taken += nodes;
        self.on_trial += nodes;
    }

    /// How many nodes will go at once next.
    pub fn pace(&self) -> usize {
        self.wave
            .map_or(self.ceiling, |wave| wave.full_size.min(self.ceiling))
    }

    /// The slot that the member holds is not counted here.
    fn fits(&self, member: &Member, held: Option<&Slot>) -> bool {
        let request = member.request;
        if request.rank == Rank::Hurt {
            return true;
        }
        match held {
            // Only more work on it can bring it back.
            Some(slot) if request.pinned && slot.disrupt => {
                self.pool.is_for(&slot.purpose) || (self.ceiling > 0 && self.takes_another(member))
            }
            // Counting fellow workers here could leave each waiting for the others.
            Some(slot) if carries_on(member, slot) => self.down < self.ceiling,
            Some(_) => self.takes_another(member) && self.is_under_ceiling(member),
            None => {
                self.takes_another(member)
                    && self.is_under_ceiling(member)
                    && self.bytes < size::FULL
            }
        }
    }

    /// Whether the rollout may reach one more node.
    fn takes_another(&self, member: &Member) -> bool {
        let has_batch_room = self
            .batch
            .as_ref()
            .is_none_or(|batch| batch::room(batch) > 0 && (batch.admitted as usize) < self.ceiling);
        // A person's rerun on a node that has had the change already spreads nothing.
        let may_start = !self.is_held && (!self.is_stopped || member.request.rank == Rank::Retry);
        may_start && has_batch_room && self.wave.is_none_or(|wave| self.on_trial < wave.size)
    }

    fn is_under_ceiling(&self, member: &Member) -> bool {
        match self.wave.and_then(|wave| wave.work_ceiling) {
            Some(ceiling) if !member.request.near => self.working < ceiling,
            _ => self.taken < self.ceiling,
        }
    }

    fn take(&mut self, member: &Member, held: Option<&Slot>) -> Slot {
        let batch = match (held, &mut self.batch, self.pool) {
            (Some(slot), ..) if carries_on(member, slot) => slot.batch.clone(),
            (_, Some(batch), Pool::Compartment { name, .. }) => {
                batch.admitted += 1;
                Some(name.clone())
            }
            _ => None,
        };
        let slot = Slot {
            node: member.entry.admission.name.clone(),
            ticket: held.map_or(member.entry.admission.ticket, |slot| slot.ticket),
            purpose: member.request.purpose.clone(),
            disrupt: member.request.disrupt || held.is_some_and(|slot| slot.disrupt),
            recalled: false,
            batch,
            trial: match held {
                Some(slot) if slot.purpose == member.request.purpose => slot.trial,
                _ => member.request.purpose.revision().map(|_| Trial::Open),
            },
        };
        self.count(&slot);
        self.bytes += size::of_slot(&slot);
        slot
    }

    fn count(&mut self, slot: &Slot) {
        self.adjust(slot, |count| *count += 1);
    }

    fn uncount(&mut self, slot: &Slot) {
        self.adjust(slot, |count| *count -= 1);
    }

    /// Changes each count that the slot is in.
    fn adjust(&mut self, slot: &Slot, change: fn(&mut usize)) {
        let is_own = self.pool.is_for(&slot.purpose);
        if is_own && slot.trial == Some(Trial::Excused) {
            return;
        }
        let is_on_trial =
            Some(&slot.purpose) == self.target.as_ref() && slot.trial == Some(Trial::Open);
        for (is_in, count) in [
            (slot.disrupt, &mut self.down),
            (slot.disrupt || is_own, &mut self.taken),
            (is_own, &mut self.working),
            (is_on_trial, &mut self.on_trial),
        ] {
            if is_in {
                change(count);
            }
        }
    }
}

/// The member has its slot for this very work, and now asks to go down for it.
fn carries_on(member: &Member, slot: &Slot) -> bool {
    slot.satisfies(&member.request.purpose, false)
}
