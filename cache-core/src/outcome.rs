//! What became of a write, and why an entry left.

use core::error::Error;
use core::fmt;

/// Why an entry left the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RemovalCause {
    /// It was invalidated, or a reload found that its key no longer exists.
    Explicit,
    /// A newer value was written for its key, even if that value was then refused.
    Replaced,
    /// Its time had passed, whichever call removed it.
    Expired,
    /// It made room for another.
    Evicted,
    /// It was loaded or computed, but never became an entry: a write came first, it was refused, or
    /// its caller asked for it not to be stored. Its callers still get their copies. What a
    /// `compute` discards as it runs again is not reported.
    NotStored,
}

impl RemovalCause {
    /// In the order of their discriminants.
    pub(crate) const ALL: [Self; 5] =
        [Self::Explicit, Self::Replaced, Self::Expired, Self::Evicted, Self::NotStored];
}

/// How a value was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    /// The key had no live value.
    Added,
    /// It took the place of a live value.
    Replaced,
}

impl Stored {
    /// For a value whose key's old entry left for `cause`.
    #[inline]
    pub(crate) fn over(cause: RemovalCause) -> Self {
        if cause == RemovalCause::Replaced { Self::Replaced } else { Self::Added }
    }
}

/// Why a value was not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// It weighs more than the whole budget.
    TooHeavy,
    /// In a cache of bytes, it is larger than an eighth of the budget, or its key is 16 MiB or more.
    TooLarge,
    /// In a cache of bytes, the memory that it needs is in removed entries that are still being read,
    /// by readers or by the listener.
    StalledReader,
    /// There was no memory for its slot, or for a larger table.
    OutOfMemory,
    /// Pinned entries leave too little of the budget for it.
    Pinned,
    /// Its lifetime is zero.
    Expired,
    /// It was only to be stored if the key had no live value, and that value stays.
    Occupied,
    /// The cache has been shut down.
    Closed,
    /// An async listener is so far behind that no more notices may wait for it.
    Backlogged,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TooHeavy => "the entry weighs more than the cache's whole budget",
            Self::TooLarge => {
                "the entry is larger than an eighth of the cache's budget, or its key is 16 MiB or more"
            }
            Self::StalledReader => "the memory for the entry waits for a reader that has stalled",
            Self::OutOfMemory => "there is no memory for the entry",
            Self::Pinned => "pinned entries leave no room for the entry",
            Self::Expired => "the entry's lifetime is zero",
            Self::Closed => "the cache has been shut down",
            Self::Backlogged => "the async removal listener is too far behind",
            Self::Occupied => "the key already has a value",
        })
    }
}

impl Error for Refusal {}

/// An entry that was not stored, handed back. Unless the reason is [`Refusal::Occupied`], the
/// key's older value is gone all the same.
#[non_exhaustive]
pub struct Refused<K, V> {
    /// The key that was given.
    pub key: K,
    /// The value that was given.
    pub value: V,
    /// Why they were not stored.
    pub reason: Refusal,
}

impl<K, V> fmt::Debug for Refused<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refused").field("reason", &self.reason).finish_non_exhaustive()
    }
}

impl<K, V> fmt::Display for Refused<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason.fmt(f)
    }
}

impl<K, V> Error for Refused<K, V> {}
