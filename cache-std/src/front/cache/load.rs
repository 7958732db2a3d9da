//! Loads with a closure given at the call, which runs in its caller and is cancelled with it.

use std::borrow::Borrow;
use std::convert::Infallible;
use std::hash::{BuildHasher, Hash};

use super::Cache;
use crate::error::LoadError;
use crate::load::Loaded;
use crate::load::access::Reports;
use crate::load::call::Keep;
use crate::load::closure::Found;

#[inline]
fn stored<V>(value: V) -> Found<V> {
    (Some(value), Keep::Insert)
}

fn stored_if<V>(value: V, is_shared: impl FnOnce(&V) -> bool) -> Found<V> {
    let keep = if is_shared(&value) { Keep::Insert } else { Keep::Private };
    (Some(value), keep)
}

/// The result of a call that reports no absence.
#[inline]
fn value_of<V, E>(loaded: Loaded<V, E>) -> Result<V, LoadError<E>> {
    loaded.map(|value| value.expect("such a call loads in place of an absence"))
}

impl<K, V, S> Cache<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: BuildHasher,
{
    /// The value of `key`, from `loader` if it is missing. Callers that want the same key meanwhile
    /// wait for this load, and get its value or its error.
    ///
    /// All of the [builder](crate::Builder)'s defences apply. So `loader` also runs if this call finds
    /// the value due for a [refresh](crate::Builder::refresh_after_write).
    ///
    /// A pending [write-behind](crate::Builder::write_behind) value is returned in `loader`'s place.
    /// While a delete is pending, `loader` runs and its value is not stored.
    ///
    /// ```
    /// let ports: cache_std::Cache<String, u32> = cache_std::Cache::new(100);
    /// assert_eq!(ports.get_or_load("http", || "80".parse()), Ok(80));
    /// assert!(ports.get_or_load("none", || "eighty".parse()).is_err());
    /// ```
    ///
    /// # Errors
    ///
    /// The error of this load or of the one it waited for, unless a stale value hides it. It is
    /// remembered only under [`backoff`](crate::Builder::backoff).
    ///
    /// # Panics
    ///
    /// If `loader` does. Those who waited for it get [`LoadError::Panicked`].
    #[inline]
    pub fn get_or_load<Q, E>(
        &self,
        key: &Q,
        loader: impl FnOnce() -> Result<V, E>,
    ) -> Result<V, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        E: Send + Sync + 'static,
    {
        let access = self.loads().access(key);
        access.lookup().or_else(|wanted| {
            value_of(access.load_blocking(wanted, Reports::ValueOrError, || loader().map(stored)))
        })
    }

    /// [`get_or_load`](Self::get_or_load) for work that cannot fail.
    ///
    /// Where another call would get an absence or an error, it runs `init`. Where it would wait for
    /// itself in a cycle, it returns the result of `init` and stores nothing.
    #[inline]
    pub fn get_or_insert_with<Q>(&self, key: &Q, init: impl FnOnce() -> V) -> V
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let access = self.loads().access(key);
        access.lookup().unwrap_or_else(|wanted| {
            let mut init = Some(init);
            let mut init = || init.take().expect("`init` runs once, and cannot fail")();
            let loader = || Ok::<_, Infallible>(stored(init()));
            let loaded = value_of(access.load_blocking(wanted, Reports::Value, loader));
            loaded.unwrap_or_else(|_cycle| access.unstored(init()))
        })
    }

    /// [`get_or_load`](Self::get_or_load) for tasks, on any executor. Threads and tasks share loads.
    ///
    /// It is safe to cancel. If it was leading a load, the load is cancelled with it and one of the
    /// waiters starts its own. While it is kept but not polled, they wait. So a thread that runs
    /// tasks must not call `get_or_load`, which could block it on a task of its own.
    ///
    /// ```
    /// # futures_executor::block_on(async {
    /// # async fn fetch(_: &str) -> Result<u32, String> { Ok(200) }
    /// let statuses: cache_std::Cache<String, u32> = cache_std::Cache::new(100);
    /// assert_eq!(statuses.get_or_load_async("/", || fetch("/")).await, Ok(200));
    /// assert_eq!(statuses.get("/"), Some(200));
    /// # });
    /// ```
    ///
    /// # Errors
    ///
    /// As for `get_or_load`.
    pub async fn get_or_load_async<Q, E, F>(
        &self,
        key: &Q,
        loader: impl FnOnce() -> F,
    ) -> Result<V, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        E: Send + Sync + 'static,
        F: Future<Output = Result<V, E>>,
    {
        let access = self.loads().access(key);
        let wanted = match access.lookup() {
            Ok(value) => return Ok(value),
            Err(wanted) => wanted,
        };
        let loader = || async { loader().await.map(stored) };
        value_of(access.load_async(wanted, Reports::ValueOrError, loader).await)
    }

    /// [`get_or_insert_with`](Self::get_or_insert_with) for tasks. It is safe to cancel.
    ///
    /// ```
    /// # futures_executor::block_on(async {
    /// let cache: cache_std::Cache<u32, u32> = cache_std::Cache::new(100);
    /// assert_eq!(cache.get_or_insert_with_async(&1, || async { 2 }).await, 2);
    /// # });
    /// ```
    pub async fn get_or_insert_with_async<Q, F>(&self, key: &Q, init: impl FnOnce() -> F) -> V
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        F: Future<Output = V>,
    {
        let access = self.loads().access(key);
        let wanted = match access.lookup() {
            Ok(value) => return value,
            Err(wanted) => wanted,
        };
        let mut init = Some(init);
        let mut init = move || init.take().expect("`init` runs once, and cannot fail")();
        let loader = || {
            let value = init();
            async { Ok::<_, Infallible>(stored(value.await)) }
        };
        match value_of(access.load_async(wanted, Reports::Value, loader).await) {
            Ok(value) => value,
            Err(_cycle) => access.unstored(init().await),
        }
    }

    /// [`get_or_load`](Self::get_or_load) for a key that may not exist. An absence goes to the waiters
    /// too, removes any old value, and is remembered under [`negative_ttl`](crate::Builder::negative_ttl).
    ///
    /// ```
    /// # fn find(id: u64) -> std::io::Result<Option<String>> { Ok((id == 1).then(|| "Ada".to_owned())) }
    /// let users: cache_std::Cache<u64, String> = cache_std::Cache::new(100);
    /// assert_eq!(users.get_or_find(&1, || find(1))?.as_deref(), Some("Ada"));
    /// assert_eq!(users.get_or_find(&2, || find(2))?, None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for `get_or_load`.
    #[inline]
    pub fn get_or_find<Q, E>(
        &self,
        key: &Q,
        loader: impl FnOnce() -> Result<Option<V>, E>,
    ) -> Result<Option<V>, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        E: Send + Sync + 'static,
    {
        let access = self.loads().access(key);
        access.lookup().map(Some).or_else(|wanted| {
            access.load_blocking(wanted, Reports::Anything, || Ok((loader()?, Keep::Insert)))
        })
    }

    /// [`get_or_find`](Self::get_or_find) for tasks. It is safe to cancel.
    ///
    /// # Errors
    ///
    /// As for `get_or_load`.
    pub async fn get_or_find_async<Q, E, F>(
        &self,
        key: &Q,
        loader: impl FnOnce() -> F,
    ) -> Result<Option<V>, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        E: Send + Sync + 'static,
        F: Future<Output = Result<Option<V>, E>>,
    {
        let access = self.loads().access(key);
        let wanted = match access.lookup() {
            Ok(value) => return Ok(Some(value)),
            Err(wanted) => wanted,
        };
        let loader = || async { Ok((loader().await?, Keep::Insert)) };
        access.load_async(wanted, Reports::Anything, loader).await
    }

    /// [`get_or_load`](Self::get_or_load) for a value that may be for this caller alone, such as a
    /// private reply. Unless it `is_shared`, it is not stored, and no waiter gets it.
    ///
    /// Waiters that came through this method then run their own closures, side by side, so that private
    /// replies do not queue behind each other. The listener hears of each as
    /// [`NotStored`](crate::RemovalCause::NotStored).
    ///
    /// ```
    /// let replies: cache_std::Cache<String, &str> = cache_std::Cache::new(100);
    /// let is_public = |reply: &&str| !reply.contains("Set-Cookie");
    /// let reply = replies.get_or_load_if("/", || Ok::<_, String>("Set-Cookie: id=7"), is_public);
    /// assert_eq!((reply, replies.get("/")), (Ok("Set-Cookie: id=7"), None));
    /// ```
    ///
    /// # Errors
    ///
    /// As for `get_or_load`. An error is shared, so give a private one as a value.
    pub fn get_or_load_if<Q, E>(
        &self,
        key: &Q,
        loader: impl FnOnce() -> Result<V, E>,
        is_shared: impl FnOnce(&V) -> bool,
    ) -> Result<V, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        E: Send + Sync + 'static,
    {
        let access = self.loads().access(key);
        access.lookup().or_else(|wanted| {
            let loader = || Ok(stored_if(loader()?, is_shared));
            value_of(access.load_blocking(wanted, Reports::OwnValueOrError, loader))
        })
    }

    /// [`get_or_load_if`](Self::get_or_load_if) for tasks. It is safe to cancel.
    ///
    /// # Errors
    ///
    /// As for `get_or_load_if`.
    pub async fn get_or_load_if_async<Q, E, F>(
        &self,
        key: &Q,
        loader: impl FnOnce() -> F,
        is_shared: impl FnOnce(&V) -> bool,
    ) -> Result<V, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        E: Send + Sync + 'static,
        F: Future<Output = Result<V, E>>,
    {
        let access = self.loads().access(key);
        let wanted = match access.lookup() {
            Ok(value) => return Ok(value),
            Err(wanted) => wanted,
        };
        let loader = || async { Ok(stored_if(loader().await?, is_shared)) };
        value_of(access.load_async(wanted, Reports::OwnValueOrError, loader).await)
    }
}
