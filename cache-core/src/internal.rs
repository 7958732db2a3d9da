//! All that only `cache-std` may use. It is hidden from the documentation, and may change in any
//! version. The hidden methods of [`Platform`] belong here too.

use alloc::borrow::ToOwned;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::borrow::Borrow;
use core::hash::{BuildHasher, Hash};
use core::time::Duration;

use equivalent::Equivalent;

use crate::cache::Cache;
use crate::config::{Config, ConfigError};
pub use crate::config::{NoticeId, NoticeOrder, NoticeQueue, Timeout};
use crate::engine::Tag;
use crate::engine::claims::{Claim, Failure, Flight, Outcome, Recalled, Ticket};
pub use crate::engine::claims::{Computing, Hit, Joining, OwedNotice, Turn};
pub use crate::engine::curve::{Caller, SCALES as CURVE_SCALES};
pub use crate::engine::snapshot::{
    NotRestored, PREFETCH_BATCH, Prepared, Restore, Saved, SavedClock, SavedTimes, Visited,
};
use crate::outcome::RemovalCause;
use crate::platform::Platform;
pub use crate::platform::{LoadId, Lookups, MAX_CLOCK_LAG, ThreadIndex, Threads, Waited};
pub use crate::policy::{Standing, Worth};
pub use crate::raw::per_thread::PerThread;
use crate::report::EntryInfo;
pub use crate::time::Backoff;
use crate::time::{Lifetime, Span, Tick};

/// A load that has run for this long is taken to hang, unless the cache has a longer time-out.
pub const OVERDUE_AFTER: Duration = Duration::from_secs(30);

#[doc(hidden)]
impl<K, V> Config<K, V> {
    /// Shows `hook` each key that a value is about to be stored for, with no lock held.
    pub fn on_store(mut self, hook: impl Fn(&K) + Send + Sync + 'static) -> Self {
        self.on_store = Some(Box::new(hook));
        self
    }

    /// [`on_removal`](Self::on_removal) for a listener that leaves its notices in `queue`.
    pub fn queue_notices(
        mut self,
        queue: Arc<dyn NoticeQueue>,
        order: NoticeOrder,
        listener: impl Fn(&K, &V, RemovalCause, NoticeId) + Send + Sync + 'static,
    ) -> Self {
        (self.notice_queue, self.notice_order) = (Some(queue), order);
        self.listener = Some(Box::new(listener));
        self
    }

    /// Keeps the counts that [`Cache::lookups`] returns.
    pub fn count_lookups(mut self) -> Self {
        self.counts_lookups = true;
        self
    }

    /// Records what [`Cache::hit_ratio_at`] needs, on a platform that counts lookups.
    pub fn record_curve(mut self) -> Self {
        self.records_curve = true;
        self.count_lookups()
    }

    /// For this project's tests. Lowers the number of pages that a typed shard may keep.
    pub fn __page_limit(mut self, pages: usize) -> Self {
        self.page_limit = self.page_limit.min(pages);
        self
    }

    /// A load that has run for this long takes no new waiters, and is counted. Its entry is due
    /// again, and its waiters are released when a newer load of the key ends.
    pub fn overdue_after(mut self, limit: Duration) -> Self {
        self.overdue_after = Some(limit.into());
        self
    }
}

#[doc(hidden)]
impl ConfigError {
    /// `problem` continues a sentence that starts with the setting's name.
    pub fn new(setting: &'static str, problem: &'static str) -> Self {
        Self { setting, problem }
    }
}

#[doc(hidden)]
impl<K, V, P: Platform, S> Cache<K, V, P, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
{
    /// Like [`get`](Self::get), and says whether the value is due for a reload.
    #[inline(always)]
    pub fn lookup<Q>(&self, key: &Q) -> Option<Hit<V>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
        V: Clone,
    {
        self.engine.lookup::<false, Q>(self.hash(key), key)
    }

    /// [`lookup`](Self::lookup), which counts a hit but not a miss.
    #[inline(always)]
    pub fn lookup_counting_hit<Q>(&self, key: &Q) -> Option<Hit<V>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
        V: Clone,
    {
        self.engine.lookup::<true, Q>(self.hash(key), key)
    }

    /// Counts a caller's miss of `key`, for the statistics and the curve.
    #[inline(always)]
    pub fn count_miss<Q: Hash + ?Sized>(&self, key: &Q, caller: Caller) {
        self.engine.count_miss(|| self.hash(key), caller);
    }

    /// The same for a caller that was served a stale value, or one that it only peeked at.
    pub fn count_passing_hit<Q: Hash + ?Sized>(&self, key: &Q, caller: Caller) {
        self.engine.count_passing_hit(|| self.hash(key), caller);
    }

    /// The curve samples the keys for which this is lowest.
    pub fn place_in_sample(&self, key: &K) -> u32 {
        self.hash(key).short().0
    }

    /// [`claim`](Self::claim) for a key that a lookup has just missed.
    #[inline(always)]
    pub fn claim_missing<Q>(&self, key: &Q, joining: Joining) -> Claim<'_, K, V, P>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        V: Clone,
    {
        self.engine.claim_missing(self.hash(key), key, joining)
    }

    /// Has the load `id` of `key` count as overdue, so that the next claim makes another.
    pub fn give_up_on<Q: Hash + ?Sized>(&self, key: &Q, id: LoadId) {
        self.engine.give_up_on(self.hash(key), id);
    }

    /// Joins the line of those who compute `key`.
    pub fn take_turn(&self, key: K) -> Turn<'_, K, V, P> {
        Turn::take(&self.engine, self.hash(&key), key.into())
    }

    /// Changes one of the cache's times, for new values and for those that it holds.
    pub fn retime(&self, which: Timeout, time: Duration) -> Result<(), ConfigError> {
        self.engine.retime(which, time.into())
    }

    /// From the listener, keeps the loads that wait for the notice `id` waiting for `owed_by`, until the
    /// result is dropped.
    pub fn owe_notice(&self, id: NoticeId, owed_by: LoadId) -> OwedNotice<K, V, P> {
        OwedNotice::new(&self.engine, id.hash(), owed_by)
    }

    /// A notice that another thread has yet to deliver, unless its id is among those `passed` over.
    pub fn any_notice(&self, passed: &[LoadId]) -> Option<Flight<V, P>> {
        self.engine.any_notice(passed)
    }

    /// Shows `each` the keys that were [inserted](Self::insert_tagged) with `tag`, and rarely others.
    pub fn keys_given(&self, tag: &str, each: impl FnMut(&K)) {
        self.engine.keys_given(Tag::of(tag), each);
    }

    /// [`invalidate_all`](Self::invalidate_all), but an entry that has a stale window only expires.
    pub fn expire_now(&self) {
        self.engine.expire_now();
    }

    /// Refuses every value from now on, and removes all entries.
    pub fn close(&self) {
        self.engine.close();
    }

    /// Makes one of this cache's tickets independent of its caller, for another thread or task to
    /// load with, and gives the caller a flight to wait on. The ticket does not keep the cache alive.
    pub fn hand_off(
        &self,
        ticket: Ticket<'_, K, V, P>,
    ) -> (Ticket<'static, K, V, P>, Flight<V, P>) {
        let ticket = ticket.detach(&self.engine);
        let flight = ticket.join(&self.engine);
        (ticket, flight)
    }

    /// A ticket to take before a write goes to the origin, and to end with [`Ticket::write`].
    pub fn begin_write(&self, key: K) -> Ticket<'static, K, V, P> {
        self.engine.begin_write(self.hash(&key), key).detach(&self.engine)
    }

    /// Tells the listener and the statistics of a loaded value that no ticket was filled with.
    pub fn report_not_stored(&self, key: &K, value: &V) {
        self.engine.report_not_stored(self.hash(key), key, value);
    }
}

/// Calls for snapshots.
#[doc(hidden)]
impl<K, V, P: Platform, S> Cache<K, V, P, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
{
    /// Shows `each` the worth and weight of every entry. It runs under a lock, so it is no user code.
    pub fn survey(&self, each: impl FnMut(Worth, u64)) {
        self.engine.survey(each);
    }

    /// Shows `each` every entry that stays throughout, once and with no lock held, until it fails.
    pub fn visit_all<E>(
        &self,
        each: impl FnMut(Visited<'_, K, V>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.engine.visit_all(each)
    }

    /// Starts to log the writes and invalidations that saved entries must not undo.
    pub fn begin_restore(&self) -> Restore<'_, K, V, P> {
        Restore::begin(&self.engine)
    }

    /// Runs the cache's rules on a saved entry, for a `restore` that this cache began.
    pub fn prepare_saved(
        &self,
        restore: &Restore<'_, K, V, P>,
        (key, value): (K, V),
        saved: &Saved,
        clock: SavedClock,
    ) -> Result<Prepared<K, V>, NotRestored> {
        restore.prepare(self.hash(&key), (key, value), saved, clock)
    }
}

/// Calls for a key that is named by an [`Equivalent`].
#[doc(hidden)]
impl<K, V, P: Platform, S> Cache<K, V, P, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
{
    /// [`read`](Self::read), which counts its hit or miss.
    #[inline(always)]
    pub fn read_counting<Q, R>(&self, key: &Q, with: impl FnOnce(&V) -> R) -> Option<R>
    where
        Q: Hash + Equivalent<K> + ?Sized,
    {
        let hash = self.hash(key);
        let found = self.engine.hit::<true, Q, R>(hash, key, |entry, _| with(&entry.value()));
        if found.is_none() {
            self.engine.count_miss(|| hash, Caller::Reading);
            self.engine.after_miss(hash);
        }
        found
    }

    /// The value of a hit that is not due for a reload. Only such a one is counted.
    #[inline]
    pub fn get_fresh_equivalent<Q>(&self, key: &Q) -> Option<V>
    where
        Q: Hash + Equivalent<K> + ?Sized,
        V: Clone,
    {
        self.engine.get_fresh(self.hash(key), key)
    }

    /// [`peek_with`](Self::peek_with).
    #[inline]
    pub fn peek_equivalent<Q, R>(&self, key: &Q, with: impl FnOnce(&V) -> R) -> Option<R>
    where
        Q: Hash + Equivalent<K> + ?Sized,
    {
        self.engine.peek(self.hash(key), key, with)
    }

    /// [`entry_info`](Self::entry_info).
    #[inline]
    pub fn info_of_equivalent<Q>(&self, key: &Q) -> Option<EntryInfo>
    where
        Q: Hash + Equivalent<K> + ?Sized,
    {
        self.engine.entry_info(self.hash(key), key)
    }

    /// [`invalidate`](Self::invalidate).
    #[inline]
    pub fn invalidate_equivalent<Q>(&self, key: &Q) -> bool
    where
        Q: Hash + Equivalent<K> + ?Sized,
    {
        self.engine.invalidate(self.hash(key), key)
    }

    /// [`remove`](Self::remove).
    #[inline]
    pub fn remove_equivalent<Q>(&self, key: &Q) -> Option<V>
    where
        Q: Hash + Equivalent<K> + ?Sized,
        V: Clone,
    {
        self.engine.remove(self.hash(key), key, V::clone)
    }
}

#[doc(hidden)]
impl<K, V, P: Platform, S> Cache<K, V, P, S> {
    /// The hits and misses so far, if they are [counted](Config::count_lookups).
    pub fn lookups(&self) -> Lookups {
        self.engine.lookups()
    }

    /// Whether it was made with [`Config::record_curve`].
    pub fn records_curve(&self) -> bool {
        self.engine.config.records_curve
    }

    /// What the cache would hit at `capacity`, if it [records](Config::record_curve) that and has seen enough.
    pub fn hit_ratio_at(&self, capacity: u64) -> Option<f64> {
        self.engine.hit_ratio_at(capacity)
    }

    /// For this project's tests. Panics if the structures disagree, and returns the number of loads
    /// in flight. No other call may be in progress.
    pub fn __validate(&self) -> usize {
        self.engine.validate()
    }
}

#[doc(hidden)]
impl<V, P: Platform> Flight<V, P> {
    /// The [`id`](Ticket::id) of the ticket that this waits for.
    pub fn id(&self) -> LoadId {
        self.id
    }
}

#[doc(hidden)]
impl<K, V, P: Platform> Ticket<'_, K, V, P> {
    /// Names this load, for a caller that tracks who waits for whom.
    #[inline]
    pub fn id(&self) -> LoadId {
        self.id
    }

    /// Whether the cache has been dropped, so that the load is of no use to anyone.
    pub fn is_orphaned(&self) -> bool {
        self.engine().is_none()
    }

    /// A notice of the key that a reload should wait for, before it asks again. The listener may first
    /// hear of the expired entry that is to be reloaded.
    pub fn notice(&self) -> Option<Flight<V, P>>
    where
        K: Eq,
    {
        let engine = self.engine()?;
        engine.report_if_kept(self.hash(), self.key());
        engine.notice_of(self.hash())
    }

    /// Whether the key had an entry, live or stale, as it was claimed.
    pub fn has_predecessor(&self) -> bool {
        self.replaces_entry()
    }

    /// Abandons the load, and reports `value` as not stored.
    pub fn discard(mut self, value: &V) {
        self.abandon(Some(value));
    }

    /// For a reload, how many of its entry's have failed in a row.
    pub fn failures(&self) -> u8 {
        self.failed_reloads()
    }

    /// Measures the load's time from now, and not from the claim, as after a wait for a connection.
    pub fn restart_timing(&mut self) {
        self.restart();
    }

    /// Draws the time to expiry and the time to refresh for `value`, with any jitter, as storing it
    /// would. `None` means never, or that the cache is gone.
    pub fn draw_times(&self, value: &V) -> (Option<Duration>, Option<Duration>) {
        let Some(engine) = self.engine() else { return (None, None) };
        let lifetime = engine.draw_lifetime(self.key(), value, Lifetime::new());
        let finite =
            |span: Option<Span>| span.filter(|&span| span != Span::FOREVER).map(Into::into);
        (finite(lifetime.expire), finite(lifetime.refresh))
    }

    /// Draws the time for which an absence would be remembered, if it would be.
    pub fn draw_absence(&self) -> Option<Duration> {
        let engine = self.engine()?;
        Some(engine.jitter()(engine.config.negative_ttl?).into())
    }

    /// Shows `each` the tags that the cache's [rule](Config::tags) gives `value`.
    pub fn list_tags(&self, value: &V, mut each: impl FnMut(&str)) {
        if let Some(engine) = self.engine()
            && let Some(rule) = &engine.config.tag_rule
        {
            rule(self.key(), value, &mut each);
        }
    }
}

#[doc(hidden)]
impl<K: Eq, V, P: Platform> Ticket<'_, K, V, P> {
    /// [`fill`](Self::fill) for a copy of a value that has times of its own. The entry expires at
    /// `expiry` at the latest. If it is to be refreshed, that is due at `refresh`, if given.
    pub fn fill_until(self, value: V, expiry: Tick, refresh: Option<Tick>) -> V
    where
        V: Clone,
    {
        self.fill_within(value, expiry, refresh)
    }

    /// Gives the key a fallback that expired at `expiry`, unless it has an entry or the load is revoked.
    pub fn keep_expired(&self, value: V, expiry: Tick)
    where
        K: Clone,
    {
        self.store_expired(value, expiry);
    }

    /// Whether nothing has revoked the load so far, if it finds `value`.
    pub fn is_valid_for(&self, value: Option<&V>) -> bool {
        self.is_valid(value)
    }

    /// Gives `value` to the waiters and returns it, but does not store it.
    pub fn share(self, value: V) -> V
    where
        V: Clone,
    {
        self.pass_on(Some(&value), || Outcome::Loaded(value.clone()));
        value
    }

    /// Neither stores `value` nor gives it to the waiters, who get `instead`.
    pub fn withhold(self, value: &V, instead: Failure) {
        self.pass_on(Some(value), || Outcome::Failed(instead));
    }

    /// [`absent`](Self::absent), remembered at most until `expiry`.
    pub fn absent_until(self, expiry: Tick) {
        self.conclude(Recalled::Absent, expiry);
    }

    /// Shares a failure that says nothing about the origin, and so brings no back-off.
    pub fn reject(self, failure: Failure) {
        self.pass_on(None, || Outcome::Failed(failure));
    }

    /// Ends a ticket from [`Cache::begin_write`]. Inserts `value`, unless the key has been written
    /// or invalidated since, and then invalidates it.
    pub fn write(self, value: V) {
        self.write_through(value);
    }
}
