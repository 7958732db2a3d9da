//! Writes that depend on what is there.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use cache_core::Change;
use cache_core::internal::{Computing, Turn};

use super::{Cache, Inserted};
use crate::load::listener::{AsyncListener, wait_for_notice};
use crate::load::tier::Invalidation;
use crate::runtime::platform::StdPlatform;
use crate::runtime::{Running, block_on, callbacks, inside, wait_on};

/// Waits for `turn`, and then as a load would for the listener, and reads the key. It waits for
/// neither where that is waiting for the caller.
async fn begin<'c, K: Eq + Send + Sync + 'static, V: Clone + Send + Sync + 'static>(
    listener: Option<&Arc<AsyncListener<K, V>>>,
    mut turn: Turn<'c, K, V, StdPlatform>,
    key: impl Fn() -> K,
) -> Computing<'c, K, V, StdPlatform> {
    while let Some(before) = turn.before()
        && wait_on(before.id(), before).await.is_some()
    {}
    loop {
        let computing = Computing::begin(turn, key());
        if computing.report_expired() {
            turn = computing.into_turn();
            continue;
        }
        let Some(notice) = computing.notice() else { return computing };
        turn = computing.into_turn();
        if wait_for_notice(listener, notice).await.is_none() {
            return Computing::begin(turn, key());
        }
    }
}

impl<K, V, S> Cache<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
{
    /// Stores `value` unless `key` has a live one.
    ///
    /// ```
    /// use cache_std::{Cache, Inserted, Refusal};
    ///
    /// let owners = Cache::new(100);
    /// assert_eq!(owners.insert_if_absent("job", 1), Inserted::Added);
    /// assert_eq!(owners.insert_if_absent("job", 2), Inserted::Refused(Refusal::Occupied));
    /// assert_eq!(owners.remove("job"), Some(1));
    /// ```
    pub fn insert_if_absent(&self, key: K, value: V) -> Inserted {
        let stored = self.core.insert_if_absent(key, value);
        stored.map_or_else(|refused| Inserted::Refused(refused.reason), |()| Inserted::Added)
    }

    /// [`invalidate`](Self::invalidate), returning a copy of the live value. Of several callers
    /// that race for it, one gets it.
    pub fn remove<Q>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
        V: Clone,
    {
        self.announce_key(key);
        self.core.remove(key)
    }

    /// Changes `key` in one atomic step, and returns the value that it then has: `None` if it has
    /// none, or the new one was refused. No load of `key` that began earlier will be stored.
    ///
    /// `decide` runs with no lock held, and runs again if the key was written or invalidated
    /// meanwhile, so leave side effects to [`compute_once`](Self::compute_once). It runs at most eight times:
    ///
    /// - From the third run, other computes of the key wait for this one. Nothing else ever waits.
    /// - If an insert or an invalidation then comes first, the new value counts as stored just before
    ///   it. It is returned, and the listener hears of it as [`NotStored`](crate::RemovalCause::NotStored).
    /// - If other calls keep removing the value, the entry counts as evicted, and the last run gets `None`.
    ///
    /// A `compute` of the key inside `decide` is overwritten from the third run on. One inside another
    /// closure or loader, which this one is waiting for, goes first and may cause more runs.
    ///
    /// ```
    /// use std::time::Duration;
    /// use cache_std::{Cache, Change};
    ///
    /// // Requests by client, in a window that starts with the first.
    /// let requests: Cache<String, u32> = Cache::new(100);
    /// let add_one = |count: Option<&u32>| match count {
    ///     None => Change::PutFor(1, Duration::from_secs(60).into()),
    ///     Some(count) => Change::Update(count + 1),
    /// };
    /// requests.compute("client", add_one);
    /// assert_eq!(requests.compute("client", add_one), Some(2));
    /// assert!(requests.entry_info("client").unwrap().expires_in.is_some());
    /// ```
    pub fn compute<Q>(&self, key: &Q, mut decide: impl FnMut(Option<&V>) -> Change<V>) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        V: Clone,
    {
        self.core.compute(key, |value| self.announced(key, decide(value)))
    }

    /// [`compute`](Self::compute) for a closure that must run exactly once. Such calls for one key take
    /// turns, in the order that they came, so each sees what the one before left. Other keys, reads and
    /// other kinds of write never wait for it.
    ///
    /// Like a load, it waits for the listener to finish with the key. An async listener needs a free thread
    /// of the executor for that, so a task should await [`compute_once_async`](Self::compute_once_async).
    ///
    /// If an insert or an invalidation of the key comes while `decide` runs, that wins, as does a compute
    /// of the key inside `decide`. The new value is then returned but not stored, and the listener hears
    /// of it as [`NotStored`](crate::RemovalCause::NotStored). If the old value expires or is evicted
    /// meanwhile, a [`Put`](Change::Put) is stored all the same, and an [`Update`](Change::Update) is not.
    ///
    /// To fail, keep the error and return [`Change::Keep`]:
    ///
    /// ```
    /// use cache_std::{Cache, Change};
    ///
    /// let stock: Cache<String, u32> = Cache::new(100);
    /// stock.insert("kettle".to_owned(), 1);
    /// let sell = || {
    ///     let mut sold = Err("sold out");
    ///     stock.compute_once("kettle", |left| match left {
    ///         Some(left @ 1..) => {
    ///             sold = Ok(());
    ///             Change::Put(left - 1)
    ///         }
    ///         _ => Change::Keep,
    ///     });
    ///     sold
    /// };
    /// assert_eq!((sell(), sell()), (Ok(()), Err("sold out")));
    /// ```
    pub fn compute_once<Q>(
        &self,
        key: &Q,
        decide: impl FnOnce(Option<&V>) -> Change<V>,
    ) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        V: Clone,
    {
        let turn = self.core.take_turn(key.to_owned().into());
        let _running = Running::with(&[turn.id()]);
        let computing = block_on(begin(self.loads().listener(), turn, || key.to_owned().into()));
        let change = decide(computing.value());
        computing.commit(self.announced(key, change))
    }

    /// [`compute_once`](Self::compute_once) for tasks, which share their turns with threads. If it is
    /// cancelled, nothing changes and the next has its turn. A thread that runs tasks must not make a
    /// blocking compute of a key that one of them may be computing.
    ///
    /// ```
    /// # futures_executor::block_on(async {
    /// # async fn renew(_: Option<u32>) -> u32 { 7 }
    /// use cache_std::{Cache, Change};
    ///
    /// let tokens: Cache<String, u32> = Cache::new(100);
    /// let token = tokens.compute_once_async("api", async |old| Change::Put(renew(old).await)).await;
    /// assert_eq!((token, tokens.get("api")), (Some(7), Some(7)));
    /// # });
    /// ```
    pub async fn compute_once_async<Q, F>(
        &self,
        key: &Q,
        decide: impl FnOnce(Option<V>) -> F,
    ) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        V: Clone,
        F: Future<Output = Change<V>>,
    {
        if self.loads().is_behind() {
            Box::pin(self.loads().room(Duration::MAX)).await;
        }
        let turn = self.core.take_turn(key.to_owned().into());
        inside(&[turn.id()], async {
            let computing = begin(self.loads().listener(), turn, || key.to_owned().into()).await;
            let change = decide(computing.value().cloned()).await;
            computing.commit(self.announced(key, change))
        })
        .await
    }

    /// Invalidates each key whose entry `matches`, and returns how many. It visits every entry.
    ///
    /// No load that began before it returns is stored, for any key, since it has no value to judge yet.
    /// If the key is enough to go by, [`invalidate_keys_if`](Self::invalidate_keys_if) spares the others.
    /// A value that replaces a matching one during the call may be removed in its place.
    ///
    /// ```
    /// let sessions = cache_std::Cache::new(100);
    /// sessions.insert(1, "admin");
    /// sessions.insert(2, "guest");
    /// assert_eq!(sessions.invalidate_if(|_, role| *role == "guest"), 1);
    /// assert_eq!(sessions.len(), 1);
    /// ```
    pub fn invalidate_if(&self, mut matches: impl FnMut(&K, &V) -> bool) -> usize {
        let matches = |key: &K, value: &V| self.announced_if(key, matches(key, value));
        callbacks::around(|| self.core.invalidate_if(matches))
    }

    /// Invalidates each key that `matches`, and returns how many had a live value. It visits every entry,
    /// and may be asked twice about a key.
    ///
    /// No earlier load of such a key is stored, and its absence or back-off is forgotten. The loads of
    /// other keys are left alone, however often this is called.
    ///
    /// ```
    /// let rows = cache_std::Cache::new(100);
    /// rows.insert(("acme", 1), "old");
    /// rows.get_or_insert_with(&("zenith", 1), || {
    ///     assert_eq!(rows.invalidate_keys_if(|(tenant, _)| *tenant == "acme"), 1);
    ///     "new"
    /// });
    /// assert_eq!(rows.get(&("zenith", 1)), Some("new"));
    /// ```
    pub fn invalidate_keys_if(&self, mut matches: impl FnMut(&K) -> bool) -> usize
    where
        K: Clone,
    {
        let matches = |key: &K| self.announced_if(key, matches(key));
        callbacks::around(|| self.core.invalidate_keys_if(matches))
    }

    /// Tells any fleet of a `change` that is an invalidation.
    #[inline]
    fn announced<Q: Hash + Eq + ?Sized>(&self, key: &Q, change: Change<V>) -> Change<V>
    where
        K: Borrow<Q>,
    {
        if let Change::Remove = change {
            self.announce_key(key);
        }
        change
    }

    /// Tells any fleet of a key that a predicate has `matched`.
    fn announced_if(&self, key: &K, matched: bool) -> bool {
        if matched {
            self.announce(Invalidation::Key(key));
        }
        matched
    }
}
