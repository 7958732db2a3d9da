//! The existence filter against a multiset, with keys that collide, tables that overflow, and
//! listings that run beside writes.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hasher};

use arbitrary::Arbitrary;
use cache_core::{ExistenceFilter, FilterRebuild, Platform, RebuildError, SpinPlatform, Tick};

use crate::pick::Pick;

/// Several times what the smallest table holds.
const MAX_KEYS: usize = 600;
/// A home has at least this many slots, so this many additions are counted exactly.
const ALWAYS_FIT: usize = 5;

type Lock = <SpinPlatform<fn() -> Tick> as Platform>::Lock;

#[derive(Arbitrary, Debug)]
pub struct Input {
    size: u8,
    hasher: Masked,
    ops: Vec<Op>,
}

#[derive(Arbitrary, Debug)]
enum Op {
    Add { first: u16, more: u8 },
    Ensure { first: u16, more: u8 },
    Remove { pick: Pick, more: u8 },
    Begin { size: u8 },
    List(u8),
    Commit,
    Abandon,
}

/// Keys collide unless they differ under the mask.
#[derive(Arbitrary, Clone, Copy, Debug)]
struct Masked {
    mask: u16,
    state: u64,
}

impl BuildHasher for Masked {
    type Hasher = Self;

    fn build_hasher(&self) -> Self {
        *self
    }
}

impl Hasher for Masked {
    fn write(&mut self, bytes: &[u8]) {
        self.state ^= u64::from(u16::from_ne_bytes(bytes.try_into().unwrap()) & self.mask);
    }

    fn finish(&self) -> u64 {
        self.state
    }
}

struct Listing<'a> {
    rebuild: FilterRebuild<'a, Lock, Masked>,
    /// The keys from before the rebuild that are neither listed nor removed yet.
    pending: Vec<u16>,
    ensured: BTreeSet<u16>,
}

pub fn run(Input { size, hasher, ops }: Input) {
    let Ok(filter) = ExistenceFilter::<Lock, _>::new(size.into(), hasher) else {
        return assert_eq!(size, 0);
    };
    let (mut added, mut ensured) = (Vec::new(), BTreeSet::new());
    let mut listing: Option<Listing> = None;
    let mut exact = true;
    let keys = |first: u16, more: u8| (0..=more).map(move |step| first.wrapping_add(step.into()));

    for op in ops {
        match op {
            Op::Add { first, more } => {
                for key in keys(first, more).take(MAX_KEYS - added.len()) {
                    filter.add(&key);
                    added.push(key);
                }
                exact &= added.len() <= ALWAYS_FIT;
            }
            Op::Ensure { first, more } => {
                for key in keys(first, more).take(MAX_KEYS - ensured.len()) {
                    filter.ensure(&key);
                    ensured.insert(key);
                    if let Some(listing) = &mut listing {
                        listing.ensured.insert(key);
                    }
                }
                exact = false;
            }
            Op::Remove { pick, more } => {
                for _ in 0..=more {
                    let Some(key) = pick.take(&mut added) else { break };
                    filter.remove(&key);
                    if let Some(Listing { pending, .. }) = &mut listing
                        && let Some(index) = pending.iter().position(|&other| other == key)
                    {
                        pending.swap_remove(index);
                    }
                    assert!(!(exact && added.is_empty() && filter.may_contain(&key)));
                }
            }
            Op::Begin { size } => match filter.rebuild(size.into()) {
                Ok(rebuild) => {
                    let new = Listing { rebuild, pending: added.clone(), ensured: BTreeSet::new() };
                    assert!(listing.replace(new).is_none());
                }
                Err(RebuildError::InProgress) => assert!(listing.is_some()),
                Err(_) => assert_eq!(size, 0),
            },
            Op::List(count) => {
                if let Some(Listing { rebuild, pending, .. }) = &mut listing {
                    let rest = pending.len().saturating_sub(count.into());
                    pending.drain(rest..).for_each(|key| rebuild.add(&key));
                }
            }
            Op::Commit => {
                if let Some(listing) = listing.take() {
                    listing.pending.iter().for_each(|key| listing.rebuild.add(key));
                    listing.rebuild.commit();
                    ensured = listing.ensured;
                    exact = false;
                }
            }
            Op::Abandon => listing = None,
        }
        assert_eq!(added.iter().chain(&ensured).find(|key| !filter.may_contain(key)), None);
    }
}
