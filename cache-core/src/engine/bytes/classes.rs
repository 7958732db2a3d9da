//! The sizes of a byte cache's slots.
//!
//! Each doubling of size is cut into equal steps, as a floating-point number's is. Where a step
//! would be a whole frame or more, an entry gets a run of frames to itself.

use core::alloc::Layout;

use crate::raw::directory::{PAGE_REACH, SLOT_UNIT};
use crate::raw::payload::BYTES_OFFSET;
use crate::raw::slab::SizeClass;
use crate::raw::slot::Shape;

/// No shape has a longer lead.
const MOST_METADATA: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Classes {
    /// A doubling has 2 to the power of this many steps.
    step_bits: u32,
    frame: usize,
    largest_shared: usize,
}

impl Classes {
    /// With steps no larger than `step`, a fraction.
    pub(super) fn new(step: f64, frame: usize) -> Self {
        let step_bits = libm::ceil(-libm::log2(step)) as u32;
        Self { step_bits, frame, largest_shared: (frame << step_bits).min(PAGE_REACH) }
    }

    #[inline]
    fn step_log(self, size: usize) -> u32 {
        (size - 1).ilog2().saturating_sub(self.step_bits).max(SLOT_UNIT.ilog2())
    }

    #[inline]
    fn rank(self, size: usize) -> usize {
        let step_log = self.step_log(size);
        let doublings = (step_log - SLOT_UNIT.ilog2()) as usize;
        (doublings << self.step_bits) + (size >> step_log)
    }

    /// One more than the highest id, for up to `bytes` of key and value.
    pub(super) fn ids(self, bytes: usize) -> usize {
        let largest = self.slot_bytes(Shape::PLAIN, bytes + MOST_METADATA).min(self.largest_shared);
        (self.rank(largest) + 1) * usize::from(Shape::VARIANTS)
    }

    /// The size of the slot for `bytes` of key and value.
    #[inline]
    pub(crate) fn slot_bytes(self, shape: Shape, bytes: usize) -> usize {
        let size = shape.lead() + BYTES_OFFSET + bytes;
        let unit = if size > self.largest_shared { self.frame } else { 1 << self.step_log(size) };
        (size + unit - 1) & !(unit - 1)
    }

    /// `size` is from [`Self::slot_bytes`].
    #[inline]
    pub(crate) fn class(self, shape: Shape, size: usize) -> SizeClass {
        let id = if size > self.largest_shared {
            SizeClass::ALONE
        } else {
            self.rank(size) as u16 * Shape::VARIANTS + shape.variant()
        };
        let body = Layout::from_size_align(size - shape.lead(), SLOT_UNIT);
        SizeClass::new(id, shape.lead(), body.expect("a slot is smaller than its region"))
    }
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeMap;

    use super::*;

    #[test]
    fn each_size_has_its_own_class_within_one_step() {
        for (step, frame) in [(0.125, 4096), (0.0625, 64), (0.1, 4096), (0.01, 1024)] {
            let (classes, mut sizes) = (Classes::new(step, frame), BTreeMap::new());
            for bytes in 0..200_000 {
                let (needed, size) =
                    (BYTES_OFFSET + bytes, classes.slot_bytes(Shape::PLAIN, bytes));
                assert!(
                    size - needed < SLOT_UNIT || (size - needed) as f64 <= step * needed as f64
                );
                let class = classes.class(Shape::PLAIN, size);
                assert_eq!(class.room(), size);
                if !class.is_alone() {
                    assert_eq!(*sizes.entry(class.id()).or_insert(size), size);
                }
            }
        }
    }
}
