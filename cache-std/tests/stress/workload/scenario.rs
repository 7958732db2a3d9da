//! The caches that are put under load.

use std::time::Duration;

use super::payload::{Boxed, Plain};
use super::{Tally, run};

/// A cache's settings, and the keys that it meets. Its clock moves a few seconds a round.
pub struct Scenario {
    pub name: &'static str,
    pub listener: bool,
    pub refresh: Option<Duration>,
    pub(super) keys: u64,
    pub(super) capacity: u64,
    pub(super) weighted: bool,
    pub(super) lifetime: Option<Duration>,
    pub(super) idle: Option<Duration>,
    /// Workers also pin, resize and set lifetimes, so any insert may be refused and any entry expire.
    pub(super) controlled: bool,
    /// Each round has a new cache, which is dropped while its own threads reload and maintain it.
    pub(super) short_lived: bool,
    /// Keys and values have no destructor, for which the engine has a path of its own.
    plain: bool,
}

impl Scenario {
    pub fn can_expire(&self) -> bool {
        self.controlled || self.lifetime.or(self.idle).is_some()
    }

    /// Runs rounds until `go_on` says no. A fault ends the process, with a message and status 1.
    /// Only one scenario may run at a time.
    pub fn run(&'static self, seed: u64, mut go_on: impl FnMut(&Tally) -> bool) -> Tally {
        let run = if self.plain { run::<Plain> } else { run::<Boxed> };
        run(self, seed, &mut go_on)
    }
}

const fn millis(millis: u64) -> Option<Duration> {
    Some(Duration::from_millis(millis))
}

const SHARDED: Scenario = Scenario {
    name: "sharded",
    listener: true,
    refresh: None,
    keys: 4_000,
    capacity: 1_024,
    weighted: false,
    lifetime: None,
    idle: None,
    controlled: false,
    short_lived: false,
    plain: false,
};

pub const SCENARIOS: &[Scenario] = &[
    // Every thread is on the same few keys, and slots are used again at once.
    Scenario { name: "tiny", keys: 24, capacity: 8, listener: false, ..SHARDED },
    SHARDED,
    Scenario { name: "plain", plain: true, listener: false, ..SHARDED },
    Scenario { name: "weighted", weighted: true, capacity: 16_384, idle: millis(500), ..SHARDED },
    Scenario { name: "refreshing", lifetime: millis(800), refresh: millis(20), ..SHARDED },
    // Pins often fill it.
    Scenario { name: "controlled, tiny", controlled: true, keys: 24, capacity: 8, ..SHARDED },
    Scenario {
        name: "controlled, weighted",
        controlled: true,
        weighted: true,
        capacity: 16_384,
        refresh: millis(20),
        ..SHARDED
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
