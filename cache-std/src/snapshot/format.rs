//! The contents of a snapshot's frames, as `docs/snapshots.md` describes them. Snapshots outlive
//! programs, so these change only with a new format version.

use std::collections::BTreeMap;

use cache_core::internal::{Saved, SavedTimes, Standing, Worth};

use super::SnapshotError::{self, Damaged};

/// A block ends with the entry that reaches either of these. A reader refuses more entries, which bounds
/// what it holds at once.
pub(super) const BLOCK_ENTRIES: usize = 1024;
pub(super) const BLOCK_BYTES: usize = 64 << 10;

/// The optional parts of an entry, in their order.
const COST: u8 = 1;
const TAGS: u8 = 1 << 1;
const WRITTEN: u8 = 1 << 2;
const DEADLINE: u8 = 1 << 3;
const IDLE: u8 = 1 << 4;
const REFRESH: u8 = 1 << 5;
const LEAD: u8 = 1 << 6;
/// Not a part, but a fact about the deadline.
const OUTLIVES_CACHE: u8 = 1 << 7;

/// How keys and values are encoded.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    Raw = 0,
    MessagePack = 1,
}

/// When a snapshot was saved.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    /// Nanoseconds since 1970, by the system's time of day.
    pub(super) wall: u64,
    /// Nanoseconds by the cache's clock.
    pub(super) tick: u64,
    /// Names that clock's origin, or is zero.
    pub(super) boot: u128,
}

/// The entries of one worth.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) entries: u64,
    pub(super) weight: u64,
}

pub(super) struct Header {
    pub(super) encoding: Encoding,
    pub(super) version: u64,
    pub(super) saved: Moment,
    /// What the cache held just before its entries were written.
    pub(super) survey: BTreeMap<Worth, Tally>,
}

impl Header {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![self.encoding as u8];
        for word in [self.version, self.saved.wall, self.saved.tick] {
            bytes.extend(word.to_le_bytes());
        }
        bytes.extend(self.saved.boot.to_be_bytes());
        for (worth, tally) in &self.survey {
            bytes.extend(worth.0.to_le_bytes());
            put_number(&mut bytes, tally.entries);
            put_number(&mut bytes, tally.weight);
        }
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, SnapshotError> {
        let mut input = Input(bytes);
        let encoding = match input.array()? {
            [0] => Encoding::Raw,
            [1] => Encoding::MessagePack,
            _ => return Err(Damaged("its encoding is unknown")),
        };
        let (version, wall, tick) = (input.word()?, input.word()?, input.word()?);
        let saved = Moment { wall, tick, boot: u128::from_be_bytes(input.array()?) };
        let mut survey = BTreeMap::new();
        while !input.0.is_empty() {
            let worth = Worth(u16::from_le_bytes(input.array()?));
            survey.insert(worth, Tally { entries: input.number()?, weight: input.number()? });
        }
        Ok(Self { encoding, version, saved, survey })
    }
}

/// An entry whose key and value are still encoded.
pub(super) struct Record<'b> {
    pub(super) key: &'b [u8],
    pub(super) value: &'b [u8],
    pub(super) saved: Saved,
}

/// Appends an entry to a `block`. Its times are stored as distances from the header's `tick`.
pub(super) fn put_entry(block: &mut Vec<u8>, key: &[u8], value: &[u8], saved: &Saved, tick: u64) {
    let times = saved.times.unwrap_or_default();
    let timed = [
        (WRITTEN, saved.times.map(|times| times.written)),
        (DEADLINE, times.deadline),
        (IDLE, times.idle),
        (REFRESH, times.refresh),
    ];
    let has_tags = !(saved.derived_tags.is_empty() && saved.given_tags.is_empty());
    let bit = |part, is_present| part * u8::from(is_present);
    let parts = timed.iter().fold(0, |parts, (part, time)| parts | bit(*part, time.is_some()))
        | bit(COST, saved.cost.is_some())
        | bit(TAGS, has_tags)
        | bit(LEAD, times.lead != 0.0)
        | bit(OUTLIVES_CACHE, times.outlives_cache);

    let [low, high] = saved.worth.0.to_le_bytes();
    block.extend_from_slice(&[parts, saved.standing.0, low, high]);
    put_number(block, saved.weight);
    if let Some(cost) = saved.cost {
        put_number(block, cost);
    }
    if has_tags {
        for tags in [&saved.derived_tags, &saved.given_tags] {
            put_number(block, tags.len() as u64);
            block.extend(tags.iter().flat_map(|tag| tag.to_le_bytes()));
        }
    }
    for time in timed.iter().filter_map(|(_, time)| *time) {
        let distance = time.wrapping_sub(tick) as i64;
        put_number(block, (distance << 1 ^ distance >> 63) as u64);
    }
    if parts & LEAD != 0 {
        block.extend(times.lead.to_le_bytes());
    }
    for bytes in [key, value] {
        put_number(block, bytes.len() as u64);
        block.extend_from_slice(bytes);
    }
}

/// Shows `each` the entries of a `block`, under a header with `tick`.
#[inline]
pub(super) fn for_each_entry<'b>(
    block: &'b [u8],
    tick: u64,
    mut each: impl FnMut(Record<'b>) -> Result<(), SnapshotError>,
) -> Result<(), SnapshotError> {
    let mut input = Input(block);
    for _ in 0..BLOCK_ENTRIES {
        each(input.record(tick)?)?;
        if input.0.is_empty() {
            return Ok(());
        }
    }
    Err(Damaged("a block has too many entries"))
}

/// LEB128: seven bits a byte from the lowest, with the top bit set in all but the last.
#[inline]
fn put_number(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// The unread rest of a frame.
struct Input<'b>(&'b [u8]);

impl<'b> Input<'b> {
    const OVERRUN: &'static str = "a field runs past the end of its block";

    #[inline]
    fn record(&mut self, tick: u64) -> Result<Record<'b>, SnapshotError> {
        let [parts, standing, low, high] = self.array()?;
        let has = |part| parts & part != 0;
        let (standing, worth) = (Standing(standing), Worth(u16::from_le_bytes([low, high])));
        let mut saved = Saved { standing, worth, weight: self.number()?, ..Saved::default() };
        saved.cost = has(COST).then(|| self.number()).transpose()?;
        if has(TAGS) {
            (saved.derived_tags, saved.given_tags) = (self.tags()?, self.tags()?);
        }
        if has(WRITTEN) {
            let written = self.time(tick)?;
            let mut time = |part| has(part).then(|| self.time(tick)).transpose();
            let (deadline, idle, refresh) = (time(DEADLINE)?, time(IDLE)?, time(REFRESH)?);
            let lead = if has(LEAD) { f32::from_le_bytes(self.array()?) } else { 0.0 };
            let outlives_cache = has(OUTLIVES_CACHE);
            saved.times =
                Some(SavedTimes { written, deadline, idle, refresh, lead, outlives_cache });
        } else if has(!(COST | TAGS)) {
            return Err(Damaged("an entry has times, but not that of its write"));
        }
        Ok(Record { key: self.list(1)?, value: self.list(1)?, saved })
    }

    #[inline]
    fn time(&mut self, tick: u64) -> Result<u64, SnapshotError> {
        let zigzag = self.number()?;
        Ok(tick.wrapping_add(zigzag >> 1 ^ (zigzag & 1).wrapping_neg()))
    }

    fn tags(&mut self) -> Result<Vec<u64>, SnapshotError> {
        let (tags, _) = self.list(size_of::<u64>())?.as_chunks();
        Ok(tags.iter().copied().map(u64::from_le_bytes).collect())
    }

    /// A count, and then that many items of `size` bytes.
    #[inline]
    fn list(&mut self, size: usize) -> Result<&'b [u8], SnapshotError> {
        let length = usize::try_from(self.number()?).ok().and_then(|count| count.checked_mul(size));
        let Some(list) = length.and_then(|length| self.0.split_off(..length)) else {
            return Err(Damaged(Self::OVERRUN));
        };
        Ok(list)
    }

    #[inline]
    fn number(&mut self) -> Result<u64, SnapshotError> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let [byte] = self.array()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Damaged("a number is too long"))
    }

    fn word(&mut self) -> Result<u64, SnapshotError> {
        self.array().map(u64::from_le_bytes)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], SnapshotError> {
        let Some((bytes, rest)) = self.0.split_first_chunk() else {
            return Err(Damaged(Self::OVERRUN));
        };
        self.0 = rest;
        Ok(*bytes)
    }
}
