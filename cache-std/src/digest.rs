//! Tells whether a value has come back the same, though its type need not be `PartialEq`.
//!
//! A digest is a hash of all that a value shows a serializer, which is more than an encoding keeps: each
//! `Some`, the names of types and the widths of numbers. The order of the items of a sequence or map does
//! not count, since a hashed collection comes back in another.

use std::mem::discriminant;

use serde::ser::{self, Serialize};

/// The error of a value that does not serialize. Encoding it will find the cause.
type Failed = std::fmt::Error;

/// A test of whether a copy, which is encoded after this call, is the same as `value`.
pub(crate) fn same_as<V: Serialize>(value: &V) -> impl Fn(&V) -> bool {
    let before = digest(value);
    // One that changes by itself, as a counter behind an `Arc` does, cannot be compared.
    move |copy| {
        discriminant(copy) == discriminant(value)
            && (digest(copy) == before || digest(value) != before)
    }
}

/// `None` if `value` cannot be serialized.
fn digest<T: Serialize + ?Sized>(value: &T) -> Option<u64> {
    value.serialize(Digest(0)).ok()
}

/// The hash so far.
#[derive(Clone, Copy)]
struct Digest(u64);

impl Digest {
    /// A step that no two words take to the same hash.
    #[inline]
    fn word(self, word: u64) -> Self {
        let spread = (self.0.rotate_left(23) ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        Self(spread ^ spread >> 29)
    }

    #[inline]
    fn bytes(self, bytes: &[u8]) -> Self {
        let (words, rest) = bytes.as_chunks();
        let whole = words.iter().fold(self, |hash, &word| hash.word(u64::from_le_bytes(word)));
        whole.word(rest.iter().fold(1, |word, &byte| word << 8 | u64::from(byte)))
    }

    #[inline]
    fn text(self, text: &str) -> Self {
        self.bytes(text.as_bytes())
    }

    #[inline]
    fn item<T: Serialize + ?Sized>(self, item: &T) -> Result<Self, Failed> {
        item.serialize(self).map(Self)
    }
}

/// The items of a sequence or a map, summed so that their order does not count.
struct Unordered {
    start: Digest,
    /// Of the last key.
    key: Digest,
    sum: u64,
}

macro_rules! numbers {
    ($($method:ident: $type:ty,)*) => {$(
        #[inline]
        fn $method(self, number: $type) -> Result<u64, Failed> {
            Ok(self.text(stringify!($type)).bytes(&number.to_le_bytes()).0)
        }
    )*};
}

impl ser::Serializer for Digest {
    type Ok = u64;
    type Error = Failed;
    type SerializeSeq = Unordered;
    type SerializeMap = Unordered;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    numbers! {
        serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128,
        serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128,
        serialize_f32: f32, serialize_f64: f64,
    }

    fn serialize_bool(self, truth: bool) -> Result<u64, Failed> {
        Ok(self.text("bool").word(truth.into()).0)
    }

    fn serialize_char(self, character: char) -> Result<u64, Failed> {
        Ok(self.text("char").word(character.into()).0)
    }

    fn serialize_str(self, text: &str) -> Result<u64, Failed> {
        Ok(self.text("str").text(text).0)
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<u64, Failed> {
        Ok(self.text("bytes").bytes(bytes).0)
    }

    fn serialize_none(self) -> Result<u64, Failed> {
        Ok(self.text("none").0)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, item: &T) -> Result<u64, Failed> {
        item.serialize(self.text("some"))
    }

    fn serialize_unit(self) -> Result<u64, Failed> {
        Ok(self.text("unit").0)
    }

    fn serialize_unit_struct(self, name: &'static str) -> Result<u64, Failed> {
        self.text(name).serialize_unit()
    }

    fn serialize_unit_variant(self, name: &str, index: u32, _: &str) -> Result<u64, Failed> {
        self.text(name).word(index.into()).serialize_unit()
    }

    fn serialize_newtype_struct<T>(self, name: &str, item: &T) -> Result<u64, Failed>
    where
        T: Serialize + ?Sized,
    {
        item.serialize(self.text(name))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &str,
        index: u32,
        _: &str,
        item: &T,
    ) -> Result<u64, Failed> {
        item.serialize(self.text(name).word(index.into()))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Unordered, Failed> {
        Ok(Unordered { start: self.text("seq"), key: self, sum: 0 })
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Unordered, Failed> {
        Ok(Unordered { start: self.text("map"), key: self, sum: 0 })
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Failed> {
        Ok(self.text("tuple"))
    }

    fn serialize_tuple_struct(self, name: &str, _: usize) -> Result<Self, Failed> {
        Ok(self.text(name))
    }

    fn serialize_tuple_variant(
        self,
        name: &str,
        index: u32,
        _: &str,
        _: usize,
    ) -> Result<Self, Failed> {
        Ok(self.text(name).word(index.into()))
    }

    fn serialize_struct(self, name: &str, _: usize) -> Result<Self, Failed> {
        Ok(self.text(name))
    }

    fn serialize_struct_variant(
        self,
        name: &str,
        index: u32,
        _: &str,
        _: usize,
    ) -> Result<Self, Failed> {
        Ok(self.text(name).word(index.into()))
    }
}

macro_rules! ordered {
    ($($Trait:ident::$method:ident($($name:ident)?),)*) => {$(
        impl ser::$Trait for Digest {
            type Ok = u64;
            type Error = Failed;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? item: &T) -> Result<(), Failed> {
                *self = self$(.text($name))?.item(item)?;
                Ok(())
            }

            fn end(self) -> Result<u64, Failed> {
                Ok(self.text("end").0)
            }
        }
    )*};
}

ordered! {
    SerializeTuple::serialize_element(),
    SerializeTupleStruct::serialize_field(),
    SerializeTupleVariant::serialize_field(),
    SerializeStruct::serialize_field(name),
    SerializeStructVariant::serialize_field(name),
}

impl ser::SerializeSeq for Unordered {
    type Ok = u64;
    type Error = Failed;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), Failed> {
        self.sum = self.sum.wrapping_add(item.serialize(self.start)?);
        Ok(())
    }

    fn end(self) -> Result<u64, Failed> {
        Ok(self.start.word(self.sum).0)
    }
}

impl ser::SerializeMap for Unordered {
    type Ok = u64;
    type Error = Failed;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Failed> {
        self.key = self.start.item(key)?;
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Failed> {
        self.sum = self.sum.wrapping_add(value.serialize(self.key)?);
        Ok(())
    }

    fn end(self) -> Result<u64, Failed> {
        ser::SerializeSeq::end(self)
    }
}
