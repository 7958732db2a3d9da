//! Empties pages of a byte cache, by moving their entries beside lock-free readers.
//!
//! A move is an update that nobody is told of: copy the entry, swap the handle, retire the old slot.
//! Readers also write to deadlines, and what they wrote to the old slot after the copy would be lost.
//! So the copy takes each deadline with a swap that leaves it dead. A reader that then finds it dead
//! looks again, in `Engine::follow`.

use core::ops::Range;

use crate::engine::reclaim::Goal;
use crate::engine::{Engine, Shard, Writer};
use crate::outcome::RemovalCause;
use crate::platform::Platform;
use crate::raw::directory::{PAGE_REACH, PageId};
use crate::raw::table::Position;
use crate::sync::{Ordering, fence};
use crate::time::{Span, Tick};

impl<K, V, P: Platform> Engine<K, V, P> {
    /// Empties one sparse page, if the shard has more than `tolerance` bytes in free slots.
    pub(in crate::engine) fn compact(
        &self,
        shard: &Shard<K, V, P::Lock>,
        tolerance: usize,
        now: Tick,
    ) -> bool {
        let mut writer = self.writer(shard, now);
        let slab = &writer.state.slab;
        let Some(page) =
            (slab.loose_bytes() > tolerance).then(|| slab.sparse_page(|_| true)).flatten()
        else {
            return false;
        };
        let emptied = writer.evacuate(page);
        writer.finish();
        self.reclaim(shard, Goal::Everything);
        emptied
    }

    /// Empties the page that has the least to lose, for a shard that can list no more.
    pub(in crate::engine) fn vacate_page(&self, shard: &Shard<K, V, P::Lock>, now: Tick) {
        let mut writer = self.writer(shard, now);
        let slab = &writer.state.slab;
        if let Some(page) = slab.sparse_page(|_| true).or_else(|| slab.lightest_page()) {
            writer.evacuate(page);
        }
        writer.finish();
    }

    /// Empties every page that overlaps `addresses`, as far as the first that cannot be.
    pub(in crate::engine) fn clear_addresses(&self, addresses: &Range<usize>, now: Tick) {
        for shard in self.shards.iter() {
            let mut position = 0;
            loop {
                let mut writer = self.writer(shard, now);
                let Some(page) = writer.state.slab.page_in(addresses, position) else { break };
                let emptied = writer.evacuate(page);
                writer.finish();
                if !emptied {
                    return;
                }
                position = page.position() + 1;
            }
        }
    }
}

impl<K, V, P: Platform> Writer<'_, K, V, P> {
    /// Moves a page's entries, or evicts those that find no slot. Only a pinned one can stay, and
    /// then this returns `false`.
    fn evacuate(&mut self, page: PageId) -> bool {
        let (mut emptied, is_copying) = (true, &self.shard.gauges.is_copying);
        is_copying.store(true, Ordering::Relaxed);
        // A reader that finds a deadline taken then sees the flag, or else what was published before it fell.
        fence(Ordering::Release);
        for handle in self.state.slab.drain(page) {
            // The slot may be retired already.
            let hash = self.state.slot(handle).header().hash;
            let Some(position) = self.state.table.locate(hash, handle) else { continue };
            if self.state.slot(handle).is_kept(self.now) && self.relocate(position) {
                continue;
            }
            let slot = self.state.slot(handle);
            if slot.is_pinned() && slot.is_live(self.now) {
                emptied = false;
            } else {
                self.remove(position, RemovalCause::Evicted);
            }
        }
        is_copying.store(false, Ordering::Release);
        if !emptied {
            self.state.slab.undrain(page);
        }
        // The page comes back only with the last of its slots.
        self.state.retired.hurry();
        emptied
    }

    /// Says whether there was a slot to move to.
    fn relocate(&mut self, position: Position) -> bool {
        let state = &mut *self.state;
        // Copying more would hold the lock for too long, unless the entry cannot be evicted instead.
        let slot = state.slot(position.handle);
        if slot.weight() > PAGE_REACH as u64 && !slot.is_pinned() {
            return false;
        }
        let stale_window = self.engine.config.stale_window.unwrap_or(Span(0));
        let Ok(handle) = self.shard.duplicate(state, position.handle, stale_window) else {
            return false;
        };
        state.table.replace(position, handle);
        let slots = state.slab.slots();
        let (old, new) = (slots.get(position.handle), slots.get(handle));
        state.policy.replace(old, new, slots);
        new.take_standing_of(old);
        state.tags.rename(position.handle, handle);
        state.retired.push(old);
        state.forget(position.handle);
        true
    }
}
