//! Fills a cache from a list of keys, a few batches at a time.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Mutex;

use cache_core::ConfigError;

use super::Core;
use super::driver::Driver;
use super::settings::LoadSettings;
use crate::error::{LoadError, at_least_one};
use crate::sync::unpoisoned;

const MAX_CONCURRENCY: usize = 1024;

/// How to [warm a cache up](crate::LoadingCache::warm_up).
#[must_use]
pub struct WarmUp<'a> {
    batch_size: usize,
    concurrency: usize,
    on_progress: Box<dyn FnMut(WarmUpProgress) + Send + 'a>,
}

impl<'a> WarmUp<'a> {
    /// Batches of 100 keys, two at a time.
    pub fn new() -> Self {
        Self { batch_size: 100, concurrency: 2, on_progress: Box::new(|_| ()) }
    }

    /// The keys in one call of the loader's `load_many`. A loader without one gets them in turn.
    pub fn batch_size(self, keys: usize) -> Self {
        Self { batch_size: keys, ..self }
    }

    /// The most batches in progress at once, up to 1,024. The cache's load limit caps it.
    pub fn concurrency(self, batches: usize) -> Self {
        Self { concurrency: batches, ..self }
    }

    /// Tells `on_progress` the totals after each batch.
    pub fn on_progress(self, on_progress: impl FnMut(WarmUpProgress) + Send + 'a) -> Self {
        Self { on_progress: Box::new(on_progress), ..self }
    }
}

impl Default for WarmUp<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for WarmUp<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WarmUp")
            .field("batch_size", &self.batch_size)
            .field("concurrency", &self.concurrency)
            .finish_non_exhaustive()
    }
}

/// The keys that a warm-up has dealt with so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WarmUpProgress {
    /// Keys that have a value, whether it was loaded or was there already.
    pub loaded: usize,
    /// Keys that do not exist.
    pub absent: usize,
    /// Keys whose load failed.
    pub failed: usize,
}

/// What came of a warm-up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WarmUpReport<K, E> {
    /// Keys that have a value, whether it was loaded or was there already.
    pub loaded: usize,
    /// Keys that do not exist.
    pub absent: usize,
    /// Keys whose load failed, in no order, each with its error.
    pub failed: Vec<(K, LoadError<E>)>,
}

/// One warm-up, which its workers share.
pub(crate) struct WarmUpRun<'a, I, K, E> {
    pub(crate) workers: usize,
    batch_size: usize,
    keys: Mutex<I>,
    state: Mutex<(WarmUpReport<K, E>, WarmUp<'a>)>,
}

impl<'a, I, K, E> WarmUpRun<'a, I, K, E>
where
    I: Iterator<Item = K>,
    K: Hash + Eq + Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    pub(crate) fn new(
        keys: I,
        plan: WarmUp<'a>,
        settings: &LoadSettings<K>,
    ) -> Result<Self, ConfigError> {
        at_least_one("batch_size", plan.batch_size)?;
        if !(1..=MAX_CONCURRENCY).contains(&plan.concurrency) {
            return Err(ConfigError::new("concurrency", "must be from 1 to 1,024"));
        }
        let report = WarmUpReport { loaded: 0, absent: 0, failed: Vec::new() };
        // More would only fill the queue, and have the rest turned away.
        let workers = plan.concurrency.min(settings.limit().unwrap_or(usize::MAX));
        let batch_size = plan.batch_size;
        Ok(Self { workers, batch_size, keys: Mutex::new(keys), state: Mutex::new((report, plan)) })
    }

    pub(crate) async fn work<V, S>(&self, driver: &Driver<K, V, E>, core: &Core<K, V, S>)
    where
        V: Clone + Send + Sync + 'static,
        S: BuildHasher,
    {
        loop {
            let batch: Vec<K> =
                unpoisoned(self.keys.lock()).by_ref().take(self.batch_size).collect();
            if batch.is_empty() {
                return;
            }
            let answers = driver.warm(core, &batch).await;
            let (report, plan) = &mut *unpoisoned(self.state.lock());
            for (key, answer) in batch.into_iter().zip(answers) {
                match answer {
                    Ok(Some(_)) => report.loaded += 1,
                    Ok(None) => report.absent += 1,
                    Err(error) => report.failed.push((key, error)),
                }
            }
            let (loaded, absent, failed) = (report.loaded, report.absent, report.failed.len());
            (plan.on_progress)(WarmUpProgress { loaded, absent, failed });
        }
    }

    pub(crate) fn into_report(self) -> WarmUpReport<K, E> {
        unpoisoned(self.state.into_inner()).0
    }
}
