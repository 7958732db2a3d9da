//! The engine: shards under one budget.
//!
//! A read announces its entry and takes no lock ([`read`]). A write runs in three phases ([`commit`]).
//! User code that prepares the entry runs first. Then a [`Writer`] changes one shard under its
//! lock, where only key comparisons are user code, and they come before any change. Last, with the
//! lock released, it pays for what it put over the budget ([`evict`]), reports removals and drops
//! values ([`cleanup`]). Only the end of a sweep holds two shard locks ([`invalidate`]).
//!
//! In a cache of bytes, a write first sees to its memory ([`bytes`]).

mod budget;
mod bytes;
pub(crate) mod claims;
mod cleanup;
mod collect;
mod commit;
mod control;
mod cost;
mod counters;
pub(crate) mod curve;
mod evict;
mod inspect;
mod invalidate;
mod maintain;
mod misses;
mod read;
mod reclaim;
mod retime;
mod scan;
mod shard;
mod shards;
mod shrink;
pub(crate) mod snapshot;
mod tags;
mod tidy;
mod writer;

use alloc::boxed::Box;
use core::mem::take;

use crossbeam_utils::CachePadded;

use self::cleanup::Backlog;
pub(crate) use self::commit::Own;
use self::curve::Curve;
pub use self::scan::Iter;
use self::shard::Shard;
use self::shards::Shards;
pub(crate) use self::tags::Tag;
use self::tidy::Tidier;
use self::writer::Writer;
use crate::config::{Config, ConfigError};
use crate::engine::budget::Budget;
use crate::engine::bytes::ByteHeap;
use crate::engine::reclaim::{Pins, Readers};
use crate::hash::KeyHash;
use crate::platform::Platform;
use crate::policy::{Order, Policy, Turn};
use crate::raw::arena::Tenancy;
use crate::raw::blob::is_bytes;
use crate::raw::lock::Lock;
use crate::raw::memory::Source;
use crate::raw::slab::{Paging, Slab};
use crate::raw::slot::Draft;
use crate::sync::{AtomicU8, AtomicU64, Ordering};
use crate::time::Tick;

/// Reasons for a write to do more than copy the usual draft.
#[derive(Clone, Copy)]
struct Needs(u8);

impl Needs {
    /// Some entry has had a time setting. Until then, the clock is left alone.
    const CLOCK: Self = Self(1);
    /// Entries are weighed, have rules, or have been pinned.
    const CHECKS: Self = Self(2);

    fn of<K, V>(config: &Config<K, V>) -> Self {
        let checks = config.has_rules() || config.weigher.is_some() || is_bytes::<K, V>();
        Self(u8::from(config.is_timed()) * Self::CLOCK.0 + u8::from(checks) * Self::CHECKS.0)
    }
}

pub(crate) struct Engine<K, V, P: Platform> {
    pub(crate) platform: P,
    shards: Shards<K, V, P::Lock>,
    pub(crate) config: Config<K, V>,
    heap: Option<ByteHeap<P::Lock>>,
    pub(crate) budget: Budget<P::Lock>,
    /// What writes must see to before they lock, as [`Needs`]. Bits are only ever set.
    needs: AtomicU8,
    /// That of an entry with the cache's own lifetime, at time zero.
    usual_draft: Draft,
    /// Whether each write must work out its own draft.
    has_rules: core::sync::atomic::AtomicBool,
    has_unequal_entries: bool,
    /// Whether entries are alike and go by frequency, so that much of the policy compiles away.
    has_plain_policy: bool,
    /// Whether writes are counted, reported or sampled.
    is_observed: bool,
    backlog: Lock<P::Lock, Backlog>,
    /// Whether that is being drained. It is only a hint, and so not part of any loom model.
    has_backlog: core::sync::atomic::AtomicBool,
    readers: Readers<P::Lock>,
    pins: Pins,
    tidier: Tidier,
    curve: Curve,
    /// No shard has a timer due before this.
    next_expiry: CachePadded<AtomicU64>,
}

impl<K, V, P: Platform> Engine<K, V, P> {
    pub(crate) fn new(
        mut config: Config<K, V>,
        platform: P,
        seed: u64,
    ) -> Result<Self, ConfigError> {
        let heap =
            is_bytes::<K, V>().then(|| ByteHeap::new(take(&mut config.bytes))).transpose()?;
        let bytes = heap.as_ref().map(|heap| (heap.arena.limit() as u64, heap.most_shards()));
        let (budget, shards) = config.check(bytes, platform.parallelism())?;
        let (mut paging, mut pages) = (Paging::Doubling, config.source.clone());
        if let Some(heap) = &heap {
            (paging, pages) = (heap.paging(), heap.arena.source(Tenancy::Movable));
            config.source = heap.arena.source(Tenancy::Fixed);
        }
        let has_unequal_entries =
            is_bytes::<K, V>() || config.weigher.is_some() || config.cost.is_some();
        let order = match (config.by_recency, has_unequal_entries) {
            (true, _) => Order::Recency(Turn::default()),
            (false, true) => Order::Worth,
            (false, false) => Order::Frequency,
        };
        let (share, records, page_limit) =
            (budget / shards as u64, config.source.clone(), config.page_limit);
        let blueprint = move |index, share| {
            let slab = Slab::new(paging, &pages, &records).with_page_limit(page_limit);
            (Policy::new(order, share, seed ^ index as u64, &records), slab)
        };
        let shards = Shards::new(shards, share, Box::new(blueprint));
        // With memory of its own, a cache must not come to need the global heap for an insert.
        if shards.len() == 1 || !matches!(config.source, Source::Global) || cfg!(loom) {
            shards.build_all();
        }
        let records_curve = P::COUNTS_LOOKUPS && config.records_curve;
        Ok(Self {
            shards,
            needs: AtomicU8::new(Needs::of(&config).0),
            usual_draft: config.draft(config.lifetime),
            has_rules: config.has_rules().into(),
            has_unequal_entries,
            has_plain_policy: matches!(order, Order::Frequency),
            is_observed: config.counts_writes || config.listener.is_some() || records_curve,
            backlog: Lock::new(None),
            has_backlog: false.into(),
            platform,
            config,
            heap,
            budget: Budget::new(budget),
            readers: Readers::default(),
            pins: Pins::default(),
            tidier: Tidier::default(),
            curve: if records_curve { Curve::recording() } else { Curve::default() },
            next_expiry: CachePadded::new(AtomicU64::new(Tick::NEVER.0)),
        })
    }

    /// The shard of `hash`, for a write.
    #[inline(always)]
    fn shard(&self, hash: KeyHash) -> &Shard<K, V, P::Lock> {
        self.shards.of(hash)
    }

    #[inline]
    fn read_clock(&self) -> Tick {
        self.platform.now().min(Tick::LATEST)
    }

    #[inline]
    fn is_timed(&self) -> bool {
        self.needs.load(Ordering::Relaxed) & Needs::CLOCK.0 != 0
    }

    #[inline(always)]
    fn has_nothing_to_prepare(&self) -> bool {
        self.needs.load(Ordering::Relaxed) == 0
    }

    /// The time for a write, which stands still in a cache where nothing depends on it.
    #[inline]
    pub(crate) fn now(&self) -> Tick {
        if self.is_timed() { self.read_clock() } else { Tick::ZERO }
    }

    /// Has writes see to `need` from now on.
    fn enable(&self, need: Needs) {
        if self.needs.load(Ordering::Relaxed) & need.0 == 0 {
            self.needs.fetch_or(need.0, Ordering::Relaxed);
        }
    }

    pub(crate) fn absences_per_shard(&self) -> usize {
        let limit = self.config.absence_limit().div_ceil(self.shards.len() as u64);
        usize::try_from(limit).unwrap_or(usize::MAX)
    }

    fn share(&self) -> u64 {
        self.budget.max() / self.shards.len() as u64
    }

    #[inline]
    fn is_weighted(&self) -> bool {
        is_bytes::<K, V>() || self.config.weigher.is_some()
    }

    /// Whether entries differ in weight or in cost.
    #[inline]
    fn has_unequal_entries(&self) -> bool {
        is_bytes::<K, V>() || self.has_unequal_entries
    }

    /// `None`, as a constant, unless the cache keeps bytes.
    #[inline(always)]
    fn heap(&self) -> Option<&ByteHeap<P::Lock>> {
        self.heap.as_ref().filter(|_| is_bytes::<K, V>())
    }

    pub(crate) fn capacity(&self) -> u64 {
        self.heap().map_or(self.budget.max(), |heap| heap.arena.limit() as u64)
    }
}

impl<K, V, P: Platform> Drop for Engine<K, V, P> {
    fn drop(&mut self) {
        self.finish_tidying();
    }
}
