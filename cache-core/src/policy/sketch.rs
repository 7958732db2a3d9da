//! How often and how lately keys were wanted, in 16 bits a key.
//!
//! A key has one bucket, a word of four records, and is known there by a fingerprint. A key that
//! has no record takes the place of the one worth least. So the sketch forgets keys, where a
//! count-min sketch of this size would blur them all, and about one stranger in 128 finds another
//! key's record.
//!
//! ```text
//! record: | uses: 4 | freshness: 3 | fingerprint: 9 |
//! ```

use crate::hash::ShortHash;
use crate::raw::memory::{Buffer, OutOfMemory, Source};
use crate::raw::prefetch::Line;

const RECORD_BITS: u32 = u16::BITS;
const FRESHNESS_SHIFT: u32 = 9;
const USES_SHIFT: u32 = 12;
const FINGERPRINT_MASK: u64 = (1 << FRESHNESS_SHIFT) - 1;
pub(super) const MAX_USES: u8 = 15;
/// The freshness of a key that was wanted in this tick.
pub(super) const FRESH: u8 = 7;
/// Times a record's bits, this repeats them in all four.
const EACH: u64 = 0x0001_0001_0001_0001;
/// Buckets aged by one update, so that ageing a large sketch is no pause.
const BUCKETS_PER_STEP: usize = 256;

/// What is known of a key. All is zero for a stranger.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Record {
    pub(super) uses: u8,
    /// Falls by one at each tick.
    pub(super) freshness: u8,
}

/// What a tick does to each record.
#[derive(Clone, Copy, Default)]
pub(super) enum Ageing {
    #[default]
    Fade,
    FadeAndHalve,
}

#[derive(Clone, Copy, Default)]
struct Bucket(u64);

#[inline(always)]
fn fingerprint(hash: ShortHash) -> u64 {
    u64::from(hash.0) & FINGERPRINT_MASK
}

/// Four records an entry while that costs little, and then three, which lose a tenth of a point.
fn buckets_for(entries: usize) -> usize {
    const CHEAP_ENTRIES: usize = 4096;
    entries - entries.saturating_sub(CHEAP_ENTRIES) / 4
}

/// A record's place is the number of its lowest bit.
impl Bucket {
    #[inline(always)]
    fn find(self, fingerprint: u64) -> Option<u32> {
        let differences = (self.0 ^ (fingerprint * EACH)) & (FINGERPRINT_MASK * EACH);
        // Any difference carries into the bit above the fingerprint.
        let matches = !(differences + FINGERPRINT_MASK * EACH) & (EACH << FRESHNESS_SHIFT);
        (matches != 0).then(|| matches.trailing_zeros() - FRESHNESS_SHIFT)
    }

    #[inline(always)]
    fn get(self, place: u32) -> Record {
        let bits = (self.0 >> place) as u16;
        Record {
            uses: (bits >> USES_SHIFT) as u8,
            freshness: (bits >> FRESHNESS_SHIFT) as u8 & FRESH,
        }
    }

    #[inline(always)]
    fn set(&mut self, place: u32, fingerprint: u64, record: Record) {
        let bits = u64::from(record.uses) << USES_SHIFT
            | u64::from(record.freshness) << FRESHNESS_SHIFT
            | fingerprint;
        self.0 = self.0 & !(u64::from(u16::MAX) << place) | bits << place;
    }

    /// The place of the record worth least. A use is worth two ticks: on uses alone, the keys of a
    /// workload that has ended would leave new ones no time to be seen twice.
    #[inline(always)]
    fn weakest(self) -> u32 {
        const PLACES: u64 = 0x0030_0020_0010_0000;
        let uses = self.0 >> USES_SHIFT & (u64::from(MAX_USES) * EACH);
        let freshness = self.0 >> FRESHNESS_SHIFT & (u64::from(FRESH) * EACH);
        let ranks = (2 * uses + freshness) << u8::BITS | PLACES;
        let rank = |nth: u32| (ranks >> (nth * RECORD_BITS)) as u16;
        u32::from(rank(0).min(rank(1)).min(rank(2).min(rank(3))) as u8)
    }

    #[inline(always)]
    fn fade(&mut self) {
        let freshness = self.0 >> FRESHNESS_SHIFT & (u64::from(FRESH) * EACH);
        let above_zero = (freshness + u64::from(FRESH) * EACH) >> FRESH.count_ones() & EACH;
        self.0 -= above_zero << FRESHNESS_SHIFT;
    }

    fn halve(&mut self) {
        const USES: u64 = (MAX_USES as u64 * EACH) << USES_SHIFT;
        self.0 = self.0 & !USES | (self.0 & USES) >> 1 & USES;
    }

    /// Keeps the freshest records of both, each as one use.
    fn merge(mut self, other: Self) -> Self {
        for from in (0..u64::BITS).step_by(RECORD_BITS as usize) {
            let (fingerprint, record) = (other.0 >> from & FINGERPRINT_MASK, other.get(from));
            let place = self.find(fingerprint).unwrap_or_else(|| self.weakest());
            if record.freshness > self.get(place).freshness {
                self.set(place, fingerprint, Record { uses: 1, ..record });
            }
        }
        self
    }
}

#[derive(Default)]
pub(super) struct Sketch {
    /// In hash order.
    buckets: Buffer<Bucket>,
    entries: usize,
    /// How many buckets, from the first, still wait for `ageing`.
    unaged: usize,
    ageing: Ageing,
}

impl Sketch {
    /// How many entries it is sized for.
    pub(super) fn entries(&self) -> usize {
        self.entries
    }

    pub(super) fn bytes(&self) -> usize {
        self.buckets.bytes()
    }

    /// Grows, and keeps what it knows: a new bucket starts as a copy of the old one that covered
    /// its keys.
    pub(super) fn grow(&mut self, entries: usize, source: &Source) -> Result<(), OutOfMemory> {
        let (old, new) = (self.buckets.len() as u64, buckets_for(entries) as u64);
        self.buckets = Buffer::from_fn(source, new as usize, |bucket| {
            let covering = (2 * bucket as u64 + 1) * old / (2 * new);
            self.buckets.get(covering as usize).copied().unwrap_or_default()
        })?;
        self.entries = entries;
        Ok(())
    }

    /// Shrinks, which means that many entries have made way for fewer. With their counts, the keys that
    /// left would fill every bucket, and no newcomer would be remembered until its second use.
    pub(super) fn shrink(&mut self, entries: usize, source: &Source) -> Result<(), OutOfMemory> {
        let (old, new) = (self.buckets.len() as u64, buckets_for(entries) as u64);
        let first_of = |bucket: usize| ((bucket as u64 * old + new / 2) / new) as usize;
        self.buckets = Buffer::from_fn(source, new as usize, |bucket| {
            let merging = &self.buckets[first_of(bucket)..first_of(bucket + 1)];
            merging.iter().copied().fold(Bucket::default(), Bucket::merge)
        })?;
        self.entries = entries;
        self.unaged = 0;
        Ok(())
    }

    #[inline(always)]
    pub(super) fn line(&self, hash: ShortHash) -> Line {
        Line::of(self.buckets.as_ptr().wrapping_add(hash.position(self.buckets.len())))
    }

    #[inline(always)]
    pub(super) fn get(&self, hash: ShortHash) -> Record {
        let bucket = self.buckets[hash.position(self.buckets.len())];
        bucket.find(fingerprint(hash)).map_or_else(Record::default, |place| bucket.get(place))
    }

    /// Adds the uses of `news` to a key's, and keeps the higher freshness.
    #[inline(always)]
    pub(super) fn add(&mut self, hash: ShortHash, news: Record) {
        let (position, fingerprint) = (hash.position(self.buckets.len()), fingerprint(hash));
        let bucket = &mut self.buckets[position];
        match bucket.find(fingerprint) {
            Some(place) => {
                let old = bucket.get(place);
                let uses = (old.uses + news.uses).min(MAX_USES);
                let freshness = old.freshness.max(news.freshness);
                bucket.set(place, fingerprint, Record { uses, freshness });
            }
            None => bucket.set(bucket.weakest(), fingerprint, news),
        }
        if self.is_ageing() {
            self.age_some();
        }
    }

    /// [`Self::add`] for a key of which nothing is known. If it has a record that has faded to
    /// nothing, the new one takes that place or an earlier one, and so is found first.
    #[inline(always)]
    pub(super) fn insert(&mut self, hash: ShortHash, record: Record) {
        let position = hash.position(self.buckets.len());
        let bucket = &mut self.buckets[position];
        bucket.set(bucket.weakest(), fingerprint(hash), record);
        if self.is_ageing() {
            self.age_some();
        }
    }

    #[inline(always)]
    pub(super) fn is_ageing(&self) -> bool {
        self.unaged > 0
    }

    /// Ages every record, over this call and the next few updates.
    pub(super) fn start_ageing(&mut self, ageing: Ageing) {
        (self.unaged, self.ageing) = (self.buckets.len(), ageing);
        self.age_some();
    }

    #[cold]
    pub(super) fn age_some(&mut self) {
        let from = self.unaged.saturating_sub(BUCKETS_PER_STEP);
        let buckets = &mut self.buckets[from..self.unaged];
        buckets.iter_mut().for_each(Bucket::fade);
        if let Ageing::FadeAndHalve = self.ageing {
            buckets.iter_mut().for_each(Bucket::halve);
        }
        self.unaged = from;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: u32) -> ShortHash {
        ShortHash((ShortHash(number).widen() >> 32) as u32)
    }

    fn fresh(uses: u8) -> Record {
        Record { uses, freshness: FRESH }
    }

    fn sketch(entries: usize) -> Sketch {
        let mut sketch = Sketch::default();
        sketch.grow(entries, &Source::Global).unwrap();
        sketch
    }

    #[test]
    fn counts_are_exact_while_there_is_room() {
        let mut sketch = sketch(1024);
        let uses = |number| 1 + (number % 20) as u8;
        for number in 0..1024 {
            (0..uses(number)).for_each(|_| sketch.add(key(number), fresh(1)));
        }
        for number in 0..1024 {
            assert_eq!(sketch.get(key(number)), fresh(uses(number).min(MAX_USES)));
        }
    }

    #[test]
    fn a_flood_of_new_keys_spares_the_much_used_and_stays_strange() {
        let mut sketch = sketch(256);
        (0..256).for_each(|number| sketch.add(key(number), fresh(3)));
        (256..20_000).for_each(|number| sketch.add(key(number), fresh(1)));
        assert!((0..256).all(|number| sketch.get(key(number)).uses >= 3));
        let mistaken = (20_000..30_000).filter(|&n| sketch.get(key(n * n)).uses > 0);
        assert!(mistaken.count() < 200);
    }

    #[test]
    fn the_stale_record_gives_way_in_any_place() {
        for stale in 0..4 {
            let mut sketch = sketch(1);
            for nth in 0..4 {
                let record = if nth == stale { Record { uses: 3, freshness: 0 } } else { fresh(1) };
                sketch.add(ShortHash(1 + nth), record);
            }
            sketch.add(ShortHash(9), fresh(1));
            assert!((0..4).all(|nth| (sketch.get(ShortHash(1 + nth)).uses == 0) == (nth == stale)));
        }
    }

    #[test]
    fn doubling_and_halving_keep_every_record() {
        let mut sketch = sketch(64);
        (0..64).for_each(|number| sketch.add(key(number), fresh(3)));
        sketch.grow(128, &Source::Global).unwrap();
        assert!((0..64).all(|number| sketch.get(key(number)) == fresh(3)));
        sketch.shrink(32, &Source::Global).unwrap();
        assert_eq!(sketch.entries(), 32);
        assert!((0..64).all(|number| sketch.get(key(number)) == fresh(1)));
    }

    #[test]
    fn ageing_reaches_every_bucket_in_steps_and_stops_at_zero() {
        let mut sketch = sketch(4 * BUCKETS_PER_STEP);
        (1..500).for_each(|number| sketch.add(key(number), fresh(MAX_USES)));
        let mut expected = fresh(MAX_USES);
        for ageing in [Ageing::Fade, Ageing::FadeAndHalve].repeat(5) {
            sketch.start_ageing(ageing);
            for _ in 1..4 {
                assert!(sketch.is_ageing());
                sketch.add(key(0), fresh(1));
            }
            expected.freshness = expected.freshness.saturating_sub(1);
            expected.uses >>= u8::from(matches!(ageing, Ageing::FadeAndHalve));
            assert!((1..500).all(|number| sketch.get(key(number)) == expected));
        }
    }
}
