//! Callers and the cache's own tasks, as futures that the script polls or drops.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use cache_std::{AsyncLoader, LoadError, Task, WarmUp};

use super::build::Shielded;
use super::history::{Cause, Fault, Moment, Value};
use super::input::{Request, Signature};
use super::origin::Origin;
use super::verdict::Given;

/// An answer for each key. Tasks and warm-ups have none.
pub type Reply = Result<Vec<Result<Given, LoadError<Fault>>>, LoadError<Fault>>;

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
            Self::Load(key)
            | Self::WithFreshness(key)
            | Self::Bypassing(key)
            | Self::Closure(_, key) => vec![key.0],
            Self::Many(keys)
            | Self::Each(keys)
            | Self::ClosureMany(keys)
            | Self::ClosureEach(keys)
            | Self::WarmUp { keys, .. } => keys.map(|key| key.0).to_vec(),
        }
    }

    pub fn signature(self) -> Signature {
        if let Self::Closure(signature, _) = self { signature } else { Signature::Anything }
    }

    pub fn has_closure(self) -> bool {
        matches!(self, Self::Closure(..) | Self::ClosureMany(_) | Self::ClosureEach(_))
    }

    async fn send(self, cache: Shielded, origin: Origin) -> Reply {
        let unmarked = |value: Option<Value>| Ok(value.map(|value| (value, None)));
        let each = |results: Vec<Result<_, _>>| {
            assert_eq!(results.len(), self.keys().len());
            results.into_iter().map(|result| result.and_then(unmarked)).collect()
        };
        let all = |values: Vec<_>| each(values.into_iter().map(Ok).collect());
        let origin = &origin;
        let batch = async |keys: Vec<u8>| origin.call(&keys).await;
        Ok(match self {
            Self::Load(key) => vec![unmarked(cache.load(&key.0).await?)],
            Self::Bypassing(key) => vec![unmarked(cache.load_bypassing(&key.0).await?)],
            Self::WithFreshness(key) => {
                let served = cache.load_with_freshness(&key.0).await?;
                vec![Ok(served.map(|(value, freshness)| (value, Some(freshness))))]
            }
            Self::Many(_) => all(cache.load_many(&self.keys()).await?),
            Self::Each(_) => each(cache.load_each(&self.keys()).await),
            Self::ClosureMany(_) => all(cache.get_or_load_many_async(&self.keys(), batch).await?),
            Self::ClosureEach(_) => each(cache.get_or_load_each_async(&self.keys(), batch).await),
            Self::Closure(signature, key) => {
                let key = &key.0;
                // The origin gives each signature only what it can return.
                let load = async || Ok(origin.load(key).await?.expect("it is a value"));
                vec![unmarked(match signature {
                    Signature::Anything => {
                        cache.get_or_find_async(key, || origin.load(key)).await?
                    }
                    Signature::ValueOrError => Some(cache.get_or_load_async(key, load).await?),
                    Signature::PrivateValueOrError => {
                        Some(cache.get_or_load_if_async(key, load, |_| false).await?)
                    }
                    Signature::Value => {
                        let init = async || load().await.expect("it is no error");
                        Some(cache.get_or_insert_with_async(key, init).await)
                    }
                })]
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

    pub fn caller(cache: Shielded, origin: Origin, caller: Caller) -> Self {
        let (request, signature) = (caller.request, caller.request.signature());
        let cause = Cause {
            step: caller.start.step,
            bypassing: matches!(request, Request::Bypassing(_))
                || signature == Signature::PrivateValueOrError,
            forced: false,
            may_reload: request.has_closure(),
            signature,
        };
        Self::new(request.send(cache, origin), cause, Some(caller))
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
