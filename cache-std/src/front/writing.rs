//! The methods that a store gives a loading cache.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

use super::loading::Backend;
use super::loading::asynchronous::AsyncLoadingCache;
use super::loading::blocking::LoadingCache;
use crate::error::WriteError;
use crate::runtime::block_on;
use crate::store::behind::Queue;
use crate::store::through::Through;
use crate::store::{WriteBehind, WriteThrough, Writer};

impl<K, V, E> Backend<K, V, E> {
    fn through(&self) -> &Through<K, V, E> {
        let Some(Writer::Through(through)) = &self.writer else {
            unreachable!("the builder sets the marker and the writer together")
        };
        through
    }

    fn queue(&self) -> &Arc<Queue<K, V, E>> {
        let Some(Writer::Behind(behind)) = &self.writer else {
            unreachable!("the builder sets the marker and the writer together")
        };
        &behind.queue
    }
}

impl<K, V, E, T, S> LoadingCache<K, V, E, WriteThrough, T, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    /// Writes `value` to the store, on this thread, and then to the cache. Writes to one key take
    /// turns, so both end with the same value. Reads never wait for them.
    ///
    /// [`insert`](crate::Cache::insert), in contrast, changes only the cache.
    ///
    /// # Errors
    ///
    /// If the store fails or panics. It may have made the change all the same, so the key is
    /// invalidated.
    pub fn write(&self, key: K, value: V) -> Result<(), WriteError<E>> {
        block_on(self.backend.through().write(key, Some(value)))
    }

    /// Deletes `key` from the store, and then from the cache.
    ///
    /// # Errors
    ///
    /// As for `write`.
    pub fn delete<Q>(&self, key: &Q) -> Result<(), WriteError<E>>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned: Into<K>> + ?Sized,
    {
        block_on(self.backend.through().write(key.to_owned().into(), None))
    }
}

impl<K, V, E, T, S> AsyncLoadingCache<K, V, E, WriteThrough, T, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    /// Writes `value` to the store, and then to the cache, as a [`LoadingCache`] does.
    ///
    /// It is safe to cancel. A write that was still waiting for its key's turn is not made, and any
    /// other goes on to its end as a task of its own.
    ///
    /// # Errors
    ///
    /// If the store fails or panics, or the executor drops the task. The key is then invalidated.
    pub async fn write(&self, key: K, value: V) -> Result<(), WriteError<E>> {
        self.backend.through().write(key, Some(value)).await
    }

    /// Deletes `key` from the store, and then from the cache.
    ///
    /// # Errors
    ///
    /// As for `write`.
    pub async fn delete<Q>(&self, key: &Q) -> Result<(), WriteError<E>>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned: Into<K>> + ?Sized,
    {
        self.backend.through().write(key.to_owned().into(), None).await
    }
}

impl<K, V, E, T, S> LoadingCache<K, V, E, WriteBehind, T, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    /// Caches `value`, and queues it for the store in place of any earlier write to `key`. Until the
    /// store has it, `load` returns it even if the entry is evicted, expires or is invalidated.
    ///
    /// It waits only if the queue is full and `key` is not in it.
    ///
    /// # Errors
    ///
    /// If the cache is closed, or no room comes within
    /// [`write_queue_timeout`](crate::Builder::write_queue_timeout). The write is not queued then,
    /// but [may have reached the store](WriteError::Full).
    pub fn write(&self, key: K, value: V) -> Result<(), WriteError<E>> {
        block_on(self.backend.queue().write(key, Some(value)))
    }

    /// Invalidates `key`, and queues its deletion. Until the store has that, `load` returns `None`.
    ///
    /// # Errors
    ///
    /// As for `write`.
    pub fn delete<Q>(&self, key: &Q) -> Result<(), WriteError<E>>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned: Into<K>> + ?Sized,
    {
        block_on(self.backend.queue().write(key.to_owned().into(), None))
    }

    /// Sends every earlier write to the store now, and waits until each is stored or given up.
    ///
    /// # Errors
    ///
    /// The store's own failure if it keeps refusing some of them, which then stay pending. Otherwise
    /// [`WriteError::Lost`] if any write was given up since the last flush, during this one or before.
    pub fn flush(&self) -> Result<(), WriteError<E>> {
        block_on(self.backend.queue().flush())
    }

    /// Refuses further writes, through every handle, and [flushes](Self::flush). Reads go on.
    ///
    /// # Errors
    ///
    /// As for `flush`. In a fleet, also if Redis is still owed an invalidation after two seconds.
    pub fn close(&self) -> Result<(), WriteError<E>> {
        block_on(self.backend.queue().close())
    }

    /// How many keys have a change that the store does not have yet, which is what a crash would lose.
    pub fn pending_writes(&self) -> usize {
        self.backend.queue().len()
    }
}

impl<K, V, E, T, S> AsyncLoadingCache<K, V, E, WriteBehind, T, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    /// Caches `value` and queues it for the store, as a [`LoadingCache`] does. If it is cancelled
    /// while it waits for room, the write is not queued.
    ///
    /// # Errors
    ///
    /// If the cache is closed, or no room comes within
    /// [`write_queue_timeout`](crate::Builder::write_queue_timeout).
    pub async fn write(&self, key: K, value: V) -> Result<(), WriteError<E>> {
        self.backend.queue().write(key, Some(value)).await
    }

    /// Invalidates `key`, and queues its deletion.
    ///
    /// # Errors
    ///
    /// As for `write`.
    pub async fn delete<Q>(&self, key: &Q) -> Result<(), WriteError<E>>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned: Into<K>> + ?Sized,
    {
        self.backend.queue().write(key.to_owned().into(), None).await
    }

    /// Sends every earlier write to the store now, and waits until each is stored or given up.
    ///
    /// # Errors
    ///
    /// The store's own failure if it keeps refusing some of them, which then stay pending. Otherwise
    /// [`WriteError::Lost`] if any write was given up since the last flush, during this one or before.
    pub async fn flush(&self) -> Result<(), WriteError<E>> {
        self.backend.queue().flush().await
    }

    /// Refuses further writes, through every handle, and flushes. Await it before the executor
    /// shuts down.
    ///
    /// # Errors
    ///
    /// As for `flush`. In a fleet, also if Redis is still owed an invalidation after two seconds.
    pub async fn close(&self) -> Result<(), WriteError<E>> {
        self.backend.queue().close().await
    }

    /// How many keys have a change that the store does not have yet.
    pub fn pending_writes(&self) -> usize {
        self.backend.queue().len()
    }
}
