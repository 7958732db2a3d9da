//! The tasks that deliver an async listener's notices.

use std::future::poll_fn;
use std::mem::replace;
use std::sync::Arc;
use std::task::Poll;

use super::AsyncListener;
use super::lines::Notice;
use crate::runtime::{Watched, inside};
use crate::sync::{poll_with, thread};

/// A task gives way after this many notices, in case the listener itself never does.
const NOTICES_PER_POLL: u64 = 32;

/// What becomes of the queue if the last worker is dropped before its end.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IfDropped {
    /// The executor is gone, so nothing can deliver it, and no load may wait for it.
    Discard,
    /// It waits for another worker.
    Keep,
}

pub(super) struct Worker<K, V> {
    listener: Arc<AsyncListener<K, V>>,
    /// The line whose notice it is delivering.
    line: Option<u64>,
    is_counted: bool,
    if_dropped: IfDropped,
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> Worker<K, V> {
    /// One more worker, if there is work and room for it.
    pub(super) fn new(listener: &Arc<AsyncListener<K, V>>, if_dropped: IfDropped) -> Option<Self> {
        let is_needed = listener.state.with(|state| {
            let is_needed = listener.vacancies(state) > 0;
            state.workers += usize::from(is_needed);
            is_needed
        });
        is_needed.then(|| Self {
            listener: Arc::clone(listener),
            line: None,
            is_counted: true,
            if_dropped,
        })
    }

    /// Gives it to the spawner, and says whether that returned.
    pub(super) fn spawn(self) -> bool {
        let listener = Arc::clone(&self.listener);
        // Shared, since a spawner may drop its task before it panics, which says nothing of the executor.
        let worker = Arc::new(Watched::new(Some(self)));
        let shared = Arc::clone(&worker);
        let task = Box::pin(async move {
            if let Some(worker) = shared.with(Option::take) {
                worker.run().await;
            }
        });
        let spawn = || listener.settings.spawner.spawn(task);
        let has_returned = listener.monitor.catch_panic("spawner", spawn).is_some();
        if !has_returned && let Some(mut worker) = worker.with(Option::take) {
            worker.if_dropped = IfDropped::Keep;
        }
        has_returned
    }

    pub(super) async fn run(mut self) {
        let listener = Arc::clone(&self.listener);
        let mut count = 0;
        while let Some(Notice { entry, cause, hold }) = self.next() {
            if let Some((key, value)) = entry {
                let listen = async { (listener.settings.listen)(key, value, cause).await };
                let listen = poll_with(listen, |listen, context| {
                    listener.state.with(|state| state.thread = Some(thread::current().id()));
                    listen.poll(context)
                });
                let listen = listener.monitor.catch_panic_async("listener", listen);
                inside(&[listener.id], listen).await;
            }
            drop(hold);
            count += 1;
            if count % NOTICES_PER_POLL == 0 {
                give_way().await;
            }
        }
    }

    /// Ends the last delivery, and takes the next notice. With none, it no longer counts.
    fn next(&mut self) -> Option<Notice<K, V>> {
        self.listener.state.change(|state| {
            self.line.take().inspect(|&line| self.listener.end(state, line));
            let next = state.lines.take();
            self.is_counted = next.is_some();
            state.workers -= usize::from(!self.is_counted);
            let (line, notice) = next?;
            self.line = Some(line);
            Some(notice)
        })
    }
}

impl<K, V> Drop for Worker<K, V> {
    fn drop(&mut self) {
        if !self.is_counted {
            return;
        }
        let _discarded = self.listener.state.change(|state| {
            self.line.inspect(|&line| self.listener.end(state, line));
            state.workers -= 1;
            let is_last = state.workers == 0 && self.if_dropped == IfDropped::Discard;
            let discarded = is_last.then(|| state.lines.take_all());
            self.listener.publish(state);
            discarded
        });
        self.listener.workers_lost.change(|lost| *lost += 1);
    }
}

async fn give_way() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
