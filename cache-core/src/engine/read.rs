//! The hit path.

use core::borrow::Borrow;

use super::Engine;
use crate::engine::claims::Stale;
use crate::hash::KeyHash;
use crate::platform::Platform;
use crate::raw::payload::Entry;
use crate::raw::slot::{Slot, Timer};
use crate::raw::table::FirstProbe;
use crate::time::StaleUntil;
use crate::time::Tick;

impl<K, V, P: Platform> Engine<K, V, P> {
    /// Counts a hit on `key`'s live entry, and lends it to `with`. The time is that of the hit if
    /// the entry has any time setting.
    #[inline(always)]
    pub(crate) fn hit<Q, R>(
        &self,
        hash: KeyHash,
        key: &Q,
        with: impl FnOnce(Entry<'_, K, V>, Tick) -> R,
    ) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        if let Some(view) = self.quick_view(self.shard(hash)) {
            match view.probe_first(hash.short(), key) {
                FirstProbe::Found(entry) => {
                    let timer = entry.slot.timer();
                    let now = timer.map_or(Some(Tick::ZERO), |timer| self.touch(entry.slot, timer));
                    if let Some(now) = now {
                        entry.slot.hit();
                        return Some(with(entry, now));
                    }
                }
                FirstProbe::Missing => return None,
                FirstProbe::Unsure => {}
            }
        }
        self.hit_thoroughly(hash, key, with)
    }

    /// For a key past the first lane, an entry that looks expired, or a platform that wants a pin.
    #[inline(never)]
    fn hit_thoroughly<Q, R>(
        &self,
        hash: KeyHash,
        key: &Q,
        with: impl FnOnce(Entry<'_, K, V>, Tick) -> R,
    ) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let view = self.view(self.shard(hash));
        let mut entry = view.find(hash.short(), key)?;
        let now = loop {
            let Some(timer) = entry.slot.timer() else { break Tick::ZERO };
            match self.touch(entry.slot, timer) {
                Some(now) => break now,
                None => entry = view.successor(hash.short(), key, entry.slot)?,
            }
        };
        entry.slot.hit();
        Some(with(entry, now))
    }

    /// The time, unless the entry has expired. Extends its idle deadline.
    #[inline(always)]
    fn touch(&self, slot: Slot<'_>, timer: &Timer) -> Option<Tick> {
        let now = self.read_clock();
        let deadline = timer.deadline.check(now)?;
        if let Some(idle) = slot.idle() {
            let expiry = idle.extend(now, self.config.after_access?)?.min(deadline);
            if let Some((linger, span)) = slot.stale_until().zip(self.config.stale_window) {
                linger.raise(expiry.after(span));
            }
        }
        Some(now)
    }

    /// Whether a hit at `now` should start a reload.
    #[inline]
    pub(crate) fn is_due(&self, slot: Slot<'_>, now: Tick) -> bool {
        let Some((refresh, timer)) = slot.refresh().zip(slot.timer()) else { return false };
        refresh.is_due(now)
            || refresh
                .early_odds(now, timer.deadline.get())
                .is_some_and(|leads| self.draw_reaches(leads))
    }

    /// XFetch's test: whether -ln(U) is at least `leads`, with U uniform in (0, 1].
    #[cold]
    fn draw_reaches(&self, leads: f64) -> bool {
        let uniform = (f64::from(self.platform.random()) + 1.0) / (f64::from(u32::MAX) + 1.0);
        -libm::log(uniform) >= leads
    }

    /// Counts a hit on `key`'s entry if it has expired and is still kept.
    pub(crate) fn get_stale<Q>(&self, hash: KeyHash, key: &Q) -> Option<Stale<V>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
        V: Clone,
    {
        let window = self.config.stale_window?;
        let view = self.view(self.shard(hash));
        let (mut entry, now) = (view.find(hash.short(), key)?, self.read_clock());
        loop {
            if entry.slot.is_live(now) {
                return None;
            }
            let Some(next) = view.successor(hash.short(), key, entry.slot) else { break };
            entry = next;
        }
        let gone = entry.slot.stale_until().map(StaleUntil::get).filter(|&gone| now < gone)?;
        entry.slot.hit();
        let expiry = Tick(gone.0.saturating_sub(window.0));
        let due = entry.slot.refresh().is_some_and(|refresh| refresh.is_open(now));
        Some(Stale { value: V::clone(&entry.value()), since_expiry: now.since(expiry), due })
    }

    /// Lends `key`'s live value to `with`, and leaves the policy and the idle deadline alone.
    pub(crate) fn peek<Q, R>(&self, hash: KeyHash, key: &Q, with: impl FnOnce(&V) -> R) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let view = self.view(self.shard(hash));
        let mut entry = view.find(hash.short(), key)?;
        while entry.slot.timer().is_some() && !entry.slot.is_live(self.read_clock()) {
            entry = view.successor(hash.short(), key, entry.slot)?;
        }
        Some(with(&entry.value()))
    }
}
