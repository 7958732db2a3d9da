//! The same caches with the settings that services turn on. Any TTL that they have is [`TTL`].
//!
//! quick_cache has no expiry, so beside a TTL it stores an `Instant` with each value and checks it,
//! as its users must. It goes without statistics and a listener, and moka without statistics.

use std::convert::Infallible;
use std::hint::black_box;
use std::time::{Duration, Instant};

use cache_std::LoadingCache;

use super::{Contender, Moka, Ours};

/// Long enough that nothing expires: the cost measured is that of keeping and checking deadlines.
pub const TTL: Duration = Duration::from_secs(3600);
/// Likewise, nothing is ever due for a refresh.
pub const REFRESH: Duration = Duration::from_secs(1800);
/// The mean of [`weight`].
pub const MEAN_WEIGHT: u64 = 100;

/// Varies a little, so that updates change weights, and an insert does not always evict just one.
#[inline]
pub fn weight(value: u64) -> u64 {
    MEAN_WEIGHT - 4 + value % 9
}

/// With a TTL, statistics and a listener.
pub struct Configured<C>(C);

/// With a TTL, refresh and statistics. Its `get` loads on a miss.
pub struct Loading<C>(C);

/// Bounded by [`weight`], with room for about as many entries as its capacity.
pub struct Weighted<C>(C);

pub type OursWithLoader = LoadingCache<u64, u64, Infallible>;
/// Each value has its deadline beside it.
pub type TimedQuickCache = quick_cache::sync::Cache<u64, (u64, Instant)>;
pub type WeighingQuickCache = quick_cache::sync::Cache<u64, u64, ByValue>;

#[derive(Clone)]
pub struct ByValue;

impl quick_cache::Weighter<u64, u64> for ByValue {
    #[inline]
    fn weight(&self, _key: &u64, value: &u64) -> u64 {
        weight(*value)
    }
}

/// The calls of a contender that differs from the one inside it only in how it is built.
macro_rules! same_calls {
    () => {
        #[inline]
        fn get(&self, key: u64) -> Option<u64> {
            Contender::get(&self.0, key)
        }

        #[inline]
        fn insert(&self, key: u64, value: u64) {
            Contender::insert(&self.0, key, value);
        }

        fn settle(&self) {
            self.0.settle();
        }
    };
}

impl Contender for Configured<Ours> {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        let builder = Ours::builder().max_entries(capacity).expire_after_write(TTL);
        let builder = builder.record_stats().on_removal(|key, _, _| _ = black_box(key));
        Self(builder.build().expect("the settings are valid"))
    }

    same_calls!();
}

impl Contender for Configured<Moka> {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        let builder = Moka::builder().max_capacity(capacity).time_to_live(TTL);
        Self(builder.eviction_listener(|key, _, _| _ = black_box(key)).build())
    }

    same_calls!();
}

impl Contender for TimedQuickCache {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        Self::new(capacity as usize)
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        let (value, deadline) = self.get(&key)?;
        (Instant::now() < deadline).then_some(value)
    }

    #[inline]
    fn insert(&self, key: u64, value: u64) {
        self.insert(key, (value, Instant::now() + TTL));
    }
}

impl Contender for Loading<OursWithLoader> {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        let builder = Ours::builder().max_entries(capacity).expire_after_write(TTL);
        let builder = builder.record_stats().loader(|key: &u64| Ok(Some(*key)));
        Self(builder.refresh_after_write(REFRESH).build().expect("the settings are valid"))
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        self.0.load(&key).ok()?
    }

    fn insert(&self, key: u64, value: u64) {
        self.0.insert(key, value);
    }
}

impl Contender for Loading<TimedQuickCache> {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        Self(Contender::build(capacity, None))
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        let load = || Ok::<_, Infallible>((key, Instant::now() + TTL));
        loop {
            let Ok((value, deadline)) = self.0.get_or_insert_with(&key, load);
            if Instant::now() < deadline {
                return Some(value);
            }
            self.0.remove(&key);
        }
    }

    fn insert(&self, key: u64, value: u64) {
        Contender::insert(&self.0, key, value);
    }
}

impl Contender for Loading<Moka> {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        Self(Moka::build(capacity, Some(TTL)))
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        self.0.try_get_with(key, || Ok::<_, Infallible>(key)).ok()
    }

    fn insert(&self, key: u64, value: u64) {
        self.0.insert(key, value);
    }

    fn settle(&self) {
        self.0.settle();
    }
}

impl Contender for Weighted<Ours> {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        let builder = Ours::builder().max_weight(capacity * MEAN_WEIGHT, |_, value| weight(*value));
        Self(builder.build().expect("the settings are valid"))
    }

    same_calls!();
}

impl Contender for Weighted<Moka> {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        let builder = Moka::builder().max_capacity(capacity * MEAN_WEIGHT);
        Self(builder.weigher(|_, value| weight(*value) as u32).build())
    }

    same_calls!();
}

impl Contender for WeighingQuickCache {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        Self::with_weighter(capacity as usize, capacity * MEAN_WEIGHT, ByValue)
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        self.get(&key)
    }

    #[inline]
    fn insert(&self, key: u64, value: u64) {
        self.insert(key, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peer_checks_the_deadline_that_it_stores() {
        let peer = Loading::<TimedQuickCache>::build(100, None);
        peer.0.insert(1, (7, Instant::now()));
        assert_eq!(Contender::get(&peer.0, 1), None);
        assert_eq!(peer.get(1), Some(1), "the expired value is loaded again");
        assert_eq!(Contender::get(&peer.0, 1), Some(1));
    }

    #[test]
    fn all_weigh_alike() {
        fn filled<C: Contender>() -> C {
            let cache = C::build(1_000, None);
            (0..9).for_each(|key| cache.insert(key, key));
            cache.settle();
            cache
        }
        let weights = [
            filled::<Weighted<Ours>>().0.weight(),
            filled::<Weighted<Moka>>().0.weighted_size(),
            filled::<WeighingQuickCache>().weight(),
        ];
        assert_eq!(weights, [9 * MEAN_WEIGHT; 3]);
    }
}
