//! Readers and listeners that hold memory which a write needs.

use std::cell::Cell;
use std::sync::mpsc::channel;
use std::sync::{Arc, OnceLock};
use std::thread;

use cache_std::{BytesCache, Refusal, WeakBytesCache};
use test_support::bytes::*;

/// Writes several cachefuls, of which none is refused, and checks that the cache stays nearly full.
fn write_past_a_reader(cache: &BytesCache) {
    for (number, len) in (10_000..10_400).zip([1000, 1000, 5000, MIB / 10].into_iter().cycle()) {
        put(cache, number, len);
    }
    assert!(cache.weight() > MIB as u64 / 2, "emptied to {} bytes", cache.weight());
    audit(cache);
}

fn recovers(cache: &BytesCache) {
    put(cache, 1, MIB / 8 - KEY_BYTES);
    fill(cache, 20_000..22_000, 1000);
    assert!(cache.weight() > MIB as u64 * 3 / 4, "the budget stuck at {}", cache.weight());
}

fn full() -> BytesCache {
    let cache = cache(MIB);
    fill(&cache, 0..2000, 1000);
    put(&cache, 0, 1000);
    cache
}

#[test]
fn a_stalled_reader_keeps_its_bytes_and_fails_no_insert() {
    let cache = full();
    let ((entered, has_entered), (release, released)) = (channel(), channel::<()>());
    thread::scope(|scope| {
        let reader = cache.clone();
        scope.spawn(move || {
            reader.read(&key(0), |bytes| {
                entered.send(()).unwrap();
                _ = released.recv();
                assert!(bytes == value(0, 1000));
            })
        });
        let _release = release;
        has_entered.recv().unwrap();
        cache.invalidate(&key(0));
        write_past_a_reader(&cache);
        cache.run_maintenance();
    });
    recovers(&cache);
}

#[test]
fn inserts_inside_a_read_are_not_refused() {
    let cache = full();
    let read = cache.read(&key(0), |bytes| {
        cache.insert(&key(0), &bytes[..10]).unwrap();
        write_past_a_reader(&cache);
        assert!(bytes == value(0, 1000));
    });
    assert_eq!(read, Some(()));
    recovers(&cache);
}

#[test]
fn an_insert_is_refused_only_when_readers_hold_the_budget_itself() {
    fn hold_another(cache: &BytesCache, held: u64) -> (u64, Refusal) {
        if let Err(refusal) = cache.insert(&key(held), value(held, MIB / 10)) {
            return (held, refusal);
        }
        let removed = |_: &[u8]| (cache.invalidate(&key(held)), hold_another(cache, held + 1)).1;
        cache.read(&key(held), removed).expect("it has just been stored")
    }

    let cache = cache(MIB);
    let (held, refusal) = hold_another(&cache, 0);
    assert!((8..10).contains(&held) && refusal == Refusal::StalledReader, "{held}: {refusal}");
    recovers(&cache);
}

#[test]
fn a_smaller_budget_takes_hold_once_the_reader_has_left() {
    let cache = cache(4 * MIB);
    fill(&cache, 0..4000, 1000);
    cache.read(&key(3999), |_| cache.set_capacity(MIB as u64).unwrap()).unwrap();
    cache.run_maintenance();
    recovers(&cache);
    audit(&cache);
}

/// A cache whose listener may use it. Also gives the deepest that the listener was called.
fn with_listener(
    listener: impl Fn(&BytesCache, u64) + Send + Sync + 'static,
) -> (BytesCache, impl Fn() -> u32) {
    thread_local! {
        static DEPTH: Cell<u32> = const { Cell::new(0) };
        static DEEPEST: Cell<u32> = const { Cell::new(0) };
    }
    let weak = Arc::new(OnceLock::<WeakBytesCache>::new());
    let handle = Arc::clone(&weak);
    let builder = builder(MIB).on_removal(move |key, _, _| {
        DEPTH.set(DEPTH.get() + 1);
        DEEPEST.set(DEEPEST.get().max(DEPTH.get()));
        listener(&handle.wait().upgrade().unwrap(), number(key));
        DEPTH.set(DEPTH.get() - 1);
    });
    let cache = builder.build().unwrap();
    weak.set(cache.downgrade()).unwrap();
    (cache, || DEEPEST.get())
}

const NOTE: u64 = 1 << 40;

#[test]
fn a_listener_that_inserts_does_not_set_off_an_avalanche() {
    let (cache, deepest) = with_listener(|cache, number| {
        if number < NOTE {
            put(cache, NOTE, 16);
        }
    });
    fill(&cache, 0..1000, 1000);
    for number in 1000..3000 {
        put(&cache, number, if number % 200 == 0 { MIB / 10 } else { 1000 });
        assert!(cache.weight() > MIB as u64 / 2, "emptied to {} bytes", cache.weight());
    }
    assert!(has(&cache, NOTE) && deepest() < 16, "the listener nested {} deep", deepest());
    audit(&cache);
}

#[test]
fn a_listener_that_wants_more_memory_than_it_holds_is_refused_in_the_end() {
    let (cache, deepest) = with_listener(|cache, number| {
        if number < NOTE {
            _ = cache.insert(&key(NOTE), value(NOTE, MIB / 16));
        }
    });
    fill(&cache, 0..1100, 1000);
    assert!(deepest() <= 40, "the listener nested {} deep", deepest());
    audit(&cache);
}
