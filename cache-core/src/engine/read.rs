//! The hit path.

use core::borrow::Borrow;

use super::Engine;
use super::shard::View;
use crate::expiry::Deadline;
use crate::hash::KeyHash;
use crate::platform::Platform;
use crate::raw::slot::{Entry, Timer};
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
        let view = View::new(self, self.shard(hash));
        let entry = view.find(hash.short(), key)?;
        let now = match entry.slot.timer() {
            Some(timer) => self.touch(timer, entry.slot.idle())?,
            None => Tick::ZERO,
        };
        entry.slot.hit();
        Some(with(entry, now))
    }

    /// The time, unless the entry has expired. Extends its idle deadline.
    #[inline(always)]
    fn touch(&self, timer: &Timer, idle: Option<&Deadline>) -> Option<Tick> {
        let now = self.read_clock();
        timer.deadline.check(now)?;
        if let Some(deadline) = idle {
            deadline.extend(now, self.config.after_access?)?;
        }
        Some(now)
    }

    /// Lends `key`'s live value to `with`, and leaves the policy and the idle deadline alone.
    pub(crate) fn peek<Q, R>(&self, hash: KeyHash, key: &Q, with: impl FnOnce(&V) -> R) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let view = View::new(self, self.shard(hash));
        let entry = view.find(hash.short(), key)?;
        let live = entry.slot.timer().is_none() || entry.slot.is_live(self.read_clock());
        live.then(|| with(entry.value()))
    }
}
