//! The hit path.

use equivalent::Equivalent;

use super::Engine;
use super::claims::Stale;
use super::curve::is_pulse;
use super::shard::{Held, Shard};
use crate::hash::KeyHash;
use crate::platform::{MAX_CLOCK_LAG, Platform};
use crate::raw::payload::Entry;
use crate::raw::slot::{Shape, Slot};
use crate::raw::table::FirstProbe;
use crate::time::{Deadline, Refresh, StaleUntil, Tick};

impl<K, V, P: Platform> Engine<K, V, P> {
    /// Counts a hit on `key`'s live entry, and lends it to `with`. If the entry has any time
    /// setting, the time is about that of the hit. A `COUNTED` one goes into the statistics and the curve.
    #[inline(always)]
    pub(crate) fn hit<const COUNTED: bool, Q, R>(
        &self,
        hash: KeyHash,
        key: &Q,
        with: impl FnOnce(&Entry<'_, K, V>, Tick) -> R,
    ) -> Option<R>
    where
        K: Eq,
        Q: Equivalent<K> + ?Sized,
    {
        let shard = self.shards.get(hash)?;
        match self.find_quickly(shard, hash.short(), key) {
            FirstProbe::Found(held) => {
                return match self.live_at_a_glance(held.slot()) {
                    Some(now) if !COUNTED || self.count_at_a_glance(hash, &held) => {
                        held.slot().hit();
                        Some(with(held.entry(), now))
                    }
                    _ => self.hit_held::<COUNTED, R>(shard, held, with),
                };
            }
            FirstProbe::Missing => return None,
            FirstProbe::Unsure => {}
        }
        self.hit_slow::<COUNTED, Q, R>(hash, key, with)
    }

    /// For a key that the first probe leaves unsure, or a lane that is not open.
    #[inline(never)]
    fn hit_slow<const COUNTED: bool, Q, R>(
        &self,
        hash: KeyHash,
        key: &Q,
        with: impl FnOnce(&Entry<'_, K, V>, Tick) -> R,
    ) -> Option<R>
    where
        K: Eq,
        Q: Equivalent<K> + ?Sized,
    {
        let shard = self.shards.get(hash)?;
        self.hit_held::<COUNTED, R>(shard, self.find(shard, hash.short(), key)?, with)
    }

    /// The rest of a hit on an entry whose times need a closer look, whose cost is to be counted, or
    /// that the curve is to hear of.
    #[inline(never)]
    fn hit_held<'e, const COUNTED: bool, R>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
        held: Held<'e, K, V>,
        with: impl FnOnce(&Entry<'_, K, V>, Tick) -> R,
    ) -> Option<R>
    where
        K: Eq,
    {
        let found = self.follow(shard, held, |slot| self.touch(slot));
        let (held, now) = found.inspect_err(|_| self.expect_upkeep()).ok()?;
        if let Some(&cost) = held.slot().cost() {
            self.platform.count_saved(cost);
        }
        if COUNTED && self.config.counts_lookups {
            let nth = held.announcement().hits();
            held.announcement().count_hit();
            self.sample_hit(held.slot());
            // A review has the quiet keys replayed, so hits bring one only to end a rest.
            if is_pulse(nth) && !self.curve.is_sampling() {
                self.pulse();
            }
        }
        Some(with(held.entry(), now))
    }

    /// Counts a hit if lookups are counted. If the curve is to hear of it, does nothing and returns `false`.
    #[inline(always)]
    fn count_at_a_glance(&self, hash: KeyHash, held: &Held<'_, K, V>) -> bool {
        if self.config.counts_lookups {
            let record = held.announcement();
            if self.curve.is_recording()
                && (self.curve.hears(hash.short()) || is_pulse(record.hits()))
            {
                return false;
            }
            record.count_hit();
        }
        true
    }

    /// About the time, if the entry is live and a hit has no deadline to check or to extend, and no cost.
    #[inline(always)]
    fn live_at_a_glance(&self, slot: Slot<'_>) -> Option<Tick> {
        // Each test takes in the cost, so that an entry with none pays nothing for it.
        let shape = slot.header().shape;
        if !shape.has(Shape::DEADLINE | Shape::COST) {
            Some(Tick::ZERO)
        } else if !shape.has(Shape::IDLE | Shape::COST) {
            self.recent_before(slot.deadline()?.get())
        } else {
            None
        }
    }

    /// Counts a hit and extends any idle deadline. Returns the time, or `None` if it has expired.
    #[inline(always)]
    pub(super) fn touch(&self, slot: Slot<'_>) -> Option<Tick> {
        let now = match (slot.deadline(), slot.idle()) {
            (None, _) => Tick::ZERO,
            (Some(deadline), None) => match self.recent_before(deadline.get()) {
                Some(recent) => recent,
                None => self.check(deadline)?,
            },
            (Some(deadline), Some(idle)) => self.touch_idle(deadline, idle, slot.stale_until())?,
        };
        slot.hit();
        Some(now)
    }

    /// A recent time, if that shows `deadline` to be still ahead without reading the clock.
    #[inline(always)]
    fn recent_before(&self, deadline: Tick) -> Option<Tick> {
        let latest = |recent: Tick| recent.0.wrapping_add(MAX_CLOCK_LAG.as_nanos() as u64);
        self.platform.recent().filter(|&recent| latest(recent) < deadline.0)
    }

    /// The time of at most [`MAX_CLOCK_LAG`] ago.
    #[inline(always)]
    pub(super) fn recent_time(&self) -> Tick {
        self.platform.recent().unwrap_or_else(|| self.renew_clock())
    }

    #[inline]
    fn renew_clock(&self) -> Tick {
        self.platform.renew().min(Tick::LATEST)
    }

    /// Reads the clock, and returns the time unless `deadline` has passed.
    #[cold]
    #[inline(never)]
    fn check(&self, deadline: &Deadline) -> Option<Tick> {
        let now = self.renew_clock();
        deadline.check(now).map(|_| now)
    }

    #[inline(never)]
    fn touch_idle(
        &self,
        deadline: &Deadline,
        idle: &Deadline,
        stale_until: Option<&StaleUntil>,
    ) -> Option<Tick> {
        let span = self.config.idle();
        // Until then, the idle deadline is far enough ahead as it is.
        let extend_at = Tick(idle.get().0.saturating_sub(span.0));
        if let Some(recent) = self.recent_before(extend_at.min(deadline.get())) {
            return Some(recent);
        }
        let now = self.renew_clock();
        let expiry = deadline.check(now)?.min(idle.extend(now, span)?);
        if let Some((stale_until, window)) = stale_until.zip(self.config.stale_window) {
            stale_until.raise(expiry.after(window));
        }
        Some(now)
    }

    /// Whether a hit at `now` should start a reload.
    #[inline]
    pub(super) fn is_due(&self, slot: Slot<'_>, now: Tick) -> bool {
        slot.refresh().is_some_and(|refresh| {
            refresh.is_due(now)
                || (refresh.has_lead() && self.is_due_early(refresh, slot.deadline(), now))
        })
    }

    /// XFetch's test: whether -ln(U) reaches the deadline, with U uniform in (0, 1].
    #[inline(never)]
    fn is_due_early(&self, refresh: &Refresh, deadline: Option<&Deadline>, now: Tick) -> bool {
        deadline.and_then(|at| refresh.early_odds(now, at.get())).is_some_and(|leads| {
            let uniform = (f64::from(self.platform.random()) + 1.0) / (f64::from(u32::MAX) + 1.0);
            -libm::log(uniform) >= leads
        })
    }

    /// Counts a hit on `key`'s entry if it has expired and is still kept.
    pub(crate) fn get_stale<Q>(&self, hash: KeyHash, key: &Q) -> Option<Stale<V>>
    where
        K: Eq,
        Q: Equivalent<K> + ?Sized,
        V: Clone,
    {
        let window = self.config.stale_window?;
        let shard = self.shards.get(hash)?;
        let (found, now) = (self.find(shard, hash.short(), key)?, self.read_clock());
        let held = self.follow(shard, found, |slot| slot.expiry(now)).err()?;
        let entry = held.entry();
        let gone = entry.slot.stale_until().map(StaleUntil::get).filter(|&gone| now < gone)?;
        entry.slot.hit();
        // A restored entry may have expired before the clock's origin.
        let since_expiry = Tick(window.0).since(gone.since(now).into());
        let due = entry.slot.refresh().is_some_and(|refresh| refresh.is_open(now));
        Some(Stale { value: V::clone(&entry.value()), since_expiry, due })
    }

    /// Lends `key`'s live value to `with`, and leaves the policy and the idle deadline alone.
    pub(crate) fn peek<Q, R>(&self, hash: KeyHash, key: &Q, with: impl FnOnce(&V) -> R) -> Option<R>
    where
        K: Eq,
        Q: Equivalent<K> + ?Sized,
    {
        let shard = self.shards.get(hash)?;
        let is_live = |slot: Slot<'_>| {
            slot.deadline().is_none()
                || self.recent_before(slot.earlier_deadline()).is_some()
                || slot.is_live(self.renew_clock())
        };
        let found = self.find(shard, hash.short(), key)?;
        let (held, ()) = self.follow(shard, found, |slot| is_live(slot).then_some(())).ok()?;
        Some(with(&held.entry().value()))
    }
}
