//! The settings that decide which entries stay, and that show how many should.

use super::Builder;

impl<K, V, S, L> Builder<K, V, S, L> {
    /// Keeps the entries that save the most cost for the room that they take. `rule` says what a miss
    /// of an entry would cost, in any unit, and runs once as the entry is written.
    ///
    /// With [`max_weight`](Self::max_weight), a constant cost gives the most hits, and the weight as
    /// the cost gives the most bytes hit. The default lies between the two.
    ///
    /// ```
    /// struct Report { bytes: u64, rows_scanned: u64 }
    ///
    /// let reports = cache_std::Cache::<u64, Report>::builder()
    ///     .max_weight(64 << 20, |_, report| report.bytes)
    ///     .cost(|_, report| report.rows_scanned)
    ///     .build()?;
    /// reports.insert(1, Report { bytes: 2_000, rows_scanned: 5_000_000 });
    /// assert_eq!(reports.entry_info(&1).unwrap().cost, Some(5_000_000));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn cost(self, rule: impl Fn(&K, &V) -> u64 + Send + Sync + 'static) -> Self {
        Self { config: self.config.cost(rule), ..self }
    }

    /// [`cost`](Self::cost) with no rule to write: an entry costs the nanoseconds that its load took,
    /// by a loader or a closure. A value that is inserted takes the cost of the one it replaces, or
    /// else that of a typical load.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let clock = cache_std::ManualClock::new();
    /// let builder = cache_std::Cache::<i32, ()>::builder().max_entries(100).clock(clock.clone());
    /// let answers = builder.cost_by_load_time().build()?;
    /// answers.get_or_insert_with(&1, || clock.advance(Duration::from_millis(3)));
    /// assert_eq!(answers.entry_info(&1).unwrap().cost, Some(3_000_000));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn cost_by_load_time(self) -> Self {
        Self { config: self.config.cost_by_load_time(), ..self }
    }

    /// Admits every new key, and evicts about the least recently used, whatever its frequency or
    /// weight. It cannot be set with a cost.
    ///
    /// By default a cache learns when recency pays, and loses some new keys while it does. This is
    /// for keys that must not be lost meanwhile, such as tokens. It does not resist scans or loops.
    ///
    /// ```
    /// let tokens = cache_std::Cache::builder().max_entries(100).evict_by_recency().build()?;
    /// (0..1_000).for_each(|id| _ = tokens.insert(id, ()));
    /// assert!((900..1_000).all(|id| tokens.contains_key(&id)));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn evict_by_recency(self) -> Self {
        Self { config: self.config.evict_by_recency(), ..self }
    }

    /// Replays a sample of the keys on six tiny copies of the cache, so that
    /// [`hit_ratio_at`](crate::Cache::hit_ratio_at) can tell what other capacities would hit.
    ///
    /// Its memory does not grow with the cache, and its work is kept to a small part of the cache's own.
    pub fn record_curve(mut self) -> Self {
        self.common.curve = true;
        self
    }
}
