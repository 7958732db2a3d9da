//! Rebuilds a key from the bytes that it feeds a hasher.
//!
//! `Hash` and `Deserialize` visit the same fields in the same order, for the standard types and for
//! those that derive both. Nothing promises that, so the result is a guess until it has been compared.

use serde::de::value::{Error, U32Deserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Error as _, Visitor};

use crate::fleet::format::next;

/// The key that hashed to `bytes` and that `matches` confirms.
pub(super) fn rebuild<K: DeserializeOwned>(
    bytes: &[u8],
    matches: impl Fn(&K) -> bool,
) -> Option<K> {
    [Tuples::Plain, Tuples::MayBeArrays].into_iter().find_map(|tuples| {
        let mut reader = Reader { rest: bytes, tuples };
        K::deserialize(&mut reader).ok().filter(|key| reader.rest.is_empty() && matches(key))
    })
}

/// To serde an array is a tuple, but only an array hashes its length.
#[derive(Clone, Copy, PartialEq)]
enum Tuples {
    Plain,
    MayBeArrays,
}

struct Reader<'b> {
    rest: &'b [u8],
    tuples: Tuples,
}

fn unlike() -> Error {
    Error::custom("the key does not hash as it is deserialized")
}

impl<'b> Reader<'b> {
    fn next<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        next(&mut self.rest).ok_or_else(unlike)
    }

    /// A length, which a wrong guess must not make huge.
    fn length(&mut self) -> Result<usize, Error> {
        let length = usize::try_from(u64::from_ne_bytes(self.next()?)).ok();
        length.filter(|&length| length <= self.rest.len()).ok_or_else(unlike)
    }

    fn variant(&mut self) -> Result<u32, Error> {
        u32::try_from(i64::from_ne_bytes(self.next()?)).map_err(|_| unlike())
    }

    fn items<V: Visitor<'b>>(&mut self, left: usize, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(Items { reader: self, left })
    }
}

/// Defines methods of a deserializer, each as its name, the types of its other arguments, and its body.
macro_rules! methods {
    ($self:ident, $visitor:ident: $($($name:ident)|+ ($($arguments:tt)*) => $body:expr,)*) => {
        $(methods!(@each $self $visitor ($($arguments)*) $body, $($name)+);)*
    };
    (@each $self:ident $visitor:ident $arguments:tt $body:expr, $($name:ident)+) => {
        $(methods!(@one $self $visitor $name $arguments $body);)+
    };
    (@one $self:ident $visitor:ident $name:ident ($($argument:tt: $type:ty),*) $body:expr) => {
        fn $name<V: Visitor<'b>>($self, $($argument: $type,)* $visitor: V) -> Result<V::Value, Error> {
            $body
        }
    };
}

type Names = &'static [&'static str];

impl<'b> Deserializer<'b> for &mut Reader<'b> {
    type Error = Error;

    fn is_human_readable(&self) -> bool {
        false
    }

    methods! { self, visitor:
        deserialize_u8() => visitor.visit_u8(u8::from_ne_bytes(self.next()?)),
        deserialize_u16() => visitor.visit_u16(u16::from_ne_bytes(self.next()?)),
        deserialize_u32() => visitor.visit_u32(u32::from_ne_bytes(self.next()?)),
        deserialize_u64() => visitor.visit_u64(u64::from_ne_bytes(self.next()?)),
        deserialize_u128() => visitor.visit_u128(u128::from_ne_bytes(self.next()?)),
        deserialize_i8() => visitor.visit_i8(i8::from_ne_bytes(self.next()?)),
        deserialize_i16() => visitor.visit_i16(i16::from_ne_bytes(self.next()?)),
        deserialize_i32() => visitor.visit_i32(i32::from_ne_bytes(self.next()?)),
        deserialize_i64() => visitor.visit_i64(i64::from_ne_bytes(self.next()?)),
        deserialize_i128() => visitor.visit_i128(i128::from_ne_bytes(self.next()?)),
        deserialize_bool() => visitor.visit_bool(self.next()? != [0]),
        deserialize_char() => {
            visitor.visit_char(char::from_u32(u32::from_ne_bytes(self.next()?)).ok_or_else(unlike)?)
        },
        deserialize_str | deserialize_string() => {
            // A byte that no text has ends it.
            let end = self.rest.iter().position(|&byte| byte == 0xff).ok_or_else(unlike)?;
            let text = str::from_utf8(&self.rest[..end]).map_err(|_| unlike())?;
            self.rest = &self.rest[end + 1..];
            visitor.visit_str(text)
        },
        deserialize_bytes | deserialize_byte_buf() => {
            let length = self.length()?;
            visitor.visit_bytes(self.rest.split_off(..length).ok_or_else(unlike)?)
        },
        deserialize_option() => match self.variant()? {
            0 => visitor.visit_none(),
            _ => visitor.visit_some(self),
        },
        deserialize_unit() => visitor.visit_unit(),
        deserialize_unit_struct(_: &'static str) => visitor.visit_unit(),
        deserialize_newtype_struct(_: &'static str) => visitor.visit_newtype_struct(self),
        deserialize_seq() => {
            let length = self.length()?;
            self.items(length, visitor)
        },
        deserialize_map() => {
            let left = self.length()?;
            visitor.visit_map(Items { reader: self, left })
        },
        deserialize_tuple(length: usize) => {
            let array = self.rest.strip_prefix(&(length as u64).to_ne_bytes());
            self.rest = array.filter(|_| self.tuples == Tuples::MayBeArrays).unwrap_or(self.rest);
            self.items(length, visitor)
        },
        deserialize_tuple_struct(_: &'static str, length: usize) => self.items(length, visitor),
        deserialize_struct(_: &'static str, fields: Names) => self.items(fields.len(), visitor),
        deserialize_enum(_: &'static str, _: Names) => visitor.visit_enum(self),
    }

    fn deserialize_any<V: Visitor<'b>>(self, _: V) -> Result<V::Value, Error> {
        Err(unlike())
    }

    serde::forward_to_deserialize_any!(<V: Visitor<'b>> f32 f64 identifier ignored_any);
}

impl<'b> de::EnumAccess<'b> for &mut Reader<'b> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'b>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((seed.deserialize(U32Deserializer::new(self.variant()?))?, self))
    }
}

impl<'b> de::VariantAccess<'b> for &mut Reader<'b> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'b>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }

    methods! { self, visitor:
        tuple_variant(length: usize) => self.items(length, visitor),
        struct_variant(fields: Names) => self.items(fields.len(), visitor),
    }
}

struct Items<'r, 'b> {
    reader: &'r mut Reader<'b>,
    left: usize,
}

impl<'b> de::SeqAccess<'b> for Items<'_, 'b> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'b>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.reader).map(Some)
    }
}

impl<'b> de::MapAccess<'b> for Items<'_, 'b> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'b>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'b>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(&mut *self.reader)
    }
}
