//! Takes the queue's changes to the store, one call at a time, so that a key's stay in order.
//!
//! The write that finds the queue idle starts it, and it ends when the queue is empty. If it ends in
//! any other way, nothing is left to write with: the queue closes, and the user gets what was in it.
//!
//! By default, [isolation](super::isolation) decides what follows a failure. With `write_retries`, a
//! count does.

use std::future::pending;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use cache_core::internal::Backoff;

use super::behind::Queue;
use super::isolation::{Isolation, Next, Verdict};
use super::pending::Serial;
use super::sending::{Abandoned, FailedCall, Method};
use super::sink::Changes;
use super::state::{Phase, State};
use crate::platform::random;
use crate::runtime::{either, inside};

/// The longest back-off while a flush waits, so that it soon has an answer.
const FLUSH_BACKOFF: Duration = Duration::from_millis(100);
/// After the drop, back-offs are short enough for this many tries within the `drop_timeout`.
const TRIES_AFTER_DROP: u32 = 8;

impl<K, V, E> Queue<K, V, E>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    pub(super) fn flusher(
        self: &Arc<Self>,
        name: Serial,
    ) -> impl Future<Output = ()> + Send + use<K, V, E> {
        let queue = Arc::clone(self);
        // Made out here, since an executor may drop a task that it has never polled.
        let abandon = scopeguard::guard(Arc::clone(self), move |own| {
            if own.is_flusher(name) {
                own.update(|state| state.phase = Phase::Abandoned);
                own.abandon();
            }
        });
        async move {
            let hung = async {
                queue
                    .state
                    .until(|state| state.phase.is_ending().then(|| state.ran_since_drop = true))
                    .await;
                queue.hung().await;
            };
            let work = either(async { _ = queue.work(name).await }, hung);
            inside(&[queue.id], queue.target.local.monitor.catch_panic_async("flush", work)).await;
            drop(abandon);
        }
    }

    fn is_flusher(&self, name: Serial) -> bool {
        self.state.with(|state| state.flusher == Some(name))
    }

    async fn work(&self, name: Serial) -> Result<(), Abandoned> {
        let (mut isolation, mut retry_at) = (Isolation::default(), None);
        while self.is_flusher(name) {
            match self.settings.retries {
                Some(retries) => self.flush_by_count(retries).await?,
                None => {
                    let next = self.next(&mut isolation, &mut retry_at).await;
                    self.flush_next(next, &mut isolation).await?;
                }
            }
        }
        Ok(())
    }

    /// Waits until rows that are not set aside are due.
    async fn until_due(&self) {
        let oldest = |state: &mut State<K, V, E>| match state.phase {
            Phase::Abandoned => Some(Default::default()),
            _ => state.pending.oldest_ready(),
        };
        let (oldest, since) = self.state.until(oldest).await;
        let hurry = |state: &mut State<K, V, E>| {
            let full = state.pending.ready().len() >= self.settings.flush_size
                || state.pending.len() >= self.settings.queue;
            (full || oldest <= state.due || state.phase != Phase::Open).then_some(())
        };
        let due = since.saturating_add(self.settings.flush_after);
        self.timer.before(due, self.state.until(hurry)).await;
    }

    /// Sends a batch until it is stored or has been retried `retries` times, and then its rows alone.
    async fn flush_by_count(&self, retries: u32) -> Result<(), Abandoned> {
        self.until_due().await;
        let mut left = self.oldest(self.settings.flush_size);
        for failures in 0..=retries {
            let Some(failed) = self.send(&left, Method::WriteMany).await? else { return Ok(()) };
            left.drain(..failed.stored);
            if failures < retries {
                let delay = self.delay(failures);
                self.back_off(delay, self.timer.now().saturating_add(delay)).await;
            } else if left.len() == 1 {
                self.settle(failed.rows, Err(failed.error)).await;
                return Ok(());
            }
        }
        // One bad row must not take the others with it.
        for serial in left {
            if let Some(failed) = self.send(&[serial], Method::WriteOrDelete).await? {
                self.settle(failed.rows, Err(failed.error)).await;
            }
        }
        Ok(())
    }

    /// Waits for the next thing to send. `retry_at` is the end of a back-off that rows which were due
    /// have interrupted.
    async fn next(&self, isolation: &mut Isolation, retry_at: &mut Option<Duration>) -> Next {
        let ready = || self.state.with(|state| state.pending.ready().len());
        if let Some(next) = isolation.retry() {
            *retry_at = None;
            return next;
        }
        if isolation.wants_witness(ready()) && self.state.with(|state| state.has_witness()) {
            return Next::Blocked(0);
        }
        let due = async {
            if isolation.is_down() {
                pending().await
            } else {
                self.until_due().await
            }
            true
        };
        let backed_off = async {
            let Some(backoffs) = isolation.backoffs() else { return pending().await };
            let delay = self.delay(backoffs);
            self.back_off(delay, *retry_at.get_or_insert(self.timer.now().saturating_add(delay)))
                .await;
            false
        };
        if either(due, backed_off).await {
            return isolation.due(ready(), self.settings.flush_size);
        }
        *retry_at = None;
        isolation.after_backoff(ready(), self.state.with(|state| state.candidates()))
    }

    /// Sends `next`, and tells `isolation` and the flushes how that went.
    async fn flush_next(&self, next: Next, isolation: &mut Isolation) -> Result<(), Abandoned> {
        let (serials, method) = match next {
            Next::Batch(count) => (self.oldest(count), Method::WriteMany),
            Next::Oldest => (self.oldest(1), Method::WriteOrDelete),
            Next::Probe(nth) => (
                Vec::from_iter(self.state.with(|state| state.pending.probe(nth))),
                Method::WriteOrDelete,
            ),
            Next::Suspect { serial, .. } => (vec![serial], Method::WriteOrDelete),
            Next::Blocked(nth) => return self.send_witness(nth, isolation).await,
        };
        let version = self.state.with(|state| state.pending.version(*serials.first()?));
        let Some(FailedCall { rows, stored, error }) = self.send(&serials, method).await? else {
            isolation.stored(next, serials.len(), version);
            return Ok(());
        };
        if stored > 0 {
            isolation.stored(next, stored, version);
        }
        let verdict = match &rows[..] {
            [row] => isolation.refused(next, row.serial, row.version),
            _ => isolation.failed(next, rows.len()),
        };
        if verdict == Verdict::Bad {
            self.settle(rows, Err(error)).await;
            return Ok(());
        }
        let former = self.update(|state| {
            if let [row] = &rows[..] {
                state.pending.set_aside(row.serial);
            }
            if let Next::Batch(_) = next {
                state.due = state.pending.newest();
            }
            // A flush that still has rows to send is not stalled by the suspects.
            let unsent = state.pending.oldest_ready().zip(state.awaited());
            let is_stalled =
                isolation.is_down() || unsent.is_none_or(|((row, _), until)| row > until);
            (is_stalled && verdict == Verdict::Stalled).then(|| state.stall(error.clone()))
        });
        self.target.local.monitor.catch_panic("drop", || drop((rows, error, former)));
        Ok(())
    }

    /// Sends a blocked writer's change, to learn whether the store is up. The writer stays in line,
    /// and its change is stored again in its turn.
    async fn send_witness(&self, nth: u32, isolation: &mut Isolation) -> Result<(), Abandoned> {
        let Some(change) = self.state.with(|state| state.call_witness(nth)) else { return Ok(()) };
        let applied = self.call(Changes::one(&change.0, change.1.as_ref()), &[]).await?;
        if applied.is_ok() {
            isolation.stored(Next::Blocked(nth), 1, None);
        } else {
            isolation.failed(Next::Blocked(nth), 1);
            self.state.with(|state| state.witness = None);
        }
        self.announce([&change]).await;
        self.target.local.invalidate(&change.0);
        self.target.local.monitor.catch_panic("drop", || drop((change, applied)));
        Ok(())
    }

    fn oldest(&self, count: usize) -> Vec<Serial> {
        self.state.with(|state| state.pending.ready().take(count).collect())
    }

    fn delay(&self, failures: u32) -> Duration {
        Backoff::new(self.settings.first_backoff, self.settings.max_backoff)
            .delay(failures, random::draw())
    }

    /// Waits out `delay`, which has until `end` by the cache's clock. The drop cuts it short, and so
    /// does a flush unless retries are counted.
    async fn back_off(&self, delay: Duration, end: Duration) {
        let sleep =
            |time| async move { _ = self.system_timer.within(Some(time), pending::<()>()).await };
        let dropped = |state: &mut State<K, V, E>| state.phase.is_ending().then_some(());
        if self.state.with(dropped).is_some() {
            return sleep(delay.min(self.settings.drop_timeout / TRIES_AFTER_DROP)).await;
        }
        let hurried = async {
            self.state
                .until(|state| state.awaited().filter(|_| self.settings.retries.is_none()))
                .await;
            sleep(delay.min(FLUSH_BACKOFF)).await;
        };
        self.timer.before(end, either(self.state.until(dropped), hurried)).await;
    }
}
