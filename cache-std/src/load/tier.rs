//! What a cache knows of a tier that it shares with other processes.

#![cfg_attr(not(feature = "redis"), allow(dead_code, reason = "Redis is the only tier"))]

use std::hash::{Hash, Hasher};
use std::pin::Pin;
use std::time::Duration;

use cache_core::Equivalent;

use super::Ticket;
use super::call::Keep;
use super::local::LocalCache;
use crate::error::FleetError;
use crate::platform::clock::TimeSource;

/// Marks a loading cache that was not built with `fleet` after its loader.
#[derive(Debug)]
pub enum NoFleet {}

pub(crate) type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// The cache that a tier is made for.
pub(crate) struct TierContext<K, V> {
    pub(crate) local: LocalCache<K, V>,
    pub(crate) time: TimeSource,
    pub(crate) ttl: Duration,
    pub(crate) stale_if_error: Option<Duration>,
}

pub(crate) trait Tier<K, V>: Send + Sync {
    /// Starts to hear invalidations, unless this process has. The child of a `fork` must.
    fn join(&self);

    fn visit(&self, request: TierRequest) -> Box<dyn Visit<K, V> + '_>;

    /// The value that the tier has for each of `keys`, with its expiry by the cache's clock. It waits
    /// for the first attempt to connect.
    #[cfg_attr(not(feature = "snapshot"), allow(dead_code, reason = "only a restore reads"))]
    fn read<'a>(&'a self, keys: Vec<&'a K>) -> Boxed<'a, Vec<Option<(V, Duration)>>>;

    /// Queues an invalidation for the tier and the other processes. No later visit finds what it covers,
    /// so the caller must make it here afterwards, and not before.
    fn announce(&self, invalidation: Invalidation<'_, K>);

    /// Ends when the tier has all that was announced before this call, or is found to be away.
    fn confirmed(&self) -> Boxed<'static, Result<(), FleetError>>;

    fn check(&self) -> Boxed<'static, Result<(), FleetError>>;

    /// Gives up all leases, and is [confirmed](Self::confirmed) with some patience.
    fn close(&self) -> Boxed<'static, Result<(), FleetError>>;

    /// For how long this process has been sure to hear every invalidation.
    fn heard_for(&self) -> Duration;
}

pub(crate) enum Invalidation<'a, K> {
    Key(&'a K),
    Query(Query<'a, K>),
    Tag(&'a str),
    All,
}

/// Something that hashes and compares as a key does, with its type erased.
pub(crate) struct Query<'a, K> {
    pub(crate) hash: &'a dyn Fn(&mut dyn Hasher),
    pub(crate) matches: &'a dyn Fn(&K) -> bool,
}

impl<K> Hash for Query<'_, K> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.hash)(hasher);
    }
}

impl<K> Equivalent<K> for Query<'_, K> {
    fn equivalent(&self, key: &K) -> bool {
        (self.matches)(key)
    }
}

/// What a load needs of the tier.
#[derive(Clone, Copy)]
pub(crate) struct TierRequest {
    /// A reload has no use for a value that is older than its own.
    pub(crate) younger_than: Option<Duration>,
    /// Whether the caller can report that its key does not exist.
    pub(crate) takes_absence: bool,
    pub(crate) leasing: Leasing,
}

impl TierRequest {
    pub(crate) const MISS: Self =
        Self { younger_than: None, takes_absence: true, leasing: Leasing::Wait };
}

/// How a load gets the right to share what it finds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Leasing {
    /// It waits for any other process that is loading the key.
    Wait,
    /// It waits for nobody, since their results may be private.
    IfFree,
    /// It only reads.
    None,
}

pub(crate) enum Reply<V> {
    Found(Option<V>),
    /// The origin must be asked.
    Missing,
    /// The tier must be asked again.
    Again,
}

/// One load's dealings with the tier. Each of its keys is known by a place of the caller's choice.
/// Dropping it releases its leases.
pub(crate) trait Visit<K, V>: Send {
    /// A reply for each of `tickets`. From the second time on, it pauses first.
    fn ask<'a>(
        &'a mut self,
        tickets: Vec<(usize, &'a Ticket<'a, K, V>)>,
    ) -> Boxed<'a, Vec<Reply<V>>>;

    /// Offers the tier what the origin has `found`, and releases every lease.
    fn share<'a>(
        &'a mut self,
        found: Vec<(usize, &'a Ticket<'a, K, V>, Option<&'a V>)>,
    ) -> Boxed<'a, ()>;

    /// Ends `ticket`, with a copy that lives no longer than it can be trusted.
    fn end(
        &self,
        place: usize,
        ticket: Ticket<'_, K, V>,
        value: Option<V>,
        keep: Keep,
    ) -> Option<V>;
}
