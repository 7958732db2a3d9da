//! What a write owes once it has unlocked: notices to the listener, and the drop of old values.
//!
//! Both run user code, which may write again, and so on without end. So from [`MAX_DEPTH`] on, the
//! first call drains its thread's [`Backlog`] in a loop, and deeper ones only add to it.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem::{forget, take};
use core::num::NonZeroU32;
use core::sync::atomic::Ordering;

use super::Engine;
use super::reclaim::Goal;
use super::shard::{Shard, State};
use crate::config::NoticeId;
use crate::hash::{KeyHash, ShortHash};
use crate::outcome::RemovalCause;
use crate::platform::Platform;
use crate::raw::list::Notices;
use crate::raw::lock::Locked;
use crate::raw::slot::Slot;
use crate::raw::table::Position;
use crate::time::Provenance;

/// Cleanups that may run inside one another, which a small stack has room for.
const MAX_DEPTH: u32 = 16;

/// Cleanups that were put off, for each thread that is draining its own. No other may deliver them,
/// since a load that waits for a notice is taken to wait for the thread that removed the entry.
/// `None` unless there is one.
pub(super) type Backlog = Option<Vec<Deferred>>;

pub(super) struct Deferred {
    /// `None` on a platform that cannot tell threads apart, where no load waits for a notice.
    thread: Option<NonZeroU32>,
    /// Each with the index of its shard.
    queue: VecDeque<(usize, Notices)>,
}

/// A call that may run the listener or destructors.
pub(super) struct Nested<'p, P: Platform>(&'p P);

impl<'p, P: Platform> Nested<'p, P> {
    /// Also returns how many this thread is inside already.
    #[inline(always)]
    fn enter(platform: &'p P) -> (u32, Self) {
        (platform.enter_callback(), Self(platform))
    }
}

impl<P: Platform> Drop for Nested<'_, P> {
    #[inline]
    fn drop(&mut self) {
        self.0.leave_callback();
    }
}

/// What is owed to one shard. If it is dropped by a panic, its notices are still delivered.
#[must_use]
pub(super) struct Cleanup<'e, K, V, P: Platform> {
    pub(super) engine: &'e Engine<K, V, P>,
    pub(super) shard: &'e Shard<K, V, P::Lock>,
    pub(super) notices: Notices,
    /// How much retired memory to get back, if any.
    pub(super) reclaim: Option<Goal>,
}

impl<K, V, P: Platform> Cleanup<'_, K, V, P> {
    #[inline(never)]
    pub(super) fn run(mut self) {
        let (depth, _nested) = Nested::enter(&self.engine.platform);
        if depth < MAX_DEPTH {
            self.run_here()
        } else {
            self.run_or_defer()
        }
        forget(self);
    }

    /// Delivers the notices, and leaves the rest.
    pub(super) fn run_notices(&mut self) {
        if !self.notices.is_empty() {
            Self { notices: take(&mut self.notices), reclaim: None, ..*self }.run();
        }
    }

    #[inline(always)]
    fn run_here(&mut self) {
        self.report();
        if let Some(goal) = self.reclaim {
            self.engine.reclaim_after_write(self.shard, goal);
        }
    }

    /// Leaves the work to the call that is draining the backlog, or else becomes that call.
    #[cold]
    fn run_or_defer(&mut self) {
        let (thread, mut drain) = (self.engine.platform.thread(), Drain(None));
        let mut backlog = self.engine.backlog.lock();
        let threads = backlog.get_or_insert_default();
        if let Some(Deferred { queue, .. }) = threads.iter_mut().find(|it| it.thread == thread) {
            if queue.try_reserve(1).is_ok() {
                return queue.push_back((self.shard.index, take(&mut self.notices)));
            }
        } else if threads.try_reserve(1).is_ok() {
            threads.push(Deferred { thread, queue: VecDeque::new() });
            self.engine.has_backlog.store(true, Ordering::Relaxed);
            drain.0 = Some(self.engine);
        }
        drop(backlog);
        self.run_here();
        drain.finish();
    }

    #[inline(always)]
    fn report(&mut self) {
        if let Some(listener) = &self.engine.config.listener {
            let (engine, shard) = (self.engine, self.shard);
            shard.report(
                &mut self.notices,
                |slot, key, value, cause| {
                    listener(key, value, cause, engine.begin_notice(shard, slot));
                },
                |hash| engine.end_notice(shard, hash),
            );
        }
    }
}

impl<K, V, P: Platform> Drop for Cleanup<'_, K, V, P> {
    #[inline(never)]
    fn drop(&mut self) {
        if !self.notices.is_empty() {
            let _nested = Nested::enter(&self.engine.platform);
            self.report();
        }
    }
}

/// The duty to empty this thread's backlog, which is done even after a panic.
struct Drain<'e, K, V, P: Platform>(Option<&'e Engine<K, V, P>>);

impl<K, V, P: Platform> Drain<'_, K, V, P> {
    fn finish(&mut self) {
        while let Some(engine) = self.0 {
            let (thread, mut backlog) = (engine.platform.thread(), engine.backlog.lock());
            let threads = backlog.get_or_insert_default();
            let own = threads.iter_mut().find(|it| it.thread == thread);
            let Some((shard, notices)) = own.and_then(|own| own.queue.pop_front()) else {
                self.0 = None;
                threads.retain(|it| it.thread != thread);
                if threads.is_empty() {
                    *backlog = None;
                    engine.has_backlog.store(false, Ordering::Relaxed);
                }
                return;
            };
            drop(backlog);
            let (shard, reclaim) = (&engine.shards[shard], Some(Goal::WithinQuota));
            Cleanup { engine, shard, notices, reclaim }.run_here();
        }
    }
}

impl<K, V, P: Platform> Drop for Drain<'_, K, V, P> {
    fn drop(&mut self) {
        self.finish();
    }
}

/// The cleanups of a write that may have touched several shards. They are put off until the cache is
/// back within its budget, so that a panic or a slow listener cannot leave it over.
#[must_use]
pub(super) struct Cleanups<'e, K, V, P: Platform> {
    first: [Option<Cleanup<'e, K, V, P>>; 2],
    rest: Vec<Cleanup<'e, K, V, P>>,
}

impl<K, V, P: Platform> Default for Cleanups<'_, K, V, P> {
    fn default() -> Self {
        Self { first: [None, None], rest: Vec::new() }
    }
}

impl<'e, K, V, P: Platform> Cleanups<'e, K, V, P> {
    #[inline]
    pub(super) fn push(&mut self, cleanup: Option<Cleanup<'e, K, V, P>>) {
        let Some(cleanup) = cleanup else { return };
        if let Some(place) = self.first.iter_mut().find(|place| place.is_none()) {
            *place = Some(cleanup);
        } else if self.rest.try_reserve(1).is_ok() {
            self.rest.push(cleanup);
        } else {
            cleanup.run();
        }
    }

    pub(super) fn run(mut self) {
        // Notices first, or each collection would meet again all the entries that are still unreported.
        if !self.rest.is_empty() {
            self.first.iter_mut().flatten().chain(&mut self.rest).for_each(Cleanup::run_notices);
        }
        self.first.iter_mut().filter_map(Option::take).for_each(Cleanup::run);
        self.rest.into_iter().for_each(Cleanup::run);
    }
}

impl<K, V, P: Platform> Engine<K, V, P> {
    /// Begins upkeep that nobody is owed, unless the caller is a listener or a destructor itself.
    pub(super) fn enter_upkeep(&self) -> Option<Nested<'_, P>> {
        let (depth, nested) = Nested::enter(&self.platform);
        (depth == 0).then_some(nested)
    }

    /// Counts and reports a loaded or computed value that never became an entry.
    #[cold]
    pub(crate) fn report_not_stored(&self, hash: KeyHash, key: &K, value: &V) {
        if self.config.counts_writes {
            self.shard(hash).lock().counters.count(RemovalCause::NotStored);
        }
        if let Some(listener) = &self.config.listener {
            // The write may still owe notices, so a wait in the listener must count as this thread's.
            let _nested = Nested::enter(&self.platform);
            let id = NoticeId::of_unstored(self.shard(hash).index, hash.short());
            listener(key, value, RemovalCause::NotStored, id);
        }
    }

    /// Whether an entry that is kept past its expiry must be [reported](Self::report_kept) before its key
    /// is read from the origin, which may lack its value. Only where loads wait for notices.
    pub(super) fn is_unsaved(&self, slot: Slot<'_>) -> bool {
        self.config.listener.is_some()
            && self.platform.thread().is_some()
            && slot.refresh().is_some_and(|it| it.provenance() == Provenance::Written)
    }

    /// Unlocks `state`, and reports the kept entry at `position` in place of its later removal.
    #[cold]
    pub(super) fn report_kept(
        &self,
        shard: &Shard<K, V, P::Lock>,
        mut state: Locked<'_, P::Lock, State<K, V, P::Lock>>,
        position: Position,
    ) {
        /// Ends the notice even if the listener panics.
        struct Owed<'e, K, V, P: Platform>(
            &'e Engine<K, V, P>,
            &'e Shard<K, V, P::Lock>,
            ShortHash,
        );

        impl<K, V, P: Platform> Drop for Owed<'_, K, V, P> {
            fn drop(&mut self) {
                self.0.end_notice(self.1, self.2);
            }
        }

        let Some(listener) = &self.config.listener else { return };
        let held = self.hold(shard, &state, position);
        let (entry, cause) = (held.entry(), RemovalCause::Expired);
        entry.slot.refresh().inspect(|it| it.set_provenance(Provenance::Reported));
        self.owe_notice(shard, &mut state.claims, entry.slot, cause);
        drop(state);
        let _nested = Nested::enter(&self.platform);
        let _owed = Owed(self, shard, entry.slot.header().hash);
        listener(&entry.key(), &entry.value(), cause, self.begin_notice(shard, entry.slot));
    }

    /// [`Self::report_kept`] for any unsaved entry of `key`. Says whether there was one.
    pub(crate) fn report_if_kept(&self, hash: KeyHash, key: &K) -> bool
    where
        K: Eq,
    {
        if self.config.listener.is_none() || self.config.stale_window.is_none() {
            return false;
        }
        let (shard, now) = (self.shard(hash), self.now());
        let state = shard.lock();
        let kept = state.find(hash.short(), key).filter(|old| {
            let slot = state.slot(old.handle);
            !slot.is_live(now) && self.is_unsaved(slot)
        });
        kept.map(|kept| self.report_kept(shard, state, kept)).is_some()
    }
}
