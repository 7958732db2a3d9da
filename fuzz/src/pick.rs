//! Inputs that reach the interesting cases in few bytes.

use arbitrary::{Arbitrary, Unstructured};

/// All the rest of the input, as operations. A `Vec` would end at the first even byte between two.
#[derive(Debug)]
pub struct Script<T>(pub Vec<T>);

impl<'a, T: Arbitrary<'a>> Arbitrary<'a> for Script<T> {
    fn arbitrary(bytes: &mut Unstructured<'a>) -> arbitrary::Result<Self> {
        let ops = std::iter::from_fn(|| (!bytes.is_empty()).then(|| bytes.arbitrary()));
        ops.collect::<Result<_, _>>().map(Self)
    }
}

/// One of however many things there are.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Pick(u16);

impl Pick {
    pub fn index<T>(self, items: &[T]) -> Option<usize> {
        usize::from(self.0).checked_rem(items.len())
    }

    pub fn of<T>(self, items: &[T]) -> Option<&T> {
        Some(&items[self.index(items)?])
    }

    pub fn take<T>(self, items: &mut Vec<T>) -> Option<T> {
        Some(items.swap_remove(self.index(items)?))
    }
}

/// A number of any magnitude, and often tiny, or beside a power of two or the top of the range.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Amount {
    Tiny(u8),
    Small(u8),
    Scaled { digits: u8, shift: u8 },
    NearPower { shift: u8, offset: i8 },
    BelowMax(u8),
}

impl Amount {
    pub fn get(self) -> u64 {
        match self {
            Self::Tiny(amount) => u64::from(amount % 8),
            Self::Small(amount) => amount.into(),
            Self::Scaled { digits, shift } => u64::from(digits) << (shift % 64),
            Self::NearPower { shift, offset } => {
                (1u64 << (shift % 64)).saturating_add_signed(offset.into())
            }
            Self::BelowMax(gap) => u64::MAX - u64::from(gap),
        }
    }
}

/// A move of a clock, in nanoseconds.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Jump {
    Forward(Amount),
    Back(Amount),
    To(Amount),
}

impl Jump {
    pub fn from(self, now: u64) -> u64 {
        match self {
            Self::Forward(span) => now.saturating_add(span.get()),
            Self::Back(span) => now.saturating_sub(span.get()),
            Self::To(time) => time.get(),
        }
    }
}

/// The last clock reading that the engine accepts. A deadline after it never comes.
pub const LATEST: u64 = u64::MAX - 1;
