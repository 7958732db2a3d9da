//! What a cache of bytes must hold: all that was stored, and that its listener has not heard of.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use cache_core::RemovalCause;
use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

const STARTS: usize = 1 << 16;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; 2 * STARTS];
    SplitMix64::seed_from_u64(1).fill_bytes(&mut noise);
    noise
});

/// Up to 64 KiB that follow from `seed`.
pub fn noise(seed: usize, len: usize) -> &'static [u8] {
    &NOISE[seed % STARTS..][..len]
}

/// A number's bytes without their leading zeros, so that the first key is empty.
pub fn key(number: u16) -> Vec<u8> {
    number.to_be_bytes()[number.leading_zeros() as usize / 8..].to_vec()
}

pub fn number(key: &[u8]) -> u16 {
    key.iter().fold(0, |high, &low| high << 8 | u16::from(low))
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub value: &'static [u8],
    pub deadline: u64,
    pub pinned: bool,
    pub tagged: bool,
}

/// What the call in progress may remove, beside what it evicts and what has expired.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Aim {
    #[default]
    Nothing,
    Replace(u16),
    Remove(u16),
    RemoveTagged,
    RemoveAll,
}

#[derive(Default)]
pub struct Model {
    pub entries: BTreeMap<u16, Entry>,
    pub aim: Aim,
    pub now: u64,
}

impl Model {
    pub fn live(&mut self, number: u16) -> Option<&mut Entry> {
        self.entries.get_mut(&number).filter(|entry| self.now < entry.deadline)
    }

    pub fn has_pins(&self) -> bool {
        self.entries.values().any(|entry| entry.pinned)
    }

    pub fn reported(&mut self, number: u16, value: &[u8], cause: RemovalCause) {
        let entry = self.entries.remove(&number).expect("a removal is reported once");
        assert!(value == entry.value, "the listener got other bytes");
        assert_eq!(cause == RemovalCause::Expired, entry.deadline <= self.now, "{cause:?}");
        let expected = match cause {
            RemovalCause::Evicted => !entry.pinned,
            RemovalCause::Replaced => self.aim == Aim::Replace(number),
            RemovalCause::Explicit => {
                [Aim::Remove(number), Aim::RemoveAll].contains(&self.aim)
                    || self.aim == Aim::RemoveTagged && entry.tagged
            }
            _ => true,
        };
        assert!(expected, "{number} was not to be {cause:?}");
    }
}
