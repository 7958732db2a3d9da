//! Turns keys and values into bytes and back.
//!
//! Typed ones are MessagePack, which describes itself, as tagged and untagged enums, `flatten` and skipped
//! fields need. Types are told that the format is for humans, since serde tells them so inside those
//! constructs whatever the format says, and an `IpAddr` must read the form that it wrote.
//!
//! No such format keeps every value: `Some(None)` becomes `None`. So each entry is decoded again as it is
//! saved, and compared with the original.

use std::any::type_name;
use std::fmt::Display;

use cache_core::Blob;
use rmp::Marker;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::SnapshotError;
use super::format::Encoding;
use crate::digest::same_as;

/// The deepest nesting of arrays and maps. Decoding recurses, and must fit a thread's stack.
const MAX_DEPTH: usize = 256;

/// Room for an encoded key and value.
pub(crate) type Scratch = [Vec<u8>; 2];

pub(crate) trait Codec<K, V> {
    const ENCODING: Encoding;

    fn encode<'a>(
        key: &'a K,
        value: &'a V,
        scratch: &'a mut Scratch,
    ) -> Result<[&'a [u8]; 2], SnapshotError>;

    fn decode(key: &[u8], value: &[u8]) -> Result<(K, V), SnapshotError>;
}

pub(crate) enum RawBytes {}

impl Codec<Blob, Blob> for RawBytes {
    const ENCODING: Encoding = Encoding::Raw;

    fn encode<'a>(
        key: &'a Blob,
        value: &'a Blob,
        _: &'a mut Scratch,
    ) -> Result<[&'a [u8]; 2], SnapshotError> {
        Ok([key, value])
    }

    fn decode(key: &[u8], value: &[u8]) -> Result<(Blob, Blob), SnapshotError> {
        Ok((key.to_vec().into(), value.to_vec().into()))
    }
}

pub(crate) enum Serde {}

impl<K, V> Codec<K, V> for Serde
where
    K: Serialize + DeserializeOwned + Eq,
    V: Serialize + DeserializeOwned,
{
    const ENCODING: Encoding = Encoding::MessagePack;

    fn encode<'a>(
        key: &'a K,
        value: &'a V,
        [key_bytes, value_bytes]: &'a mut Scratch,
    ) -> Result<[&'a [u8]; 2], SnapshotError> {
        encode(key, key_bytes, |copy| copy == key)
            .map_err(|cause| SnapshotError::Unencodable(blame::<K>("key", &cause)))?;
        encode(value, value_bytes, same_as(value))
            .map_err(|cause| SnapshotError::Unencodable(blame::<V>("value", &cause)))?;
        Ok([key_bytes, value_bytes])
    }

    fn decode(key: &[u8], value: &[u8]) -> Result<(K, V), SnapshotError> {
        let key = decode(key).map_err(|cause| blame::<K>("key", &cause));
        let entry = key
            .and_then(|key| Ok((key, decode(value).map_err(|cause| blame::<V>("value", &cause))?)));
        entry.map_err(SnapshotError::Undecodable)
    }
}

#[cold]
fn blame<T>(part: &str, cause: &dyn Display) -> String {
    format!("a {part} of type `{}`: {cause}", type_name::<T>())
}

fn encode<T: Serialize + DeserializeOwned>(
    item: &T,
    bytes: &mut Vec<u8>,
    is_same: impl FnOnce(&T) -> bool,
) -> Result<(), String> {
    const CHANGED: &str = "it would come back as another, as `Some(None)` does, or a variant of an \
                           untagged enum that an earlier variant also fits";
    bytes.clear();
    let mut encoder =
        rmp_serde::Serializer::new(&mut *bytes).with_struct_map().with_human_readable();
    item.serialize(&mut encoder).map_err(|error| error.to_string())?;
    let copy = decode(bytes).map_err(|cause| format!("it would not decode again: {cause}"))?;
    is_same(&copy).then_some(()).ok_or_else(|| CHANGED.to_owned())
}

#[inline]
fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    if !skip_item(bytes, MAX_DEPTH)?.is_empty() {
        return Err("there are bytes after its end".to_owned());
    }
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable();
    T::deserialize(&mut decoder).map_err(|error| error.to_string())
}

/// The bytes after the first item, which nests at most `depth` deep. This shows that each length is backed
/// by bytes before a collection allocates for it. The decoder's own limit on depth leaves out enums.
#[inline]
fn skip_item(mut bytes: &[u8], depth: usize) -> Result<&[u8], &'static str> {
    const OVERRUN: &str = "it ends too early";
    let marker = Marker::from_u8(*bytes.split_off_first().ok_or(OVERRUN)?);
    let mut length = |width: usize| {
        let digits = bytes.split_off(..width).ok_or(OVERRUN)?;
        Ok::<_, &str>(digits.iter().fold(0, |length, &digit| length << 8 | u64::from(digit)))
    };
    let (data, items) = match marker {
        Marker::FixPos(_) | Marker::FixNeg(_) | Marker::Null | Marker::True | Marker::False => {
            (0, 0)
        }
        Marker::U8 | Marker::I8 => (1, 0),
        Marker::U16 | Marker::I16 | Marker::FixExt1 => (2, 0),
        Marker::U32 | Marker::I32 | Marker::F32 => (4, 0),
        Marker::U64 | Marker::I64 | Marker::F64 => (8, 0),
        Marker::FixExt2 => (3, 0),
        Marker::FixExt4 => (5, 0),
        Marker::FixExt8 => (9, 0),
        Marker::FixExt16 => (17, 0),
        Marker::FixStr(length) => (length.into(), 0),
        Marker::Str8 | Marker::Bin8 => (length(1)?, 0),
        Marker::Str16 | Marker::Bin16 => (length(2)?, 0),
        Marker::Str32 | Marker::Bin32 => (length(4)?, 0),
        Marker::Ext8 => (length(1)? + 1, 0),
        Marker::Ext16 => (length(2)? + 1, 0),
        Marker::Ext32 => (length(4)? + 1, 0),
        Marker::FixArray(length) => (0, length.into()),
        Marker::Array16 => (0, length(2)?),
        Marker::Array32 => (0, length(4)?),
        Marker::FixMap(length) => (0, 2 * u64::from(length)),
        Marker::Map16 => (0, 2 * length(2)?),
        Marker::Map32 => (0, 2 * length(4)?),
        Marker::Reserved => return Err("it is not MessagePack"),
    };
    bytes = usize::try_from(data).ok().and_then(|data| bytes.get(data..)).ok_or(OVERRUN)?;
    if items == 0 { Ok(bytes) } else { skip_items(bytes, items, depth) }
}

/// The contents of an array or a map. The recursion is here, so that a lone number needs no call.
#[inline(never)]
fn skip_items(bytes: &[u8], items: u64, depth: usize) -> Result<&[u8], &'static str> {
    let depth = depth.checked_sub(1).ok_or("it nests more than 256 deep")?;
    (0..items).try_fold(bytes, |bytes, _| skip_item(bytes, depth))
}
