//! What one pool's budget and batch have left.

use nodewright_api::{
    id::NodeUid,
    protocol::{Batch, Slot, Slots},
};

use super::{
    batch,
    pool::{Pool, Pools},
    queue::{Member, Unit},
    size,
};

#[derive(Clone)]
pub struct Room<'a> {
    pool: &'a Pool,
    pub ceiling: usize,
    pub is_stopped: bool,
    /// The pool's nodes that may be down, for whichever resource.
    down: usize,
    /// Those, and the ones that are at the work of the pool's own resource.
    taken: usize,
    /// The current batch, under a strategy.
    pub batch: Option<Batch>,
    /// At most what the slot Lease would take now.
    pub bytes: usize,
}

/// The slots that a unit would get, and the room that would be left.
pub struct Offer<'a> {
    pub slots: Vec<(NodeUid, Slot)>,
    pub left: Room<'a>,
}

impl<'a> Room<'a> {
    pub fn of(pool: &'a Pool, slots: &Slots, pools: &Pools, bytes: usize) -> Self {
        let (compartment, batch) = (pools.compartment(pool), pool.batch(slots));
        let mut room = Self {
            pool,
            ceiling: compartment.ceiling(),
            is_stopped: compartment.stop(batch).is_some(),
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
        self.taken += unit
            .uids()
            .filter(|uid| !slots.slots.contains_key(*uid))
            .count();
    }

    /// The slot that the member holds is not counted here.
    fn fits(&self, member: &Member, held: Option<&Slot>) -> bool {
        let batch_has_room = self
            .batch
            .as_ref()
            .is_none_or(|batch| batch::room(batch) > 0 && (batch.admitted as usize) < self.ceiling);
        match held {
            // Only more work on it can bring it back.
            Some(slot) if member.request.pinned && slot.disrupt => {
                self.pool.is_for(&slot.purpose) || (self.ceiling > 0 && batch_has_room)
            }
            // Counting fellow workers here could leave each waiting for the others.
            Some(slot) if carries_on(member, slot) => self.down < self.ceiling,
            Some(_) => self.taken < self.ceiling && batch_has_room,
            None => self.taken < self.ceiling && batch_has_room && self.bytes < size::FULL,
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
        };
        self.count(&slot);
        self.bytes += size::of_slot(&slot);
        slot
    }

    fn count(&mut self, slot: &Slot) {
        self.down += usize::from(slot.disrupt);
        self.taken += usize::from(self.is_taken_by(slot));
    }

    fn uncount(&mut self, slot: &Slot) {
        self.down -= usize::from(slot.disrupt);
        self.taken -= usize::from(self.is_taken_by(slot));
    }

    fn is_taken_by(&self, slot: &Slot) -> bool {
        slot.disrupt || self.pool.is_for(&slot.purpose)
    }
}

/// The member has its slot for this very work, and now asks to go down for it.
fn carries_on(member: &Member, slot: &Slot) -> bool {
    slot.satisfies(&member.request.purpose, false)
}
