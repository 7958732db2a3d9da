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

/// A number that is mostly small, so that times and weights meet, and otherwise of any magnitude,
/// beside a power of two, or at the top of the range.
#[derive(Clone, Copy, Debug)]
pub struct Amount(pub u64);

impl Arbitrary<'_> for Amount {
    fn arbitrary(bytes: &mut Unstructured<'_>) -> arbitrary::Result<Self> {
        let [kind, digits] = bytes.arbitrary::<[u8; 2]>()?;
        let mut shift = || bytes.arbitrary::<u8>().map(|shift| shift % 64);
        Ok(Self(match kind % 8 {
            0..3 => u64::from(digits % 8),
            3..5 => u64::from(digits),
            5 => u64::from(digits) << shift()?,
            6 => (1u64 << shift()?).saturating_add_signed((digits as i8 % 4).into()),
            _ => u64::MAX - u64::from(digits % 4),
        }))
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
            Self::Forward(span) => now.saturating_add(span.0),
            Self::Back(span) => now.saturating_sub(span.0),
            Self::To(time) => time.0,
        }
    }
}

/// The last clock reading that the engine accepts. A deadline after it never comes.
pub const LATEST: u64 = u64::MAX - 1;
