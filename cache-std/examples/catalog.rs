//! A shop's catalog, served to many threads from SQLite, first without a cache and then with one.
//!
//! Run it with `cargo run --release --example catalog`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use cache_std::Cache;
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use rusqlite::{Connection, OptionalExtension};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const PRODUCTS: u32 = 20_000;
const THREADS: u64 = 8;
const REQUESTS_PER_THREAD: u64 = 50_000;
const BESTSELLER: u32 = 1;
const SALE_CENTS: u32 = 499;

#[derive(Clone)]
struct Product {
    name: Arc<str>,
    cents: u32,
}

fn main() -> Result<()> {
    let db = Arc::new(Database::create()?);

    let origin = Arc::clone(&db);
    let products = Cache::<u32, Product>::builder()
        .max_entries(10_000)
        .expire_after_write(Duration::from_secs(5 * 60))
        .loader(move |id: &u32| origin.find(*id))
        .refresh_after_write(Duration::from_secs(60))
        .build()?;

    let start_sale = || {
        let old = products.load(&BESTSELLER)?.ok_or("no such product")?;
        // The database first: the other way round, a load in between would cache the old price.
        db.set_price(BESTSELLER, SALE_CENTS)?;
        products.invalidate(&BESTSELLER);

        let new = products.load(&BESTSELLER)?.ok_or("no such product")?;
        assert_eq!(new.cents, SALE_CENTS, "the cache served the old price");
        println!(
            "  price change: {} was {} cents, is now served at {}",
            new.name, old.cents, new.cents
        );
        Ok(())
    };

    println!("{THREADS} threads browse {PRODUCTS} products in SQLite.");
    println!("\nWithout the cache");
    serve(&db, |id| Ok(db.find(id)?), || Ok(()))?;
    println!("\nWith the cache");
    serve(&db, |id| Ok(products.load(&id)?), start_sale)
}

/// Sends every thread's requests to `find`, runs `midway` among them, and prints what they cost.
fn serve(
    db: &Database,
    find: impl Fn(u32) -> Result<Option<Product>> + Sync,
    midway: impl Fn() -> Result<()> + Sync,
) -> Result<()> {
    let browse = |shopper| -> Result<()> {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(shopper);
        for request in 0..REQUESTS_PER_THREAD {
            if shopper == 0 && request == REQUESTS_PER_THREAD / 2 {
                midway()?;
            }
            // As in a real shop, the n-th product is asked for about 1/n as often as the first.
            let uniform = f64::from(rng.next_u32()) / f64::from(u32::MAX);
            find(f64::from(PRODUCTS).powf(uniform) as u32)?.ok_or("no such product")?;
        }
        Ok(())
    };

    let start = Instant::now();
    thread::scope(|scope| {
        let shoppers: Vec<_> = (0..THREADS).map(|n| scope.spawn(move || browse(n))).collect();
        shoppers.into_iter().try_for_each(|shopper| shopper.join().unwrap())
    })?;

    let requests = THREADS * REQUESTS_PER_THREAD;
    let queries = db.queries.swap(0, Relaxed);
    let hit_percent = 100.0 * (1.0 - queries as f64 / requests as f64);
    println!(
        "  {requests} requests, {hit_percent:.1}% hit ratio, {queries} queries, {:.0?}",
        start.elapsed()
    );
    Ok(())
}

/// One SQLite connection, which counts its lookups.
struct Database {
    connection: Mutex<Connection>,
    queries: AtomicU64,
}

impl Database {
    fn create() -> rusqlite::Result<Self> {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(&format!(
            "CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, cents INTEGER);
             WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids LIMIT {PRODUCTS})
             INSERT INTO products SELECT id, 'Product ' || id, 899 + id % 50 * 100 FROM ids;"
        ))?;
        Ok(Self { connection: Mutex::new(connection), queries: AtomicU64::new(0) })
    }

    fn find(&self, id: u32) -> rusqlite::Result<Option<Product>> {
        self.queries.fetch_add(1, Relaxed);
        let connection = self.connection.lock().unwrap();
        let mut select =
            connection.prepare_cached("SELECT name, cents FROM products WHERE id = ?")?;
        let product = select.query_row([id], |row| {
            Ok(Product { name: row.get("name")?, cents: row.get("cents")? })
        });
        product.optional()
    }

    fn set_price(&self, id: u32, cents: u32) -> rusqlite::Result<()> {
        let connection = self.connection.lock().unwrap();
        connection.execute("UPDATE products SET cents = ? WHERE id = ?", [cents, id])?;
        Ok(())
    }
}
