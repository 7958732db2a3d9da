//! Snapshots of caches of bytes.

use cache_std::{BytesCache, SnapshotError};
use test_support::SECOND;

use super::*;

const MIB: u64 = 1 << 20;

fn value(key: u32) -> Vec<u8> {
    vec![key as u8; 100 + key as usize % 7 * 150]
}

fn saved(cache: &BytesCache) -> Vec<u8> {
    let mut bytes = Vec::new();
    cache.save_to(&mut bytes, &at_once()).unwrap();
    bytes
}

#[test]
fn entries_of_any_size_keep_their_bytes_and_times() {
    let build = || {
        let builder = BytesCache::builder().max_bytes(4 * MIB).clock(ManualClock::new());
        builder.expire_after_write(100 * SECOND).loader(|_| Err(())).build().unwrap()
    };
    let (old, new) = (build(), build());
    let entries = [(vec![], vec![1]), (vec![0xff], vec![]), (vec![2; 70_000], vec![3; 300_000])];
    entries.iter().for_each(|(key, value)| _ = old.insert(key, value).unwrap());
    old.insert_for(b"brief", b"", SECOND).unwrap();
    let report = new.restore_from(&saved(&old)[..], &after(10 * SECOND)).unwrap();
    assert_eq!((counts(report), new.__validate()), ([3, 1, 0, 0], 0));
    for (key, value) in entries {
        assert_eq!(new.entry_info(&key).unwrap().expires_in, Some(90 * SECOND));
        assert_eq!(new.load(&key), Ok(Some(value)));
    }
    let report = BytesCache::new(MIB).unwrap().restore_from(&saved(&old)[..], &at_once()).unwrap();
    assert_eq!(counts(report), [3, 0, 0, 1]);
}

#[test]
fn a_full_cache_fits_its_like_and_a_smaller_one_gets_the_hot_entries() {
    // Room goes a page at a time, so the file's last few entries may find none. Here they are few of all.
    let old = BytesCache::new(16 * MIB).unwrap();
    (0..32_000u32).for_each(|key| _ = old.insert(&key.to_le_bytes(), &value(key)).unwrap());
    let is_hot = |key: &u32| (0..3).all(|_| old.get(&key.to_le_bytes()).is_some());
    let hot: Vec<_> = (0..32_000).step_by(20).filter(is_hot).collect();
    let bytes = saved(&old);
    for budget in [16, 4] {
        let new = BytesCache::new(budget * MIB).unwrap();
        new.restore_from(&bytes[..], &at_once()).unwrap();
        new.__validate();
        let kept =
            hot.iter().filter(|key| new.peek(&key.to_le_bytes()) == Some(value(**key))).count();
        assert!(kept * 100 >= hot.len() * 95, "{kept} of {} in {budget} MiB", hot.len());
        let (weight, share) = (new.weight(), old.weight() * budget / 16);
        assert!(weight * 100 >= share * if budget == 16 { 95 } else { 80 }, "{weight} of {share}");
    }
}

#[test]
fn an_invalidation_beats_a_restore() {
    let [old, new] = [(); 2].map(|()| BytesCache::new(MIB).unwrap());
    [b"a", b"b"].iter().for_each(|key| _ = old.insert(*key, b"old").unwrap());
    let bytes = saved(&old);
    let reader = Meanwhile(Some(|| _ = new.invalidate(b"a"))).chain(&bytes[..]);
    assert_eq!(counts(new.restore_from(reader, &at_once()).unwrap()), [1, 0, 1, 0]);
    assert_eq!((new.get(b"a"), new.__validate()), (None, 0));
}

#[test]
fn typed_caches_and_those_of_bytes_refuse_each_others_snapshots() {
    let bytes = BytesCache::new(MIB).unwrap();
    let results = [
        empty(1).restore_from(&saved(&bytes)[..], &at_once()),
        bytes.restore_from(&save(&filled(1))[..], &at_once()),
    ];
    assert!(results.iter().all(|result| matches!(result, Err(SnapshotError::OtherKind))));
}
