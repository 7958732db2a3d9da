//! What a use of an entry is worth, for the room that the entry takes.

use crate::raw::slot::Slot;

/// What a cost of zero counts as, so that free entries are still ranked by their weights.
const LEAST_COST: f32 = 1.0 / 16.0;
const MANTISSA_BITS: u32 = f32::MANTISSA_DIGITS - 1;

/// The worth of one use for each unit of weight. It is finite and above zero.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct Density(pub(super) f32);

/// Which power of two a [`Density`] lies in.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank(pub(super) u8);

impl Density {
    /// Cost over weight. With no cost, a use is worth the square root of the weight: halfway between
    /// counting hits and counting bytes, which gains most of the one and loses none of the other.
    #[inline(always)]
    pub(crate) fn of(slot: Slot<'_>) -> Self {
        let weight = slot.weight();
        Self(match slot.cost().copied() {
            Some(cost) => to_float(cost).max(LEAST_COST) / to_float(weight),
            None => inverse_root(to_float(weight)),
        })
    }

    #[inline(always)]
    pub(super) fn rank(self) -> Rank {
        Rank((self.0.to_bits() >> MANTISSA_BITS) as u8)
    }
}

/// Exact to a factor of two even for the largest numbers. Signed ones convert in one instruction.
#[inline(always)]
fn to_float(number: u64) -> f32 {
    number.min(i64::MAX as u64) as i64 as f32
}

/// One over the square root, to within a tenth. A float's bits are nearly its logarithm.
#[inline(always)]
fn inverse_root(number: f32) -> f32 {
    const ONE: u32 = 1f32.to_bits();
    f32::from_bits(ONE + ONE / 2 - number.to_bits() / 2)
}
