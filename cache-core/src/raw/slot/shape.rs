//! Which optional parts an entry has, and where they lie.

use core::alloc::Layout;
use core::ops::BitOr;

use crate::raw::payload::Body;
use crate::raw::slab::SizeClass;
use crate::time::{Deadline, Refresh, StaleUntil, Tick};

/// A set of parts. The bits are in order of distance from the header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape(u8);

/// The size of each part, from the lowest bit.
const SIZES: [usize; 7] = [
    size_of::<Deadline>(),
    size_of::<u64>(),
    size_of::<Refresh>(),
    size_of::<Tick>(),
    size_of::<Deadline>(),
    size_of::<StaleUntil>(),
    size_of::<u64>(),
];
const SHAPES: usize = 1 << SIZES.len();

/// The size of all the parts of each shape.
const LEADS: [u8; SHAPES] = {
    let (mut leads, mut shape) = ([0; SHAPES], 1);
    while shape < SHAPES {
        leads[shape] = leads[shape & (shape - 1)] + SIZES[shape.trailing_zeros() as usize] as u8;
        shape += 1;
    }
    leads
};

impl Shape {
    pub(crate) const PLAIN: Self = Self(0);
    /// Every entry with any time setting has this. The other times come only with it.
    pub(crate) const DEADLINE: Self = Self(1);
    pub(crate) const WEIGHT: Self = Self(2);
    pub(crate) const REFRESH: Self = Self(4);
    /// Left out where it is the deadline less the cache's own lifetime.
    pub(crate) const WRITTEN: Self = Self(8);
    pub(crate) const IDLE: Self = Self(16);
    pub(crate) const STALE: Self = Self(32);
    pub(crate) const COST: Self = Self(64);

    /// How many values [`Self::variant`] has.
    pub(crate) const VARIANTS: u16 = 3;

    /// Whether it has any of `parts`.
    #[inline]
    pub(crate) fn has(self, parts: Self) -> bool {
        self.0 & parts.0 != 0
    }

    /// This shape if `wanted`, or else no parts.
    #[inline]
    pub(crate) fn when(self, wanted: bool) -> Self {
        if wanted { self } else { Self::PLAIN }
    }

    /// How far before the header `part` starts.
    #[inline]
    pub(super) fn offset(self, part: Self) -> usize {
        match part {
            // The policy asks for this often, and it needs no table.
            Self::WEIGHT => SIZES[1] + SIZES[0] * usize::from(self.has(Self::DEADLINE)),
            _ => Self(self.0 & (part.0 - 1) | part.0).lead(),
        }
    }

    /// The size of all its parts.
    #[inline]
    pub(crate) fn lead(self) -> usize {
        LEADS[usize::from(self.0) % SHAPES].into()
    }

    #[inline]
    pub(crate) fn class<K, V>(self) -> SizeClass {
        SizeClass::new(u16::from(self.0) + 1, self.lead(), Layout::new::<Body<K, V>>())
    }

    /// Tells apart the shapes in one cache of bytes, whose other parts follow from its settings.
    #[inline]
    pub(crate) fn variant(self) -> u16 {
        u16::from(self.has(Self::DEADLINE)) + u16::from(self.has(Self::REFRESH))
    }
}

impl BitOr for Shape {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
