//! Decides whether the recorded steps on one key could have happened one at a time.
//!
//! Each step takes effect at one moment between its start and its end. The search tries every order
//! that allows, against a cache of one key, and remembers its dead ends (Wing and Gong's algorithm,
//! with Lowe's memo). A load is two steps, a claim before its loader runs and a landing after, so
//! that a write between them can revoke it.

use std::collections::HashSet;

/// Names a value, or the load that produces it. No two writes in a history share one.
pub type Id = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Get(Option<Id>),
    Insert {
        value: Id,
        replaced: bool,
    },
    Invalidate {
        found: bool,
    },
    /// The last run of its closure was shown `seen`, and returned `value`.
    Compute {
        seen: Option<Id>,
        value: Id,
    },
    Clear,
    /// A clear ends by revoking the loads that began while it ran.
    RevokeLoads,
    /// A caller missed, and became the key's loader.
    Claim(Id),
    /// Its loader returned a value.
    Fill(Id),
    /// Its loader returned an error.
    Fail(Id),
    /// A caller that did not load got this value, by a hit or by waiting.
    Share(Id),
    /// A caller that did not load got this load's error.
    ShareFailure(Id),
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub start: u64,
    pub end: u64,
    pub op: Op,
}

/// Whether the cache had a reason to lose entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entries {
    MayVanish,
    Stay,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct State {
    value: Option<Id>,
    /// The load that is running and has not been revoked.
    loading: Option<Id>,
}

impl State {
    /// The state after `op`, if `op` is possible. An entry vanishes only when a step needs it gone,
    /// which loses no history: no step is impossible because of an entry that could have vanished.
    fn apply(self, op: Op, entries: Entries) -> Option<Self> {
        let Self { value, loading } = self;
        let may_be_absent = value.is_none() || entries == Entries::MayVanish;
        let may_find = |found: bool| if found { value.is_some() } else { may_be_absent };
        let empty = Self::default();
        match op {
            Op::Get(None) => may_be_absent.then_some(Self { value: None, loading }),
            Op::Get(found) => (found == value).then_some(self),
            Op::Insert { value, replaced } => {
                may_find(replaced).then_some(Self { value: Some(value), ..empty })
            }
            Op::Invalidate { found } => may_find(found).then_some(empty),
            Op::Compute { seen, value: new } => {
                let as_seen = if seen.is_some() { seen == value } else { may_be_absent };
                as_seen.then_some(Self { value: Some(new), ..empty })
            }
            Op::Clear => Some(empty),
            Op::RevokeLoads => Some(Self { value, ..empty }),
            Op::Claim(id) => {
                (may_be_absent && loading.is_none()).then_some(Self { loading: Some(id), ..empty })
            }
            Op::Fill(id) if loading == Some(id) => Some(Self { value: Some(id), ..empty }),
            Op::Fail(id) if loading == Some(id) => Some(empty),
            Op::Fill(_) | Op::Fail(_) => Some(self),
            Op::Share(id) => (value == Some(id) || loading == Some(id)).then_some(self),
            Op::ShareFailure(id) => (loading == Some(id)).then_some(self),
        }
    }
}

pub fn is_linearizable(steps: &[Step], entries: Entries) -> bool {
    let first = (vec![false; steps.len()], State::default());
    let (mut seen, mut open) = (HashSet::from([first.clone()]), vec![first]);
    while let Some((done, state)) = open.pop() {
        let pending = || steps.iter().enumerate().filter(|&(index, _)| !done[index]);
        let Some(first_end) = pending().map(|(_, step)| step.end).min() else { return true };
        for (index, step) in pending().filter(|(_, step)| step.start <= first_end) {
            if let Some(state) = state.apply(step.op, entries) {
                let mut next = (done.clone(), state);
                next.0[index] = true;
                if seen.insert(next.clone()) {
                    open.push(next);
                }
            }
        }
    }
    false
}
