//! A cache of bytes inside one plain region, and what it asks of the global allocator beside it.

use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use cache_core::{
    Blob, BytesCache, Change, Config, ConfigError, DefaultHashBuilder, Lifetime, Refusal, Region,
    SpinPlatform, Tick,
};
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use crate::heap::Heap;

const KIB: usize = 1 << 10;
const KEY_BYTES: usize = size_of::<u32>();

type Cache = BytesCache<SpinPlatform<fn() -> Tick>>;

fn region(bytes: usize) -> &'static mut [MaybeUninit<u8>] {
    // Nothing may count on zeros, or on alignment.
    &mut vec![MaybeUninit::new(0xFF); bytes + 1].leak()[1..]
}

fn build(config: Config<Blob, Blob>) -> Result<Cache, ConfigError> {
    Cache::new(config, SpinPlatform::new(Tick::default), DefaultHashBuilder::with_seed(1))
}

fn cache(bytes: usize) -> Cache {
    build(Config::new().region(region(bytes))).unwrap()
}

fn put(cache: &Cache, key: u32, len: usize) -> Result<(), Refusal> {
    cache.insert_bytes(&key.to_le_bytes(), &vec![key as u8; len], Lifetime::new()).map(drop)
}

fn address(cache: &Cache, key: u32) -> Option<usize> {
    cache.read(&key.to_le_bytes()[..], |value| {
        assert!(**value == vec![key as u8; value.len()], "the value of {key} is corrupt");
        value.as_ptr().addr()
    })
}

/// Writes twice the budget in values under `most` bytes, with keys from 1,000.
fn churn(cache: &Cache, most: usize, mut each: impl FnMut(u32)) {
    let (mut rng, mut written) = (Xoshiro256PlusPlus::seed_from_u64(most as u64), 0);
    while written < 2 * cache.capacity() as usize {
        let (key, len) = (1000 + rng.next_u32() % 100_000, rng.next_u32() as usize % most);
        put(cache, key, len).unwrap();
        each(key);
        written += len + 40;
    }
}

#[test]
fn an_eighth_fits_whatever_came_before() {
    for bytes in [32 * KIB, 50_000] {
        let cache = cache(bytes);
        for most in [1, bytes / 8 - KEY_BYTES, 30, bytes / 50, 300] {
            churn(&cache, most, |_| {});
            for key in 0..10 {
                put(&cache, key, bytes / 8 - KEY_BYTES).unwrap();
                assert!(address(&cache, key).is_some());
                cache.__validate();
            }
        }
        cache.insert_bytes(b"", &vec![0; bytes / 8], Duration::MAX).unwrap();
        assert_eq!(put(&cache, 0, bytes / 8 - KEY_BYTES + 1), Err(Refusal::TooLarge));
    }
}

#[test]
fn an_eighth_fits_for_several_threads_at_once() {
    let (cache, start) = (&cache(256 * KIB), &Barrier::new(4));
    churn(cache, 500, |_| {});
    let write = move |thread: u32| {
        start.wait();
        for key in thread * 100..thread * 100 + 40 {
            // This platform waits for a pinned thread for less than a time slice.
            let stored = put(cache, key, if thread == 0 { 500 } else { 32 * KIB - KEY_BYTES });
            assert!(matches!(stored, Ok(()) | Err(Refusal::StalledReader)), "{stored:?}");
        }
    };
    thread::scope(|scope| (0..4).for_each(|thread| _ = scope.spawn(move || write(thread))));
    assert!((0..400).any(|key| address(cache, key).is_some()));
    cache.__validate();
}

#[test]
fn entries_stay_inside_the_region_and_little_else_is_allocated() {
    for bytes in [32 * KIB, 128 * KIB] {
        let region = region(bytes);
        let (inside, before) = (region.as_ptr_range(), Heap::Global.books().bytes);
        let (cache, mut peak) = (build(Config::new().region(region)).unwrap(), 0);
        for most in [30, 4000, 300] {
            churn(&cache, most, |key| {
                let address = address(&cache, key).unwrap();
                assert!((inside.start.addr()..=inside.end.addr()).contains(&address));
                peak = peak.max(Heap::Global.books().bytes.wrapping_sub(before));
            });
        }
        assert!(peak < 16 * KIB, "{peak} bytes of heap beside a region of {bytes}");
        drop(cache);
        assert_eq!(Heap::Global.books().bytes, before);
    }
}

#[test]
fn pins_tags_and_lifetimes_follow_an_entry_that_moves() {
    let cache = cache(128 * KIB);
    let key = |key: u32| Blob::from(key.to_le_bytes().to_vec());
    for number in 0..200 {
        let value = vec![number as u8; 300].into();
        cache.insert_tagged_for(key(number), value, Duration::MAX, ["old"]).unwrap();
    }
    let (kept, rest): (Vec<_>, Vec<_>) = (0..200).partition(|number| number % 8 == 0);
    assert!(kept.iter().all(|&number| cache.pin(&key(number))));
    assert!(rest.iter().all(|&number| cache.invalidate(&key(number))));
    let addresses = || kept.iter().map(|&key| address(&cache, key).unwrap()).collect::<Vec<_>>();
    let before = addresses();

    churn(&cache, 16 * KIB - KEY_BYTES, |_| {});
    assert_ne!(addresses(), before);
    assert_eq!(cache.set_lifetime(&key(0), Duration::from_secs(1)), Ok(true));
    let halve = |old: Option<&Blob>| Change::Update(old.unwrap()[150..].to_vec().into());
    assert_eq!(cache.compute(&key(0), halve).unwrap().len(), 150);
    let info = cache.entry_info(&key(0)).unwrap();
    assert_eq!((info.pinned, info.expires_in), (true, Some(Duration::from_secs(1))));
    assert_eq!(cache.invalidate_tag("old"), kept.len());
    cache.__validate();
}

#[test]
fn a_large_pinned_entry_does_not_block_another() {
    let cache = cache(2048 * KIB);
    put(&cache, 0, 130 * KIB).unwrap();
    assert!(cache.pin(&0u32.to_le_bytes()[..]));
    for key in 1..30 {
        put(&cache, key, 256 * KIB - KEY_BYTES).unwrap();
    }
    assert!(address(&cache, 0).is_some());
}

#[test]
fn pins_that_fill_the_region_are_named_as_the_cause() {
    let cache = cache(64 * KIB);
    let refusal = (0..).find_map(|key: u32| {
        put(&cache, key, 1000).inspect(|()| _ = cache.pin(&key.to_le_bytes()[..])).err()
    });
    assert_eq!(refusal, Some(Refusal::Pinned));
    assert!(cache.len() > 35, "only {} entries fit", cache.len());
}

#[test]
fn a_region_that_cannot_work_is_named() {
    struct HugePages(&'static mut [u8]);

    // SAFETY: the bytes are zeros, ours alone, and never freed.
    unsafe impl Region for HugePages {
        fn bytes(&mut self) -> NonNull<[u8]> {
            self.0.into()
        }

        fn page_bytes(&self) -> Option<usize> {
            Some(256 * KIB)
        }
    }

    let with = |bytes| Config::new().region(region(bytes));
    for (config, setting) in [
        (Config::new().max_entries(10), "region"),
        (with(0), "region"),
        (with(32 * KIB - 1), "region"),
        (with(64 * KIB).max_entries(10), "region"),
        (with(64 * KIB).max_bytes(65 << 10), "max_bytes"),
        (with(64 * KIB).shards(2), "shards"),
        (with(32 * KIB).class_step(0.01), "class_step"),
        (Config::new().region(HugePages(vec![0; 32 << 20].leak())), "region"),
    ] {
        assert_eq!(build(config).unwrap_err().setting(), setting);
    }
}
