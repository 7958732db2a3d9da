//! A locked value that threads and tasks can wait on.

use std::future::poll_fn;
use std::mem::replace;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};

use slab::Slab;

use crate::sync::{Mutex, MutexGuard, unpoisoned};

/// The closures run under its lock, so they return whatever has a user's destructor.
#[derive(Default)]
pub(crate) struct Watched<T>(Mutex<Inner<T>>);

#[derive(Default)]
struct Inner<T> {
    value: T,
    /// A waiter keeps its place after it is woken, until it ends.
    waiters: Slab<Option<Waker>>,
}

impl<T> Watched<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(Inner { value, waiters: Slab::new() }))
    }

    fn lock(&self) -> MutexGuard<'_, Inner<T>> {
        unpoisoned(self.0.lock())
    }

    /// Lends the value, for a look or a change that nobody waits for.
    pub(crate) fn with<R>(&self, act: impl FnOnce(&mut T) -> R) -> R {
        act(&mut self.lock().value)
    }

    /// Makes a change, and wakes every waiter. Where many may wait, give each a [`oneshot`].
    pub(crate) fn change<R>(&self, act: impl FnOnce(&mut T) -> R) -> R {
        let mut inner = self.lock();
        let result = act(&mut inner.value);
        let wakers: Vec<_> =
            inner.waiters.iter_mut().filter_map(|(_, waker)| waker.take()).collect();
        drop(inner);
        wakers.into_iter().for_each(Waker::wake);
        result
    }

    /// Waits until `ready` finds what it is looking for.
    pub(crate) async fn until<R>(&self, mut ready: impl FnMut(&mut T) -> Option<R>) -> R {
        let mut own = scopeguard::guard(None, |place: Option<usize>| {
            let _waker = place.map(|place| self.lock().waiters.remove(place));
        });
        poll_fn(|context| {
            let waker = context.waker().clone();
            let mut inner = self.lock();
            if let Some(result) = ready(&mut inner.value) {
                return Poll::Ready(result);
            }
            let place = *own.get_or_insert_with(|| inner.waiters.insert(None));
            let _former = inner.waiters[place].replace(waker);
            drop(inner);
            Poll::Pending
        })
        .await
    }
}

/// The output of whichever future ends first, or of `one` if both can.
pub(crate) async fn either<T>(one: impl Future<Output = T>, other: impl Future<Output = T>) -> T {
    let (mut one, mut other) = (pin!(one), pin!(other));
    poll_fn(|context| match one.as_mut().poll(context) {
        Poll::Pending => other.as_mut().poll(context),
        ready => ready,
    })
    .await
}

/// The end of a task, which any number may wait for.
#[derive(Clone)]
pub(crate) struct End(Arc<Watched<bool>>);

/// The task's side of an [`End`], which comes when this is dropped.
pub(crate) struct Ending(End);

impl End {
    pub(crate) fn new() -> (Self, Ending) {
        let end = Self(Arc::default());
        (end.clone(), Ending(end))
    }

    pub(crate) async fn wait(&self) {
        self.0.until(|ended| ended.then_some(())).await;
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.0.change(|ended| *ended = true);
    }
}

#[derive(Default)]
enum Message<T> {
    #[default]
    Empty,
    Sent(T),
    /// One side has gone.
    Closed,
}

/// Takes the result of a task to its caller.
pub(crate) struct Sender<T>(Arc<Watched<Message<T>>>);
pub(crate) struct Receiver<T>(Arc<Watched<Message<T>>>);

pub(crate) fn oneshot<T>() -> (Sender<T>, Receiver<T>) {
    let message = Arc::<Watched<_>>::default();
    (Sender(Arc::clone(&message)), Receiver(message))
}

impl<T> Sender<T> {
    /// Sends `value`, or gives it back if the receiver has gone.
    pub(crate) fn send(self, value: T) -> Result<(), T> {
        // The drop that follows wakes the receiver.
        self.0.with(|message| match message {
            Message::Empty => {
                *message = Message::Sent(value);
                Ok(())
            }
            _ => Err(value),
        })
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.0.change(|message| {
            if let Message::Empty = message {
                *message = Message::Closed;
            }
        });
    }
}

impl<T> Receiver<T> {
    /// Waits for the value. `None` if the sender was dropped unused.
    pub(crate) async fn receive(self) -> Option<T> {
        let take = |message: &mut Message<T>| match replace(message, Message::Empty) {
            Message::Empty => None,
            Message::Sent(value) => Some(Some(value)),
            Message::Closed => Some(None),
        };
        self.0.until(take).await
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        let _unread = self.0.with(|message| replace(message, Message::Closed));
    }
}
