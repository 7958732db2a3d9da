//! Every defence at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use cache_std::{ExistenceFilter, WarmUp};
use test_support::origin::{ABSENT, CHANGE, Health};
use test_support::rig::{Rig, TTL, fresh, stale};
use test_support::{Flavour, Harness, Rng, SECOND, eventually, for_each_flavour, in_parallel};

const KEYS: u64 = 8;
const CONNECTIONS: usize = 2;
const DEADLINE: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_secs(20);

fn tag(key: u64) -> String {
    format!("group {}", key % 2)
}

fn shielded(flavour: Flavour, capacity: u64) -> Rig {
    let filter = Arc::new(ExistenceFilter::new(100_000).unwrap());
    (0..KEYS).chain([ABSENT]).for_each(|key| filter.add(&key));
    flavour.rig(|cache| {
        let cache = cache.max_entries(capacity).expire_after_write(TTL).ttl_jitter(0.2);
        let cache = cache.refresh_after_write(TTL / 2).xfetch().tags(|&key, _| [tag(key)]);
        let cache = cache.stale_while_revalidate(TTL / 10).stale_if_error(TTL * 10);
        let cache = cache.wait_timeout(SECOND).load_timeout(DEADLINE).backoff(SECOND, MAX_BACKOFF);
        cache.max_concurrent_loads(CONNECTIONS).negative_ttl(TTL).existence_filter(filter)
    })
}

fn known_keys_see_no_error_as_the_origin_fails_hangs_and_returns(flavour: Flavour) {
    let rig = shielded(flavour, 100);
    assert_eq!(rig.warm_up(0..KEYS, WarmUp::new()).unwrap().loaded, KEYS as usize);

    rig.db.set_health(Health::Down);
    rig.clock.advance(TTL);
    for _ in 0..100 {
        (0..KEYS).for_each(|key| assert_eq!(rig.load_with_freshness(key), stale(key)));
        rig.settle();
        rig.clock.advance(SECOND);
    }
    // At their shortest the delays are 0.5, 1, 2, 4, 8 and then 10 seconds.
    assert!(rig.db.queries() <= 1 + 14 * KEYS as usize, "{}", rig.db.queries());

    rig.clock.advance(MAX_BACKOFF);
    rig.db.hold(0..KEYS);
    let callers = [0, 1].map(|key| rig.lead(move |rig| rig.load_with_freshness(key)));
    rig.clock.advance(SECOND);
    assert_eq!(callers.map(|caller| caller.join()), [stale(0), stale(1)]);
    rig.clock.advance(DEADLINE);
    rig.settle();

    rig.db.set_health(Health::Up);
    rig.db.change();
    rig.db.release();
    eventually(|| rig.db.connections() == 0);
    rig.clock.advance(MAX_BACKOFF);
    (0..KEYS).for_each(|key| assert_eq!(rig.load_with_freshness(key), fresh(key + CHANGE)));
    assert_eq!(rig.db.peak(), CONNECTIONS);
}

/// Thread 0 changes the origin and then invalidates, while the others load and move the clock.
fn no_caller_gets_a_value_from_before_an_invalidation(flavour: Flavour) {
    for capacity in [KEYS / 2, 1_000] {
        let rig = shielded(flavour, capacity);
        let (shared, floors) = (rig.clone(), [const { AtomicU64::new(0) }; KEYS as usize]);
        let values = in_parallel(4, move |thread| {
            let (rig, mut rng, mut values) = (&shared, Rng::new(capacity + thread), 0);
            for round in 1..=1_500 {
                let key = rng.below(KEYS);
                if thread == 0 {
                    rig.db.set_health(rng.pick(&[
                        Health::Up,
                        Health::Up,
                        Health::Down,
                        Health::Empty,
                    ]));
                    rig.db.change();
                    match rng.below(8) {
                        0 => rig.invalidate_all(),
                        1 => _ = rig.invalidate_if(|&other, _| other == key),
                        2 | 3 => _ = rig.invalidate(&key),
                        _ => _ = rig.invalidate_tag(&tag(key)),
                    }
                    floors[key as usize].store(round * CHANGE, SeqCst);
                }
                let floor = floors[key as usize].load(SeqCst);
                let answer = match rng.below(12) {
                    0 => rig.load_bypassing(key),
                    1 => rig.load_many(&[key, (key + 1) % KEYS, ABSENT]).map(|values| values[0]),
                    2 => {
                        rig.warm_up([key], WarmUp::new().concurrency(1)).unwrap();
                        Ok(rig.get(&key))
                    }
                    3 => {
                        rig.refresh(key);
                        rig.clock.advance(rng.pick(&[SECOND, TTL / 2, TTL]));
                        rig.load(key)
                    }
                    _ => rig.load(key),
                };
                if let Ok(Some(value)) = answer {
                    assert!(value % CHANGE == key && value >= floor, "{value}, under {floor}");
                    values += 1;
                }
            }
            values
        });
        rig.settle();
        assert!(values.iter().sum::<u32>() > 0 && rig.db.peak() <= CONNECTIONS);
    }
}

for_each_flavour!(
    known_keys_see_no_error_as_the_origin_fails_hangs_and_returns,
    no_caller_gets_a_value_from_before_an_invalidation,
);
