//! Reloads with a cache's own loader: in the background, or in the caller once the executor is gone.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cache_core::Reload;

use super::bulk::reload_batches;
use super::driver::Driver;
use super::origin::Origin;
use super::runner::{LoadsOn, in_background};
use super::{Borrowed, Core, Ticket};
use crate::runtime::refreshes::Room;

/// An executor that drops this many reloads in a row before they start is taken to be gone.
const DROPS_WHEN_GONE: usize = 2;

/// Who is to reload a value that was just served.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reloader {
    /// It is not due, or its reload is in the background.
    NotTheCaller,
    /// The executor is gone: see [`Driver::reload_here`].
    Caller,
}

/// Counts a reload as dropped, unless its task starts.
struct UnstartedReload<K, V, E>(Option<Arc<Origin<K, V, E>>>);

impl<K, V, E> UnstartedReload<K, V, E> {
    fn start(mut self) -> Option<Arc<Origin<K, V, E>>> {
        self.0.take().inspect(|origin| origin.dropped_reloads.store(0, Ordering::Relaxed))
    }
}

impl<K, V, E> Drop for UnstartedReload<K, V, E> {
    fn drop(&mut self) {
        if let Some(origin) = &self.0 {
            origin.dropped_reloads.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl<K, V, E> Driver<K, V, E>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    /// Starts a reload in the background, and says whether one was queued.
    #[cold]
    pub(super) fn reload<Q: Borrowed<K> + ?Sized>(
        &self,
        core: &Core<K, V, impl BuildHasher>,
        key: &Q,
        when: Reload,
    ) -> bool
    where
        K: Borrow<Q>,
    {
        let Some(room) = self.runner.refreshes.reserve(key) else { return false };
        let Some((age, ticket)) = self.claim_reload(core, key, when) else { return false };
        self.spawn_reload(room, move |origin| async move { origin.reload(ticket, age).await })
    }

    fn spawn_reload<F: Future<Output = ()> + Send>(
        &self,
        room: Room<'_>,
        reload: impl FnOnce(Arc<Origin<K, V, E>>) -> F + Send + 'static,
    ) -> bool {
        let dropped = self.dropped_reloads();
        let task = UnstartedReload(Some(Arc::clone(&self.origin)));
        let queued = room.spawn(in_background(Arc::clone(&self.origin.monitor), async move {
            if let Some(origin) = task.start() {
                reload(origin).await;
            }
        }));
        queued && self.dropped_reloads() <= dropped
    }

    /// Starts the reload of a value that is due, unless the executor is gone. One that is shut down
    /// drops a task at once, so the caller that finds that out is the first to reload.
    #[cold]
    pub(super) fn reload_due<Q: Borrowed<K> + ?Sized>(
        &self,
        core: &Core<K, V, impl BuildHasher>,
        key: &Q,
    ) -> Reloader
    where
        K: Borrow<Q>,
    {
        let dropped = self.dropped_reloads();
        // Under XFetch every value expires, and an early reload is not worth a wait on suspicion.
        let gone = dropped >= DROPS_WHEN_GONE && !self.settings().xfetch;
        if gone || !self.reload(core, key, Reload::IfDue) && self.dropped_reloads() > dropped {
            Reloader::Caller
        } else {
            Reloader::NotTheCaller
        }
    }

    /// Starts the reloads of values that are `due`, in batches if the loader takes them. Returns the
    /// keys that are left to the caller.
    pub(super) fn reload_all_due<'q, Q: Borrowed<K> + ?Sized>(
        &self,
        core: &Core<K, V, impl BuildHasher>,
        mut due: Vec<&'q Q>,
    ) -> Vec<&'q Q>
    where
        K: Borrow<Q> + Clone,
    {
        if due.len() > 1 && self.takes_batches() && self.dropped_reloads() == 0 {
            self.reload_together(core, &due);
            if self.dropped_reloads() == 0 {
                return Vec::new();
            }
        }
        due.retain(|key| self.reload_due(core, key) == Reloader::Caller);
        due
    }

    fn reload_together<Q: Borrowed<K> + ?Sized>(
        &self,
        core: &Core<K, V, impl BuildHasher>,
        due: &[&Q],
    ) where
        K: Borrow<Q> + Clone,
    {
        // Found before the claims, so that a full pool costs none.
        let Some(first) = self.runner.refreshes.reserve(due[0]) else { return };
        let claimed = due.iter().filter_map(|key| self.claim_reload(core, key, Reload::IfDue));
        let mut first = Some(first);
        for batch in reload_batches(claimed.collect(), self.loads(core).max_batch_size()) {
            let reserve = || self.runner.refreshes.reserve::<K>(batch[0].1.key());
            let Some(room) = first.take().or_else(reserve) else { return };
            let age = batch.iter().filter_map(|(age, _)| *age).min();
            let tickets = batch.into_iter().map(|(_, ticket)| ticket).collect();
            self.spawn_reload(room, move |origin| async move {
                origin.reload_many(tickets, age).await;
            });
        }
    }

    /// Reloads those of `keys` that are still due in the caller, for at most the wait time-out.
    pub(crate) async fn reload_here<Q: Borrowed<K> + ?Sized>(
        &self,
        core: &Core<K, V, impl BuildHasher>,
        keys: &[&Q],
    ) where
        K: Borrow<Q>,
    {
        let reloads = async {
            for &key in keys {
                let Some(_room) = self.runner.refreshes.reserve(key) else { return };
                let Some((age, ticket)) = self.claim_reload(core, key, Reload::IfDue) else {
                    continue;
                };
                // If the executor is back, this runs, and it gets the next reload.
                let probe = UnstartedReload(Some(Arc::clone(&self.origin)));
                let monitor = &self.origin.monitor;
                self.runner.spawn_load(monitor, async move { _ = probe.start() });
                monitor.catch_panic_async("task", self.origin.reload(ticket, age)).await;
            }
        };
        _ = self.in_time(reloads).await;
    }

    /// How many reloads in a row the executor has dropped. A pool's do not count: it drops a job
    /// only if it has no room or thread for now.
    fn dropped_reloads(&self) -> usize {
        let on_tasks = matches!(self.runner.loads, LoadsOn::Tasks(_));
        if on_tasks { self.origin.dropped_reloads.load(Ordering::Relaxed) } else { 0 }
    }

    /// The age that a tier's value must be under, and a queued ticket. That value is of use only if
    /// it came after the one here, or after a demand for a reload.
    fn claim_reload<Q: Borrowed<K> + ?Sized>(
        &self,
        core: &Core<K, V, impl BuildHasher>,
        key: &Q,
        when: Reload,
    ) -> Option<(Option<Duration>, Ticket<'static, K, V>)>
    where
        K: Borrow<Q>,
    {
        let ticket = core.claim_refresh(key.to_owned().into(), when)?;
        let age = self.origin.shield.tier().and_then(|_| match when {
            Reload::IfDue => core.entry_info(key)?.age,
            _ => Some(Duration::ZERO),
        });
        Some((age, ticket))
    }
}
