//! Which frames of an arena are taken: first fit over a bitmap.

use core::ops::Range;

const WORD: usize = usize::BITS as usize;
/// Runs up to this long each remember where their search can start.
const HINTS: usize = 32;

/// Whether a block can be emptied to make way for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tenancy {
    Movable,
    /// A table or the like. These keep out of the lowest frames, so that a run for the largest entry
    /// can always be cleared.
    Fixed,
}

/// Which of the runs that could be cleared to fence off.
#[derive(Clone, Copy)]
pub(crate) enum Site {
    Emptiest,
    /// By address, and round again.
    Nth(usize),
}

struct Bits<'a>(&'a mut [usize]);

impl Bits<'_> {
    /// Each word that `range` touches, and the mask of its part.
    fn masks(range: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
        (range.start / WORD..range.end.div_ceil(WORD)).map(move |word| {
            let low = range.start.saturating_sub(word * WORD);
            let high = ((word + 1) * WORD).saturating_sub(range.end);
            (word, usize::MAX << low & usize::MAX >> high)
        })
    }

    fn set(&mut self, range: Range<usize>) {
        Self::masks(range).for_each(|(word, mask)| self.0[word] |= mask);
    }

    fn clear(&mut self, range: Range<usize>) {
        Self::masks(range).for_each(|(word, mask)| self.0[word] &= !mask);
    }

    fn first(&self, range: Range<usize>, view: impl Fn(usize) -> usize) -> Option<usize> {
        Self::masks(range).find_map(|(word, mask)| {
            let bits = view(self.0[word]) & mask;
            (bits != 0).then(|| word * WORD + bits.trailing_zeros() as usize)
        })
    }

    fn count(&self, range: Range<usize>) -> usize {
        Self::masks(range).map(|(word, mask)| (self.0[word] & mask).count_ones() as usize).sum()
    }

    /// The start of the first `len` clear bits in a row inside `range`.
    fn first_gap(&self, mut range: Range<usize>, len: usize) -> Option<usize> {
        loop {
            let start = self.first(range.clone(), |word| !word)?;
            let end = start.checked_add(len).filter(|&end| end <= range.end)?;
            match self.first(start..end, |word| word) {
                Some(taken) => range.start = taken,
                None => return Some(start),
            }
        }
    }
}

pub(super) struct Frames<'a> {
    len: usize,
    taken: Bits<'a>,
    fixed: Bits<'a>,
    /// No free run of `n + 1` frames starts below `hints[n]`.
    hints: [usize; HINTS],
    /// Frames that are being cleared, and are handed out only all together.
    fence: Option<Range<usize>>,
}

impl<'a> Frames<'a> {
    pub(super) fn words_for(len: usize) -> usize {
        2 * len.div_ceil(WORD)
    }

    /// `words` are [that many](Self::words_for) zeros.
    pub(super) fn new(len: usize, words: &'a mut [usize]) -> Self {
        let (taken, fixed) = words.split_at_mut(words.len() / 2);
        Self { len, taken: Bits(taken), fixed: Bits(fixed), hints: [0; HINTS], fence: None }
    }

    #[cfg(asan)]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    fn floor(&self, tenancy: Tenancy) -> usize {
        match tenancy {
            Tenancy::Movable => 0,
            Tenancy::Fixed => self.len / 8 * 3,
        }
    }

    pub(super) fn find(&mut self, len: usize, tenancy: Tenancy) -> Option<Range<usize>> {
        let (floor, hint) = (self.floor(tenancy), &mut self.hints[len.min(HINTS) - 1]);
        let from = floor.max(*hint);
        let mut start = self.taken.first_gap(from..self.len, len);
        if len <= HINTS && from == *hint {
            *hint = start.unwrap_or(self.len);
        }
        if let Some(fence) = &self.fence
            && start.is_some_and(|start| start < fence.end && fence.start < start + len)
            && (len < fence.len() || self.taken.count(fence.clone()) > 0)
        {
            start = self.taken.first_gap(fence.end..self.len, len);
        }
        start.map(|start| start..start + len)
    }

    pub(super) fn take(&mut self, run: Range<usize>, tenancy: Tenancy) {
        self.taken.set(run.clone());
        if tenancy != Tenancy::Movable {
            self.fixed.set(run);
        }
    }

    pub(super) fn give_back(&mut self, run: Range<usize>) {
        for (before, hint) in self.hints.iter_mut().enumerate() {
            *hint = run.start.saturating_sub(before).min(*hint);
        }
        self.taken.clear(run.clone());
        self.fixed.clear(run);
    }

    pub(super) fn is_fenced(&self) -> bool {
        self.fence.is_some()
    }

    /// Fences off `len` frames in a row that hold no fixed block.
    pub(super) fn fence(
        &mut self,
        len: usize,
        tenancy: Tenancy,
        site: Site,
    ) -> Option<Range<usize>> {
        let gap_from = |from: usize| self.fixed.first_gap(from.min(self.len)..self.len, len);
        let next = |&start: &usize| gap_from(start + len.div_ceil(2));
        let starts = core::iter::successors(gap_from(self.floor(tenancy)), next);
        let runs = starts.map(|start| start..start + len);
        let run = match site {
            Site::Emptiest => runs.min_by_key(|run| self.taken.count(run.clone())),
            Site::Nth(nth) => runs.cycle().nth(nth),
        }?;
        self.fence = Some(run.clone());
        Some(run)
    }

    /// Leaves a later fence standing.
    pub(super) fn lift_fence(&mut self, run: &Range<usize>) {
        self.fence.take_if(|fence| fence == run);
    }

    /// Checks the hints, and returns the number of frames taken.
    pub(super) fn validate(&self) -> usize {
        for (before, &hint) in self.hints.iter().enumerate() {
            let first = self.taken.first_gap(0..self.len, before + 1);
            assert!(first.is_none_or(|first| first >= hint), "a hint passes over a free run");
        }
        assert_eq!(self.fixed.count(0..self.floor(Tenancy::Fixed)), 0);
        self.taken.count(0..self.len)
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec;
    use alloc::vec::Vec;

    use rand_xoshiro::Xoshiro256PlusPlus;
    use rand_xoshiro::rand_core::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn finds_the_same_runs_as_a_plain_search() {
        const LEN: usize = 500;
        let mut words = vec![0; Frames::words_for(LEN)];
        let (mut frames, mut taken) = (Frames::new(LEN, &mut words), [false; LEN]);
        let (mut rng, mut runs) = (Xoshiro256PlusPlus::seed_from_u64(1), Vec::new());
        let mut below = |bound: usize| rng.next_u32() as usize % bound;
        for _ in 0..5000 {
            let (len, tenancy) = (1 + below(70), [Tenancy::Movable, Tenancy::Fixed][below(2)]);
            let is_free = |run: &Range<usize>| !taken[run.clone()].contains(&true);
            let expected = (frames.floor(tenancy)..=LEN - len).map(|at| at..at + len).find(is_free);
            assert_eq!(frames.find(len, tenancy), expected);
            if let Some(run) = expected {
                frames.take(run.clone(), tenancy);
                taken[run.clone()].fill(true);
                runs.push(run);
            } else {
                let run = runs.swap_remove(below(runs.len()));
                frames.give_back(run.clone());
                taken[run].fill(false);
            }
            assert_eq!(frames.validate(), taken.iter().filter(|&&taken| taken).count());
        }
    }
}
