//! Where the policy keeps an entry, in one byte of its header.

/// The kind of queue that an entry is in. The two lowest bits tell the queues apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Segment {
    /// Not to be evicted.
    Pinned = 0,
    Window = 1,
    Probation = 2,
    Protected = 3,
    /// In the window again soon after it was rejected, and so sure to win its duel.
    Returning = 5,
}

const SEGMENT_BITS: u32 = 3;

/// A [`Segment`], and a small number that the policy marks the entry with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place(u8);

impl Place {
    pub(crate) const MAX_MARK: u8 = u8::MAX >> SEGMENT_BITS;

    #[inline(always)]
    pub(crate) fn new(segment: Segment, mark: u8) -> Self {
        Self(segment as u8 | mark << SEGMENT_BITS)
    }

    #[inline(always)]
    pub(crate) fn mark(self) -> u8 {
        self.0 >> SEGMENT_BITS
    }

    /// Its segment, with [`Segment::Returning`] as part of the window.
    #[inline(always)]
    pub(crate) fn queue(self) -> Segment {
        match self.0 % 4 {
            0 => Segment::Pinned,
            1 => Segment::Window,
            2 => Segment::Probation,
            _ => Segment::Protected,
        }
    }

    #[inline(always)]
    pub(crate) fn is_in_window(self) -> bool {
        self.queue() == Segment::Window
    }
}

impl From<Segment> for Place {
    #[inline(always)]
    fn from(segment: Segment) -> Self {
        Self::new(segment, 0)
    }
}
