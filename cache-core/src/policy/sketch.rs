//! A count-min sketch of how often keys were wanted lately.
//!
//! A key has four 4-bit counters, all in one cache line, and its estimate is the lowest. An
//! increment raises only the counters that would be under the new estimate.

use crate::hash::ShortHash;
use crate::raw::memory::{Buffer, OutOfMemory, Source};
use crate::raw::prefetch::prefetch;

/// A line has 128 counters, which makes 16 an entry.
const ENTRIES_PER_LINE: usize = 8;
const MAX_COUNT: u8 = 15;
/// Lines halved by one increment, so that ageing a large sketch is no pause.
const LINES_PER_STEP: usize = 32;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line([u8; 64]);

#[derive(Default)]
pub(super) struct Sketch {
    lines: Buffer<Line>,
    /// How many lines, from the first, still wait to be halved.
    unaged: usize,
}

/// The bytes that hold a key's counters: two in their low halves, then two in their high halves.
/// Fixed halves spare a variable shift for each.
#[inline(always)]
fn counters(hash: ShortHash) -> [usize; 4] {
    let bits = (hash.widen() >> 32) as usize;
    [bits % 32, 32 + (bits >> 8) % 32, (bits >> 16) % 32, 32 + (bits >> 24) % 32]
}

impl Line {
    #[inline(always)]
    fn lowest(&self, [a, b, c, d]: [usize; 4]) -> u8 {
        let Self(bytes) = self;
        (bytes[a] & MAX_COUNT).min(bytes[b] & MAX_COUNT).min(bytes[c].min(bytes[d]) >> 4)
    }

    #[inline(always)]
    fn raise(&mut self, [a, b, c, d]: [usize; 4], count: u8) {
        let Self(bytes) = self;
        for low in [a, b] {
            bytes[low] = bytes[low].max(bytes[low] & !MAX_COUNT | count);
        }
        for high in [c, d] {
            bytes[high] = bytes[high].max(bytes[high] & MAX_COUNT | count << 4);
        }
    }
}

impl Sketch {
    /// How many entries it is sized for.
    pub(super) fn entries(&self) -> usize {
        self.lines.len() * ENTRIES_PER_LINE
    }

    pub(super) fn bytes(&self) -> usize {
        self.lines.bytes()
    }

    /// Grows, and keeps what it has counted: lines are in hash order, so a new line starts as a
    /// copy of the old one that covered its keys.
    pub(super) fn grow(&mut self, entries: usize, source: &Source) -> Result<(), OutOfMemory> {
        let (old, new) = (self.lines.len() as u64, entries.div_ceil(ENTRIES_PER_LINE));
        self.lines = Buffer::from_fn(source, new, |line| {
            let covering = (2 * line as u64 + 1) * old / (2 * new as u64);
            self.lines.get(covering as usize).copied().unwrap_or(Line([0; 64]))
        })?;
        Ok(())
    }

    /// Shrinks, keeping the highest of the counters that merge. From too many lines every counter
    /// would come out high, so then only some keys keep their counts.
    pub(super) fn shrink(&mut self, entries: usize, source: &Source) -> Result<(), OutOfMemory> {
        const MOST_MERGED: usize = 4;
        let (old, new) = (self.lines.len() as u64, entries.div_ceil(ENTRIES_PER_LINE));
        let first_of = |line: usize| (line as u64 * old / new as u64) as usize;
        let higher = |a: u8, b: u8| (a & 0x0F).max(b & 0x0F) | (a & 0xF0).max(b & 0xF0);
        self.lines = Buffer::from_fn(source, new, |line| {
            let merged = self.lines[first_of(line)..first_of(line + 1)].iter().take(MOST_MERGED);
            merged.fold(Line([0; 64]), |Line(a), Line(b)| {
                Line(core::array::from_fn(|byte| higher(a[byte], b[byte])))
            })
        })?;
        self.unaged = 0;
        Ok(())
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, hash: ShortHash) {
        prefetch(self.lines.as_ptr().wrapping_add(hash.position(self.lines.len())));
    }

    #[inline(always)]
    pub(super) fn estimate(&self, hash: ShortHash) -> u8 {
        self.lines[hash.position(self.lines.len())].lowest(counters(hash))
    }

    #[inline(always)]
    pub(super) fn add(&mut self, hash: ShortHash, count: u8) {
        let (position, counters) = (hash.position(self.lines.len()), counters(hash));
        let line = &mut self.lines[position];
        let old = line.lowest(counters);
        if old < MAX_COUNT {
            line.raise(counters, (old + count).min(MAX_COUNT));
        }
        if self.unaged > 0 {
            self.age_some();
        }
    }

    /// Halves every counter, over this call and the next few increments.
    #[cold]
    pub(super) fn age(&mut self) {
        if self.unaged == 0 {
            self.unaged = self.lines.len();
        }
        self.age_some();
    }

    #[cold]
    fn age_some(&mut self) {
        let from = self.unaged.saturating_sub(LINES_PER_STEP);
        for Line(line) in &mut self.lines[from..self.unaged] {
            *line = line.map(|pair| pair >> 1 & 0x77);
        }
        self.unaged = from;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: u32) -> ShortHash {
        ShortHash(number.wrapping_mul(0x9E37_79B9))
    }

    fn sketch(entries: usize) -> Sketch {
        let mut sketch = Sketch::default();
        sketch.grow(entries, &Source::Global).unwrap();
        sketch
    }

    #[test]
    fn estimates_are_never_low_and_seldom_high() {
        let mut sketch = sketch(1024);
        let count = |number| (number % 20) as u8;
        for number in 0..1024 {
            (0..count(number)).for_each(|_| sketch.add(key(number), 1));
        }
        let error = |number| sketch.estimate(key(number)) - count(number).min(MAX_COUNT);
        assert!((0..1024).filter(|&number| error(number) > 0).count() < 20);
    }

    #[test]
    fn doubling_keeps_every_count() {
        let mut sketch = sketch(64);
        (0..64).for_each(|number| sketch.add(key(number), 3));
        sketch.grow(128, &Source::Global).unwrap();
        assert!((0..64).all(|number| sketch.estimate(key(number)) >= 3));
    }

    #[test]
    fn halving_keeps_every_count() {
        let mut sketch = sketch(128);
        (0..64).for_each(|number| sketch.add(key(number), 3));
        sketch.shrink(64, &Source::Global).unwrap();
        assert_eq!(sketch.entries(), 64);
        assert!((0..64).all(|number| sketch.estimate(key(number)) >= 3));
    }

    #[test]
    fn ageing_reaches_every_line_in_steps() {
        let mut sketch = sketch(4096);
        (1..500).for_each(|number| sketch.add(key(number), MAX_COUNT));
        sketch.age();
        (0..sketch.lines.len() / LINES_PER_STEP).for_each(|_| sketch.add(key(0), 0));
        assert!((1..500).all(|number| sketch.estimate(key(number)) == MAX_COUNT / 2));
    }
}
