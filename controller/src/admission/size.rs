//! Keeping the slot Lease within the 256 KiB that the API server takes. Past that, no slot could even be freed.

use nodewright_api::protocol::{self, Batch, Slot, Slots};

/// No slot is given out past this. The rest is room for the slots and rollouts that are there to grow.
pub const FULL: usize = 200 << 10;
/// Nothing but the freeing of slots is stored past this.
pub const LIMIT: usize = 250 << 10;
/// More than a slot's key, the flags that it may gain, and its batch's record without the name.
const SLOT_OVERHEAD: usize = 80;
const BATCH_OVERHEAD: usize = 260;

/// Where room is short, leaves out the batches that have not begun: the next pass makes the same ones again.
/// Returns the size.
pub fn compact(slots: &mut Slots) -> usize {
    let size = protocol::to_payload(slots).len();
    if size <= FULL / 2 {
        return size;
    }
    for rollout in slots.rollouts.values_mut() {
        rollout.batches.retain(|_, batch| has_begun(batch));
    }
    protocol::to_payload(slots).len()
}

fn has_begun(batch: &Batch) -> bool {
    batch.admitted > 0 || batch.state.current_batch > 1
}

/// At most what giving out this slot adds.
pub fn of_slot(slot: &Slot) -> usize {
    protocol::to_payload(slot).len()
        + SLOT_OVERHEAD
        + slot
            .batch
            .as_ref()
            .map_or(0, |name| name.len() + BATCH_OVERHEAD)
}
