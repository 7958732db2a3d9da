//! What the engine knows of those who hear of removals.

use alloc::boxed::Box;

use crate::hash::{KeyHash, ShortHash};
use crate::outcome::RemovalCause;
use crate::raw::directory::Handle;

pub(crate) type Listener<K, V> = Box<dyn Fn(&K, &V, RemovalCause, NoticeId) + Send + Sync>;

/// Tells a notice from all others that the listener has yet to return from.
#[derive(Clone, Copy, PartialEq, Eq)]
#[doc(hidden)]
pub struct NoticeId {
    shard: usize,
    hash: ShortHash,
    /// `None` for a value that was never stored.
    entry: Option<Handle>,
}

impl NoticeId {
    #[inline(always)]
    pub(crate) fn of_entry(shard: usize, hash: ShortHash, entry: Handle) -> Self {
        Self { shard, hash, entry: Some(entry) }
    }

    pub(crate) fn of_unstored(shard: usize, hash: ShortHash) -> Self {
        Self { shard, hash, entry: None }
    }

    pub(crate) fn hash(self) -> KeyHash {
        KeyHash::from_parts(self.shard, self.hash)
    }

    /// The same for all of one key's notices, and seldom for another's.
    pub fn line(self) -> u64 {
        self.hash().bits()
    }
}

/// Where a listener leaves its notices for tasks to deliver.
#[doc(hidden)]
pub trait NoticeQueue: Send + Sync {
    /// Keeps a place for an entry's notice, which the listener will be given later. It runs under the
    /// shard's lock, so the places are in the order of the removals.
    fn reserve(&self, id: NoticeId);

    /// Whether there is room for the notice of one more value, which is about to be stored.
    fn admit(&self) -> bool;
}

/// Whether the listener's calls wait for one another.
#[derive(Clone, Copy, PartialEq, Eq)]
#[doc(hidden)]
pub enum NoticeOrder {
    /// One that leaves a key with no entry waits for that key's earlier ones.
    RemovalLast,
    /// None waits, since they only fill their places in a [`NoticeQueue`].
    Any,
}
