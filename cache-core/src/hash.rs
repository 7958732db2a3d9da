//! How a key's hash is divided between the shards and the structures inside one.

use core::hash::{BuildHasher, Hash, Hasher};

/// 2^64 over the golden ratio: multiplying by it spreads any pattern of inputs evenly.
pub(crate) const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;

/// A key's hash. The top byte picks the shard, and the next four are its [`ShortHash`].
#[derive(Clone, Copy)]
pub(crate) struct KeyHash(u64);

impl KeyHash {
    #[inline]
    #[expect(
        clippy::manual_hash_one,
        reason = "on nightly, ahash's `hash_one` hashes `Box<T>` and `T` differently"
    )]
    pub(crate) fn of<Q: Hash + ?Sized>(key: &Q, hasher: &impl BuildHasher) -> Self {
        let mut state = hasher.build_hasher();
        key.hash(&mut state);
        let hash = state.finish();
        // A user's hasher may leave whole ranges of bits constant, as identity hashers do.
        Self(hash.wrapping_mul(SPREAD))
    }

    pub(crate) fn from_parts(shard: usize, short: ShortHash) -> Self {
        Self((shard as u64) << 56 | u64::from(short.0) << 24)
    }

    #[inline]
    pub(crate) fn shard(self) -> usize {
        (self.0 >> 56) as usize
    }

    #[inline]
    pub(crate) fn short(self) -> ShortHash {
        ShortHash((self.0 >> 24) as u32)
    }

    pub(crate) fn bits(self) -> u64 {
        self.0
    }
}

/// The part of a hash that an entry keeps, so that growth and eviction never call `Hash`.
///
/// Positions come from its high bits and fingerprints from its low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ShortHash(pub(crate) u32);

impl ShortHash {
    /// A position below `len`, in hash order.
    #[inline]
    pub(crate) fn position(self, len: usize) -> usize {
        ((u64::from(self.0) * len as u64) >> 32) as usize
    }

    /// The same bits, spread over a whole word.
    #[inline]
    pub(crate) fn widen(self) -> u64 {
        u64::from(self.0).wrapping_mul(SPREAD)
    }
}
