//! Lets the writers of one key go one at a time, in the order they came.
//!
//! A key's line is named by its hash, and exists while anybody is in it. The name is also a
//! [`LoadId`] that the holder runs under, so a wait that would never end is found as a load's is.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::mem::swap;
use std::sync::Arc;
use std::task::{Poll, Waker};

use cache_core::LoadId;

use crate::WriteError;
use crate::runtime::wait_on;
use crate::sync::{Mutex, MutexGuard, unpoisoned};

#[derive(Default)]
pub(super) struct Turns(Mutex<Lines>);

#[derive(Default)]
struct Lines {
    /// Each is in order of serial numbers, and its first has the turn.
    by_hash: HashMap<u64, VecDeque<(u64, Option<Waker>)>>,
    serial: u64,
}

/// A place in a line, which the next writer gets when it is dropped.
pub(super) struct Turn {
    turns: Arc<Turns>,
    hash: u64,
    serial: u64,
}

impl Turns {
    fn lock(&self) -> MutexGuard<'_, Lines> {
        unpoisoned(self.0.lock())
    }

    pub(super) async fn take<E>(self: &Arc<Self>, hash: u64) -> Result<Turn, WriteError<E>> {
        let (turn, ahead) = {
            let lines = &mut *self.lock();
            lines.serial += 1;
            let line = lines.by_hash.entry(hash).or_default();
            line.push_back((lines.serial, None));
            (Turn { turns: Arc::clone(self), hash, serial: lines.serial }, line.len() - 1)
        };
        if ahead > 0 {
            let first = poll_fn(|context| turn.poll(Some(context.waker().clone())));
            wait_on(turn.id(), first).await.ok_or(WriteError::Cycle)?;
        }
        Ok(turn)
    }
}

impl Turn {
    pub(super) fn id(&self) -> LoadId {
        LoadId::foreign(self.hash)
    }

    fn place_in(&self, line: &VecDeque<(u64, Option<Waker>)>) -> usize {
        line.partition_point(|&(serial, _)| serial < self.serial)
    }

    fn poll(&self, mut waker: Option<Waker>) -> Poll<()> {
        let mut lines = self.turns.lock();
        let line = lines.by_hash.get_mut(&self.hash).expect("a turn is in its line");
        let place = self.place_in(line);
        swap(&mut line[place].1, &mut waker);
        if place == 0 { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut lines = self.turns.lock();
        let Entry::Occupied(mut line) = lines.by_hash.entry(self.hash) else { return };
        let place = self.place_in(line.get());
        let _own = line.get_mut().remove(place);
        let next = line.get_mut().front_mut().filter(|_| place == 0).and_then(|next| next.1.take());
        if line.get().is_empty() {
            line.remove();
        }
        drop(lines);
        next.into_iter().for_each(Waker::wake);
    }
}
