//! Looks at a cache without changing what it keeps, or its statistics.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};

use cache_core::{EntryInfo, Memory};

use super::Cache;
use crate::monitor::{self, Stats};

impl<K, V, S> Cache<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
{
    /// Whether `key` has a live value. Like [`peek`](Self::peek), this is not a hit.
    pub fn contains_key<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.core.peek_with(key, |_| ()).is_some()
    }

    /// Like [`get`](Self::get), but it does nothing to keep the entry: the policy does not count it,
    /// and its idle time runs on.
    pub fn peek<Q>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
        V: Clone,
    {
        self.core.peek_with(key, V::clone)
    }

    /// The age, weight and remaining life of `key`'s live entry.
    ///
    /// ```
    /// use std::time::Duration;
    /// use cache_std::{Cache, ManualClock};
    ///
    /// let clock = ManualClock::new();
    /// let cache = Cache::builder().max_entries(100).clock(clock.clone()).build()?;
    /// cache.insert_for("a", 1, Duration::from_secs(60));
    /// clock.advance(Duration::from_secs(15));
    ///
    /// let info = cache.entry_info("a").unwrap();
    /// assert_eq!(info.age, Some(Duration::from_secs(15)));
    /// assert_eq!(info.expires_in, Some(Duration::from_secs(45)));
    /// assert_eq!(cache.peek("a"), Some(1));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn entry_info<Q>(&self, key: &Q) -> Option<EntryInfo>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.core.entry_info(key)
    }

    /// Copies of the live entries, in no order.
    ///
    /// Writers may go on meanwhile, this thread too. A key that is in the cache throughout comes
    /// exactly once, with a value that it had during the iteration, and no key comes twice. The
    /// iterator holds nothing up between items.
    ///
    /// ```
    /// let cache = cache_std::Cache::new(100);
    /// (1..=3).for_each(|key| _ = cache.insert(key, key * 10));
    /// assert_eq!(cache.iter().map(|(_, value)| value).sum::<u32>(), 60);
    /// ```
    pub fn iter(&self) -> impl Iterator<Item = (K, V)> + Send + use<'_, K, V, S>
    where
        K: Clone,
        V: Clone,
    {
        self.core.iter()
    }

    /// Up to `count` keys, the most often wanted first. It visits every entry.
    ///
    /// The order is the policy's own estimate, which is coarse: it tells hot keys from cold ones,
    /// but not two very hot ones apart. It suits saving keys for the next process to load afresh. To save
    /// the values too, use `save`, of the `snapshot` feature.
    ///
    /// ```
    /// let cache = cache_std::Cache::new(100);
    /// (0..50).for_each(|key| _ = cache.insert(key, ()));
    /// (0..10).for_each(|_| _ = cache.get(&7));
    /// assert_eq!(cache.hottest(1), [7]);
    /// ```
    pub fn hottest(&self, count: usize) -> Vec<K>
    where
        K: Clone,
    {
        self.core.hottest(count)
    }
}

impl<K, V, S> Cache<K, V, S> {
    /// The number of entries, counting expired ones that have not been removed yet.
    pub fn len(&self) -> usize {
        self.core.len()
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.core.is_empty()
    }

    /// The sum of the entries' weights. Without a weigher, each weighs one.
    pub fn weight(&self) -> u64 {
        self.core.weight()
    }

    /// The most entries, or the most weight, that the cache may hold.
    pub fn capacity(&self) -> u64 {
        self.core.capacity()
    }

    /// The bytes that the cache holds. This visits every page.
    pub fn memory(&self) -> Memory {
        self.core.memory()
    }

    /// The statistics so far, or `None` without [`record_stats`](crate::Builder::record_stats).
    ///
    /// ```
    /// let cache = cache_std::Cache::<i32, _>::builder().max_entries(100).record_stats().build()?;
    /// cache.get_or_insert_with(&1, || "one");
    /// let before = cache.stats().unwrap();
    /// cache.get(&1);
    ///
    /// let since = cache.stats().unwrap() - before;
    /// assert_eq!((since.hits, since.misses, since.loads), (1, 0, 0));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn stats(&self) -> Option<Stats> {
        let platform = self.core.platform();
        monitor::snapshot(&self.core, &platform.monitor, platform.tallies()?)
    }

    /// The part of its recent lookups, from 0 to 1, that this cache would have hit with another
    /// [`capacity`](Self::capacity), from a quarter to eight times its own.
    ///
    /// `None` outside that range, without [`record_curve`](crate::Builder::record_curve), and until it
    /// has seen enough: about six lookups for each entry, and at least 1,024.
    ///
    /// ```
    /// let cache = cache_std::Cache::<i32, ()>::builder().max_entries(100).record_curve().build()?;
    /// assert_eq!(cache.hit_ratio_at(200), None);
    /// for request in 0..10_000 {
    ///     cache.get_or_insert_with(&(request % 190), || ());
    /// }
    /// assert!(cache.hit_ratio_at(100).unwrap() < 0.6);
    /// assert!(cache.hit_ratio_at(200).unwrap() > 0.9);
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn hit_ratio_at(&self, capacity: u64) -> Option<f64> {
        self.core.hit_ratio_at(capacity)
    }

    /// Hands the [statistics](Self::stats) and the [curve](Self::hit_ratio_at), if there are any, to the `metrics` recorder, with the
    /// cache's [name](crate::Builder::name) as the label `cache`.
    ///
    /// Call it before each scrape, unless there is a
    /// [maintenance thread](crate::Builder::maintenance_interval), which calls it each round. Load
    /// and wait times reach the recorder as they happen.
    ///
    /// ```
    /// let prometheus = metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder()?;
    /// let cache = cache_std::Cache::<u32, u32>::builder()
    ///     .max_entries(100)
    ///     .name("products")
    ///     .record_stats()
    ///     .build()?;
    /// cache.get(&1);
    ///
    /// cache.report_metrics();
    /// assert!(prometheus.render().contains(r#"cache_misses_total{cache="products"} 1"#));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[cfg(feature = "metrics")]
    pub fn report_metrics(&self) {
        if let Some(stats) = self.stats() {
            monitor::export::report(&self.core.platform().monitor.name, &stats);
        }
        if self.core.records_curve() {
            let name = &self.core.platform().monitor.name;
            monitor::export::report_curve(name, self.capacity(), |at| self.hit_ratio_at(at));
        }
    }
}
