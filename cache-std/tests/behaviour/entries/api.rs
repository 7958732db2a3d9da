//! The shape of the API: what compiles, and what the plain calls return.

use std::cell::Cell;
use std::error::Error;
use std::fmt::Debug;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cache_std::{
    Cache, Inserted, LoadError, Loader, LoadingCache, ManualClock, WeakCache, WeakLoadingCache,
};

#[derive(Clone, Debug, PartialEq)]
struct Product(u64);

struct Db;

impl Db {
    fn find(&self, id: u64) -> io::Result<Option<Product>> {
        Ok((id < 100).then_some(Product(id)))
    }
}

impl Loader<u64, Product> for Db {
    type Error = io::Error;

    fn load(&self, id: &u64) -> io::Result<Option<Product>> {
        self.find(*id)
    }
}

fn fetch(key: &str) -> io::Result<Vec<u8>> {
    Ok(key.into())
}

/// No annotation may be added here: that these calls infer their types is the point.
#[test]
#[expect(unused_variables, unused_must_use, reason = "a tour, which ignores most results")]
fn the_tour_of_the_api_compiles_as_written() -> Result<(), Box<dyn Error>> {
    let db = Db;

    let cache: Cache<String, u64> = Cache::new(10_000);
    let clock = ManualClock::new();
    let cache = Cache::<String, Vec<u8>>::builder()
        .max_weight(64 << 20, |_key, value| value.len() as u64)
        .expire_after_write(Duration::from_secs(300))
        .expire_after_access(Duration::from_secs(60))
        .on_removal(|key, value, cause| {})
        .clock(clock.clone())
        .build()?;

    cache.insert("a".to_owned(), vec![1]);
    cache.get("a");
    cache.read("a", |value| value.len());
    cache.invalidate("a");
    cache.invalidate_all();
    cache.run_maintenance();
    let sizes: (usize, u64) = (cache.len(), cache.weight());
    cache.get_or_load("a", || fetch("a"));
    cache.get_or_insert_with("a", Vec::new);

    let products = Cache::<u64, Product>::builder()
        .max_entries(10_000)
        .expire_after_write(Duration::from_secs(300))
        .loader(move |id: &u64| db.find(*id))
        .refresh_after_write(Duration::from_secs(60))
        .build()?;
    products.load(&42);

    assert_eq!(sizes, (0, 0));
    assert_eq!(cache.get("a"), Some(b"a".to_vec()));
    assert_eq!(products.get(&42), Some(Product(42)));
    Ok(())
}

#[test]
#[deny(unused_must_use)]
fn writes_say_what_they_did_and_may_be_ignored() {
    let cache = Cache::<u64, u64>::new(10);
    assert_eq!(cache.insert(1, 10), Inserted::Added);
    assert_eq!(cache.insert(1, 11), Inserted::Replaced);
    assert!(cache.invalidate(&1));
    assert!(!cache.invalidate(&1));
    cache.insert(1, 12);
    assert_eq!((cache.len(), cache.weight(), cache.capacity()), (1, 1, 10));
}

#[test]
fn handles_are_clone_send_sync_and_debug_whatever_they_hold() {
    #[derive(Hash, PartialEq, Eq)]
    struct Opaque;

    fn describe(handle: &(impl Clone + Send + Sync + Debug + 'static)) -> String {
        format!("{:?}", handle.clone())
    }

    let builder = Cache::builder().max_entries(7).loader(|_| Err(Opaque));
    let loading: LoadingCache<Opaque, Opaque, Opaque> = builder.build().unwrap();
    let plain: &Cache<Opaque, Opaque> = &loading;
    assert!(describe(plain).contains("capacity: 7"));
    assert!(describe(&loading).starts_with("LoadingCache"));
    assert!(describe(&WeakCache::clone(&plain.downgrade())).starts_with("WeakCache"));
    assert!(describe(&WeakLoadingCache::clone(&loading.downgrade())).starts_with("WeakLoading"));
}

#[test]
fn keys_and_values_need_not_be_clone() {
    #[derive(Hash, PartialEq, Eq)]
    struct Unique(u8);

    let cache = Cache::new(10);
    cache.insert(Unique(1), Unique(2));
    assert_eq!(cache.read(&Unique(1), |value| value.0), Some(2));
    assert!(cache.invalidate(&Unique(1)));
}

#[test]
fn lookups_and_loads_take_borrowed_keys() {
    let shared: Cache<Arc<str>, usize> = Cache::new(10);
    assert_eq!(shared.get_or_insert_with("abc", || 3), 3);
    assert_eq!(shared.get(&Arc::<str>::from("abc")), Some(3));
    assert!(shared.invalidate("abc"));

    let bytes = Cache::<Box<[u8]>, usize>::builder().max_entries(10);
    let bytes = bytes.loader(|key| Ok::<_, ()>(Some(key.len()))).build().unwrap();
    assert_eq!(bytes.load(&b"ab"[..]), Ok(Some(2)));
    assert_eq!(bytes.get(&b"ab"[..]), Some(2));

    let boxed: Cache<Box<u64>, u64> = Cache::new(10);
    boxed.insert(Box::new(5), 6);
    assert_eq!(boxed.get(&5), Some(6));
}

#[test]
fn a_closure_at_the_call_may_borrow_and_need_not_be_send() {
    let (cache, calls) = (Cache::<u64, u64>::new(10), Rc::new(Cell::new(0)));
    for _ in 0..2 {
        assert_eq!(cache.get_or_insert_with(&1, || calls.replace(calls.get() + 1)), 0);
    }
    assert_eq!(calls.get(), 1);
}

#[test]
fn a_loader_can_be_shared_through_an_arc() {
    let db: Arc<dyn Loader<u64, Product, Error = io::Error>> = Arc::new(Db);
    let cache = Cache::builder().max_entries(10).load_with(Arc::clone(&db)).build().unwrap();
    assert_eq!(cache.load(&1).unwrap(), Some(Product(1)));
    assert_eq!(cache.load(&100).unwrap(), None);
    drop(cache);
    assert_eq!(Arc::strong_count(&db), 1);
}

#[test]
fn a_load_error_is_clone_and_error_even_if_its_cause_is_neither() {
    // Like `anyhow::Error`, this can be printed but is no `Error`.
    let cause: Box<dyn Error + Send + Sync> = "no route".into();
    let error = Cache::<u64, u64>::new(10).get_or_load(&1, || Err(cause)).unwrap_err();
    let boxed: Box<dyn Error + Send + Sync> = Box::new(error.clone());
    assert!(boxed.to_string().contains("no route"));
    assert!(matches!(error, LoadError::Failed(cause) if cause.to_string() == "no route"));
}
