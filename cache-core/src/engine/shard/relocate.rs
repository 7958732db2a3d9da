//! Empties a sparse page of a typed cache, by moving its entries beside readers.
//!
//! A typed value may change behind a shared reference, so it cannot exist twice, as bytes can. The mover
//! takes each handle out of the table and leaves [`Handle::MOVING`], which sends a reader to the lock.
//! It then passes an epoch, moves the entries that nobody has announced, and puts the handles back.
//!
//! Where a read may not wait for the lock, it takes the entry for gone, and the mover then evicts it. So
//! entries move there only when the user asks for memory back or the shard can grow no more, and pinned ones never do.

use lock_api::RawMutex;

use super::{Shard, State};
use crate::engine::Writer;
use crate::outcome::RemovalCause;
use crate::platform::{Platform, Threads};
use crate::raw::directory::{Handle, PageId};
use crate::raw::table::Position;
use crate::sync::Ordering;

/// Entries that are out of the table at one time, which bounds a hold of the lock, and its stack.
const MAX_MOVES: usize = 128;

impl<K, V, P: Platform> Writer<'_, K, V, P> {
    /// Moves entries out of `page`, and says whether any moved.
    #[cold]
    pub(in crate::engine) fn move_out_of(&mut self, page: PageId) -> bool {
        let (shard, readers, threads) =
            (self.shard, &self.engine.readers, self.engine.platform.threads());
        let (state, mut moving) = (&mut *self.state, [None; MAX_MOVES]);
        // A slot that is not in the table is retired or spare, and still has its header.
        let slots = state.slab.drain(page);
        let resident =
            slots.filter_map(|old| state.table.locate(state.slot(old).header().hash, old));
        let movable = resident
            .filter(|old| threads.may_block_in_reads() || !state.slot(old.handle).is_pinned());
        moving.iter_mut().zip(movable).for_each(|(place, position)| *place = Some(position));
        let moving = || moving.iter().map_while(|&position| position);

        moving().for_each(|position| state.table.replace(position, Handle::MOVING));
        let announced =
            moving().next().and_then(|_| readers.pass(readers.stamp(), shard.id(), threads));
        let mut any_moved = false;
        for position in moving() {
            let is_free =
                announced.is_some_and(|it| !readers.holds(it, shard.id(), position.handle));
            // SAFETY: the entry is out of the table, its epoch has been passed, and nobody holds it.
            let new =
                is_free.then(|| unsafe { shard.move_entry(&mut self.state, position) }).flatten();
            any_moved |= new.is_some();
            if let Some(abandoned) =
                self.state.table.end_move(position, new.unwrap_or(position.handle))
            {
                self.remove(abandoned, RemovalCause::Evicted);
            }
        }
        self.state.slab.undrain(page);
        any_moved
    }
}

impl<K, V, R: RawMutex> Shard<K, V, R> {
    /// Returns the entry's new handle, unless there was no memory.
    ///
    /// # Safety
    ///
    /// No other thread can reach the entry.
    unsafe fn move_entry(&self, state: &mut State<K, V, R>, position: Position) -> Option<Handle> {
        let (from, class) = (position.handle, state.slab.class_of(position.handle));
        let to = state.slab.allocate(class, &self.shared.directory).ok()?;
        let slots = state.slab.slots();
        let old = slots.get(from);
        // SAFETY: the slots are of one class, and the old one is freed below with no drop.
        unsafe { old.move_to::<K, V>(state.slab.address(to)) };
        let new = slots.get(to);
        let hits = new.header().hits.load(Ordering::Relaxed);
        state.policy.replace(old, new, slots);
        // A move is no use of the entry.
        new.header().hits.store(hits, Ordering::Relaxed);
        if let Some(refresh) = new.refresh() {
            refresh.copy_from(refresh);
        }
        state.tags.rename(from, to);
        if let Some(written) = state.retimed.remove(&from) {
            state.retimed.insert(to, written);
        }
        // SAFETY: nothing refers to the old slot any more.
        unsafe { state.slab.free(from) };
        Some(to)
    }
}
