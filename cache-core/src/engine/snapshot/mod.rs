//! Describes entries so that another cache can take them over, and takes such entries over. How they
//! get from one to the other is left to the caller.

mod restore;
mod save;
mod times;

use alloc::vec::Vec;

pub use self::restore::{NotRestored, PREFETCH_BATCH, Prepared, Restore};
pub use self::save::Visited;
pub use self::times::{SavedClock, SavedTimes};
use crate::policy::{Standing, Worth};

/// All that an entry has beside its key and value.
#[derive(Clone, Debug, Default)]
pub struct Saved {
    /// Its place in the policy, or its pin.
    pub standing: Standing,
    /// Its rank among the entries of the cache that it was in.
    pub worth: Worth,
    /// Its weight in that cache.
    pub weight: u64,
    /// Its cost, if that cache had costs.
    pub cost: Option<u64>,
    /// `None` if it has no time setting.
    pub times: Option<SavedTimes>,
    /// The hashes of the tags from the cache's rule.
    pub derived_tags: Vec<u64>,
    /// The hashes of the tags that it was inserted with.
    pub given_tags: Vec<u64>,
}
