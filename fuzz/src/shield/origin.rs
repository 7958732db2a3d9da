//! An origin whose calls wait until the script answers them.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use cache_std::AsyncLoader;

use super::history::{Fault, History, Value};

#[derive(Clone)]
pub struct Origin(Arc<Mutex<History>>);

/// Ends a call that is cancelled.
struct Hangup<'o>(&'o Origin, usize);

impl Drop for Hangup<'_> {
    fn drop(&mut self) {
        self.0.history().hang_up(self.1);
    }
}

impl Origin {
    pub fn new(history: History) -> Self {
        Self(Arc::new(Mutex::new(history)))
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn call(&self, keys: &[u8]) -> Result<Vec<(u8, Value)>, Fault> {
        let id = self.history().begin_call(keys);
        let _hangup = Hangup(self, id);
        poll_fn(|context| {
            self.history().poll_call(id, context.waker()).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

impl AsyncLoader<u8, Value> for Origin {
    type Error = Fault;

    async fn load(&self, key: &u8) -> Result<Option<Value>, Fault> {
        Ok(self.call(&[*key]).await?.pop().map(|(_, value)| value))
    }

    async fn reload(&self, key: &u8, old: &Value) -> Result<Option<Value>, Fault> {
        self.history().check_live(*key, *old);
        self.load(key).await
    }

    async fn load_many(&self, keys: &[u8]) -> Result<Vec<(u8, Value)>, Fault> {
        self.call(keys).await
    }
}
