//! Many threads, every operation, and a check on every value. `scripts/sanitize` runs it too.

#![cfg(not(loom))]

mod bytes;

use std::env;

use test_support::workload::{RANDOM, SCENARIOS, Scenario};

const ROUNDS: u64 = 2;
const RANDOM_SCENARIOS: u64 = 64;

fn setting(name: &str) -> Option<u64> {
    Some(env::var(name).ok()?.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// One test, because the scenarios share the count of live values.
#[test]
fn caches_stay_whole_under_more_threads_than_cores() {
    let seeds = setting("STRESS_SEED").unwrap_or(0)..;
    for seed in seeds.take(setting("STRESS_SCENARIOS").unwrap_or(RANDOM_SCENARIOS) as usize) {
        println!("{RANDOM}, seed {seed}: {:?}", Scenario::run_random(seed));
    }
    for scenario in SCENARIOS {
        let tally = scenario.run(1, |tally| tally.rounds < ROUNDS);
        println!("{}: {tally:?}", scenario.name);
        assert!(tally.hits > 0 && tally.loads > 0, "{} is too idle", scenario.name);
        assert_eq!(tally.reloads > 0, scenario.refresh.is_some(), "{}", scenario.name);
        if scenario.listener {
            assert!(tally.evictions > 0, "{} never fills", scenario.name);
            assert_eq!(tally.expiries > 0, scenario.can_expire(), "{}", scenario.name);
        }
    }
}
