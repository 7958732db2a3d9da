//! Callers and the cache's own tasks, as futures that the script polls or drops.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use cache_std::{LoadError, Task, WarmUp};

use super::build::Shielded;
use super::history::{Cause, Fault, Moment, Value};
use super::input::Request;
use super::verdict::Given;

/// An answer for each key. Tasks and warm-ups have none.
pub type Reply = Result<Vec<Given>, LoadError<Fault>>;

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub struct Caller {
    pub request: Request,
    pub start: Moment,
    /// The keys that the filter denied at the start.
    pub denied: Vec<u8>,
}

pub struct Job {
    future: Pin<Box<dyn Future<Output = Reply>>>,
    woken: Arc<Woken>,
    pub cause: Cause,
    pub caller: Option<Caller>,
}

impl Request {
    pub fn keys(self) -> Vec<u8> {
        match self {
            Self::Load(key) | Self::WithFreshness(key) | Self::Bypassing(key) => vec![key.0],
            Self::Many(keys) | Self::WarmUp { keys, .. } => keys.map(|key| key.0).to_vec(),
        }
    }

    async fn send(self, cache: Shielded) -> Reply {
        let unmarked = |value: Option<Value>| value.map(|value| (value, None));
        Ok(match self {
            Self::Load(key) => vec![unmarked(cache.load(&key.0).await?)],
            Self::Bypassing(key) => vec![unmarked(cache.load_bypassing(&key.0).await?)],
            Self::WithFreshness(key) => {
                let served = cache.load_with_freshness(&key.0).await?;
                vec![served.map(|(value, freshness)| (value, Some(freshness)))]
            }
            Self::Many(keys) => {
                let values = cache.load_many(&self.keys()).await?;
                assert_eq!(values.len(), keys.len());
                values.into_iter().map(unmarked).collect()
            }
            Self::WarmUp { keys, batch_size, concurrency } => {
                let plan = WarmUp::new().batch_size(batch_size.get().into());
                let plan = plan.concurrency(concurrency.get().into());
                let report = cache.warm_up(self.keys(), plan).await.expect("the plan is valid");
                assert_eq!(report.loaded + report.absent + report.failed.len(), keys.len());
                Vec::new()
            }
        })
    }
}

impl Job {
    fn new(
        future: impl Future<Output = Reply> + 'static,
        cause: Cause,
        caller: Option<Caller>,
    ) -> Self {
        Self { future: Box::pin(future), woken: Arc::new(Woken(true.into())), cause, caller }
    }

    pub fn caller(cache: Shielded, caller: Caller) -> Self {
        let bypassing = matches!(caller.request, Request::Bypassing(_));
        let cause = Cause { step: caller.start.step, bypassing, ..Cause::default() };
        Self::new(caller.request.send(cache), cause, Some(caller))
    }

    pub fn task(task: Task, cause: Cause) -> Self {
        let future = async {
            task.await;
            Ok(Vec::new())
        };
        Self::new(future, cause, None)
    }

    pub fn is_woken(&self) -> bool {
        self.woken.0.load(Relaxed)
    }

    pub fn wake(&self) {
        self.woken.0.store(true, Relaxed);
    }

    pub fn poll(&mut self) -> Poll<Reply> {
        self.woken.0.store(false, Relaxed);
        let waker = Waker::from(Arc::clone(&self.woken));
        self.future.as_mut().poll(&mut Context::from_waker(&waker))
    }
}
