//! Many threads, every operation, and a check on every value. `scripts/sanitize` runs it too.

#![cfg(not(loom))]

mod workload;

use workload::SCENARIOS;

const ROUNDS: u64 = 2;

/// One test, because the scenarios share the count of live values.
#[test]
fn caches_stay_whole_under_more_threads_than_cores() {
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
