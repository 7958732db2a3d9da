//! Write-behind against a plain map, with a flusher that runs when it likes and often fails.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use cache_std::Cache;
use test_support::origin::{Down, Origin};
use test_support::{Flavour, NANO, Rng, for_each_flavour, in_parallel};

const KEYS: u64 = 12;
const THREADS: u64 = 2;

fn reads_and_the_store_agree_with_a_map(flavour: Flavour) {
    for seed in 0..12 {
        let (db, mut rng) = (Origin::empty(), Rng::new(seed));
        let small = Cache::builder().max_entries(rng.below(6));
        let cache = flavour
            .attach(small.expire_after_write(Duration::from_micros(500)), db.clone())
            .negative_ttl(Duration::from_secs(60))
            .write_behind(db.clone(), db.on_lost())
            .flush_size(1 + rng.below(8) as usize)
            .write_queue(1 + rng.below(16) as usize)
            .flush_after(Duration::from_micros(1 + rng.below(2000)))
            .write_retries(u32::MAX)
            .write_backoff(NANO, Duration::from_micros(50))
            .build()
            .unwrap();
        let (faults, own) = (Mutex::new(rng), db.clone());
        db.hook(move |call| {
            let mut rng = faults.lock().unwrap();
            if call.is_load() || rng.below(3) > 0 {
                return Ok(());
            }
            let made = rng.below(call.changes().len() as u64 + 1) as usize;
            own.set(&call.changes()[..made]);
            Err(Down)
        });

        let (shared, rows) = (cache.clone(), db.clone());
        let maps = in_parallel(THREADS, move |thread| {
            let (cache, mut map) = (&shared, BTreeMap::new());
            let mut rng = Rng::new(seed << 8 | (thread + 1));
            let keys: Vec<_> = (0..KEYS).map(|key| key * THREADS + thread).collect();
            for step in 0..300 {
                let key = rng.pick(&keys);
                let expected: Vec<_> = keys.iter().map(|key| map.get(key).copied()).collect();
                match rng.below(16) {
                    0..5 => _ = (cache.write(key, step).unwrap(), map.insert(key, step)),
                    5..7 => _ = (cache.delete(&key).unwrap(), map.remove(&key)),
                    7 => cache.invalidate_all(),
                    8 => _ = cache.refresh(&key),
                    // The other thread's key, to race its writes with a load.
                    9 | 10 => _ = cache.load(&(key ^ 1)).unwrap(),
                    11 => assert_eq!(cache.load_many(&keys), Ok(expected), "seed {seed}"),
                    12 => {
                        cache.flush().unwrap();
                        let stored: Vec<_> = keys.iter().map(|&key| rows.row(key)).collect();
                        assert_eq!(stored, expected, "seed {seed}");
                    }
                    _ => assert_eq!(cache.load(&key), Ok(map.get(&key).copied()), "seed {seed}"),
                }
            }
            map
        });
        assert_eq!((cache.close(), db.losses()), (Ok(()), vec![]));
        assert_eq!(db.rows(), maps.into_iter().flatten().collect(), "seed {seed}");
    }
}

for_each_flavour!([blocking, tasks], reads_and_the_store_agree_with_a_map);
