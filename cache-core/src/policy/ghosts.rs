//! A direct-mapped table of fingerprints of keys that left lately.

use crate::hash::ShortHash;
use crate::raw::memory::{Buffer, OutOfMemory, Source};
use crate::raw::prefetch::Line;

/// A key's fingerprint, or an empty place.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Ghost(u16);

impl Ghost {
    #[inline]
    pub(crate) fn of(hash: ShortHash) -> Self {
        Self(hash.0 as u16 | 1)
    }

    /// Empties the place if it holds `ghost`, and says whether it did.
    #[inline]
    pub(crate) fn take(&mut self, ghost: Self) -> bool {
        let found = *self == ghost;
        if found {
            *self = Self::default();
        }
        found
    }

    /// A second fingerprint of the same key, which no key has as its first.
    #[inline]
    pub(super) fn marked(self) -> Self {
        Self(self.0 ^ 0b11)
    }
}

/// Each place holds a `T`: one ghost, or one of each of several kinds.
pub(crate) struct Ghosts<T = Ghost>(Buffer<T>);

impl<T> Default for Ghosts<T> {
    fn default() -> Self {
        Self(Buffer::default())
    }
}

impl<T: Default> Ghosts<T> {
    pub(crate) fn new(len: usize, source: &Source) -> Result<Self, OutOfMemory> {
        Buffer::from_fn(source, len, |_| T::default()).map(Self)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.bytes()
    }

    #[inline]
    pub(super) fn line(&self, hash: ShortHash) -> Line {
        Line::of(self.0.as_ptr().wrapping_add(hash.position(self.0.len())))
    }

    #[inline]
    pub(crate) fn place(&mut self, hash: ShortHash) -> &mut T {
        let position = hash.position(self.0.len());
        &mut self.0[position]
    }

    /// Every place, from that of `hash` on.
    #[inline]
    pub(super) fn places_from(&mut self, hash: ShortHash) -> impl Iterator<Item = &mut T> {
        let position = hash.position(self.0.len());
        let (before, after) = self.0.split_at_mut(position);
        after.iter_mut().chain(before)
    }
}
