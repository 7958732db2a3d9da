//! The defences that every load of a cache shares, whoever's loader it runs.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use super::PendingWrites;
use super::limit::{Denial, Limiter, Permit, WhenFull};
use super::listener::AsyncListener;
use super::settings::LoadSettings;
use super::tier::Tier;
use crate::error::LoadError;
use crate::monitor::{Event, Monitor, Purpose};
use crate::runtime::timer::Timer;

/// A cache with no loader, no defence, no fleet and no async listener has none.
pub(crate) struct Shield<K, V> {
    pub(crate) settings: LoadSettings<K>,
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) timer: Timer,
    pub(crate) listener: Option<Arc<AsyncListener<K, V>>>,
    pub(super) limiter: Option<Arc<Limiter>>,
    /// The write-behind queue, which this does not keep alive.
    pending: OnceLock<Weak<dyn PendingWrites<K, V>>>,
    /// It can only be made once the cache exists.
    pub(crate) tier: OnceLock<Arc<dyn Tier<K, V>>>,
}

impl<K, V> Shield<K, V> {
    pub(crate) fn new(
        settings: LoadSettings<K>,
        listener: Option<Arc<AsyncListener<K, V>>>,
        monitor: Arc<Monitor>,
        timer: Timer,
    ) -> Self {
        let limiter = settings.limit_size().map(|size| Arc::new(Limiter::new(size)));
        Self {
            settings,
            monitor,
            timer,
            listener,
            limiter,
            pending: OnceLock::new(),
            tier: OnceLock::new(),
        }
    }

    #[inline]
    pub(crate) fn tier(&self) -> Option<&dyn Tier<K, V>> {
        if cfg!(feature = "redis") { self.tier.get().map(|tier| &**tier) } else { None }
    }

    /// Shows `pending` to the loads of every handle.
    pub(crate) fn watch_writes(&self, pending: &Arc<dyn PendingWrites<K, V>>) {
        self.pending.get_or_init(|| Arc::downgrade(pending));
    }

    #[inline]
    pub(crate) fn pending_writes(&self) -> Option<Arc<dyn PendingWrites<K, V>>> {
        self.pending.get()?.upgrade()
    }

    /// Waits for a permit for the innermost call, if there is a limit.
    pub(super) async fn admit<E>(
        &self,
        purpose: Purpose,
        when_full: WhenFull,
    ) -> Result<Option<Permit>, LoadError<E>> {
        let Some(limiter) = &self.limiter else { return Ok(None) };
        let permit = limiter.acquire(&self.timer, purpose, when_full).await;
        permit.map(Some).map_err(|denial| {
            self.monitor.count(Event::Overload);
            match denial {
                Denial::Overloaded => LoadError::Overloaded,
                Denial::Cycle => LoadError::Cycle,
            }
        })
    }

    /// The output of `future`, or a counted time-out at `deadline`.
    pub(super) fn before<T, E>(
        &self,
        deadline: Duration,
        future: impl Future<Output = T>,
    ) -> impl Future<Output = Result<T, LoadError<E>>> {
        crate::sync::poll_with(self.timer.before(deadline, future), |future, context| {
            future.poll(context).map(|output| {
                output.ok_or_else(|| {
                    self.monitor.count(Event::Timeout);
                    LoadError::TimedOut
                })
            })
        })
    }

    /// The time at which `limit` runs out, if it starts now.
    #[inline]
    pub(super) fn deadline(&self, limit: Option<Duration>) -> Duration {
        limit.map_or(Duration::MAX, |limit| self.timer.now().saturating_add(limit))
    }

    /// Tells `on_load_error` of a failure.
    #[cold]
    pub(super) fn report<E: Send + Sync + 'static>(&self, key: &K, error: &LoadError<E>) {
        if let Some(hook) = &self.settings.on_error {
            self.monitor.catch_panic("on_load_error", || hook(key, &error.erased()));
        }
    }
}
