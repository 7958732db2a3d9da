//! The caches that are put under load: some chosen, and any number drawn at random.

use std::io::{Write, stderr};
use std::time::Duration;

use super::payload::{Boxed, Plain};
use super::{Tally, run};
use crate::Rng;

/// A cache's settings, and the keys that it meets.
#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub name: &'static str,
    pub listener: bool,
    pub refresh: Option<Duration>,
    pub(super) operations_per_round: u64,
    pub(super) pace: Pace,
    pub(super) keys: u64,
    pub(super) capacity: u64,
    pub(super) weighted: bool,
    pub(super) lifetime: Option<Duration>,
    pub(super) idle: Option<Duration>,
    /// A rule gives each value a lifetime of its own, up to this.
    pub(super) lifetime_rule: Option<Duration>,
    pub(super) jitter: bool,
    pub(super) tags: Tagging,
    pub(super) stats: bool,
    pub(super) defences: Defences,
    pub(super) store: Option<Writing>,
    /// Workers also pin, resize and set lifetimes, so any insert may be refused and any entry expire.
    pub(super) controlled: bool,
    /// Each round has a new cache, which is dropped while its own threads reload and maintain it.
    pub(super) short_lived: bool,
    /// Keys and values have no destructor, for which the engine has a path of its own.
    plain: bool,
}

/// How the cache's clock moves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// Workers move it by milliseconds, a few seconds a round.
    Milliseconds,
    /// Each reading moves it by a microsecond too, so a reader is often ahead of a writer.
    Microseconds,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tagging {
    None,
    /// Some inserts give a tag.
    Given,
    /// A rule also gives every value its key's tag.
    Derived,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writing {
    Through,
    Behind,
}

/// The settings that shield the origin.
#[derive(Clone, Copy, Debug)]
pub struct Defences {
    pub xfetch: bool,
    pub stale_while_revalidate: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    pub negative_ttl: Option<Duration>,
    pub backoff: Option<Duration>,
    pub wait_timeout: Option<Duration>,
    pub load_timeout: Option<Duration>,
    pub max_concurrent_loads: Option<usize>,
    pub existence_filter: bool,
}

impl Pace {
    pub fn unit(self) -> Duration {
        match self {
            Self::Milliseconds => Duration::from_millis(1),
            Self::Microseconds => Duration::from_micros(1),
        }
    }
}

impl Defences {
    const NONE: Self = Self {
        xfetch: false,
        stale_while_revalidate: None,
        stale_if_error: None,
        negative_ttl: None,
        backoff: None,
        wait_timeout: None,
        load_timeout: None,
        max_concurrent_loads: None,
        existence_filter: false,
    };

    fn random(dice: &mut Rng) -> Self {
        Self {
            xfetch: dice.one_in(3),
            stale_while_revalidate: dice.maybe(3, Rng::microseconds),
            stale_if_error: dice.maybe(3, Rng::microseconds),
            negative_ttl: dice.maybe(2, Rng::microseconds),
            backoff: dice.maybe(2, Rng::microseconds),
            wait_timeout: dice.maybe(6, Rng::microseconds),
            load_timeout: dice.maybe(6, Rng::microseconds),
            max_concurrent_loads: dice.maybe(2, |dice| 1 + dice.below(4) as usize),
            existence_filter: dice.one_in(4),
        }
    }

    pub fn keep_stale_values(&self) -> bool {
        self.stale_while_revalidate.or(self.stale_if_error).is_some()
    }

    pub fn remember_keys(&self) -> bool {
        self.negative_ttl.or(self.backoff).is_some()
    }

    pub fn time_out(&self) -> bool {
        self.wait_timeout.or(self.load_timeout).is_some()
    }
}

impl Scenario {
    /// Any valid combination of settings, with short rounds so that audits come often.
    fn random(seed: u64) -> Self {
        let dice = &mut Rng::new(seed);
        let keys = [8, 24, 200, 2_000][dice.below(4) as usize];
        let entries = [1, keys / 4, keys / 2, 2 * keys][dice.below(4) as usize];
        let weighted = dice.one_in(3);
        let mut new = Self {
            name: RANDOM,
            listener: dice.one_in(2),
            refresh: dice.maybe(3, Rng::microseconds),
            operations_per_round: 2_000,
            pace: Pace::Microseconds,
            keys,
            capacity: if weighted { (16 * entries).max(64) } else { entries },
            weighted,
            lifetime: dice.maybe(2, Rng::microseconds),
            idle: dice.maybe(4, Rng::microseconds),
            lifetime_rule: dice.maybe(3, Rng::microseconds),
            jitter: dice.one_in(3),
            tags: [Tagging::None, Tagging::Given, Tagging::Derived][dice.below(3) as usize],
            stats: dice.one_in(2),
            defences: dice.maybe(2, Defences::random).unwrap_or(Defences::NONE),
            store: dice
                .maybe(3, |dice| [Writing::Through, Writing::Behind][dice.below(2) as usize]),
            controlled: dice.one_in(3),
            short_lived: dice.one_in(8),
            plain: dice.one_in(2),
        };
        if let Some(lifetime) = new.lifetime {
            new.refresh = new.refresh.map(|age| age.min(lifetime / 2));
        }
        new.defences.xfetch &= new.lifetime.or(new.lifetime_rule).is_some();
        // Only the count of live keys and values tells an audit that the cache's threads are done.
        new.plain &= !new.has_threads();
        new
    }

    /// Whether every entry expires.
    pub(super) fn is_timed(&self) -> bool {
        self.lifetime.or(self.idle).or(self.lifetime_rule).is_some()
    }

    pub fn can_expire(&self) -> bool {
        self.controlled || self.is_timed()
    }

    /// Whether the cache may still be at work when no call is in progress.
    pub(super) fn has_threads(&self) -> bool {
        let Defences { xfetch, stale_while_revalidate, .. } = self.defences;
        self.refresh.or(stale_while_revalidate).is_some()
            || xfetch
            || self.defences.time_out()
            || self.store == Some(Writing::Behind)
            || self.short_lived
    }

    /// Runs rounds until `go_on` says no. A fault ends the process, with a message and status 1.
    /// Only one scenario may run at a time.
    pub fn run(self, seed: u64, mut go_on: impl FnMut(&Tally) -> bool) -> Tally {
        let run = if self.plain { run::<Plain> } else { run::<Boxed> };
        run(self, seed, &mut go_on)
    }

    /// Draws a scenario from `seed`, and runs it for a few rounds.
    pub fn run_random(seed: u64) -> Tally {
        // Said beforehand, since a crash or a sanitizer leaves no chance to say it afterwards.
        _ = write!(stderr(), "seed {seed}\r");
        Self::random(seed).run(seed, |tally| tally.rounds < RANDOM_ROUNDS)
    }
}

/// The name of every scenario that is drawn.
pub const RANDOM: &str = "random";
const RANDOM_ROUNDS: u64 = 4;

const fn millis(millis: u64) -> Option<Duration> {
    Some(Duration::from_millis(millis))
}

const SHARDED: Scenario = Scenario {
    name: "sharded",
    listener: true,
    refresh: None,
    operations_per_round: 32_000,
    pace: Pace::Milliseconds,
    keys: 4_000,
    capacity: 1_024,
    weighted: false,
    lifetime: None,
    idle: None,
    lifetime_rule: None,
    jitter: false,
    tags: Tagging::None,
    stats: false,
    defences: Defences::NONE,
    store: None,
    controlled: false,
    short_lived: false,
    plain: false,
};

const CONTROLLED: Scenario = Scenario { controlled: true, stats: true, ..SHARDED };

pub const SCENARIOS: &[Scenario] = &[
    // Every thread is on the same few keys, and slots are used again at once.
    Scenario { name: "tiny", keys: 24, capacity: 8, listener: false, ..SHARDED },
    SHARDED,
    Scenario { name: "plain", plain: true, listener: false, ..SHARDED },
    Scenario { name: "weighted", weighted: true, capacity: 16_384, idle: millis(500), ..SHARDED },
    Scenario { name: "refreshing", lifetime: millis(800), refresh: millis(20), ..SHARDED },
    // Pins often fill it.
    Scenario { name: "controlled, tiny", keys: 24, capacity: 8, ..CONTROLLED },
    Scenario {
        name: "controlled, weighted",
        weighted: true,
        capacity: 16_384,
        refresh: millis(20),
        ..CONTROLLED
    },
    // Never full, so tables grow under their readers all through the round.
    Scenario {
        name: "short-lived",
        short_lived: true,
        listener: false,
        keys: 20_000,
        capacity: 1 << 20,
        refresh: millis(20),
        ..SHARDED
    },
];
