//! A cache of sensor readings on a microcontroller, with fixed heaps and no operating system.
//!
//! `scripts/bare-metal` gets the targets and QEMU, and runs it. With those in place, so does
//! `cargo run --release` in this directory.

#![no_std]
#![no_main]

mod board;
mod frames;
mod heap;

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::time::Duration;

use cache_core::{
    Cache, Claim, Clock, Config, DefaultHashBuilder, Refusal, RemovalCause, SpinPlatform, Stored,
    Tick,
};
use semihosting::println;

use crate::heap::{Allocator, FixedHeap};

const PAGE_BYTES: usize = 48 << 10;
const GENERAL_BYTES: usize = 32 << 10;

/// Entries and tables get a heap of their own. When it is full, an insert is refused.
static PAGES: FixedHeap<PAGE_BYTES> = FixedHeap::new();
/// This one must never fill: the epoch collector and load claims cannot handle a refusal.
static GENERAL: FixedHeap<GENERAL_BYTES> = FixedHeap::new();

#[global_allocator]
static ALLOCATOR: Allocator<GENERAL_BYTES> = GENERAL.allocator();

/// On a real board, a timer's interrupt would count these.
static SECONDS: AtomicU32 = AtomicU32::new(0);

struct Uptime;

impl Clock for Uptime {
    fn now(&self) -> Tick {
        Duration::from_secs(SECONDS.load(Relaxed).into()).into()
    }
}

type Reading = [u32; 8];
type Readings = Cache<u32, Reading, SpinPlatform<Uptime>>;

fn measure(sensor: u32) -> Reading {
    core::array::from_fn(|sample| sensor.rotate_left(sample as u32) ^ 0x5555_5555)
}

fn new_cache(config: Config<u32, Reading>) -> Readings {
    let config = config.page_source(PAGES.allocator());
    // If keys come from outside, take the seed from the board's random number generator.
    Cache::new(config, SpinPlatform::new(Uptime), DefaultHashBuilder::with_seed(1)).unwrap()
}

fn main() {
    for step in [stores_and_loads, evicts, expires, recovers_from_a_full_heap, frames::keeps_bytes]
    {
        step();
        assert_eq!((PAGES.used(), GENERAL.used()), (0, 0), "a dropped cache frees everything");
    }
}

fn stores_and_loads() {
    let cache = new_cache(Config::new().max_entries(100));
    for sensor in 0..100 {
        assert_eq!(cache.insert(sensor, measure(sensor)).unwrap(), Stored::Added);
    }
    assert!((0..100).all(|sensor| cache.get(&sensor) == Some(measure(sensor))));
    assert_eq!(cache.insert(7, measure(8)).unwrap(), Stored::Replaced);
    assert_eq!(cache.get(&7), Some(measure(8)));

    assert!(cache.invalidate(&7));
    let Claim::Load(ticket) = cache.claim(&7) else { panic!("a miss gives a ticket") };
    assert!(matches!(cache.claim(&7), Claim::Wait(_)));
    ticket.fill(measure(7));
    assert_eq!(cache.get(&7), Some(measure(7)));
    println!("stored {} readings in {} bytes", cache.len(), PAGES.used() + GENERAL.used());
}

fn evicts() {
    const POPULAR: u32 = 20;
    const ALL: u32 = 20_000;
    static EVICTED: AtomicU32 = AtomicU32::new(0);

    let cache = new_cache(Config::new().max_entries(100).on_removal(|&sensor, reading, cause| {
        assert_eq!((*reading, cause), (measure(sensor), RemovalCause::Evicted));
        EVICTED.fetch_add(1, Relaxed);
    }));
    // Far more than the heap holds, so this passes only if slots are used again.
    for sensor in 0..ALL {
        cache.insert(sensor, measure(sensor)).unwrap();
        cache.get(&(sensor % POPULAR));
        assert!(cache.len() <= 100);
    }
    assert_eq!(EVICTED.load(Relaxed), ALL - 100);
    assert!((0..POPULAR).all(|sensor| cache.get(&sensor) == Some(measure(sensor))));
    println!("evicted {} readings, and kept the {POPULAR} popular ones", ALL - 100);
}

fn expires() {
    let lifetime = Duration::from_secs(60);
    let cache = new_cache(Config::new().max_entries(100).expire_after_write(lifetime));
    cache.insert(1, measure(1)).unwrap();
    SECONDS.fetch_add(59, Relaxed);
    cache.insert(2, measure(2)).unwrap();
    assert_eq!(cache.get(&1), Some(measure(1)));

    SECONDS.fetch_add(1, Relaxed);
    assert_eq!((cache.get(&1), cache.get(&2)), (None, Some(measure(2))));

    SECONDS.fetch_add(120, Relaxed);
    cache.run_maintenance();
    assert!(cache.is_empty());
    println!("expired each reading after {lifetime:?}");
}

fn recovers_from_a_full_heap() {
    let cache = new_cache(Config::new().max_entries(1_000_000));
    let fill = || (0..).find_map(|sensor| cache.insert(sensor, measure(sensor)).err()).unwrap();

    let refused = fill();
    let held = refused.key;
    assert_eq!((refused.reason, refused.value), (Refusal::OutOfMemory, measure(held)));
    assert!(PAGES.used() > PAGE_BYTES / 2, "refused with {} bytes in use", PAGES.used());
    assert_eq!((cache.len(), cache.get(&held)), (held as usize, None));
    assert!((0..held).all(|sensor| cache.get(&sensor) == Some(measure(sensor))));
    println!("refused reading {} with {} of {PAGE_BYTES} bytes in use", held + 1, PAGES.used());

    assert!((0..held / 2).all(|sensor| cache.invalidate(&sensor)));
    cache.run_maintenance();
    cache.insert(refused.key, refused.value).unwrap();
    assert_eq!(cache.get(&held), Some(measure(held)));

    cache.invalidate_all();
    let again = fill().key;
    assert!(again >= held / 2, "only {again} readings fit the second time");
    println!("stored it once there was room, and then filled the heap again with {again}");
}
