//! The steps from which a front builds its loads.

use alloc::borrow::ToOwned;
use core::borrow::Borrow;
use core::hash::{BuildHasher, Hash};

use super::Cache;
use crate::engine::claims::{Claim, Recalled, Reload, Stale, Ticket};
use crate::platform::Platform;

impl<K, V, P: Platform, S> Cache<K, V, P, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
{
    /// `key`'s value, if it has expired and is [still kept](crate::Config::keep_stale).
    pub fn get_stale<Q>(&self, key: &Q) -> Option<Stale<V>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
        V: Clone,
    {
        self.engine.get_stale(self.hash(key), key)
    }

    /// What the last load of `key` found instead of a value, while that is remembered. Any write to
    /// the key ends it. Ask again with a ticket in hand, since a load may end in between.
    pub fn recall<Q>(&self, key: &Q) -> Option<Recalled>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.engine.recall(self.hash(key), key)
    }

    /// The one step of a coalesced load: gives a hit, a ticket to load, or a flight to wait on.
    ///
    /// ```
    /// use cache_core::{Cache, Claim, Config, DefaultHashBuilder, SpinPlatform, Tick};
    ///
    /// let (config, platform) = (Config::new().max_entries(10), SpinPlatform::new(Tick::default));
    /// let squares = Cache::<u32, u32, _>::new(config, platform, DefaultHashBuilder::with_seed(1))?;
    ///
    /// let Claim::Load(ticket) = squares.claim(&7) else { unreachable!() };
    /// assert!(matches!(squares.claim(&7), Claim::Wait(_)));
    /// ticket.fill(49);
    /// assert!(matches!(squares.claim(&7), Claim::Hit(49)));
    /// # Ok::<(), cache_core::ConfigError>(())
    /// ```
    #[inline]
    pub fn claim<Q>(&self, key: &Q) -> Claim<'_, K, V, P>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        V: Clone,
    {
        self.engine.claim(self.hash(key), key)
    }

    /// A ticket to reload `key`, as after [`Claim::Due`], unless something is loading it already.
    ///
    /// The ticket does not keep the cache alive. It counts as queued until it is
    /// [started](Ticket::start), and a caller that misses meanwhile loads the key itself.
    pub fn claim_refresh(&self, key: K, when: Reload) -> Option<Ticket<'static, K, V, P>> {
        Some(self.engine.claim_refresh(self.hash(&key), key, when)?.detach(&self.engine))
    }
}
