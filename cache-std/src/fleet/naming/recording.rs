//! Records what a key feeds a hasher, and feeds another the same.

use std::hash::Hasher;

use crate::fleet::format::{Hashed, next};

/// The kind of a call of `write`, which a length follows.
const BYTES: u8 = 0;

#[derive(Default)]
pub(super) struct Recording {
    /// Each call's kind and argument, since a hasher may treat each kind in its own way.
    pub(super) calls: Hashed,
    /// The arguments alone, end to end.
    pub(super) bytes: Vec<u8>,
}

impl Recording {
    pub(super) fn of(hash: impl FnOnce(&mut dyn Hasher)) -> Self {
        let mut recording = Self::default();
        hash(&mut recording);
        recording
    }
}

/// Lists the calls for numbers: kind, method, argument, and the type of one width that records it.
macro_rules! calls {
    ($($kind:literal $write:ident $number:ty as $stored:ty,)*) => {
        impl Hasher for Recording {
            fn finish(&self) -> u64 {
                0
            }

            fn write(&mut self, bytes: &[u8]) {
                self.calls.0.push(BYTES);
                self.calls.0.extend((bytes.len() as u64).to_be_bytes());
                self.calls.0.extend(bytes);
                self.bytes.extend(bytes);
            }

            $(fn $write(&mut self, number: $number) {
                self.calls.0.push($kind);
                self.calls.0.extend((number as $stored).to_be_bytes());
                self.bytes.extend((number as $stored).to_ne_bytes());
            })*
        }

        /// `None` if `key` is no recording.
        pub(super) fn replay(key: &Hashed, hasher: &mut dyn Hasher) -> Option<()> {
            let mut rest = &key.0[..];
            while let Some([kind]) = next(&mut rest) {
                match kind {
                    BYTES => {
                        let length = usize::try_from(u64::from_be_bytes(next(&mut rest)?)).ok()?;
                        hasher.write(rest.split_off(..length)?);
                    }
                    $($kind => hasher.$write(<$stored>::from_be_bytes(next(&mut rest)?) as $number),)*
                    _ => return None,
                }
            }
            Some(())
        }
    };
}

calls! {
    1 write_u8 u8 as u8,
    2 write_u16 u16 as u16,
    3 write_u32 u32 as u32,
    4 write_u64 u64 as u64,
    5 write_u128 u128 as u128,
    6 write_usize usize as u64,
    7 write_i8 i8 as i8,
    8 write_i16 i16 as i16,
    9 write_i32 i32 as i32,
    10 write_i64 i64 as i64,
    11 write_i128 i128 as i128,
    12 write_isize isize as i64,
}
