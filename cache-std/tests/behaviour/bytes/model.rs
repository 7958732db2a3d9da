//! Seeded random calls, against a map of what was stored and not yet reported as removed.

use std::collections::HashMap;

use cache_std::{ManualClock, RemovalCause};
use test_support::bytes::*;
use test_support::{Rng, SECOND};

const BUDGET: usize = 2 * MIB;
const STEPS: u64 = 5000;

struct Stored {
    bytes: &'static [u8],
    expiry: Option<u64>,
}

#[test]
fn the_cache_holds_exactly_what_it_has_not_reported() {
    (0..4).for_each(play);
}

fn play(seed: u64) {
    let (clock, notices, mut rng) = (ManualClock::new(), Notices::default(), Rng::new(seed));
    let cache =
        builder(BUDGET).clock(clock.clone()).on_removal(notices.listener()).build().unwrap();
    let (mut model, mut now, mut evictions) = (HashMap::<u64, Stored>::new(), 0, 0);
    for step in 0..STEPS {
        let number = rng.below(1500);
        let is_live = |stored: &Stored, now| stored.expiry.is_none_or(|expiry| now < expiry);
        let (mut new, mut explicit) = (None, None);
        match rng.index(1000) {
            0 => {
                cache.invalidate_all();
                explicit = Some(0..=u64::MAX);
            }
            1..4 => cache.set_capacity((MIB + rng.index(BUDGET - MIB)) as u64).unwrap(),
            4..10 => cache.run_maintenance(),
            10..30 => {
                clock.advance(SECOND);
                now += 1;
            }
            30..150 => {
                cache.invalidate(&key(number));
                explicit = Some(number..=number);
            }
            150..400 => {
                let live = model.get(&number).filter(|stored| is_live(stored, now));
                assert!(cache.get(&key(number)).as_deref() == live.map(|stored| stored.bytes));
            }
            kind => {
                let largest = cache.capacity() as usize / 8 - KEY_BYTES;
                let bytes = value(step, rng.size(largest >> (step / 500 % 3 * 3)));
                let seconds = (kind % 3 == 0).then(|| 1 + rng.index(20) as u32);
                match seconds {
                    Some(seconds) => cache.insert_for(&key(number), bytes, seconds * SECOND),
                    None => cache.insert(&key(number), bytes),
                }
                .unwrap();
                new = Some(Stored { bytes, expiry: seconds.map(|span| now + u64::from(span)) });
            }
        }
        for (gone, bytes, cause) in notices.take() {
            let stored = model.remove(&gone).expect("a removal is reported once");
            assert!(bytes == stored.bytes, "seed {seed}, step {step}");
            assert_eq!(cause != RemovalCause::Expired, is_live(&stored, now));
            let is_explicit = explicit.as_ref().is_some_and(|keys| keys.contains(&gone));
            assert!(cause != RemovalCause::Explicit || is_explicit);
            assert!(cause != RemovalCause::Replaced || gone == number && new.is_some());
            evictions += usize::from(cause == RemovalCause::Evicted);
        }
        if let Some(new) = new {
            assert!(model.insert(number, new).is_none(), "the older value was not reported");
        }
        assert_eq!(cache.len(), model.len());
        if step % 100 == 0 {
            audit(&cache);
        }
    }
    assert!(evictions > 100, "the cache was seldom full");
}
