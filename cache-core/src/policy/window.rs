//! How much of a shard the window should have.
//!
//! Each miss that a larger window would have saved is a vote to grow, and each that a larger main
//! space would have saved, a vote to shrink. Near the best size the votes cancel and the steps are
//! small. Far from it they agree and the steps lengthen, so a large cache gets there in time.

use super::watch::Watched;

/// Entries by which a vote moves the target when the latest votes cancel.
const SHORTEST_STEP: u64 = 2;
/// However heavy its key, that is no more than the share over this.
const FEWEST_STEPS: u64 = 64;
/// Further entries when they all agree.
const LONGEST_STRIDE: u32 = 8;
/// However heavy its key, that is no more than the share over this.
const FEWEST_STRIDES: u64 = 16;
/// The trend is an average of about this many votes.
const TREND_VOTES: i16 = 16;
/// The trend of votes that are all to grow.
const UNANIMOUS: i16 = 1 << 10;
/// Keys in a row that come too late, with no hit on probation between, before it means something.
const LATECOMERS_BY_CHANCE: u8 = 8;

#[derive(Clone, Copy)]
pub(super) enum Vote {
    Grow = 1,
    Shrink = -1,
}

#[derive(Default)]
pub(super) struct WindowTarget {
    weight: u64,
    trend: i16,
    latecomers: u8,
}

impl WindowTarget {
    #[inline]
    pub(super) fn weight(&self) -> u64 {
        self.weight
    }

    /// Keeps the same fraction of a new share.
    pub(super) fn rescale(&mut self, old_share: u64, share: u64) {
        let weight = u128::from(self.weight) * u128::from(share) / u128::from(old_share.max(1));
        self.aim(u64::try_from(weight).unwrap_or(u64::MAX), share);
    }

    /// Takes the vote of a key of `weight`.
    #[inline]
    pub(super) fn vote(&mut self, vote: Vote, weight: u64, share: u64) {
        self.trend += (vote as i16 * UNANIMOUS - self.trend) / TREND_VOTES;
        let agreement = u32::from((vote as i16 * self.trend).max(0).unsigned_abs());
        let stride = LONGEST_STRIDE * agreement.pow(2) / (UNANIMOUS as u32).pow(2);
        let stride = weight.saturating_mul(stride.into()).min(share / FEWEST_STRIDES);
        let step = weight.saturating_mul(SHORTEST_STEP).min(share.div_ceil(FEWEST_STEPS)) + stride;
        let target = match vote {
            Vote::Grow => self.weight.saturating_add(step),
            Vote::Shrink => self.weight.saturating_sub(step),
        };
        self.aim(target, share);
    }

    /// Records a key that was admitted on its second use, soon after its first.
    ///
    /// Where keys are written, read once a while later and then never again, that is too late, and
    /// the gap may be too long for a ghost to vote. It shows as a run of these with no other hits.
    #[inline]
    pub(super) fn note_latecomer(&mut self, weight: u64, share: u64) {
        if self.latecomers < LATECOMERS_BY_CHANCE {
            self.latecomers += 1;
        } else {
            self.aim(self.weight.saturating_add(weight.min(share.div_ceil(FEWEST_STEPS))), share);
        }
    }

    /// Records a watched key of about `weight` that was missed after its rejection, and is lost.
    /// It speaks for those that are not `watched` too.
    pub(super) fn note_loss(&mut self, weight: u64, watched: Watched, share: u64) {
        self.vote(Vote::Grow, weight, share);
        let step = weight.saturating_mul(watched.keys_each()).min(share / 2);
        self.aim(self.weight.saturating_add(step), share);
    }

    /// Records a hit on probation, which shows that admission pays.
    #[inline]
    pub(super) fn note_promotion(&mut self) {
        self.latecomers = 0;
    }

    /// Stays within 1% to 99% of the share.
    #[inline]
    fn aim(&mut self, weight: u64, share: u64) {
        self.weight = weight.clamp(share / 100, share - share / 100).max(1);
    }
}
