//! A cache with a blocking loader of its own.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};
use std::thread;

use cache_core::{ConfigError, DefaultHashBuilder, Equivalent};

use super::Backend;
use crate::error::LoadError;
use crate::front::cache::{Cache, WeakCache};
use crate::load::access::{Freshness, Served, without_freshness};
use crate::load::bulk::Goal;
use crate::load::call::Keep;
use crate::load::loader::Batching;
use crate::load::tier::NoFleet;
use crate::load::warm_up::{WarmUp, WarmUpReport, WarmUpRun};
use crate::monitor::CallerSpan;
use crate::runtime::block_on;
use crate::store::NoStore;

/// A [`Cache`] with a loader, which fills misses and reloads old entries in the background. It has
/// all of `Cache`'s methods. Make one with [`Builder::loader`](crate::Builder::loader).
///
/// `W` says whether it writes to a store, and `T` whether it shares a tier with other processes. Each
/// brings methods of its own.
///
/// Dropping the last handle discards the queued reloads, and does not wait for running ones.
pub struct LoadingCache<K, V, E, W = NoStore, T = NoFleet, S = DefaultHashBuilder> {
    cache: Cache<K, V, S>,
    pub(crate) backend: Arc<Backend<K, V, E>>,
    markers: PhantomData<fn() -> (W, T)>,
}

impl<K, V, E, W, T, S> LoadingCache<K, V, E, W, T, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
    S: BuildHasher,
{
    /// The value of `key`, or `None` if the loader finds that it does not exist.
    ///
    /// A miss runs the loader (on this thread, unless there is a time-out), or waits for the caller
    /// that does. A hit that is due for a refresh returns at once, and starts one reload in the background.
    ///
    /// # Errors
    ///
    /// If the loader fails, panics or would wait for itself, if time runs out or too many loads are
    /// queued, and there is no stale value to serve.
    #[inline(always)]
    pub fn load<Q>(&self, key: &Q) -> Result<Option<V>, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        match self.backend.driver.hit(&self.cache.core, key) {
            Some((value, _)) => Ok(Some(value)),
            None => without_freshness(self.miss(key, Keep::Insert)),
        }
    }

    /// [`load`](Self::load) for a key that is named by something [equivalent](Cache::equivalent) to it.
    ///
    /// # Errors
    ///
    /// As for `load`.
    pub fn load_equivalent<'a, Q>(&'a self, query: &'a Q) -> Result<Option<V>, LoadError<E>>
    where
        K: From<&'a Q> + Clone,
        Q: Hash + Equivalent<K> + ?Sized,
    {
        match self.cache.equivalent(query).hit() {
            Ok(value) => Ok(Some(value)),
            Err(key) => self.load::<K>(&key),
        }
    }

    /// [`load`](Self::load), which also says whether the value has expired.
    ///
    /// ```
    /// use std::time::Duration;
    /// use cache_std::{Cache, Freshness, ManualClock};
    ///
    /// let clock = ManualClock::new();
    /// let rates = Cache::<u8, f64>::builder()
    ///     .max_entries(100)
    ///     .expire_after_write(Duration::from_secs(60))
    ///     .clock(clock.clone())
    ///     .loader(|_| Err("the origin is down"))
    ///     .stale_if_error(Duration::from_secs(600))
    ///     .build()?;
    /// rates.insert(1, 0.9);
    /// clock.advance(Duration::from_secs(300));
    /// assert_eq!(rates.load_with_freshness(&1), Ok(Some((0.9, Freshness::Stale))));
    /// assert_eq!(rates.get(&1), None);
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for `load`.
    pub fn load_with_freshness<Q>(&self, key: &Q) -> Result<Option<(V, Freshness)>, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        match self.backend.driver.hit(&self.cache.core, key) {
            Some((value, _)) => Ok(Some((value, Freshness::Fresh))),
            None => self.miss(key, Keep::Insert),
        }
    }

    /// [`load`](Self::load) for a scan: it uses what is cached and shares loads, but stores no value
    /// and counts for nothing with the policy.
    ///
    /// ```
    /// let rows = cache_std::Cache::<u32, u32>::builder()
    ///     .max_entries(100)
    ///     .loader(|id| Ok::<_, String>(Some(id + 1)))
    ///     .build()?;
    /// assert_eq!(rows.load_bypassing(&1), Ok(Some(2)));
    /// assert!(rows.is_empty());
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for `load`.
    pub fn load_bypassing<Q>(&self, key: &Q) -> Result<Option<V>, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        match self.backend.driver.peek(&self.cache.core, key) {
            Some(value) => Ok(Some(value)),
            None => without_freshness(self.miss(key, Keep::Bypass)),
        }
    }

    #[inline(never)]
    fn miss<Q>(&self, key: &Q, keep: Keep) -> Served<V, E>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        self.backend.driver.miss_blocking(&self.cache.core, key, keep)
    }

    /// The values of `keys`, in their order, with one call of [`load_many`](crate::Loader::load_many)
    /// for all that are missing and that nobody else is loading. A loader without that method gets them
    /// one by one, and a closure stops at the first error. Those that are due for a refresh are reloaded
    /// in the background, in one call too.
    ///
    /// # Errors
    ///
    /// If any key's load fails. The values that were loaded are stored all the same.
    pub fn load_many<'q, Q>(
        &self,
        keys: impl IntoIterator<Item = &'q Q>,
    ) -> Result<Vec<Option<V>>, LoadError<E>>
    where
        K: Borrow<Q> + Clone,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized + 'q,
    {
        if self.backend.driver.batching == Batching::Together {
            let each = self.backend.driver.many(&self.cache.core, Goal::AllKeys, keys);
            return block_on(each).into_iter().collect();
        }
        let mut loaded = HashMap::<&Q, Option<V>>::new();
        let load = |key| match loaded.entry(key) {
            Entry::Occupied(earlier) => Ok(earlier.get().clone()),
            Entry::Vacant(place) => Ok(place.insert(self.load(key)?).clone()),
        };
        keys.into_iter().map(load).collect()
    }

    /// [`load_many`](Self::load_many) with a result for each key. If a batch fails, parts of it are
    /// loaded again to find the keys that fail alone. That stops after a few calls if none succeeds.
    ///
    /// ```
    /// let rows = cache_std::Cache::<u32, u32>::builder()
    ///     .max_entries(100)
    ///     .loader(|&id| if id == 13 { Err("corrupt") } else { Ok(Some(id)) })
    ///     .build()?;
    /// assert!(matches!(rows.load_each(&[13, 14])[..], [Err(_), Ok(Some(14))]));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn load_each<'q, Q>(
        &self,
        keys: impl IntoIterator<Item = &'q Q>,
    ) -> Vec<Result<Option<V>, LoadError<E>>>
    where
        K: Borrow<Q> + Clone,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized + 'q,
    {
        block_on(self.backend.driver.many(&self.cache.core, Goal::EachKey, keys))
    }

    /// Loads those of `keys` that are missing, on this thread and as many more as `plan` allows. It
    /// goes on past failures, and like any load it never restores a value that was invalidated.
    ///
    /// ```
    /// use cache_std::{Cache, WarmUp};
    ///
    /// let cache = Cache::<u32, u32>::builder()
    ///     .max_entries(1000)
    ///     .loader(|&id| if id == 13 { Err("unlucky") } else { Ok(Some(id)) })
    ///     .build()?;
    /// let plan = WarmUp::new().batch_size(25).on_progress(|so_far| println!("{so_far:?}"));
    /// let report = cache.warm_up(0..100, plan)?;
    /// assert_eq!((report.loaded, report.failed[0].0), (99, 13));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `plan` makes no sense.
    pub fn warm_up(
        &self,
        keys: impl IntoIterator<Item = K, IntoIter: Send>,
        plan: WarmUp<'_>,
    ) -> Result<WarmUpReport<K, E>, ConfigError>
    where
        K: Clone,
        S: Send + Sync,
    {
        let run = WarmUpRun::new(keys.into_iter().fuse(), plan, self.backend.driver.settings())?;
        let span = CallerSpan::current();
        let work = || span.in_scope(|| block_on(run.work(&self.backend.driver, &self.cache.core)));
        thread::scope(|scope| {
            for _ in 1..run.workers {
                // With fewer threads it only takes longer.
                _ = thread::Builder::new()
                    .name("cache-warm-up".to_owned())
                    .spawn_scoped(scope, work);
            }
            work();
        });
        Ok(run.into_report())
    }

    /// Loads `key` again in the background, due or not, present or not. Callers keep getting the
    /// old value meanwhile.
    ///
    /// Says whether a reload was queued. None is if the key is being loaded already, or if too many
    /// reloads are waiting, and the result is not reported. So after a change to the origin,
    /// [`invalidate`](Cache::invalidate).
    ///
    /// ```
    /// let (called, calls) = std::sync::mpsc::channel();
    /// let cache = cache_std::Cache::<u32, u32>::builder()
    ///     .max_entries(100)
    ///     .loader(move |key| called.send(*key).map(|()| Some(2)))
    ///     .build()?;
    /// cache.insert(7, 1);
    /// assert!(cache.refresh(&7));
    /// assert_eq!(calls.recv(), Ok(7));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn refresh<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        self.backend.driver.refresh(&self.cache.core, key)
    }
}

loading_handle!(LoadingCache, WeakLoadingCache);
