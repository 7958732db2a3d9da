//! The bytes that instances exchange, as `docs/fleets.md` describes them. Instances of different
//! versions share one Redis, so these change only with a new [`VERSION`]. The scripts read the same
//! offsets.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

const VERSION: u8 = 1;

/// A key as Redis knows it.
pub(super) type Name = Vec<u8>;

/// Random bytes that name an instance or a lease's holder.
pub(super) type Token = [u8; 16];

pub(super) fn encode(item: &impl Serialize, bytes: &mut Vec<u8>) -> Option<()> {
    ciborium::into_writer(item, bytes).ok()
}

pub(super) fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Option<T> {
    ciborium::from_reader(&mut bytes).ok().filter(|_| bytes.is_empty())
}

/// `None` unless it decodes to the same key, or two keys could share a name.
pub(super) fn name_of<K: Serialize + DeserializeOwned + Eq>(key: &K) -> Option<Name> {
    let mut name = Vec::new();
    encode(key, &mut name)?;
    (decode::<K>(&name)? == *key).then_some(name)
}

/// The names of one cache's keys in Redis. The braces end the namespace, which has none of its own.
pub(super) struct Layout {
    pub(super) ledger: String,
    /// It has the database's number, since all databases share their channels.
    pub(super) channel: String,
    value: String,
    lease: String,
}

impl Layout {
    pub(super) fn new(namespace: &str, database: i64) -> Self {
        let within = |rest: &str| format!("{{{namespace}}}:{rest}");
        Self {
            ledger: within("ledger"),
            channel: within(&format!("notices:{database}")),
            value: within("value:"),
            lease: within("lease:"),
        }
    }

    /// Those of a value and of its lease.
    pub(super) fn keys(&self, name: &[u8]) -> [Vec<u8>; 2] {
        [&self.value, &self.lease].map(|prefix| [prefix.as_bytes(), name].concat())
    }
}

/// The part of a record that its writer makes, less the value, which is to be appended.
pub(super) fn begin_body(refresh_after: Option<Duration>, tags: &[String]) -> Option<Vec<u8>> {
    let micros = |age: Duration| u64::try_from(age.as_micros()).unwrap_or(0).max(1);
    let mut body = refresh_after.map_or(0, micros).to_be_bytes().to_vec();
    body.extend(u32::try_from(tags.len()).ok()?.to_be_bytes());
    for tag in tags {
        body.extend(u32::try_from(tag.len()).ok()?.to_be_bytes());
        body.extend(tag.as_bytes());
    }
    Some(body)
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
        let mut rest = bytes.strip_prefix(&[VERSION])?;
        let _stamp: [u8; 8] = next(&mut rest)?;
        let written = u64::from_be_bytes(next(&mut rest)?);
        let refresh = u64::from_be_bytes(next(&mut rest)?);
        for _ in 0..u32::from_be_bytes(next(&mut rest)?) {
            let length = u32::from_be_bytes(next(&mut rest)?);
            rest = rest.get(usize::try_from(length).ok()?..)?;
        }
        let refresh_after = (refresh > 0).then(|| Duration::from_micros(refresh));
        Some(Self { written, refresh_after, value: rest })
    }
}

fn next<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

/// An invalidation.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Notice {
    Key(Name),
    Tag(String),
    All,
}

impl Notice {
    pub(super) fn message(&self, sender: &Token) -> Vec<u8> {
        let (kind, subject) = match self {
            Self::Key(name) => (b'k', name.as_slice()),
            Self::Tag(tag) => (b't', tag.as_bytes()),
            Self::All => (b'a', &[][..]),
        };
        [&[VERSION], &sender[..], &[kind], subject].concat()
    }

    /// `None` if `own` sent it. A message that makes no sense may have meant anything.
    pub(super) fn parse(message: &[u8], own: &Token) -> Option<Self> {
        match message.strip_prefix(&[VERSION]).and_then(<[u8]>::split_first_chunk) {
            Some((sender, _)) if sender == own => None,
            Some((_, [b'k', name @ ..])) => Some(Self::Key(name.to_vec())),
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
        let body = begin_body(Some(Duration::from_secs(1)), &["tag".to_owned()]).unwrap();
        let record = [&[VERSION][..], &[0; 16], &body].concat();
        assert_eq!(Record::parse(&record).unwrap().refresh_after, Some(Duration::from_secs(1)));
        assert!((0..record.len()).all(|length| Record::parse(&record[..length]).is_none()));
    }

    #[test]
    fn keys_that_would_share_a_name_get_none() {
        assert_eq!(name_of(&None::<Option<u8>>), Some(vec![0xf6]));
        assert_eq!(name_of(&Some(None::<u8>)), None);
    }

    #[test]
    fn only_the_sender_ignores_a_message() {
        for notice in [Notice::Key(vec![0, 255]), Notice::Tag("é".into()), Notice::All] {
            let message = notice.message(&[1; 16]);
            assert_eq!(Notice::parse(&message, &[1; 16]), None);
            assert_eq!(Notice::parse(&message, &[2; 16]), Some(notice));
            assert_eq!(Notice::parse(&message[..17], &[2; 16]), Some(Notice::All));
        }
    }
}
