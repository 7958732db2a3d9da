//! What a loading cache does for a key, in order, for threads and tasks alike:
//!
//! 1. a live value, with a refresh behind it if one is due;
//! 2. an answer that needs no origin: a value that is stale while it is revalidated, the filter's
//!    denial, or a remembered absence or failure;
//! 3. a load, its own or another caller's, for at most the wait time-out;
//! 4. after an error, a stale value.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cache_core::{Recalled, Reload};

use super::bulk::{Bulk, Goal, Grouping};
use super::call::{self, Keep, Load};
use super::erased::AnyLoader;
use super::loader::Batching;
use super::origin::{Origin, Request};
use super::runner::{LoadsOn, Runner, catching_panics};
use super::settings::LoadSettings;
use super::{Answer, Borrowed, Core, Loaded, Ticket, follow, follow_blocking};
use crate::error::LoadError;
use crate::monitor::{Event, Lookup};
use crate::runtime::{HandOff, block_on, inside};

/// An executor that drops this many reloads in a row before they start is taken to be gone.
const DROPS_WHEN_GONE: usize = 2;

/// Whether a value is within its lifetime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Freshness {
    /// It has not expired, though it may be due for a refresh.
    Fresh,
    /// It has expired, and is served under `stale_while_revalidate` or `stale_if_error`.
    Stale,
}

pub(crate) type Served<V, E> = Result<Option<(V, Freshness)>, LoadError<E>>;

pub(crate) fn without_freshness<V, E>(served: Served<V, E>) -> Loaded<V, E> {
    served.map(|value| value.map(|(value, _)| value))
}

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

pub(crate) struct Driver<K, V, E> {
    pub(crate) origin: Arc<Origin<K, V, E>>,
    pub(crate) runner: Runner,
    pub(crate) batching: Batching,
    pub(crate) settings: LoadSettings<K>,
}

impl<K, V, E> Driver<K, V, E>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    #[inline(always)]
    pub(crate) fn access<'a, S, Q: ?Sized>(
        &'a self,
        core: &'a Core<K, V, S>,
        key: &'a Q,
    ) -> Access<'a, K, V, E, S, Q> {
        Access { driver: self, core, key }
    }

    /// Looks for a live value, and starts its reload if that is due (step 1).
    #[inline(always)]
    pub(crate) fn hit<Q: Borrowed<K> + ?Sized>(
        &self,
        core: &Core<K, V, impl BuildHasher>,
        key: &Q,
    ) -> Option<(V, Reloader)>
    where
        K: Borrow<Q>,
    {
        let hit = core.lookup(key)?;
        core.platform().locals.count(Lookup::Hit);
        let reloader = hit.due.then(|| self.access(core, key).reload_due());
        Some((hit.value, reloader.unwrap_or(Reloader::NotTheCaller)))
    }

    /// A hit that leaves the entry as it is.
    pub(crate) fn peek<Q: Borrowed<K> + ?Sized>(
        &self,
        core: &Core<K, V, impl BuildHasher>,
        key: &Q,
    ) -> Option<V>
    where
        K: Borrow<Q>,
    {
        core.peek_with(key, V::clone).inspect(|_| core.platform().locals.count(Lookup::Hit))
    }

    /// Takes all the steps for many keys. The first error in their order stands for all.
    pub(crate) async fn many<'q, Q: Borrowed<K> + ?Sized + 'q>(
        &self,
        core: &Core<K, V, impl BuildHasher>,
        keys: impl IntoIterator<Item = &'q Q>,
    ) -> Result<Vec<Option<V>>, LoadError<E>>
    where
        K: Borrow<Q> + Clone,
    {
        let mut to_reload = Vec::new();
        let mut bulk = Bulk::new(core, Goal::AllKeys, keys, |key| {
            let Some((value, reloader)) =
                self.hit(core, key).or_else(|| self.access(core, key).revalidate(Keep::Insert))
            else {
                return self.access(core, key).begin_miss();
            };
            to_reload.extend((reloader == Reloader::Caller).then_some(key));
            Some(Answer::Own(Ok(Some(value))))
        });
        // More at a time would only fill the queue, and have the rest turned away.
        let apart = Grouping::Apart(self.settings.limit().unwrap_or(usize::MAX));
        let grouping = || match self.batching {
            Batching::KeyByKey => apart,
            Batching::Together if self.takes_batches() => Grouping::Together,
            Batching::Together => Grouping::InTurn,
        };
        // Keys that are left without an answer have timed out.
        if self.in_time(self.load_all(core, &mut bulk, grouping)).await.is_some() {
            self.reload_here(core, &to_reload).await;
        }
        bulk.into_answers(|key, loaded| without_freshness(self.access(core, key).or_stale(loaded)))
            .collect()
    }

    /// One batch of a warm-up, which is one load at a time, and has no use for stale values.
    pub(super) async fn warm(
        &self,
        core: &Core<K, V, impl BuildHasher>,
        keys: &[K],
    ) -> Vec<Loaded<V, E>>
    where
        K: Clone,
    {
        let mut bulk = Bulk::new(core, Goal::EachKey, keys, |key| {
            let hit = self.peek(core, key).map(|value| Answer::Own(Ok(Some(value))));
            hit.or_else(|| self.access(core, key).begin_miss())
        });
        let grouping =
            || if self.takes_batches() { Grouping::Together } else { Grouping::Apart(1) };
        self.load_all(core, &mut bulk, grouping).await;
        bulk.into_answers(|_, loaded| loaded).collect()
    }

    fn takes_batches(&self) -> bool {
        self.batching == Batching::Together && !self.origin.declines_batches.load(Ordering::Relaxed)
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
                let Some((ticket, age)) = self.access(core, key).claim_reload(Reload::IfDue) else {
                    continue;
                };
                // If the executor is back, this runs, and it gets the next reload.
                let probe = UnstartedReload(Some(Arc::clone(&self.origin)));
                let monitor = &self.origin.monitor;
                self.runner.spawn_load(monitor, async move { _ = probe.start() });
                monitor.catch_panic_async("task", self.origin.reload(ticket, age)).await;
            }
        };
        self.in_time(reloads).await;
    }

    /// How many reloads in a row the executor has dropped. A pool's do not count: it drops a job
    /// only if it has no room or thread for now.
    fn dropped_reloads(&self) -> usize {
        let on_tasks = matches!(self.runner.loads, LoadsOn::Tasks(_));
        if on_tasks { self.origin.dropped_reloads.load(Ordering::Relaxed) } else { 0 }
    }

    /// [`Access::fetch`] for many keys.
    async fn load_all<Q: Borrowed<K> + ?Sized, S: BuildHasher>(
        &self,
        core: &Core<K, V, S>,
        bulk: &mut Bulk<'_, '_, K, V, E, S, Q>,
        grouping: impl Fn() -> Grouping,
    ) where
        K: Borrow<Q> + Clone,
    {
        let hand_off = HandOff::new();
        while let Some(mut loads) =
            bulk.next(&grouping, |key| self.access(core, key).recall()?.own()).await
        {
            // Another caller may have changed the grouping since the claims.
            let (grouping, request) = if loads.len() > 1 || grouping() == Grouping::Together {
                (Grouping::Together, Request::Many(AnyLoader::load_many))
            } else {
                (grouping(), Request::One(Keep::Insert))
            };
            if self.runner.detaches() && !bulk.lost_a_hand_off() {
                self.spawn(&hand_off, bulk.hand_off(loads, grouping), request);
            } else {
                inside(&call::ids(&loads), self.origin.load(&mut loads, request)).await;
                bulk.finish(loads);
            }
        }
    }

    async fn in_time<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        let output = self.origin.timer.within(self.settings.wait_timeout, wait).await;
        if output.is_none() {
            self.origin.monitor.count(Event::Timeout);
        }
        output
    }

    fn spawn(
        &self,
        hand_off: &HandOff,
        mut loads: Vec<Load<'static, K, V, E>>,
        request: Request<K, V, E>,
    ) {
        let (origin, caller) = (Arc::clone(&self.origin), hand_off.caller());
        self.runner.spawn_load(&self.origin.monitor, async move {
            caller.inside(&call::ids(&loads), origin.load(&mut loads, request)).await;
        });
    }
}

/// One call's access to one key, for the steps after a hit.
pub(crate) struct Access<'a, K, V, E, S, Q: ?Sized> {
    driver: &'a Driver<K, V, E>,
    core: &'a Core<K, V, S>,
    key: &'a Q,
}

impl<K, V, E, S, Q> Access<'_, K, V, E, S, Q>
where
    K: Borrow<Q> + Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
    S: BuildHasher,
    Q: Borrowed<K> + ?Sized,
{
    /// [`miss`](Self::miss) for a thread. If nothing stands between it and the loader, and nobody
    /// else is loading the key, it makes no future.
    #[inline]
    pub(crate) fn miss_blocking(self, keep: Keep) -> Served<V, E> {
        let Self { driver, core, key } = self;
        let Some(loader) = driver.origin.direct_loader() else {
            return block_on(self.miss(keep));
        };
        if let Some((value, _)) = self.revalidate(keep) {
            return Ok(Some((value, Freshness::Stale)));
        }
        let loaded = self.begin_miss().and_then(Answer::own).unwrap_or_else(|| {
            let _waiting = driver.origin.monitor.begin_wait();
            follow_blocking(core, key, core.claim(key), |_| true).unwrap_or_else(|ticket| {
                let recalled = self.recall().and_then(Answer::own);
                recalled.unwrap_or_else(|| driver.origin.load_directly(loader, ticket, keep))
            })
        });
        self.or_stale(loaded)
    }

    /// Answers for a key that has no live value (steps 2 to 4).
    pub(crate) async fn miss(self, keep: Keep) -> Served<V, E> {
        let Self { driver, core, key } = self;
        if let Some((value, reloader)) = self.revalidate(keep) {
            if reloader == Reloader::Caller {
                Box::pin(driver.reload_here(core, &[key])).await;
            }
            return Ok(Some((value, Freshness::Stale)));
        }
        let loaded = match self.begin_miss().and_then(Answer::own) {
            Some(loaded) => loaded,
            None => {
                let _waiting = driver.origin.monitor.begin_wait();
                let loaded = driver.in_time(pin!(self.fetch(keep))).await;
                loaded.unwrap_or(Err(LoadError::TimedOut))
            }
        };
        self.or_stale(loaded)
    }

    /// Starts a reload in the background, and says whether one was queued.
    #[cold]
    pub(crate) fn reload(&self, when: Reload) -> bool {
        let Self { driver, key, .. } = *self;
        let Some(room) = driver.runner.refreshes.reserve(key) else { return false };
        let Some((ticket, age)) = self.claim_reload(when) else { return false };
        let (dropped, task) =
            (driver.dropped_reloads(), UnstartedReload(Some(Arc::clone(&driver.origin))));
        let queued = room.spawn(catching_panics(Arc::clone(&driver.origin.monitor), async move {
            if let Some(origin) = task.start() {
                origin.reload(ticket, age).await;
            }
        }));
        queued && driver.dropped_reloads() <= dropped
    }

    /// Starts the reload of a value that is due, unless the executor is gone. One that is shut down
    /// drops a task at once, so the caller that finds that out is the first to reload.
    #[cold]
    fn reload_due(&self) -> Reloader {
        let driver = self.driver;
        let dropped = driver.dropped_reloads();
        // Under XFetch every value expires, and an early reload is not worth a wait on suspicion.
        let gone = dropped >= DROPS_WHEN_GONE && !driver.settings.xfetch;
        if gone || !self.reload(Reload::IfDue) && driver.dropped_reloads() > dropped {
            Reloader::Caller
        } else {
            Reloader::NotTheCaller
        }
    }

    /// A queued ticket, and the age that a tier's value must be under: it is of use only if it came
    /// after the one here, or after a demand for a reload.
    fn claim_reload(&self, when: Reload) -> Option<(Ticket<'static, K, V>, Option<Duration>)> {
        let Self { driver, core, key } = *self;
        let ticket = core.claim_refresh(key.to_owned().into(), when)?;
        let age = driver.origin.tier.as_ref().and_then(|_| match when {
            Reload::IfDue => core.entry_info(key)?.age,
            _ => Some(Duration::ZERO),
        });
        Some((ticket, age))
    }

    /// A value that may be served while it is reloaded. It counts as a hit.
    #[inline]
    fn revalidate(&self, keep: Keep) -> Option<(V, Reloader)> {
        let Self { driver, core, key } = *self;
        let window = driver.settings.stale_while_revalidate.filter(|_| keep == Keep::Insert)?;
        let stale = core.get_stale(key).filter(|stale| stale.since_expiry < window)?;
        core.platform().locals.count(Lookup::Hit);
        driver.origin.monitor.count(Event::StaleServed);
        let reloader = if stale.due { self.reload_due() } else { Reloader::NotTheCaller };
        Some((stale.value, reloader))
    }

    /// Counts a miss, and gives what is known of it without asking the origin.
    #[inline]
    fn begin_miss(&self) -> Option<Answer<V, E>> {
        let Self { driver, core, key } = *self;
        core.platform().locals.count(Lookup::Miss);
        // A rebuilt filter lacks the keys that have not reached the store. They join it before they
        // leave the queue, so the queue is asked first.
        if let Some(filter) = &driver.settings.filter
            && let pending = driver.origin.pending.as_ref()
            && pending.and_then(|pending| pending.change_of(&key.to_owned().into())).is_none()
            && !filter.may_contain(key)
        {
            driver.origin.monitor.count(Event::Filtered);
            return Some(Answer::Own(Ok(None)));
        }
        self.recall()
    }

    /// A remembered absence or failure.
    #[inline]
    fn recall(&self) -> Option<Answer<V, E>> {
        let Self { driver, core, key } = *self;
        let answer = match core.recall(key)? {
            Recalled::Absent => Answer::Own(Ok(None)),
            Recalled::Failed(failure) => Answer::of_failure(failure)?,
            _ => return None,
        };
        if let Answer::Own(loaded) = &answer {
            let event = if loaded.is_ok() { Event::AbsenceServed } else { Event::BackedOff };
            driver.origin.monitor.count(event);
        }
        Some(answer)
    }

    /// Puts a stale value in the place of an error, if one may be served (step 4).
    #[inline]
    fn or_stale(&self, loaded: Loaded<V, E>) -> Served<V, E> {
        let Self { driver, core, key } = *self;
        let error = match loaded {
            Ok(value) => return Ok(value.map(|value| (value, Freshness::Fresh))),
            Err(error) => error,
        };
        // A value may have come since, which also hides the stale one.
        let window = driver.settings.stale_if_error;
        if (window.is_some() || matches!(error, LoadError::TimedOut))
            && let Some(value) = core.peek_with(key, V::clone)
        {
            return Ok(Some((value, Freshness::Fresh)));
        }
        // Looked up only now, so that one that was invalidated during the load is gone.
        let stale =
            window.and_then(|window| core.get_stale(key).filter(|it| it.since_expiry < window));
        let stale = stale.ok_or(error)?;
        driver.origin.monitor.count(Event::StaleServed);
        Ok(Some((stale.value, Freshness::Stale)))
    }

    /// Leads the key's load or waits for another caller's (step 3, less the time-out).
    async fn fetch(&self, keep: Keep) -> Loaded<V, E> {
        let Self { driver, core, key } = *self;
        let mut detach = driver.runner.detaches();
        loop {
            let ticket = match follow(core, key, core.claim(key), |_| true).await {
                Ok(loaded) => return loaded,
                Err(ticket) => ticket,
            };
            if let Some(Answer::Own(loaded)) = self.recall() {
                return loaded;
            }
            let answer = if detach {
                let ((ticket, flight), hand_off) = (core.hand_off(ticket), HandOff::new());
                driver.spawn(&hand_off, vec![Load::new(ticket)], Request::One(keep));
                Answer::of_outcome(flight.await)
            } else {
                let (id, mut load) = ([ticket.id()], [Load::new(ticket)]);
                inside(&id, driver.origin.load(&mut load, Request::One(keep))).await;
                load[0].answer.take()
            };
            if let Some(Answer::Own(loaded)) = answer {
                return loaded;
            }
            // The executor dropped the task, as it does while shutting down, so load here.
            detach = false;
        }
    }
}
