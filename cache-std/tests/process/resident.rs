//! What the operating system says that the cache holds.

use std::fs;

use test_support::alone;
use test_support::bytes::*;

const BUDGET: usize = 32 * MIB;
/// For the heap and the stack, and pages of the test's own.
const SLACK: usize = MIB / 2;

/// Unlike the counters in `status`, this is exact.
fn resident() -> usize {
    let totals = fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = totals.lines().find_map(|line| line.strip_prefix("Anonymous:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * KIB
}

#[test]
fn the_process_grows_by_the_budget_and_shrinks_with_the_cache() {
    alone(|| {
        put(&cache(MIB), 0, 0);
        let (before, cache, mut next) = (resident(), cache(BUDGET), 0);
        let grown = || resident().saturating_sub(before);
        let mut flood = |len: usize| {
            for _ in 0..6 {
                let count = (BUDGET / 4 / len) as u64;
                fill(&cache, next..next + count, len);
                next += count;
                assert!(grown() <= cache.capacity() as usize + SLACK, "{} bytes", grown());
            }
        };
        [4000, 70_000, 2 * MIB, 9000].into_iter().for_each(&mut flood);
        assert!(grown() > BUDGET * 3 / 4, "{} bytes when full", grown());

        cache.set_capacity(BUDGET as u64 / 4).unwrap();
        assert!(grown() <= BUDGET / 4 + SLACK, "{} bytes after a cut", grown());
        cache.set_capacity(BUDGET as u64).unwrap();
        flood(30_000);
        cache.invalidate_all();
        assert!(grown() <= 2 * SLACK, "{} bytes after a clear", grown());
        flood(30_000);
        drop(cache);
        assert!(grown() <= SLACK, "{} bytes after the drop", grown());
    });
}
