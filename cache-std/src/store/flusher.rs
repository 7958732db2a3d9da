//! Takes the queue's changes to the store, one batch at a time, so that a key's stay in order.
//!
//! The write that finds the queue idle starts it, and it ends when the queue is empty. If it ends in
//! any other way, nothing is left to write with: the queue closes, and the user gets what was in it.

use std::future::{pending, poll_fn};
use std::hash::Hash;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::Written;
use super::behind::{Phase, Queue, State};
use super::pending::Change;
use super::sink::Changes;
use crate::WriteError;
use crate::runtime::inside;
use crate::runtime::timer::jittered;

/// Calls its function if it is dropped with it.
struct Unless<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Drop for Unless<F> {
    fn drop(&mut self) {
        if let Some(act) = self.0.take() {
            act();
        }
    }
}

enum End {
    Drained,
    OutOfTime,
}

impl<K, V, E> Queue<K, V, E>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    pub(super) fn flusher(self: &Arc<Self>) -> impl Future<Output = ()> + Send + use<K, V, E> {
        let (queue, own) = (Arc::clone(self), Arc::clone(self));
        // Made out here, since an executor may drop a task that it has never polled.
        let mut abandon = Unless(Some(move || own.close_for_good()));
        async move {
            let work = queue.target.local.monitor.contain_async("flush", queue.work_in_time());
            if let Some(End::Drained) = inside(&[queue.id], work).await {
                abandon.0 = None;
            }
            drop(abandon);
        }
    }

    fn close_for_good(&self) {
        self.state.change(|state| {
            if state.phase == Phase::Open {
                state.phase = Phase::Closed;
            }
        });
        self.abandon();
    }

    async fn work_in_time(&self) -> End {
        let mut work = pin!(self.work());
        let mut time_up = pin!(async {
            let deadline = self.state.until(|state| state.phase.deadline()).await;
            let left = deadline.saturating_sub(self.system_timer.now());
            self.system_timer.within(Some(left), pending::<()>()).await;
        });
        poll_fn(|context| match work.as_mut().poll(context) {
            Poll::Pending => time_up.as_mut().poll(context).map(|()| End::OutOfTime),
            ended => ended,
        })
        .await
    }

    async fn work(&self) -> End {
        loop {
            let (oldest, phase) = self.state.with(|state| {
                state.flushing = state.pending.len() > 0;
                (state.pending.oldest(), state.phase)
            });
            let Some((oldest, since)) = oldest else { return End::Drained };
            // A blocking store never gives the timer a turn.
            if phase.deadline().is_some_and(|deadline| deadline <= self.system_timer.now()) {
                return End::OutOfTime;
            }
            let hurry = |state: &mut State<K, V, E>| {
                let full = state.pending.len() >= self.settings.batch();
                (full || oldest <= state.wanted || state.phase != Phase::Open).then_some(())
            };
            let due = since.saturating_add(self.settings.flush_after);
            self.timer.before(due, self.state.until(hurry)).await;
            self.flush_batch().await;
        }
    }

    async fn flush_batch(&self) {
        let mut batch = self.send(self.settings.flush_size);
        let mut failures = 0;
        let error = loop {
            let Err(error) = self.make_many(&batch).await else {
                return self.settle(batch, Ok(())).await;
            };
            if failures == self.settings.retries {
                break error;
            }
            self.back_off(failures).await;
            failures += 1;
            // The same keys, with whatever has been written to them since.
            batch = self.send(batch.len());
        };
        if batch.len() == 1 {
            return self.settle(batch, Err(error)).await;
        }
        // One bad row must not take the others with it.
        for _ in 0..batch.len() {
            let alone = self.send(1);
            let Some((key, value)) = alone.first().map(|change| &**change) else { return };
            let made = self.target.make(Changes::one(key, value.as_ref())).await;
            self.settle(alone, made).await;
        }
    }

    /// Empty only if the dropping thread has given up on the queue.
    fn send(&self, count: usize) -> Vec<Change<K, V>> {
        self.state.with(|state| state.pending.send(count))
    }

    async fn make_many(&self, batch: &[Change<K, V>]) -> Written<E> {
        if batch.is_empty() {
            return Ok(());
        }
        let copy = || batch.iter().map(|change| (**change).clone()).collect::<Vec<_>>();
        let monitor = &self.target.local.monitor;
        let changes = monitor.contain("clone", copy).ok_or(WriteError::Panicked)?;
        let made = self.target.make(Changes::Batch(&changes)).await;
        monitor.contain("drop", || drop(changes));
        made
    }

    /// Ends with `batch`, which the store has confirmed or finally refused.
    async fn settle(&self, batch: Vec<Change<K, V>>, made: Written<E>) {
        let local = &self.target.local;
        // Again, since a rebuild of the filter may have listed the store's keys without these.
        for change in batch.iter().filter(|change| change.1.is_some()) {
            local.may_exist(&change.0);
        }
        // While the changes still answer loads, which could otherwise find older values in the tier.
        if let Some(tier) = &self.target.tier {
            let announced =
                tier.announce(&batch.iter().map(|change| &change.0).collect::<Vec<_>>());
            if let Err(error) = announced.await {
                self.state.with(|state| state.unannounced.add(1, error));
            }
        }
        if made.is_ok() && self.target.tier.is_none() {
            self.state.change(|state| state.pending.settle(batch.len()));
        } else {
            self.depart(made.as_ref().err(), |pending| {
                pending.settle(batch.len());
                batch.clone()
            });
        }
        local.monitor.contain("drop", || drop((batch, made)));
    }

    /// A drop cuts the current wait short, since it has little time.
    async fn back_off(&self, failures: u32) {
        let doubled = self.settings.first_backoff.saturating_mul(2u32.saturating_pow(failures));
        let delay = jittered(doubled.min(self.settings.max_backoff));
        if self.state.with(|state| state.phase.deadline()).is_some() {
            self.system_timer.within(Some(delay), pending::<()>()).await;
        } else {
            self.timer.within(Some(delay), self.state.until(|state| state.phase.deadline())).await;
        }
    }
}

impl Phase {
    fn deadline(self) -> Option<Duration> {
        if let Self::Dropped(deadline) = self { Some(deadline) } else { None }
    }
}
