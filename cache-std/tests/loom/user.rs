//! How to use caches in your own loom models.
//!
//! With both flags set, the cache's locks, atomics and threads are loom's:
//!
//! ```sh
//! RUSTFLAGS="--cfg loom --cfg crossbeam_loom" LOOM_MAX_PREEMPTIONS=2 cargo test --release
//! ```
//!
//! - Keep `--release`. A debug build can overflow the small stacks of loom's threads.
//! - Build each cache inside the model. Its refresh threads count towards loom's limit of five.
//! - The system clock stands still, so use a [`ManualClock`] to make time pass.
//! - A model with many cache calls may need `LOOM_MAX_BRANCHES` above its default of 1,000.

use std::convert::Infallible;
use std::time::Duration;

use cache_std::{Cache, ManualClock};
use loom::sync::{Arc, Mutex};
use loom::thread;

/// Swap the writer's two steps, and loom finds the order that leaves the old price cached.
#[test]
fn changing_the_origin_and_then_invalidating_leaves_nothing_stale() {
    loom::model(|| {
        let database = Arc::new(Mutex::new(100));
        let prices = Cache::<String, u32>::new(10_000);

        let reader = thread::spawn({
            let (prices, database) = (prices.clone(), database.clone());
            move || prices.get_or_insert_with("tea", || *database.lock().unwrap())
        });
        *database.lock().unwrap() = 120;
        prices.invalidate("tea");
        reader.join().unwrap();

        assert_ne!(prices.get("tea"), Some(100));
    });
}

#[test]
fn a_session_that_can_be_found_has_its_balance() {
    loom::model(|| {
        let balances = Cache::<u32, u32>::new(100);
        let sessions = Cache::<String, u32>::builder()
            .max_entries(100)
            .expire_after_write(Duration::from_secs(60))
            .build()
            .unwrap();

        let login = thread::spawn({
            let (balances, sessions) = (balances.clone(), sessions.clone());
            move || {
                balances.insert(7, 50);
                sessions.insert("cookie".to_owned(), 7);
            }
        });
        if let Some(id) = sessions.get("cookie") {
            assert_eq!(balances.get(&id), Some(50));
        }
        login.join().unwrap();
    });
}

#[test]
fn a_background_refresh_never_overwrites_a_newer_price() {
    loom::model(|| {
        let clock = ManualClock::new();
        let prices = Cache::<u32, u32>::builder()
            .max_entries(100)
            .clock(clock.clone())
            .loader(|_| Ok::<_, Infallible>(Some(100)))
            .refresh_after_write(Duration::from_secs(60))
            .build()
            .unwrap();
        prices.insert(1, 90);
        clock.advance(Duration::from_secs(60));

        // Serves the old price, and starts a refresh thread that races with the insert.
        assert_eq!(prices.load(&1), Ok(Some(90)));
        prices.insert(1, 120);

        assert_eq!(prices.get(&1), Some(120));
    });
}
