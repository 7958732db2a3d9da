//! Takes the rows that the [flusher](super::flusher) chose to the store, and out of the queue.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Written;
use super::behind::Queue;
use super::pending::{Change, Row, Serial};
use super::sink::Changes;
use super::state::Phase;
use crate::error::WriteError;

/// The last flush has run out of time.
pub(super) struct Abandoned;

/// Which of the store's methods is to get the rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    WriteMany,
    WriteOrDelete,
}

/// The store's refusal of `rows`, which it was given in one call.
pub(super) struct FailedCall<K, V, E> {
    pub(super) rows: Vec<Row<K, V>>,
    /// How many rows it had taken before that call.
    pub(super) stored: usize,
    pub(super) error: WriteError<E>,
}

impl<K, V, E> Queue<K, V, E>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    /// Sends the latest changes of these entries, and settles those that the store takes.
    pub(super) async fn send(
        &self,
        serials: &[Serial],
        method: Method,
    ) -> Result<Option<FailedCall<K, V, E>>, Abandoned> {
        let mut rows = self.state.with(|state| match state.phase {
            Phase::Abandoned => Err(Abandoned),
            _ => Ok(state.pending.send(serials)),
        })?;
        let mut stored = 0;
        if method == Method::WriteMany && self.takes_batches.load(Relaxed) {
            match self.call_with_batch(&rows).await? {
                Ok(0) => self.takes_batches.store(false, Relaxed),
                Ok(count) => stored = count,
                Err(error) => return Ok(Some(FailedCall { rows, stored, error })),
            }
        }
        let mut failed = None;
        while let Some(Row { change, .. }) = rows.get(stored) {
            let one = Changes::one(&change.0, change.1.as_ref());
            match self.call(one, &rows[stored..=stored]).await? {
                Ok(_) => stored += 1,
                Err(error) => {
                    let rows = rows.drain(stored..).take(1).collect();
                    failed = Some(FailedCall { rows, stored, error });
                }
            }
        }
        if stored > 0 {
            self.settle(rows, Ok(())).await;
        }
        Ok(failed)
    }

    async fn call_with_batch(
        &self,
        rows: &[Row<K, V>],
    ) -> Result<Result<usize, WriteError<E>>, Abandoned> {
        let monitor = &self.target.local.monitor;
        let copy = || rows.iter().map(|row| (*row.change).clone()).collect::<Vec<_>>();
        let Some(changes) = monitor.catch_panic("clone", copy) else {
            return Ok(Err(WriteError::Panicked));
        };
        let applied = self.call(Changes::Batch(&changes), rows).await;
        monitor.catch_panic("drop", || drop(changes));
        applied
    }

    /// Calls the store with the `changes` of `rows`, and keeps the time of the last flush. A call
    /// that begins puts off [`hung`](Self::hung) under the lock, so none begins after the drop ends.
    pub(super) async fn call(
        &self,
        changes: Changes<'_, K, V>,
        rows: &[Row<K, V>],
    ) -> Result<Result<usize, WriteError<E>>, Abandoned> {
        self.state.with(|state| state.begin_call(self.system_timer.now())).ok_or(Abandoned)?;
        let applied = self.target.apply(changes).await;
        let now = self.system_timer.now();
        self.state.with(|state| {
            let confirmed = &rows[..rows.len().min(*applied.as_ref().unwrap_or(&0))];
            state.confirm(confirmed);
            if let Phase::Dropped { last_success, last_call } = &mut state.phase {
                *last_call = now;
                if !confirmed.is_empty() {
                    *last_success = now;
                } else if applied.is_err()
                    && now.saturating_sub(*last_success) >= self.settings.drop_timeout
                {
                    state.phase = Phase::Abandoned;
                }
            }
        });
        Ok(applied)
    }

    /// Tells the filter and the fleet of changes that the store may have now.
    pub(super) async fn announce(&self, changes: impl IntoIterator<Item = &Change<K, V>>) {
        for (key, value) in changes.into_iter().map(|change| &**change) {
            // Again, since a rebuild of the filter may have listed the store's keys without these.
            value.iter().for_each(|_| self.target.local.may_exist(key));
            self.target.announce(key);
        }
        self.target.announced().await;
    }

    /// Ends with `rows`, which the store has confirmed or finally refused.
    pub(super) async fn settle(&self, rows: Vec<Row<K, V>>, applied: Written<E>) {
        let changes: Vec<_> = rows.iter().map(|row| Arc::clone(&row.change)).collect();
        // While the changes still answer loads, which could otherwise find older values in the tier.
        self.announce(&changes).await;
        if applied.is_ok() && self.target.tier.is_none() {
            self.update(|state| state.pending.settle(&rows));
        } else {
            self.dequeue(applied.as_ref().err(), |pending| {
                pending.settle(&rows);
                changes.clone()
            });
        }
        self.target.local.monitor.catch_panic("drop", || drop((rows, changes, applied)));
    }
}
