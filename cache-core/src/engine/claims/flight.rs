//! How a load's result reaches those who wait for it.
//!
//! The waiters share a list of wakers and a place for the outcome, under a lock of their own.
//! Wakers and values are user code, so they are cloned, woken and dropped outside it.

use alloc::sync::Arc;
use core::any::Any;
use core::fmt;
use core::future::poll_fn;
use core::mem::{replace, take};
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use lock_api::RawMutex;
use slab::Slab;

use crate::engine::tags::Stamp;
use crate::platform::LoadId;
use crate::platform::Platform;
use crate::raw::lock::Lock;
use crate::sync;

/// A loader's error, with its type erased, since callers with different errors may share a key.
pub type Failure = Arc<dyn Any + Send + Sync>;

/// How a load ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Outcome<V> {
    /// It found a value, which may or may not have been stored.
    Loaded(V),
    /// It found that the key does not exist.
    Absent,
    /// It failed.
    Failed(Failure),
    /// Its ticket was dropped, or its value was invalidated before this waiter came. Claim the key again.
    Abandoned,
}

enum Progress<V> {
    Waiting(Slab<Waker>),
    /// Waiters stamped later than this came after an invalidation of the value's tags.
    Landed(sync::Arc<Outcome<V>>, Stamp),
}

type Shared<V, R> = Arc<Lock<R, Progress<V>>>;

/// The loader's end. Dropping it tells the waiters that the load was abandoned.
pub(super) struct Waiters<V, R: RawMutex>(Option<Shared<V, R>>);

/// A place on a flight, taken under the shard's lock.
pub(super) struct Boarding<V, R>(Shared<V, R>, LoadId, Stamp);

impl<V, R> Clone for Boarding<V, R> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0), self.1, self.2)
    }
}

impl<V, R: RawMutex> Waiters<V, R> {
    pub(super) fn new() -> Self {
        Self(Some(Arc::new(Lock::new(Progress::Waiting(Slab::new())))))
    }

    pub(super) fn board(&self, id: LoadId, stamp: Stamp) -> Boarding<V, R> {
        Boarding(Arc::clone(self.0.as_ref().expect("waking consumes the waiters")), id, stamp)
    }

    pub(super) fn wake(mut self, outcome: Outcome<V>, valid_to: Stamp) {
        if let Some(shared) = self.0.take() {
            land(&shared, outcome, valid_to);
        }
    }
}

impl<V, R: RawMutex> Drop for Waiters<V, R> {
    fn drop(&mut self) {
        if let Some(shared) = self.0.take() {
            land(&shared, Outcome::Abandoned, Stamp::MAX);
        }
    }
}

fn land<V, R: RawMutex>(shared: &Shared<V, R>, outcome: Outcome<V>, valid_to: Stamp) {
    /// Wakes the rest even if one waker panics.
    struct Wakers(slab::IntoIter<Waker>);

    impl Wakers {
        fn wake(&mut self) {
            self.0.by_ref().for_each(|(_, waker)| waker.wake());
        }
    }

    impl Drop for Wakers {
        fn drop(&mut self) {
            self.wake();
        }
    }

    let landed = Progress::Landed(sync::Arc::new(outcome), valid_to);
    let before = replace(&mut *shared.lock(), landed);
    if let Progress::Waiting(wakers) = before {
        Wakers(wakers.into_iter()).wake();
    }
}

/// A future of another caller's load. Dropping it does not affect the load.
#[must_use = "a flight does nothing unless it is polled"]
pub struct Flight<V, P: Platform> {
    shared: Shared<V, P::Lock>,
    pub(crate) id: LoadId,
    stamp: Stamp,
    /// Where this future's waker is in the list.
    seat: Option<usize>,
}

impl<V, P: Platform> Flight<V, P> {
    pub(super) fn new(Boarding(shared, id, stamp): Boarding<V, P::Lock>) -> Self {
        Self { shared, id, stamp, seat: None }
    }
}

impl<V, P: Platform> Flight<V, P> {
    /// The outcome, unless it is not for this waiter.
    fn poll_landing(&mut self, context: &Context<'_>) -> Poll<Option<sync::Arc<Outcome<V>>>> {
        let mut waker = context.waker().clone();
        let outcome = match (&mut *self.shared.lock(), self.seat) {
            (Progress::Landed(outcome, valid_to), _) => {
                (self.stamp <= *valid_to).then(|| sync::Arc::clone(outcome))
            }
            (Progress::Waiting(wakers), Some(seat)) => {
                core::mem::swap(&mut wakers[seat], &mut waker);
                return Poll::Pending;
            }
            (Progress::Waiting(wakers), None) => {
                self.seat = Some(wakers.insert(waker));
                return Poll::Pending;
            }
        };
        self.seat = None;
        Poll::Ready(outcome)
    }

    /// Waits for its end, and takes no copy of the outcome.
    #[doc(hidden)]
    pub fn end(mut self) -> impl Future<Output = ()> {
        poll_fn(move |context| self.poll_landing(context).map(drop))
    }
}

impl<V: Clone, P: Platform> Future for Flight<V, P> {
    type Output = Outcome<V>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome<V>> {
        let landing = self.get_mut().poll_landing(context);
        landing.map(|outcome| outcome.as_deref().cloned().unwrap_or(Outcome::Abandoned))
    }
}

impl<V, P: Platform> Drop for Flight<V, P> {
    fn drop(&mut self) {
        // Callers that give up on a hung load must not pile up behind it.
        let _waker = take(&mut self.seat).and_then(|seat| match &mut *self.shared.lock() {
            Progress::Waiting(wakers) => Some(wakers.remove(seat)),
            Progress::Landed(..) => None,
        });
    }
}

impl<V, P: Platform> fmt::Debug for Flight<V, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Flight").field("id", &self.id).finish_non_exhaustive()
    }
}
