//! Write-through: the store, and then the cache.

use std::hash::Hash;
use std::sync::Arc;

use super::sink::Changes;
use super::turns::Turn;
use super::{Target, Written};
use crate::error::WriteError;
use crate::monitor::CallerSpan;
use crate::runtime::spawner::Spawner;
use crate::runtime::{HandOff, Running, oneshot};

pub(crate) struct Through<K, V, E> {
    pub(crate) target: Arc<Target<K, V, E>>,
    /// An async write is a task of its own. If it were cancelled with its caller, the store could
    /// still make it after a later load or write of the key.
    pub(crate) spawner: Option<Arc<dyn Spawner>>,
}

impl<K, V, E> Through<K, V, E>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    pub(crate) async fn write(&self, key: K, value: Option<V>) -> Written<E> {
        let turn = self.target.turn(self.target.hash(&key)).await?;
        let hand_off = HandOff::new();
        let (caller, within) = (hand_off.caller(), [turn.id()]);
        let attempt = Attempt { target: Arc::clone(&self.target), key, in_doubt: false, turn };
        let write = async move { caller.inside(&within, attempt.apply(value)).await };
        let Some(spawner) = &self.spawner else { return write.await };
        let (sender, receiver) = oneshot();
        let monitor = Arc::clone(&self.target.local.monitor);
        let write = CallerSpan::current().around(write);
        spawner.spawn(Box::pin(async move {
            let written = monitor.catch_panic_async("task", write).await;
            _ = sender.send(written.unwrap_or(Err(WriteError::Panicked)));
        }));
        receiver.receive().await.unwrap_or(Err(WriteError::Abandoned))
    }
}

/// One write. However it ends, the cache is left with nothing that the store may not hold.
struct Attempt<K: Hash + 'static, V: 'static, E: 'static> {
    target: Arc<Target<K, V, E>>,
    key: K,
    /// The store may have changed, and the cache has not followed.
    in_doubt: bool,
    turn: Turn,
}

impl<K: Hash + Eq + Clone, V, E> Attempt<K, V, E> {
    async fn apply(mut self, value: Option<V>) -> Written<E> {
        let (target, key) = (&self.target, &self.key);
        let is_cached = value.is_some() && target.tier.is_none();
        let ticket = is_cached.then(|| target.local.begin_write(key)).flatten();
        self.in_doubt = true;
        let applied = target.apply(Changes::one(key, value.as_ref())).await;
        if value.is_some() {
            target.local.may_exist(key);
        }
        target.announce(key);
        target.local.set(key, ticket.zip(value).filter(|_| applied.is_ok()));
        self.in_doubt = false;
        self.target.announced().await;
        applied.map(drop)
    }
}

impl<K: Hash, V, E> Drop for Attempt<K, V, E> {
    fn drop(&mut self) {
        if self.in_doubt {
            let _running = Running::with(&[self.turn.id()]);
            self.target.local.may_exist(&self.key);
            self.target.announce(&self.key);
            self.target.local.invalidate(&self.key);
        }
    }
}
