//! Runs a cache's own loader at the [steps of a call](super::access), for threads and tasks alike.
//! Unlike a closure, it can run apart from its caller: to reload, or to outlast a time-out.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cache_core::Reload;
use cache_core::internal::Caller;

use super::access::{Access, Freshness, Loads, Reports, Served, without_freshness};
use super::bulk::{Bulk, Goal, Grouping};
use super::call::{self, Keep, Load};
use super::erased::AnyLoader;
use super::loader::Batching;
use super::origin::{Origin, Request};
use super::reload::Reloader;
use super::runner::Runner;
use super::settings::LoadSettings;
use super::{Answer, Borrowed, Core, Loaded};
use crate::error::LoadError;
use crate::runtime::{End, HandOff, block_on, inside};

pub(crate) struct Driver<K, V, E> {
    pub(crate) origin: Arc<Origin<K, V, E>>,
    pub(crate) runner: Runner,
    pub(crate) batching: Batching,
}

impl<K, V, E> Driver<K, V, E> {
    #[inline]
    pub(crate) fn settings(&self) -> &LoadSettings<K> {
        &self.origin.shield.settings
    }

    #[inline(always)]
    pub(super) fn loads<'c, S>(&'c self, core: &'c Core<K, V, S>) -> Loads<'c, K, V, S> {
        Loads { core, shield: Some(&self.origin.shield) }
    }

    pub(super) fn takes_batches(&self) -> bool {
        self.batching == Batching::Together && !self.origin.declines_batches.load(Ordering::Relaxed)
    }
}

/// One key.
impl<K, V, E> Driver<K, V, E>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    /// Looks for a live value, and starts its reload if that is due.
    #[inline(always)]
    pub(crate) fn hit<Q: Borrowed<K> + ?Sized>(
        &self,
        core: &Core<K, V, impl BuildHasher>,
        key: &Q,
    ) -> Option<(V, Reloader)>
    where
        K: Borrow<Q>,
    {
        let hit = core.lookup_counting_hit(key)?;
        let reloader = hit.due.then(|| self.reload_due(core, key));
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
        core.peek_with(key, V::clone).inspect(|_| core.count_passing_hit(key, Caller::Peeking))
    }

    /// [`miss`](Self::miss) for a thread. If nothing stands between it and the loader, and nobody
    /// else is loading the key, it makes no future.
    #[inline]
    pub(crate) fn miss_blocking<Q: Borrowed<K> + ?Sized>(
        &self,
        core: &Core<K, V, impl BuildHasher>,
        key: &Q,
        keep: Keep,
    ) -> Served<V, E>
    where
        K: Borrow<Q>,
    {
        let Some(loader) = self.origin.direct_loader() else {
            return block_on(self.miss(core, key, keep));
        };
        let access = self.loads(core).access(key);
        if let Some((value, _)) = self.revalidate(access, keep) {
            return Ok(Some((value, Freshness::Stale)));
        }
        let known = access.begin_miss(Reports::Anything).and_then(Answer::own);
        access.or_stale(known.unwrap_or_else(|| {
            let _waiting = self.origin.monitor.begin_wait();
            let followed = access.follow_blocking(Reports::Anything, Duration::MAX);
            followed.unwrap_or_else(|ticket| self.origin.load_directly(loader, ticket, keep))
        }))
    }

    /// Answers for a key that has no live value.
    pub(crate) async fn miss<Q: Borrowed<K> + ?Sized>(
        &self,
        core: &Core<K, V, impl BuildHasher>,
        key: &Q,
        keep: Keep,
    ) -> Served<V, E>
    where
        K: Borrow<Q>,
    {
        let access = self.loads(core).access(key);
        if let Some((value, reloader)) = self.revalidate(access, keep) {
            if reloader == Reloader::Caller {
                Box::pin(self.reload_here(core, &[key])).await;
            }
            return Ok(Some((value, Freshness::Stale)));
        }
        let loaded = match access.begin_miss(Reports::Anything).and_then(Answer::own) {
            Some(loaded) => loaded,
            None => {
                let _waiting = self.origin.monitor.begin_wait();
                let loaded = self.in_time(pin!(self.fetch(access, keep))).await;
                loaded.inspect_err(|timed_out| access.report(timed_out)).flatten()
            }
        };
        access.or_stale(loaded)
    }

    /// A stale value, with a reload behind it if one is due.
    #[inline]
    fn revalidate<Q: Borrowed<K> + ?Sized>(
        &self,
        access: Access<'_, K, V, impl BuildHasher, Q>,
        keep: Keep,
    ) -> Option<(V, Reloader)>
    where
        K: Borrow<Q>,
    {
        let stale = (keep == Keep::Insert).then(|| access.revalidating())??;
        let reloader = stale.due.then(|| self.reload_due(access.loads.core, access.key));
        Some((access.serve_stale(stale), reloader.unwrap_or(Reloader::NotTheCaller)))
    }

    /// Leads the key's load or waits for another caller's, with no time-out.
    async fn fetch<Q: Borrowed<K> + ?Sized>(
        &self,
        access: Access<'_, K, V, impl BuildHasher, Q>,
        keep: Keep,
    ) -> Loaded<V, E>
    where
        K: Borrow<Q>,
    {
        if access.loads.is_behind() {
            Box::pin(access.loads.room(Duration::MAX)).await;
        }
        let mut detach = self.runner.detaches();
        loop {
            let ticket = match access.follow(access.claim(), Reports::Anything, Duration::MAX).await
            {
                Ok(loaded) => return loaded,
                Err(ticket) => ticket,
            };
            let answer = if detach {
                let (ticket, flight) = access.loads.core.hand_off(ticket);
                let hand_off = HandOff::new();
                let end = self.spawn(&hand_off, vec![Load::new(ticket)], Request::One(keep));
                Answer::of_own_task(flight, &end).await
            } else {
                let (id, mut load) = ([ticket.id()], [Load::new(ticket)]);
                inside(&id, self.origin.load(&mut load, Request::One(keep))).await;
                load[0].answer.take()
            };
            if let Some(Answer::Own(loaded)) = answer {
                return loaded;
            }
            // The executor dropped the task, as it does while shutting down, so load here.
            detach = false;
        }
    }

    /// The output of `wait`, unless that outlasts the wait time-out.
    pub(super) fn in_time<T>(
        &self,
        wait: impl Future<Output = T>,
    ) -> impl Future<Output = Result<T, LoadError<E>>> {
        let shield = &self.origin.shield;
        shield.before(shield.deadline(shield.settings.wait_timeout), wait)
    }

    fn spawn(
        &self,
        hand_off: &HandOff,
        mut loads: Vec<Load<'static, K, V, E>>,
        request: Request<K, V, E>,
    ) -> End {
        let (origin, caller) = (Arc::clone(&self.origin), hand_off.caller());
        let (end, ending) = End::new();
        self.runner.spawn_load(&self.origin.monitor, async move {
            caller.inside(&call::ids(&loads), origin.load(&mut loads, request)).await;
            drop((loads, ending));
        });
        end
    }

    /// Starts a reload in the background, due or not, and says whether one was queued.
    pub(crate) fn refresh<Q: Borrowed<K> + ?Sized>(
        &self,
        core: &Core<K, V, impl BuildHasher>,
        key: &Q,
    ) -> bool
    where
        K: Borrow<Q>,
    {
        self.reload(core, key, Reload::Now)
    }
}

/// Many keys.
impl<K, V, E> Driver<K, V, E>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    /// Takes all the steps for many keys. Those that are due are reloaded together.
    pub(crate) async fn many<'q, Q: Borrowed<K> + ?Sized + 'q>(
        &self,
        core: &Core<K, V, impl BuildHasher>,
        goal: Goal,
        keys: impl IntoIterator<Item = &'q Q>,
    ) -> Vec<Loaded<V, E>>
    where
        K: Borrow<Q>,
    {
        let (loads, mut due) = (self.loads(core), Vec::new());
        let mut bulk = Bulk::new(loads, goal, keys, |_, key| {
            let access = loads.access(key);
            let value = match access.lookup().map_err(|wanted| access.old(wanted)) {
                Ok(value) => value,
                Err(None) => return access.begin_miss(Reports::Anything),
                Err(Some((old, is_due))) => {
                    due.extend(is_due.then_some(key));
                    access.serve(old)
                }
            };
            Some(Answer::Own(Ok(Some(value))))
        });
        let left_to_caller = self.reload_all_due(core, due);
        // More at a time would only fill the queue, and have the rest turned away.
        let apart = Grouping::Apart(self.settings().limit().unwrap_or(usize::MAX));
        let grouping = || match self.batching {
            Batching::KeyByKey => apart,
            Batching::Together if self.takes_batches() => Grouping::Together,
            Batching::Together => Grouping::InTurn,
        };
        // Keys that are left without an answer have timed out.
        if self.in_time(self.load_all(&mut bulk, grouping)).await.is_ok() {
            self.reload_here(core, &left_to_caller).await;
        }
        bulk.into_answers(|key, loaded| without_freshness(loads.access(key).or_stale(loaded)))
    }

    /// One batch of a warm-up, which is one load at a time, and has no use for stale values.
    pub(super) async fn warm(
        &self,
        core: &Core<K, V, impl BuildHasher>,
        keys: &[K],
    ) -> Vec<Loaded<V, E>> {
        let loads = self.loads(core);
        let mut bulk = Bulk::new(loads, Goal::EachKey, keys, |_, key| {
            let hit = self.peek(core, key).map(|value| Answer::Own(Ok(Some(value))));
            hit.or_else(|| loads.access(key).begin_miss(Reports::Anything))
        });
        let grouping =
            || if self.takes_batches() { Grouping::Together } else { Grouping::Apart(1) };
        self.load_all(&mut bulk, grouping).await;
        bulk.into_answers(|_, loaded| loaded)
    }

    /// [`fetch`](Self::fetch) for many keys.
    async fn load_all<Q: Borrowed<K> + ?Sized, S: BuildHasher>(
        &self,
        bulk: &mut Bulk<'_, '_, K, V, E, S, Q>,
        grouping: impl Fn() -> Grouping,
    ) where
        K: Borrow<Q>,
    {
        let hand_off = HandOff::new();
        while let Some(mut loads) = bulk.next(&grouping).await {
            // Another caller may have changed the grouping since the claims.
            let (grouping, request) = if loads.len() > 1 || grouping() == Grouping::Together {
                (Grouping::Together, Request::Many(AnyLoader::load_many))
            } else {
                (grouping(), Request::One(Keep::Insert))
            };
            if self.runner.detaches() && !bulk.lost_a_hand_off() {
                bulk.hand_off(loads, grouping, |loads| self.spawn(&hand_off, loads, request));
            } else {
                inside(&call::ids(&loads), self.origin.load(&mut loads, request)).await;
                bulk.finish(loads);
            }
        }
    }
}
