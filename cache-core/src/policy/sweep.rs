//! Keeps a window that is nearly the whole shard in the order of recency.
//!
//! A queue that learns of a hit only at its head is CLOCK: a key that was last read long ago gets the same
//! whole round as one that was read just now. So a hand goes round the table, and sends the entries that
//! have been hit to the back at once. A smaller window has too short a round for that to matter.

use super::{Order, Policy};
use crate::hash::ShortHash;
use crate::raw::directory::Slots;
use crate::raw::table::Table;

/// The hand moves for one new key in this many.
const KEYS_PER_SWEEP: u32 = 8;
/// So it goes round four times for each shardful of new keys.
const ENTRIES_PER_SWEEP: u32 = 4 * KEYS_PER_SWEEP;
/// It moves only while the main space is to have less than the share over this.
const MAIN_FRACTION: u64 = 8;

impl Policy {
    /// Whether the hand is to move for a new key.
    #[inline(always)]
    pub(crate) fn is_sweep_due(&self, hash: ShortHash) -> bool {
        hash.0.is_multiple_of(KEYS_PER_SWEEP)
            && self.window_target.weight() > self.share - self.share / MAIN_FRACTION
    }

    /// Moves the hand over a few buckets of a `table` of `len` entries.
    #[cold]
    #[inline(never)]
    pub(crate) fn sweep(&mut self, table: &Table, len: u32, slots: Slots<'_>) {
        if let Order::Recency(_) = self.order {
            return;
        }
        let mut seen = 0;
        for _ in 0..table.bucket_count().min(ENTRIES_PER_SWEEP as usize) {
            self.hand = (self.hand + 1) % table.bucket_count() as u32;
            for position in table.positions_in(self.hand as usize) {
                let slot = slots.get(position.handle);
                // A shard of few gives no second round, but would as soon as it had more.
                match slot.header().place.get().is_in_window() {
                    true if self.evicts_cheapest(len) => _ = self.settle_in_window(slot),
                    true => _ = self.renew_if_hit(slot, slots),
                    false => {}
                }
                seen += 1;
            }
            if seen >= ENTRIES_PER_SWEEP {
                return;
            }
        }
    }
}
