//! Per key, calls are linearizable, except that an entry may vanish. `LINEARIZABILITY_ROUNDS` sets
//! how many runs each test records.

mod checker;
mod record;
mod verdicts;

use std::time::Duration;

use cache_std::{Builder, Cache};

use self::checker::{Entries, Op, Step, is_linearizable};
use self::record::{Key, Run, Value, dawdle};

const ROUNDS: u64 = 100;
/// Further rounds to record if the threads have not met yet.
const PATIENCE: u64 = 100_000;

fn check(entries: Entries, settings: fn(Builder<Key, Value>) -> Builder<Key, Value>) {
    let rounds = std::env::var("LINEARIZABILITY_ROUNDS").map_or(ROUNDS, |n| n.parse().unwrap());
    let (mut steps, mut overlaps, mut raced_loads) = (0, 0, 0);
    for seed in 0.. {
        // How soon the threads meet is up to the scheduler.
        if seed >= rounds && overlaps > 0 && raced_loads > 0 {
            break;
        }
        assert!(seed < rounds + PATIENCE, "the threads never met, so this checked nothing");
        let run = Run::new(settings(Cache::builder()), entries);
        for history in run.record(seed) {
            if !is_linearizable(&history, entries) {
                history.iter().for_each(|step| println!("{step:?}"));
                panic!("round {seed} gave the history above, which is not linearizable");
            }
            steps += history.len();
            overlaps += history.windows(2).filter(|pair| pair[1].start < pair[0].end).count();
            raced_loads += loads_overtaken(&history);
        }
    }
    println!("{steps} steps, {overlaps} overlaps, {raced_loads} loads overtaken by a write");
}

/// Counts the loads during whose loader a write began and ended.
fn loads_overtaken(history: &[Step]) -> usize {
    let is_write = |op| matches!(op, Op::Insert { .. } | Op::Invalidate { .. } | Op::Clear);
    let overtaken = |claim: &Step| {
        let Op::Claim(id) = claim.op else { return None };
        let fill = history.iter().find(|step| step.op == Op::Fill(id))?;
        history
            .iter()
            .find(|step| is_write(step.op) && claim.end < step.start && step.end < fill.start)
    };
    history.iter().filter_map(overtaken).count()
}

#[test]
fn a_cache_with_room_is_linearizable_and_loses_nothing() {
    check(Entries::Stay, |cache| cache.max_entries(500));
}

#[test]
fn a_cache_that_is_cleared_is_linearizable() {
    check(Entries::MayVanish, |cache| cache.max_entries(100_000).on_removal(|_, _, _| dawdle()));
}

#[test]
fn a_cache_that_evicts_is_linearizable() {
    check(Entries::MayVanish, |cache| cache.max_entries(3));
}

#[test]
fn a_cache_that_evicts_across_shards_is_linearizable() {
    check(Entries::MayVanish, |cache| {
        cache.on_removal(|_, _, _| dawdle()).max_weight(10_000, |_, _| {
            dawdle();
            2_000
        })
    });
}

#[test]
fn a_cache_that_expires_is_linearizable() {
    check(Entries::MayVanish, |cache| {
        let cache = cache.max_entries(1_000).expire_after_write(Duration::from_millis(2));
        cache.expire_after_access(Duration::from_millis(1))
    });
}

#[test]
fn a_recorded_history_is_rejected_once_a_read_is_made_stale() {
    let mut planted = 0;
    for seed in 0..10 {
        for mut history in
            Run::new(Cache::builder().max_entries(500), Entries::MayVanish).record(seed)
        {
            let inserted = |step: &Step| match step.op {
                Op::Insert { value, .. } => Some((value, step.end)),
                _ => None,
            };
            let Some((value, end)) = history.iter().find_map(inserted) else { continue };
            let Some((_, end)) = history.iter().filter(|step| step.start > end).find_map(inserted)
            else {
                continue;
            };
            let is_later_read =
                |step: &&mut Step| step.start > end && matches!(step.op, Op::Get(_));
            let Some(read) = history.iter_mut().find(is_later_read) else { continue };
            read.op = Op::Get(Some(value));
            assert!(!is_linearizable(&history, Entries::MayVanish));
            planted += 1;
        }
    }
    assert!(planted > 0);
}
