//! Lets the writers of one key go one at a time, in the order they came.
//!
//! A key's line is named by its hash, and exists while anybody is in it. The name is also a
//! [`LoadId`] that the holder runs under, so a wait that would never end is found as a load's is.

use std::collections::BTreeMap;
use std::sync::Arc;

use cache_core::internal::LoadId;

use crate::error::WriteError;
use crate::runtime::{Sender, Watched, oneshot, wait_on};

#[derive(Default)]
pub(super) struct Turns(Watched<Lines>);

#[derive(Default)]
struct Lines {
    /// By hash and serial number. A hash's first has the turn, and each other is woken by the drop
    /// of its sender.
    places: BTreeMap<(u64, u64), Option<Sender<()>>>,
    serial: u64,
}

impl Lines {
    fn first(&mut self, hash: u64) -> Option<&mut Option<Sender<()>>> {
        self.places.range_mut((hash, 0)..=(hash, u64::MAX)).next().map(|(_, sender)| sender)
    }
}

/// A place in a line, which the next writer gets when it is dropped.
pub(super) struct Turn {
    turns: Arc<Turns>,
    hash: u64,
    serial: u64,
}

impl Turns {
    pub(super) async fn take<E>(self: &Arc<Self>, hash: u64) -> Result<Turn, WriteError<E>> {
        let (serial, first) = self.0.with(|lines| {
            let (sender, receiver) = lines.first(hash).map(|_| oneshot()).unzip();
            lines.serial += 1;
            lines.places.insert((hash, lines.serial), sender);
            (lines.serial, receiver)
        });
        let turn = Turn { turns: Arc::clone(self), hash, serial };
        if let Some(first) = first {
            wait_on(turn.id(), first.receive()).await.ok_or(WriteError::Cycle)?;
        }
        Ok(turn)
    }
}

impl Turn {
    pub(super) fn id(&self) -> LoadId {
        LoadId::foreign(self.hash)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _woken = self.turns.0.with(|lines| {
            let own = lines.places.remove(&(self.hash, self.serial));
            (own, lines.first(self.hash).and_then(Option::take))
        });
    }
}
