//! A direct-mapped table of fingerprints of keys that left lately.

use crate::hash::ShortHash;
use crate::raw::memory::{Buffer, OutOfMemory, Source};

const EMPTY: u16 = 0;

#[derive(Default)]
pub(crate) struct Ghosts(Buffer<u16>);

#[inline]
fn fingerprint(hash: ShortHash) -> u16 {
    hash.0 as u16 | (EMPTY + 1)
}

impl Ghosts {
    pub(crate) fn new(len: usize, source: &Source) -> Result<Self, OutOfMemory> {
        Buffer::from_fn(source, len, |_| EMPTY).map(Self)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.bytes()
    }

    #[inline]
    fn place(&mut self, hash: ShortHash) -> &mut u16 {
        let position = hash.position(self.0.len());
        &mut self.0[position]
    }

    #[inline]
    pub(crate) fn remember(&mut self, hash: ShortHash) {
        *self.place(hash) = fingerprint(hash);
    }

    /// Empties up to `places`, from that of `hash` on.
    #[inline]
    pub(super) fn forget_from(&mut self, hash: ShortHash, places: usize) {
        let position = hash.position(self.0.len());
        let (before, after) = self.0.split_at_mut(position);
        after.iter_mut().chain(before).take(places).for_each(|place| *place = EMPTY);
    }

    /// Whether the key was remembered. It no longer is.
    #[inline]
    pub(crate) fn take(&mut self, hash: ShortHash) -> bool {
        let place = self.place(hash);
        let found = *place == fingerprint(hash);
        if found {
            *place = EMPTY;
        }
        found
    }
}
