//! Which keys the listener has yet to hear of, so that their loads can wait for it. A listener that
//! saves an evicted value must be done before the key is read from the origin again.
//!
//! A notice is recorded, by its key's hash, in the hold that removes the entry. It is owed by the
//! thread that removed it, and struck off once the listener has returned. A claim of a key with a
//! record gets a flight, which ends with that record. It passes over those of its own thread.
//!
//! So that a listener costs no second lock, a record is usually one word on the shard's [`Board`].
//! Words are added only under the lock, and leave by compare-and-swap. One that is waited for, or that
//! finds the board full, goes in the shard's [`Notices`], where its thread looks if the word is gone.
//! That swap is a `Release`, and a claim reads the board with `Acquire`, so a load that finds no record
//! sees what the listener did.
//!
//! An older save must not overwrite a newer, either. So a notice that leaves its key with no entry
//! becomes a [`Follower`] of other threads' records of the key, and waits for the notices that those stood
//! for. Each thread delivers its own in the order of its removals, so these waits lead only to earlier
//! ones. A replacement waits for none: a later notice of the key is sure to come, and the writers of a hot
//! key would queue behind any thread that is preempted. While the table has a record of a hash, later
//! ones go there too, so a follower has no word on the board.
//!
//! A thread that adds a follower also sets the shard's `may_have_followers`, so that other notices need not
//! search the board before they begin. It is cleared once the table is empty, with a `Release`, so a notice that
//! finds it clear comes after any listener that it followed.

use alloc::vec::Vec;
use core::num::NonZeroU32;
use core::sync::atomic::AtomicUsize;

use hashbrown::HashTable;
use lock_api::RawMutex;

use super::flight::{Boarding, Flight, Waiters};
use super::records::Claims;
use crate::config::{NoticeId, NoticeOrder};
use crate::engine::tags::Stamp;
use crate::engine::{Engine, Shard};
use crate::hash::{KeyHash, ShortHash};
use crate::outcome::RemovalCause;
use crate::platform::{LoadId, Platform, Waited};
use crate::raw::directory::Handle;
use crate::raw::slot::Slot;
use crate::sync::{self, AtomicU64, Ordering};

/// Threads that can be in the listener for one shard before they need its lock again.
const BOARD_WORDS: usize = if cfg!(loom) { 1 } else { 4 };
/// A table of notices that has grown past this is freed when it empties.
const KEPT_CAPACITY: usize = 128;

/// What a [`LoadId`] has for a shard if it stands for a thread's notices, or a listener's tasks.
const OF_THREAD: usize = usize::MAX - 1;
const OF_TASKS: usize = usize::MAX - 2;

#[doc(hidden)]
impl LoadId {
    /// Stands for the notices that `thread` owes.
    pub fn of_thread(thread: NonZeroU32) -> Self {
        Self { shard: OF_THREAD, serial: thread.get().into() }
    }

    /// A new id, for the notices that one listener's tasks owe.
    pub fn of_tasks() -> Self {
        static LISTENERS: AtomicUsize = AtomicUsize::new(0);
        Self { shard: OF_TASKS, serial: LISTENERS.fetch_add(1, Ordering::Relaxed) as u64 }
    }

    /// Whether it stands for notices, and not for a load.
    pub fn is_notice(self) -> bool {
        matches!(self.shard, OF_THREAD | OF_TASKS)
    }
}

/// Each word is a hash and the thread that owes its notice, or zero.
#[derive(Default)]
pub(crate) struct Board([AtomicU64; BOARD_WORDS]);

#[inline(always)]
fn word(hash: ShortHash, thread: NonZeroU32) -> u64 {
    u64::from(hash.0) << 32 | u64::from(thread.get())
}

#[inline(always)]
fn hash_of(word: u64) -> ShortHash {
    ShortHash((word >> 32) as u32)
}

impl Board {
    /// `Acquire`, so that a notice which finds no word comes after what that word's listener did.
    #[inline(always)]
    fn has(&self, picks: impl Fn(u64) -> bool) -> bool {
        self.0.iter().any(|place| picks(place.load(Ordering::Acquire)))
    }

    /// Puts `word` up under the shard's lock, and says whether there was room.
    #[inline(always)]
    fn post(&self, word: u64) -> bool {
        // `Acquire`, so that the lock passes on what the place's last listener did.
        let place = self.0.iter().find(|place| place.load(Ordering::Acquire) == 0);
        place.map(|place| place.store(word, Ordering::Relaxed)).is_some()
    }

    /// Moves the words that `picks` to the table.
    fn move_to<V, R: RawMutex>(&self, notices: &mut Notices<V, R>, picks: impl Fn(u64) -> bool) {
        while let Some((hash, thread)) = self.take(&picks) {
            notices.add(hash, LoadId::of_thread(thread));
        }
    }

    /// Takes off a word that `picks`, and returns its parts.
    #[inline(always)]
    fn take(&self, picks: impl Fn(u64) -> bool) -> Option<(ShortHash, NonZeroU32)> {
        self.0.iter().find_map(|place| {
            let word = Some(place.load(Ordering::Acquire)).filter(|&word| picks(word))?;
            let thread = NonZeroU32::new(word as u32)?;
            place
                .compare_exchange(word, 0, Ordering::AcqRel, Ordering::Acquire)
                .ok()
                .map(|_| (hash_of(word), thread))
        })
    }
}

struct Notice<V, R: RawMutex> {
    hash: ShortHash,
    owed_by: LoadId,
    /// How many it stands for. With a record each, a busy key's would all collide in the table.
    count: usize,
    waiters: Option<Waiters<V, R>>,
    followers: Vec<Follower>,
}

/// The notice of `entry`, which waits for the next few that a record stands for.
struct Follower {
    entry: Handle,
    ahead: usize,
}

impl<V, R: RawMutex> Notice<V, R> {
    fn is(&self, hash: ShortHash, owed_by: LoadId) -> bool {
        self.hash == hash && self.owed_by == owed_by
    }

    fn is_of_other_thread(&self, own: LoadId) -> bool {
        self.owed_by.shard == OF_THREAD && self.owed_by != own
    }

    /// A place among those who wait until one of its notices is struck off.
    fn board(&mut self) -> Boarding<V, R> {
        self.waiters.get_or_insert_with(Waiters::new).board(self.owed_by, Stamp::MAX)
    }
}

/// The records that are not on the board.
pub(super) struct Notices<V, R: RawMutex>(HashTable<Notice<V, R>>);

impl<V, R: RawMutex> Default for Notices<V, R> {
    fn default() -> Self {
        Self(HashTable::new())
    }
}

impl<V, R: RawMutex> Notices<V, R> {
    /// With no memory for it, the notice is still delivered, and no load waits for it.
    #[inline(never)]
    fn add(&mut self, hash: ShortHash, owed_by: LoadId) {
        let hasher = |notice: &Notice<V, R>| notice.hash.widen();
        if let Some(notice) = self.0.find_mut(hash.widen(), |it| it.is(hash, owed_by)) {
            notice.count += 1;
        } else if self.0.try_reserve(1, hasher).is_ok() {
            let notice = Notice { hash, owed_by, count: 1, waiters: None, followers: Vec::new() };
            self.0.insert_unique(hash.widen(), notice, hasher);
        }
    }

    fn of(&mut self, hash: ShortHash) -> impl Iterator<Item = &mut Notice<V, R>> {
        self.0.iter_hash_mut(hash.widen()).filter(move |notice| notice.hash == hash)
    }

    /// Has the notice of `entry`, which `own` owes, wait for those of `hash` that other threads owe.
    fn follow<K>(&mut self, shard: &Shard<K, V, R>, hash: ShortHash, own: LoadId, entry: Handle) {
        shard.board.move_to(self, |word| hash_of(word) == hash);
        for notice in self.of(hash).filter(|notice| notice.is_of_other_thread(own)) {
            if notice.followers.try_reserve(1).is_ok() {
                notice.followers.push(Follower { entry, ahead: notice.count });
                shard.gauges.may_have_followers.store(true, Ordering::Relaxed);
            }
        }
    }

    /// Strikes off one notice. The waiters look again once they are dropped, which must be after the
    /// lock is released.
    fn take(&mut self, hash: ShortHash, owed_by: LoadId) -> Option<Waiters<V, R>> {
        let mut found = self.0.find_entry(hash.widen(), |it| it.is(hash, owed_by)).ok()?;
        let notice = found.get_mut();
        notice.count -= 1;
        if notice.count > 0 {
            notice.followers.iter_mut().for_each(|follower| follower.ahead -= 1);
            notice.followers.retain(|follower| follower.ahead > 0);
            return notice.waiters.take();
        }
        let notice = found.remove().0;
        if self.0.is_empty() && self.0.capacity() > KEPT_CAPACITY {
            self.0 = HashTable::new();
        }
        notice.waiters
    }
}

impl<K, V, R: RawMutex> Shard<K, V, R> {
    /// Strikes off a notice that is in the table, and then wakes its waiters.
    fn strike_off(&self, hash: ShortHash, owed_by: LoadId) {
        let mut state = self.lock();
        let _waiters = state.claims.notices.take(hash, owed_by);
        if state.claims.notices.0.is_empty() {
            self.gauges.may_have_followers.store(false, Ordering::Release);
        }
        drop(state);
    }
}

impl<K, V, P: Platform> Engine<K, V, P> {
    /// Records that this thread owes a notice of the entry in `slot`. `claims` are those of `shard`.
    #[inline(always)]
    pub(in crate::engine) fn owe_notice(
        &self,
        shard: &Shard<K, V, P::Lock>,
        claims: &mut Claims<K, V, P::Lock>,
        slot: Slot<'_>,
        cause: RemovalCause,
    ) {
        let (hash, board) = (slot.header().hash, &shard.board);
        if let Some(queue) = &self.config.notice_queue {
            queue.reserve(NoticeId::of_entry(shard.index, hash, slot.handle()));
        }
        let Some(thread) = self.platform.thread() else { return };
        let may_follow = !claims.notices.0.is_empty()
            || cause != RemovalCause::Replaced && board.has(|word| hash_of(word) == hash);
        if may_follow || !board.post(word(hash, thread)) {
            let follower = self.follows(cause).then_some(slot.handle());
            Self::owe_notice_slowly(shard, &mut claims.notices, hash, thread, follower);
        }
    }

    #[inline(always)]
    fn follows(&self, cause: RemovalCause) -> bool {
        cause != RemovalCause::Replaced && self.config.notice_order == NoticeOrder::RemovalLast
    }

    /// Orders the notice of a replaced `entry` as a removal's, since no value has taken its place.
    #[cold]
    pub(in crate::engine) fn make_notice_last(
        &self,
        shard: &Shard<K, V, P::Lock>,
        claims: &mut Claims<K, V, P::Lock>,
        hash: ShortHash,
        entry: Handle,
    ) {
        if let Some(thread) = self.platform.thread()
            && self.config.notice_order == NoticeOrder::RemovalLast
        {
            claims.notices.follow(shard, hash, LoadId::of_thread(thread), entry);
        }
    }

    #[inline(never)]
    fn owe_notice_slowly(
        shard: &Shard<K, V, P::Lock>,
        notices: &mut Notices<V, P::Lock>,
        hash: ShortHash,
        thread: NonZeroU32,
        follower: Option<Handle>,
    ) {
        let own = LoadId::of_thread(thread);
        if let Some(entry) = follower {
            notices.follow(shard, hash, own, entry);
        }
        if notices.of(hash).next().is_some() || !shard.board.post(word(hash, thread)) {
            notices.add(hash, own);
        }
    }

    /// Waits until this thread may deliver its notice of the entry in `slot`. No lock is held.
    #[inline(always)]
    pub(in crate::engine) fn begin_notice(
        &self,
        shard: &Shard<K, V, P::Lock>,
        slot: Slot<'_>,
    ) -> NoticeId {
        let (hash, entry) = (slot.header().hash, slot.handle());
        if shard.gauges.may_have_followers.load(Ordering::Acquire)
            && let Some(thread) = self.platform.thread()
            && !shard.board.has(|found| found == word(hash, thread))
        {
            self.await_earlier_notices(shard, hash, entry);
        }
        NoticeId::of_entry(shard.index, hash, entry)
    }

    /// Waits for the notices that `entry` follows, but for any whose listener is waiting for this thread.
    #[inline(never)]
    fn await_earlier_notices(&self, shard: &Shard<K, V, P::Lock>, hash: ShortHash, entry: Handle) {
        let mut passed = None;
        loop {
            let mut state = shard.lock();
            let earlier = state.claims.notices.of(hash).find_map(|notice| {
                if Some(notice.owed_by) == passed {
                    notice.followers.retain(|follower| follower.entry != entry);
                }
                let is_followed = notice.followers.iter().any(|follower| follower.entry == entry);
                is_followed.then(|| notice.board())
            });
            drop(state);
            let Some(earlier) = earlier.map(Flight::<V, P>::new) else { return };
            let id = earlier.id;
            if self.platform.wait_for(id, earlier.end()) == Waited::Cycle {
                passed = Some(id);
            }
        }
    }

    /// Strikes off a notice that this thread has delivered. No lock is held.
    #[inline(always)]
    pub(in crate::engine) fn end_notice(&self, shard: &Shard<K, V, P::Lock>, hash: ShortHash) {
        if let Some(thread) = self.platform.thread()
            && shard.board.take(|found| found == word(hash, thread)).is_none()
        {
            Self::end_notice_slowly(shard, hash, thread);
        }
    }

    #[inline(never)]
    fn end_notice_slowly(shard: &Shard<K, V, P::Lock>, hash: ShortHash, thread: NonZeroU32) {
        shard.strike_off(hash, LoadId::of_thread(thread));
    }

    /// A place among those who wait for a notice of `hash`, if another thread or a task owes one.
    #[inline]
    pub(super) fn await_notice(
        &self,
        hash: KeyHash,
        claims: &mut Claims<K, V, P::Lock>,
    ) -> Option<Boarding<V, P::Lock>> {
        self.config.listener.as_ref().and_then(|_| self.find_notice(hash, claims))
    }

    #[inline(never)]
    fn find_notice(
        &self,
        hash: KeyHash,
        claims: &mut Claims<K, V, P::Lock>,
    ) -> Option<Boarding<V, P::Lock>> {
        let (board, hash, own) = (&self.shard(hash).board, hash.short(), self.platform.thread()?);
        let is_others = |found| hash_of(found) == hash && found != word(hash, own);
        board.move_to(&mut claims.notices, is_others);
        let own = LoadId::of_thread(own);
        claims.notices.of(hash).find(|notice| notice.owed_by != own).map(Notice::board)
    }

    /// A notice of any key that a thread owes, other than this one and those `passed` over.
    pub(crate) fn any_notice(&self, passed: &[LoadId]) -> Option<Flight<V, P>> {
        self.config.listener.as_ref()?;
        let own = LoadId::of_thread(self.platform.thread()?);
        self.shards.iter().find_map(|shard| {
            let notices = &mut shard.lock().claims.notices;
            shard.board.move_to(notices, |_| true);
            let mut others = notices.0.iter_mut().filter(|it| it.is_of_other_thread(own));
            others.find(|it| !passed.contains(&it.owed_by)).map(|it| Flight::new(it.board()))
        })
    }

    /// [`Self::await_notice`] for a caller that does not hold the lock.
    pub(crate) fn notice_of(&self, hash: KeyHash) -> Option<Flight<V, P>> {
        self.config.listener.as_ref()?;
        let boarding = self.find_notice(hash, &mut self.shard(hash).lock().claims);
        boarding.map(Flight::new)
    }
}

/// Keeps a notice owed, until it is dropped, for a listener that has passed it on to a task.
#[doc(hidden)]
pub struct OwedNotice<K, V, P: Platform> {
    engine: sync::Weak<Engine<K, V, P>>,
    hash: KeyHash,
    owed_by: LoadId,
}

impl<K, V, P: Platform> OwedNotice<K, V, P> {
    pub(crate) fn new(engine: &sync::Arc<Engine<K, V, P>>, hash: KeyHash, owed_by: LoadId) -> Self {
        engine.shard(hash).lock().claims.notices.add(hash.short(), owed_by);
        Self { engine: sync::Arc::downgrade(engine), hash, owed_by }
    }
}

impl<K, V, P: Platform> Drop for OwedNotice<K, V, P> {
    fn drop(&mut self) {
        if let Some(engine) = self.engine.upgrade() {
            engine.shard(self.hash).strike_off(self.hash.short(), self.owed_by);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::platform::SpinLock;

    #[test]
    fn a_busy_key_has_one_record_until_its_last_notice_ends() {
        let mut notices = Notices::<(), SpinLock>::default();
        let (hash, tasks) = (ShortHash(7), LoadId::of_tasks());
        (0..1000).for_each(|_| notices.add(hash, tasks));
        for _ in 0..1000 {
            assert_eq!(notices.0.len(), 1);
            notices.take(hash, tasks);
        }
        assert!(notices.0.is_empty());
    }
}
