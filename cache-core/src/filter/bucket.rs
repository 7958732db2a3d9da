//! A bucket is one word: five slots of 12 bits, then four spill marks.

pub(super) const SLOTS: u32 = 5;
const SLOT_BITS: u32 = 12;
const SLOT_MASK: u64 = (1 << SLOT_BITS) - 1;
const MARKS: u32 = u64::BITS - SLOTS * SLOT_BITS;
/// The top bit of a slot. The rest is the fingerprint, which is zero in an empty slot.
const STICKY: u16 = 1 << (SLOT_BITS - 1);

/// Eleven bits of a key's hash, never all zero.
#[derive(Clone, Copy)]
pub(super) struct Fingerprint(u16);

impl Fingerprint {
    pub(super) fn new(random: u64) -> Self {
        Self((random % u64::from(STICKY - 1)) as u16 + 1)
    }

    pub(super) fn bits(self) -> u64 {
        self.0.into()
    }

    /// Stands for one addition, and goes with one removal.
    pub(super) fn counted(self) -> Slot {
        Slot(self.0)
    }

    /// Stands for any number of keys, and never goes.
    pub(super) fn sticky(self) -> Slot {
        Slot(self.0 | STICKY)
    }

    fn mark(self) -> u64 {
        1 << (SLOTS * SLOT_BITS + u32::from(self.0) % MARKS)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Slot(u16);

impl Slot {
    pub(super) const EMPTY: Self = Self(0);

    /// Of a slot that is not empty.
    pub(super) fn fingerprint(self) -> Fingerprint {
        Fingerprint(self.0 & !STICKY)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Bucket(u64);

impl Bucket {
    fn get(self, index: u32) -> Slot {
        Slot((self.0 >> (index * SLOT_BITS) & SLOT_MASK) as u16)
    }

    pub(super) fn find(self, slot: Slot) -> Option<u32> {
        (0..SLOTS).find(|&index| self.get(index) == slot)
    }

    pub(super) fn swap(&mut self, index: u32, new: Slot) -> Slot {
        let old = self.get(index);
        self.0 ^= u64::from(old.0 ^ new.0) << (index * SLOT_BITS);
        old
    }

    /// Changes one slot that holds `old`, if there is one.
    pub(super) fn replace(&mut self, old: Slot, new: Slot) -> bool {
        self.find(old).map(|index| self.swap(index, new)).is_some()
    }

    pub(super) fn mark(&mut self, fingerprint: Fingerprint) {
        self.0 |= fingerprint.mark();
    }

    pub(super) fn is_marked(self, fingerprint: Fingerprint) -> bool {
        self.0 & fingerprint.mark() != 0
    }
}
