//! Running out of memory, in the page source or the global allocator, at every point in turn.

#![cfg(not(loom))]
#![allow(unsafe_code)]

mod heap;
mod region;
mod trial;

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use cache_core::{Claim, Config, Outcome};

use self::heap::{Fault, Heap, NOW, exposed};
use self::trial::{KEYS, Settings, Trial, Value};

/// The weight of an entry that pushes many out of a cache of [`WEIGHT_BUDGET`], from every shard, and
/// is still sure to get in.
const HEAVY: u64 = WEIGHT_BUDGET / 8;
const WEIGHT_BUDGET: u64 = 2000;

fn unbounded() -> Settings {
    Config::new().max_entries(u64::MAX)
}

fn weighted() -> Settings {
    Config::new().max_weight(WEIGHT_BUDGET, |_, value: &Value| value.weight)
}

/// The clock moves by a nanosecond for each write.
fn timed(settings: Settings) -> Settings {
    settings
        .expire_after_write(Duration::from_nanos(600))
        .expire_after_access(Duration::from_nanos(400))
        .refresh_after_write(Duration::from_nanos(50))
}

/// Grows every structure, updates, reloads, evicts, gives the pages back and starts again.
fn workload(trial: &mut Trial) {
    for key in 0..KEYS {
        NOW.set(NOW.get() + 1);
        let weight = 1 + key as u64 % 7;
        trial.insert(key, weight);
        match key % 8 {
            0 => drop(trial.insert(key / 2, weight + 3)),
            1 => trial.load(key.saturating_sub(70), weight),
            2 => drop(exposed(|| trial.cache.invalidate(&(key / 3)))),
            _ => {}
        }
    }
    trial.insert(0, HEAVY);
    trial.audit();
    exposed(|| trial.cache.invalidate_all());
    (0..20).for_each(|key| trial.load(key, 1));
}

/// Returns how many requests `heap` had during the workload, and how many values were refused.
fn survive(heap: Heap, fault: Fault, settings: fn() -> Settings) -> (usize, usize) {
    let held = || [Heap::Global, Heap::Pages].map(|heap| heap.books().bytes);
    let before = held();
    let mut trial = Trial::new(settings());
    heap.plan(fault);
    workload(&mut trial);
    let outcome = (heap.books().requests, trial.refused);
    trial.audit();

    heap.plan(Fault::None);
    assert!((0..KEYS).step_by(5).all(|key| trial.insert(key, 1)), "the cache recovers");
    trial.cache.invalidate_all();
    trial.audit();
    assert_eq!(trial.cache.memory().classes, [], "an empty cache holds no page");
    trial.finish();
    assert_eq!(held(), before, "memory leaked");
    outcome
}

fn fail_each_allocation(heap: Heap, settings: fn() -> Settings) {
    /// Names the fault of a trial that panics.
    struct Context(Fault);

    impl Drop for Context {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("with fault {:?}", self.0);
            }
        }
    }

    let (requests, refused) = survive(heap, Fault::None, settings);
    assert_eq!(refused, 0);
    let mut refusing = 0;
    for fault in (0..requests).flat_map(|number| [Fault::Only(number), Fault::From(number)]) {
        let _context = Context(fault);
        let (requests, refused) = survive(heap, fault, settings);
        let (Fault::Only(number) | Fault::From(number)) = fault else { unreachable!() };
        assert!(requests > number, "the workload repeats, and so meets the fault");
        assert!(refused <= 1 || matches!(fault, Fault::From(_)), "one failure costs one value");
        refusing += usize::from(refused > 0);
    }
    assert!(refusing > 0, "no failure reached the caller");
    println!("{requests} allocations failed in turn");
}

#[test]
fn a_growing_cache_survives_each_failure_of_its_page_source() {
    fail_each_allocation(Heap::Pages, || unbounded().page_source(Heap::Pages));
}

#[test]
fn a_full_cache_survives_each_failure_of_its_page_source() {
    fail_each_allocation(Heap::Pages, || Config::new().max_entries(100).page_source(Heap::Pages));
}

#[test]
fn an_expiring_cache_survives_each_failure_of_its_page_source() {
    fail_each_allocation(Heap::Pages, || timed(unbounded()).shards(2).page_source(Heap::Pages));
}

#[test]
fn a_weighted_cache_survives_each_failure_of_its_page_source() {
    fail_each_allocation(Heap::Pages, || weighted().shards(4).page_source(Heap::Pages));
}

#[test]
fn a_growing_cache_survives_each_failure_of_the_global_allocator() {
    fail_each_allocation(Heap::Global, unbounded);
}

#[test]
fn a_weighted_expiring_cache_survives_each_failure_of_the_global_allocator() {
    fail_each_allocation(Heap::Global, || timed(weighted()).shards(4));
}

/// Without this, the sweeps above could come to miss a structure's growth and still pass.
#[test]
fn the_keys_are_enough_to_grow_every_structure() {
    let mut trial = Trial::new(unbounded());
    trial.insert(0, 1);
    let first = trial.cache.memory();
    assert!((1..KEYS).all(|key| trial.insert(key, 1)));
    let last = trial.cache.memory();
    assert!(last.table_bytes > first.table_bytes && last.policy_bytes > first.policy_bytes);
    assert!(last.classes[0].pages >= 8, "the first directory has room for seven pages");
}

#[test]
fn an_exhausted_source_serves_what_it_holds_and_reuses_what_is_removed() {
    for limit in (8..64).map(|kibibytes| kibibytes << 10) {
        let mut trial = Trial::new(unbounded().page_source(Heap::Pages));
        Heap::Pages.plan(Fault::Over(limit));
        let held = (0..KEYS).take_while(|&key| trial.insert(key, 1)).count();
        assert!((1..KEYS).contains(&held));
        trial.audit();
        assert_eq!(trial.cache.len(), held);

        assert!(trial.cache.invalidate(&0));
        trial.cache.run_maintenance();
        assert!(trial.insert(held, 1), "with {limit} bytes, a removal makes room");
        trial.finish();
    }
}

#[test]
fn waiters_get_a_value_that_there_was_no_memory_to_store() {
    let mut trial = Trial::new(unbounded().page_source(Heap::Pages));
    Heap::Pages.plan(Fault::From(0));
    let value = trial.value(7);
    let (Claim::Load(ticket), Claim::Wait(flight)) = (trial.cache.claim(&0), trial.cache.claim(&0))
    else {
        panic!("one caller loads, and the other waits");
    };
    assert_eq!(ticket.fill(value).weight, 7);
    let outcome = pin!(flight).poll(&mut Context::from_waker(Waker::noop()));
    assert!(matches!(outcome, Poll::Ready(Outcome::Loaded(Value { weight: 7, .. }))));
    assert!(matches!(trial.cache.claim(&0), Claim::Load(_)), "the next caller loads again");
}

#[test]
fn an_update_that_is_stored_keeps_its_pin_whichever_allocation_fails() {
    let mut refusals = 0;
    for (heap, nth) in (0..4).flat_map(|nth| [(Heap::Pages, nth), (Heap::Global, nth)]) {
        let mut trial = Trial::new(unbounded());
        let (old, new) = (trial.value(1), trial.value(1));
        assert!(trial.cache.insert(0, old).is_ok() && trial.cache.pin(&0));
        heap.plan(Fault::Only(nth));
        // A lifetime gives it another shape, which needs memory of its own.
        let is_stored = exposed(|| trial.cache.insert_for(0, new, Duration::from_secs(1)).is_ok());
        heap.plan(Fault::None);
        assert_eq!(trial.cache.unpin(&0), is_stored);
        refusals += usize::from(!is_stored);
    }
    assert!(refusals > 0);
}
