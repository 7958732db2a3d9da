//! The bytes that instances exchange, as `docs/fleets.md` describes them. Instances of different
//! releases share one Redis, so a format never changes: a new one gets a new number. The scripts read
//! the same offsets.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

const NOTICE_FORMAT: u8 = 1;
const PLAIN_RECORD: u8 = 1;
/// One that Redis keeps past its lifetime.
const RECORD_WITH_WINDOW: u8 = 2;
/// Starts the tag that stands for a [`Hashed`] key. No text has this byte.
const HASHED: u8 = 0xff;

/// A key as Redis knows it.
pub(super) type Name = Vec<u8>;

/// Random bytes that name an instance or a lease's holder.
pub(super) type Token = [u8; 16];

/// What a key feeds a hasher, which is alike for equal keys however they are encoded.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Hashed(pub(super) Vec<u8>);

impl Hashed {
    pub(super) fn tag(&self) -> Vec<u8> {
        [&[HASHED], &self.0[..]].concat()
    }
}

/// What an invalidation of `tag` sets in the ledger.
pub(super) fn mark_of(tag: &[u8]) -> Vec<u8> {
    [b"tag:", tag].concat()
}

pub(super) fn encode(item: &impl Serialize, bytes: &mut Vec<u8>) -> Option<()> {
    ciborium::into_writer(item, bytes).ok()
}

pub(super) fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Option<T> {
    ciborium::from_reader(&mut bytes).ok().filter(|_| bytes.is_empty())
}

/// The part of a record that its writer makes.
#[derive(Clone)]
pub(super) struct Body {
    pub(super) format: u8,
    pub(super) bytes: Vec<u8>,
}

impl Body {
    /// All but the value, which is to be appended. So far it is an absence.
    pub(super) fn begin(
        window_ms: u64,
        refresh_after: Option<Duration>,
        tags: &[Vec<u8>],
    ) -> Option<Self> {
        let (format, mut bytes) = match window_ms {
            0 => (PLAIN_RECORD, Vec::new()),
            _ => (RECORD_WITH_WINDOW, window_ms.to_be_bytes().to_vec()),
        };
        let micros = |age: Duration| u64::try_from(age.as_micros()).unwrap_or(0).max(1);
        bytes.extend(refresh_after.map_or(0, micros).to_be_bytes());
        bytes.extend(u32::try_from(tags.len()).ok()?.to_be_bytes());
        for tag in tags {
            bytes.extend(u32::try_from(tag.len()).ok()?.to_be_bytes());
            bytes.extend(tag);
        }
        Some(Self { format, bytes })
    }

    /// With bytes in the value's place that are no CBOR, for a value that would not come back the same. They tell
    /// the other instances not to wait for each other's loads.
    pub(super) fn undecodable(mut self) -> Self {
        self.bytes.push(0xff);
        self
    }
}

/// A value or an absence in Redis.
pub(super) struct Record<'b> {
    /// In microseconds, by the server's clock.
    pub(super) written: u64,
    pub(super) refresh_after: Option<Duration>,
    /// Empty for an absence.
    pub(super) value: &'b [u8],
}

impl<'b> Record<'b> {
    pub(super) fn parse(bytes: &'b [u8]) -> Option<Self> {
        let (&format, mut rest) = bytes.split_first()?;
        let _stamp: [u8; 8] = next(&mut rest)?;
        let written = u64::from_be_bytes(next(&mut rest)?);
        match format {
            PLAIN_RECORD => {}
            RECORD_WITH_WINDOW => _ = next::<8>(&mut rest)?,
            _ => return None,
        }
        let refresh = u64::from_be_bytes(next(&mut rest)?);
        for _ in 0..u32::from_be_bytes(next(&mut rest)?) {
            let length = u32::from_be_bytes(next(&mut rest)?);
            rest = rest.get(usize::try_from(length).ok()?..)?;
        }
        let refresh_after = (refresh > 0).then(|| Duration::from_micros(refresh));
        Some(Self { written, refresh_after, value: rest })
    }
}

pub(super) fn next<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

/// A key's name, and if equal keys may have other names, what they have in common.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Named {
    pub(super) name: Name,
    pub(super) equals: Option<Hashed>,
}

/// An invalidation.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Notice {
    Key(Named),
    /// A key whose name is not known.
    Hashed(Hashed),
    Tag(String),
    All,
}

impl Notice {
    pub(super) fn name(&self) -> Option<&Name> {
        if let Self::Key(key) = self { Some(&key.name) } else { None }
    }

    /// What it sets in the ledger.
    pub(super) fn mark(&self) -> Option<Vec<u8>> {
        let tag = match self {
            Self::Key(key) => key.equals.as_ref()?.tag(),
            Self::Hashed(key) => key.tag(),
            Self::Tag(tag) => tag.clone().into_bytes(),
            Self::All => return Some(b"all".to_vec()),
        };
        Some(mark_of(&tag))
    }

    pub(super) fn message(&self, sender: &Token) -> Vec<u8> {
        let (kind, subject): (&[u8], &[u8]) = match self {
            Self::Key(key) => (b"k", &key.name),
            Self::Hashed(key) => (&[b't', HASHED], &key.0),
            Self::Tag(tag) => (b"t", tag.as_bytes()),
            Self::All => (b"a", &[]),
        };
        [&[NOTICE_FORMAT], &sender[..], kind, subject].concat()
    }

    /// `None` if `own` sent it. A message that makes no sense may have meant anything.
    pub(super) fn parse(message: &[u8], own: &Token) -> Option<Self> {
        match message.strip_prefix(&[NOTICE_FORMAT]).and_then(<[u8]>::split_first_chunk) {
            Some((sender, _)) if sender == own => None,
            Some((_, [b'k', name @ ..])) => {
                Some(Self::Key(Named { name: name.to_vec(), equals: None }))
            }
            Some((_, [b't', HASHED, key @ ..])) => Some(Self::Hashed(Hashed(key.to_vec()))),
            Some((_, [b't', tag @ ..])) => {
                Some(String::from_utf8(tag.to_vec()).map_or(Self::All, Self::Tag))
            }
            _ => Some(Self::All),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_is_cut_short_is_refused() {
        for window_ms in [0, 5] {
            let refresh = Some(Duration::from_secs(1));
            let body = Body::begin(window_ms, refresh, &[b"tag".to_vec()]).unwrap();
            let record = [&[body.format][..], &[0; 16], &body.bytes].concat();
            assert_eq!(Record::parse(&record).unwrap().refresh_after, refresh);
            assert!((0..record.len()).all(|length| Record::parse(&record[..length]).is_none()));
        }
    }

    #[test]
    fn only_the_sender_ignores_a_message() {
        let key = Notice::Key(Named { name: vec![0, 255], equals: None });
        for notice in [key, Notice::Hashed(Hashed(vec![1])), Notice::Tag("é".into()), Notice::All]
        {
            let message = notice.message(&[1; 16]);
            assert_eq!(Notice::parse(&message, &[1; 16]), None);
            assert_eq!(Notice::parse(&message, &[2; 16]), Some(notice));
            assert_eq!(Notice::parse(&message[..17], &[2; 16]), Some(Notice::All));
        }
    }
}
