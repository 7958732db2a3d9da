//! What the fuzzer chooses: the settings of a cache, and a script of operations on it.

use std::time::Duration;

use arbitrary::Arbitrary;
use cache_core::Lifetime;

use super::hooks::{Hook, Site};
use crate::pick::{Amount, Jump, Pick, Script};

#[derive(Arbitrary, Debug)]
pub struct Input {
    uses: Uses,
    settings: Settings,
    script: Script<Line>,
}

/// Each input leaves some features out. With all of them at once, a run would seldom go deep into
/// any, and never take the paths for a cache that has none.
#[derive(Arbitrary, Clone, Copy, Debug)]
struct Uses {
    hooks: bool,
    times: bool,
    loads: bool,
    controls: bool,
    sweeps: bool,
    bulk: bool,
    faults: bool,
    races: bool,
    tags: bool,
}

impl Uses {
    fn allows(self, op: Op) -> bool {
        use Op::*;
        match op {
            InsertFor(..) | Compute(_, Decision::PutFor(..)) | Retime(..) | Clock(_) => self.times,
            Claim(_) | ClaimRefresh { .. } => self.loads,
            Resize(_) | Pin(_) => self.controls,
            InvalidateAll | InvalidateIf(_) | Maintain => self.sweeps,
            GetMany { .. } | InsertMany { .. } | Census => self.bulk,
            FailAllocations(_) => self.faults,
            InvalidateTag(_) => self.tags,
            _ => true,
        }
    }
}

impl Input {
    pub(super) fn into_parts(self) -> (Settings, Vec<Line>) {
        let Self { uses, mut settings, script: Script(mut script) } = self;
        if !uses.times {
            settings =
                Settings { has_rule: false, times: Times::default(), idle: None, ..settings };
        }
        settings.has_tags &= uses.tags;
        script.retain_mut(|line| {
            line.hook.take_if(|_| !uses.hooks);
            line.racer.take_if(|_| !(uses.races && uses.times));
            uses.allows(line.op)
        });
        (settings, script)
    }
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Line {
    /// Armed before the operation. It stays so until its site is visited.
    pub hook: Option<(Site, Hook)>,
    /// Armed before the operation too.
    pub racer: Option<Racer>,
    pub op: Op,
}

/// A read to be made inside a writer's hold of the lock.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Racer {
    /// Points inside holds to let pass first.
    pub skip: u8,
    /// How far the clock moves before it.
    pub ahead: Amount,
    /// By default, the writer's own.
    pub key: Option<AnyKey>,
    /// Whether it counts as a use.
    pub touches: bool,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Settings {
    pub capacity: Amount,
    pub weighted: bool,
    pub order: Order,
    pub listens: bool,
    /// Whether a rule gives each value its [`Item::times`].
    pub has_rule: bool,
    /// Whether a rule gives each value its [`Item::tag`].
    pub has_tags: bool,
    pub shard_bits: u8,
    pub keys: Keys,
    /// How many different hashes there are, less one.
    pub last_hash: u8,
    pub hash_seed: u8,
    pub times: Times,
    pub idle: Option<Amount>,
}

/// What decides which entries stay.
#[derive(Arbitrary, Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Default,
    /// A rule gives each value a cost, of any magnitude.
    Cost,
    LoadTime,
    Recency,
}

/// Few keys make operations meet, and many make structures grow. Each variant is a mask.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Keys {
    One = 0,
    Two = 1,
    Four = 3,
    Some = 31,
    Many = 255,
}

#[derive(Arbitrary, Clone, Copy, Debug, Default)]
pub struct Times {
    pub expire: Option<Amount>,
    pub refresh: Option<Amount>,
}

impl Times {
    pub fn or(self, other: Self) -> Self {
        Self { expire: self.expire.or(other.expire), refresh: self.refresh.or(other.refresh) }
    }
}

pub fn duration(nanos: Amount) -> Duration {
    Duration::from_nanos(nanos.0)
}

impl From<Times> for Lifetime {
    fn from(Times { expire, refresh }: Times) -> Self {
        let lifetime = expire.map(duration).map_or(Self::new(), Self::from);
        refresh.map_or(lifetime, |age| lifetime.refresh_after(duration(age)))
    }
}

#[derive(Arbitrary, Clone, Copy, Debug, PartialEq)]
pub enum Tag {
    A,
    B,
}

impl Tag {
    pub fn name(self) -> &'static str {
        match self {
            Self::A => "a",
            Self::B => "b",
        }
    }
}

/// What the weigher and the rules will say of a value.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Item {
    pub weight: Amount,
    pub times: Times,
    pub tag: Option<Tag>,
}

/// A key, before it is cut down to [`Settings::keys`].
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct AnyKey(pub u8);

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Decision {
    Keep,
    Put(Item),
    PutFor(Item, Times),
    Update(Item),
    Remove,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Ending {
    Fill(Item),
    Absent,
    Fail,
    Drop,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Op {
    Get(AnyKey),
    GetMany {
        first: AnyKey,
        count: u8,
    },
    Read(AnyKey),
    Peek(AnyKey),
    Info(AnyKey),
    /// Peeks at every key that may have a value.
    Census,
    /// Goes on with the open iterator, or starts one.
    Iterate {
        steps: u8,
    },
    Hottest(u8),

    Insert(AnyKey, Item),
    InsertMany {
        first: AnyKey,
        count: u8,
        item: Item,
    },
    InsertFor(AnyKey, Item, Times),
    InsertIfAbsent(AnyKey, Item),
    Compute(AnyKey, Decision),
    Invalidate(AnyKey),
    Remove(AnyKey),
    InvalidateAll,
    /// Removes the keys that have all these bits.
    InvalidateIf(u8),
    InvalidateTag(Tag),

    Maintain,
    Resize(Amount),
    Retime(AnyKey, Times),
    Pin(AnyKey),
    Unpin(AnyKey),

    Claim(AnyKey),
    ClaimRefresh {
        key: AnyKey,
        only_if_due: bool,
    },
    Start(Pick),
    HandOff(Pick),
    Current(Pick),
    End(Pick, Ending),
    Poll(Pick),
    DropFlight(Pick),

    Clock(Jump),
    FailAllocations(u8),
}
