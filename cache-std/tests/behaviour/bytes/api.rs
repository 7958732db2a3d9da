//! Single calls, their errors, and what the cache says about itself.

use std::error::Error;

use cache_std::{BytesCache, ConfigError, Refusal, RemovalCause, Stored};
use test_support::bytes::*;

#[test]
fn the_first_example_works_as_written() -> Result<(), Box<dyn Error>> {
    let pages = BytesCache::new(256 << 20)?;
    pages.insert(b"key", b"value")?;
    assert_eq!(pages.get(b"key"), Some(b"value".to_vec()));
    assert!(pages.memory().total_bytes() < MIB, "memory follows the contents");
    Ok(())
}

#[test]
fn keys_and_values_may_be_empty_and_do_not_run_together() {
    let cache = cache(MIB);
    let mut entries: [(&[u8], &[u8]); 4] = [(b"", b""), (b"ab", b""), (b"a", b"b"), (b"\0", b"ab")];
    for (key, value) in entries {
        assert_eq!(cache.insert(key, value), Ok(Stored::Added));
    }
    assert!(entries.iter().all(|&(key, value)| cache.get(key).unwrap() == value));
    let mut listed: Vec<_> = cache.iter().collect();
    listed.sort();
    entries.sort();
    assert_eq!(listed, entries.map(|(key, value)| (key.to_vec(), value.to_vec())));

    assert_eq!(cache.insert(b"", b"ab"), Ok(Stored::Replaced));
    assert_eq!(cache.invalidate_if(|_, value| value == b"ab"), 2);
    assert!(!cache.contains_key(b"") && cache.invalidate(b"ab") && !cache.invalidate(b"ab"));
    assert_eq!(cache.len(), 1);
}

#[test]
fn read_lends_the_stored_bytes() {
    let cache = cache(MIB);
    put(&cache, 1, 500);
    let same = cache.read(&key(1), |outer| cache.read(&key(1), |inner| std::ptr::eq(outer, inner)));
    assert_eq!(same, Some(Some(true)));
}

#[test]
fn an_entry_over_an_eighth_is_refused_and_takes_only_its_older_value_along() {
    let cache = cache(MIB);
    fill(&cache, 0..100, 1000);
    let refusal = cache.insert(&key(0), value(0, MIB / 8 - KEY_BYTES + 1)).unwrap_err();
    assert_eq!(refusal, Refusal::TooLarge);
    assert!(refusal.to_string().contains("an eighth"));
    assert_eq!((has(&cache, 0), cache.len()), (false, 99));
}

#[test]
fn a_key_must_be_under_16_mib() {
    let (cache, key) = (cache(256 * MIB), vec![1; 16 * MIB]);
    assert_eq!(cache.insert(&key, b"v"), Err(Refusal::TooLarge));
    cache.insert(&key[1..], b"v").unwrap();
    assert_eq!(cache.get(&key[1..]).unwrap(), b"v");
}

#[test]
fn a_setting_that_cannot_work_is_named() {
    let fault = |built: Result<BytesCache, ConfigError>| built.unwrap_err().to_string();
    for bytes in [0, 1, 4096, 32 * 1024 - 1] {
        assert!(fault(BytesCache::new(bytes)).starts_with("`max_bytes` is too small"), "{bytes}");
    }
    for bytes in [1 << 62, u64::MAX] {
        assert!(fault(BytesCache::new(bytes)).starts_with("`max_bytes` is more address space"));
    }
    assert_eq!(fault(BytesCache::builder().build()), "`max_bytes` is required");
    for step in [0.0, 0.009, 0.13, -0.1, f64::NAN] {
        assert!(fault(builder(MIB).class_step(step).build()).starts_with("`class_step` must"));
    }
    assert!(fault(builder(MIB).ttl_jitter(2.0).build()).starts_with("`ttl_jitter`"));
}

#[test]
fn slot_sizes_step_by_no_more_than_was_set() {
    for step in [0.125, 0.03, 0.01] {
        let cache = builder(4 * MIB).class_step(step).build().unwrap();
        let slot_for = |len| {
            put(&cache, 0, len);
            cache.entry_info(&key(0)).unwrap().weight as usize
        };
        // The key is 8 bytes, so this slot is full.
        let overhead = slot_for(0);
        let (mut slot, mut steepest) = (overhead, 0.0);
        while slot < 400 * KIB {
            let next = slot_for(slot - overhead + 1);
            // Slots are multiples of 8 bytes, and the largest of a page.
            if next - slot > 8 && slot < 128 * KIB {
                steepest = f64::max(steepest, (next - slot) as f64 / slot as f64);
            }
            slot = next;
        }
        assert!(step / 2.0 < steepest && steepest <= step, "{steepest} for a step of {step}");
    }
}

#[test]
fn the_report_accounts_for_each_class() {
    let cache = cache(4 * MIB);
    put(&cache, 0, 0);
    let overhead = cache.weight() as usize;
    cache.invalidate_all();
    assert_eq!(cache.memory().classes, []);

    let groups = [(0..400, 101), (400..500, 3000), (500..502, 200_000)];
    groups.iter().for_each(|(numbers, len)| fill(&cache, numbers.clone(), *len));
    let full = cache.memory();
    assert_eq!(full.classes.len(), groups.len());
    for (class, (numbers, len)) in full.classes.iter().zip(groups) {
        assert_eq!(class.slots_used, numbers.count());
        assert_eq!(class.lost_in_slots, class.slots_used * (class.slot_bytes - overhead - len));
        assert_eq!(class.lost_in_pages, class.bytes - class.slots_used * class.slot_bytes);
    }
    assert_eq!(full.classes[2].pages, 2, "a large value has a run of its own");
    assert!(full.table_bytes > 0 && full.policy_bytes > 0 && full.other_bytes > 0);

    let kept = thin(&cache, 400..500);
    let sparse = cache.memory().classes[1].clone();
    assert!(sparse.lost_in_pages > sparse.bytes / 2, "{sparse:?}");
    compact(&cache, &kept);
    let dense = cache.memory().classes[1].clone();
    assert_eq!(dense.slots_used, kept.len());
    assert!(dense.bytes < sparse.bytes / 2 && dense.pages < sparse.pages, "{dense:?}");
}

#[test]
fn the_listener_and_the_statistics_see_each_removal_and_no_move() {
    let notices = Notices::default();
    let cache = builder(MIB).on_removal(notices.listener()).record_stats().build().unwrap();
    put(&cache, 0, 10);
    put(&cache, 0, 5000);
    cache.invalidate(&key(0));
    let notice = |len, cause| (0, value(0, len).to_vec(), cause);
    let expected = [notice(10, RemovalCause::Replaced), notice(5000, RemovalCause::Explicit)];
    assert_eq!(notices.take(), expected);

    fill(&cache, 0..400, 500);
    let kept = thin(&cache, 0..400);
    assert_eq!(notices.take().len(), 300);
    compact(&cache, &kept);
    assert_eq!(notices.take(), []);

    fill(&cache, 400..2000, 1000);
    let evicted = notices.take();
    assert_eq!(evicted.len(), 100 + 1600 - cache.len());
    for (number, bytes, cause) in &evicted {
        assert!(bytes == value(*number, bytes.len()) && *cause == RemovalCause::Evicted);
    }
    assert!(!has(&cache, evicted[0].0) && cache.insert(b"", value(0, MIB)).is_err());

    let stats = cache.stats().unwrap();
    assert_eq!((stats.hits, stats.misses, stats.refused, stats.added), (200, 1, 1, 2001));
    let causes = [RemovalCause::Replaced, RemovalCause::Explicit, RemovalCause::Evicted];
    assert_eq!(causes.map(|cause| stats.removals(cause)), [1, 301, evicted.len() as u64]);
    assert_eq!((stats.capacity, stats.memory_bytes), (MIB as u64, cache.memory().total_bytes()));
}
