//! Makes entries that are only fallbacks, for a cache whose values come from a shared tier.

use core::time::Duration;

use super::Scope;
use super::ticket::Ticket;
use crate::engine::commit::{Precondition, Write};
use crate::engine::invalidate::Sweep;
use crate::engine::tags::Tags;
use crate::engine::{Engine, Writer};
use crate::platform::Platform;
use crate::raw::table::Position;
use crate::time::{Lifetime, Provenance, Tick};

/// Stores beside a load that goes on, unless the key has an entry, or a write came since its claim.
struct Beside<'a, 'c, K, V, P: Platform>(&'a Ticket<'c, K, V, P>, K);

impl<K: Eq, V, P: Platform> Precondition<K, V, P> for Beside<'_, '_, K, V, P> {
    type Rest = ();

    fn key(&self) -> &K {
        &self.1
    }

    fn holds(
        &mut self,
        writer: &mut Writer<'_, K, V, P>,
        old: Option<Position>,
        write: &mut Write,
    ) -> bool {
        old.is_none()
            && writer.state.claims.status(write.draft.hash, self.0.id, &write.tags).is_valid()
    }

    fn end(self, _: &mut Writer<'_, K, V, P>) -> (K, ()) {
        (self.1, ())
    }
}

impl<K: Eq, V, P: Platform> Ticket<'_, K, V, P> {
    /// Gives the key an entry that expired at `expiry`, which must be past and after time zero.
    pub(crate) fn store_expired(&self, value: V, expiry: Tick)
    where
        K: Clone,
    {
        let Some(engine) = self.engine() else { return };
        let mut write =
            engine.prepared(self.hash(), self.key(), &value, Lifetime::from(Duration::MAX));
        // As if it had been written in the last moment of its life.
        write.draft.written = Tick(expiry.0.saturating_sub(1));
        write.draft.expire_at(expiry);
        write.draft.provenance = Provenance::Origin;
        _ = engine.commit(
            engine.shard(write.hash),
            &mut write,
            Beside(self, self.key().clone()),
            value,
        );
    }

    /// Whether nothing has revoked the load so far, if it finds `value`.
    pub(crate) fn is_valid(&self, value: Option<&V>) -> bool {
        let Some(engine) = self.engine() else { return false };
        let tags = value.map_or_else(Tags::default, |value| engine.derive_tags(self.key(), value));
        engine
            .shard(self.hash())
            .lock()
            .claims
            .status(self.hash().short(), self.id, &tags)
            .is_valid()
    }
}

impl<K, V, P: Platform> Engine<K, V, P> {
    /// [`Self::invalidate_all`], but an entry that has a stale window only expires.
    pub(crate) fn expire_now(&self) {
        let _sweep = Sweep::begin(self, Scope::All);
        self.for_each_position(
            || self.read_clock(),
            |_| (),
            |writer, position| writer.expire_at(position),
        );
        self.clear_curve();
    }
}

impl<K, V, P: Platform> Writer<'_, K, V, P> {
    fn expire_at(&mut self, position: Position) {
        let (now, state) = (self.now, &mut *self.state);
        let slot = state.slab.slots().get(position.handle);
        let times = slot.deadline().zip(slot.stale_until()).zip(self.engine.config.stale_window);
        let Some(((deadline, stale_until), window)) = times else {
            self.invalidate_at(position);
            return;
        };
        state.claims.revoke_hash(slot.header().hash);
        // Dead, so that a reader with an older reading of the clock finds it expired too.
        deadline.update(now, |_| Tick::ZERO);
        stale_until.set(stale_until.get().min(now.after(window)));
        state.timers.lower(position.bucket(), slot.removal_time());
    }
}
