//! The defences of an origin that need more than the engine.

use std::sync::Arc;
use std::time::Duration;

use cache_core::ConfigError;
use cache_core::internal::OVERDUE_AFTER;

use super::filter::ExistenceFilter;
use super::limit::LimitSize;
use crate::error::{AnyError, LoadError, at_least_one, not_zero};

/// Callers that time out no longer bound the loads of a cache's own loader, so something else must.
const DEFAULT_LIMIT_WITH_TIMEOUTS: usize = 256;
/// That limit is not the origin's own, so it makes up for this many hung loads.
const SPARE_WITH_TIMEOUTS: usize = 768;
const DEFAULT_QUEUE: usize = 1024;

type ErrorHook<K> = Box<dyn Fn(&K, &LoadError<AnyError>) + Send + Sync>;

/// The settings that loads act on.
pub(crate) struct LoadSettings<K> {
    pub(crate) has_loader: bool,
    pub(crate) stale_while_revalidate: Option<Duration>,
    pub(crate) stale_if_error: Option<Duration>,
    pub(crate) wait_timeout: Option<Duration>,
    pub(crate) load_timeout: Option<Duration>,
    pub(crate) max_concurrent_loads: Option<usize>,
    pub(crate) load_queue: Option<usize>,
    pub(crate) max_batch_size: Option<usize>,
    pub(crate) xfetch: bool,
    /// Whether the engine remembers absences or failures.
    pub(crate) remembers: bool,
    pub(crate) filter: Option<Arc<ExistenceFilter<K>>>,
    pub(crate) on_error: Option<ErrorHook<K>>,
    /// Set with a time-out, for a blocking loader to take its key to another thread.
    pub(crate) clone_key: Option<fn(&K) -> K>,
}

impl<K> Default for LoadSettings<K> {
    fn default() -> Self {
        Self {
            has_loader: false,
            stale_while_revalidate: None,
            stale_if_error: None,
            wait_timeout: None,
            load_timeout: None,
            max_concurrent_loads: None,
            load_queue: None,
            max_batch_size: None,
            xfetch: false,
            remembers: false,
            filter: None,
            on_error: None,
            clone_key: None,
        }
    }
}

impl<K> LoadSettings<K> {
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        not_zero("stale_while_revalidate", self.stale_while_revalidate)?;
        not_zero("stale_if_error", self.stale_if_error)?;
        not_zero("wait_timeout", self.wait_timeout)?;
        not_zero("load_timeout", self.load_timeout)?;
        self.max_batch_size.map_or(Ok(()), |keys| at_least_one("max_batch_size", keys))?;
        match self.limit() {
            Some(limit) => at_least_one("max_concurrent_loads", limit),
            None if self.load_queue.is_some() => {
                Err(ConfigError::new("load_queue", "needs `max_concurrent_loads`"))
            }
            None => Ok(()),
        }
    }

    /// Whether the cache needs a [`Shield`](super::shield::Shield).
    pub(crate) fn any(&self) -> bool {
        self.has_loader
            || self.remembers
            || self.stale_window().or(self.wait_timeout).or(self.load_timeout).is_some()
            || self.max_concurrent_loads.or(self.max_batch_size).is_some()
            || self.filter.is_some()
            || self.on_error.is_some()
    }

    pub(crate) fn stale_window(&self) -> Option<Duration> {
        self.stale_while_revalidate.max(self.stale_if_error)
    }

    /// How long a load runs before it is taken to hang.
    pub(crate) fn overdue_after(&self) -> Duration {
        self.load_timeout.unwrap_or_default().max(OVERDUE_AFTER)
    }

    pub(crate) fn limit(&self) -> Option<usize> {
        let timeouts = self.wait_timeout.or(self.load_timeout).filter(|_| self.has_loader);
        self.max_concurrent_loads.or(timeouts.map(|_| DEFAULT_LIMIT_WITH_TIMEOUTS))
    }

    pub(crate) fn limit_size(&self) -> Option<LimitSize> {
        Some(LimitSize {
            places: self.limit()?,
            spare: self.max_concurrent_loads.map_or(SPARE_WITH_TIMEOUTS, |_| 0),
            queue: self.load_queue.unwrap_or(DEFAULT_QUEUE),
            overdue_after: self.overdue_after(),
        })
    }
}
