//! Expiry, and that a move changes nothing about it.

use cache_std::{ManualClock, RemovalCause};
use test_support::SECOND;
use test_support::bytes::*;

#[test]
fn a_moved_entry_expires_when_it_would_have() {
    let (clock, notices) = (ManualClock::new(), Notices::default());
    let builder = builder(MIB).clock(clock.clone()).on_removal(notices.listener());
    let cache = builder.expire_after_write(10 * SECOND).build().unwrap();
    fill(&cache, 0..400, 500);
    let kept = thin(&cache, 0..400);
    clock.advance(9 * SECOND);
    for number in compact(&cache, &kept) {
        let info = cache.entry_info(&key(number)).unwrap();
        assert_eq!((info.age, info.expires_in), (Some(9 * SECOND), Some(SECOND)));
    }
    notices.take();

    clock.advance(SECOND);
    assert!(!kept.iter().any(|&number| has(&cache, number)));
    cache.run_maintenance();
    let causes: Vec<_> = notices.take().into_iter().map(|(.., cause)| cause).collect();
    assert_eq!(causes, [RemovalCause::Expired; 100]);
    assert_eq!(cache.memory().classes, []);
}

#[test]
fn a_moved_entry_keeps_its_idle_deadline_and_reads_still_extend_it() {
    let clock = ManualClock::new();
    let cache = builder(MIB).clock(clock.clone()).expire_after_access(10 * SECOND).build().unwrap();
    fill(&cache, 0..400, 500);
    let kept = thin(&cache, 0..400);
    clock.advance(9 * SECOND);
    let moved = compact(&cache, &kept);
    clock.advance(9 * SECOND);
    assert!(has(&cache, moved[0]));
    clock.advance(2 * SECOND);
    cache.run_maintenance();
    assert_eq!((cache.len(), has(&cache, moved[0])), (1, true));
}

#[test]
fn a_value_may_have_a_lifetime_of_its_own() {
    let clock = ManualClock::new();
    let builder = builder(MIB).clock(clock.clone());
    let cache = builder.lifetime(|_, value| value.len() as u32 * SECOND).build().unwrap();
    put(&cache, 1, 1);
    put(&cache, 2, 2);
    cache.insert_for(&key(3), value(3, 1), 3 * SECOND).unwrap();
    for expected in [[false, true, true], [false, false, true], [false; 3]] {
        clock.advance(SECOND);
        assert_eq!([1, 2, 3].map(|number| has(&cache, number)), expected);
    }
}

#[test]
fn jitter_only_shortens() {
    let clock = ManualClock::new();
    let builder = builder(MIB).clock(clock.clone()).expire_after_write(100 * SECOND);
    let cache = builder.ttl_jitter(0.2).build().unwrap();
    fill(&cache, 0..1000, 10);
    for (seconds, live) in [(79, 1000..=1000), (11, 350..=650), (10, 0..=0)] {
        clock.advance(seconds * SECOND);
        assert!(live.contains(&cache.iter().count()));
    }
}

#[test]
fn expired_entries_give_way_before_live_ones() {
    let clock = ManualClock::new();
    let cache = builder(MIB).clock(clock.clone()).build().unwrap();
    fill(&cache, 0..200, 1000);
    for number in 200..700 {
        cache.insert_for(&key(number), value(number, 1000), SECOND).unwrap();
    }
    clock.advance(SECOND);
    fill(&cache, 700..704, 120_000);
    let gone: Vec<_> = (0..200).chain(700..704).filter(|&it| !has(&cache, it)).collect();
    assert!(gone.is_empty(), "{gone:?} were evicted");
}
