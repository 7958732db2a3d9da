//! The tour of the API that the design promises, word for word.

use std::error::Error;
use std::time::Duration;

use cache_std::{Cache, ManualClock};

#[derive(Clone, Debug, PartialEq)]
struct Product(u64);

struct Db;

impl Db {
    fn find(&self, id: u64) -> std::io::Result<Option<Product>> {
        Ok(Some(Product(id)))
    }
}

fn fetch(key: &str) -> std::io::Result<Vec<u8>> {
    Ok(key.into())
}

#[test]
#[rustfmt::skip]
#[expect(unused_variables, unused_must_use, reason = "the tour shows calls, not their results")]
#[expect(clippy::unnecessary_operation, reason = "the tour shows two calls on one line")]
fn the_tour_compiles_as_written_and_runs() -> Result<(), Box<dyn Error>> {
    let db = Db;

    let cache: Cache<String, u64> = Cache::new(10_000);
    let clock = ManualClock::new();
    let cache = Cache::<String, Vec<u8>>::builder()
        .max_weight(64 << 20, |_key, value| value.len() as u64)
        .expire_after_write(Duration::from_secs(300))
        .expire_after_access(Duration::from_secs(60))
        .ttl_jitter(0.2)
        .on_removal(|key, value, cause| {})
        .clock(clock.clone())
        .build()?;

    cache.insert("a".to_owned(), vec![1]);
    cache.get("a");
    cache.read("a", |value| value.len());
    cache.invalidate("a");
    cache.invalidate_all();
    cache.run_maintenance();
    (cache.len(), cache.weight());
    cache.get_or_load("a", || fetch("a"));
    cache.get_or_insert_with("a", Vec::new);

    let products = Cache::<u64, Product>::builder()
        .max_entries(10_000)
        .expire_after_write(Duration::from_secs(300))
        .loader(move |id: &u64| db.find(*id))
        .refresh_after_write(Duration::from_secs(60))
        .negative_ttl(Duration::from_secs(45))
        .stale_if_error(Duration::from_secs(600))
        .max_concurrent_loads(8)
        .build()?;
    products.load(&42);

    assert_eq!((cache.get("a"), products.get(&42)), (Some(b"a".to_vec()), Some(Product(42))));
    Ok(())
}
