//! Writes and invalidations during a restore or a save.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::channel;
use std::thread;

use cache_std::Change;
use test_support::{WRITES, receive};

use super::*;

#[test]
fn every_write_and_invalidation_beats_a_restore_that_began_earlier() {
    let bytes = save(&filled(3));
    for (name, write, value) in WRITES {
        let new = empty(100_000);
        let report = restore_around(&new, &bytes, 0, || write(&new));
        assert_eq!(new.get(&1), value, "{name}");
        // A predicate cannot judge entries that have yet to be read.
        let is_wide = name.starts_with("invalidate_");
        assert_eq!(counts(report), if is_wide { [0, 0, 3, 0] } else { [2, 0, 1, 0] }, "{name}");
        assert_eq!(new.__validate(), 0);
        new.invalidate(&1);
        assert!(restore(&new, &bytes, at_once()).restored > 0 && new.get(&1) == Some(1), "{name}");
    }
}

#[test]
fn a_newer_value_wins_though_it_has_left_again() {
    let (bytes, new) = (save(&filled(6)), empty(100));
    new.insert_tagged(3, 33, ["newer"]);
    new.insert(4, 44);
    restore_around(&new, &bytes, 0, || {
        new.insert(0, 7);
        new.get_or_insert_with(&1, || 7);
        assert_eq!(new.get_or_find(&2, || Ok::<_, ()>(None)), Ok(None));
        new.invalidate_tag("newer");
        new.pin(&4);
        new.set_capacity(1).and_then(|()| new.set_capacity(100)).unwrap();
    });
    assert_eq!(contents(&new), [(4, 44), (5, 5)]);
}

#[test]
fn a_tag_is_invalidated_in_the_blocks_before_and_after() {
    let old =
        seeded(1).max_entries(3000).tags(|key, _| [format!("rule:{}", key % 3)]).build().unwrap();
    (0..3000).for_each(|key| _ = old.insert_tagged(key, key, [format!("given:{}", key % 3)]));
    let (bytes, new) = (save(&old), empty(3000));
    let report = restore_around(&new, &bytes, bytes.len() / 2, || {
        assert!((1..1000).contains(&new.invalidate_tag("rule:0")));
        assert!((1..1000).contains(&new.invalidate_tag("given:1")));
    });
    assert!(report.superseded > 0);
    assert_eq!(contents(&new), Vec::from_iter((2..3000).step_by(3).map(|key| (key, key))));
}

#[test]
fn an_invalidation_that_is_running_as_the_restore_begins_beats_it() {
    type Sweep = fn(&Numbers, &dyn Fn());

    let bytes = save(&filled(3));
    let sweeps: [Sweep; 2] = [
        |cache, inside| _ = cache.invalidate_if(|_, _| (inside(), true).1),
        |cache, inside| _ = cache.invalidate_keys_if(|_| (inside(), true).1),
    ];
    for sweep in sweeps {
        let (new, (begun, has_begun), (swept, is_swept)) = (empty(100), channel(), channel());
        new.insert(50, 50);
        let is_swept = std::sync::Mutex::new(is_swept);
        thread::scope(|scope| {
            let wait = || (begun.send(()).unwrap(), receive(&is_swept.lock().unwrap())).1;
            let (new, bytes) = (&new, &bytes);
            sweep(new, &|| {
                scope.spawn(move || restore_around(new, bytes, 0, wait));
                receive(&has_begun);
            });
            swept.send(()).unwrap();
        });
        assert!(new.is_empty());
    }
}

#[test]
fn more_invalidations_than_the_log_keeps_exactly_are_all_honoured() {
    let bytes = save(&filled(400));
    let new = seeded(2).max_entries(400).__engine(|it| it.shards(1)).build().unwrap();
    restore_around(&new, &bytes, 0, || (200..20_000).for_each(|key| _ = new.invalidate(&key)));
    assert!(new.len() > 180 && new.iter().all(|(key, _)| key < 200));
}

#[test]
fn a_key_that_is_being_computed_is_left_to_its_computation() {
    let (bytes, new) = (save(&filled(3)), empty(10));
    let value = new.compute(&1, |seen| {
        assert_eq!(counts(new.restore_from(&bytes[..], &at_once()).unwrap()), [2, 0, 1, 0]);
        Change::Put(seen.map_or(100, |seen| seen + 1))
    });
    assert_eq!(value, Some(100));
}

#[test]
fn two_restores_at_once_keep_their_own_logs() {
    let (bytes, new) = (save(&filled(3)), empty(10));
    let outer = restore_around(&new, &bytes, 0, || {
        new.invalidate(&0);
        let inner = restore_around(&new, &bytes, 0, || _ = new.invalidate(&1));
        assert_eq!(counts(inner), [2, 0, 1, 0]);
    });
    assert_eq!((counts(outer), contents(&new)), ([0, 0, 3, 0], vec![(0, 0), (2, 2)]));
}

#[test]
fn threads_that_write_throughout_a_restore_keep_their_last_word() {
    const KEYS: u64 = 6000;
    let (bytes, new) = (save(&filled(KEYS)), empty(KEYS));
    let write = |first| {
        for key in (first..KEYS).step_by(4) {
            if first == 0 { _ = new.invalidate(&key) } else { _ = new.insert(key, KEYS) }
        }
    };
    thread::scope(|scope| {
        restore_around(&new, &bytes, 0, || {
            (0..3).for_each(|first| _ = scope.spawn(move || write(first)))
        })
    });
    let expected = |key: u64| [None, Some(KEYS), Some(KEYS), Some(key)][key as usize % 4];
    assert!((0..KEYS).all(|key| new.peek(&key) == expected(key)));
    assert_eq!(new.__validate(), 0);
}

/// A writer that runs its closure before each write.
struct Busy<F>(Vec<u8>, F);

impl<F: FnMut()> Write for Busy<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1();
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_save_meets_each_lasting_key_once_while_tables_grow_and_values_change() {
    let (old, is_saved) = (empty(100_000), AtomicBool::new(false));
    (0..3000).for_each(|key| _ = old.insert(key, key));
    let mut next = 3000..;
    let grow = || next.by_ref().take(300).for_each(|key| _ = old.insert(key, key));
    let mut writer = Busy(Vec::new(), grow);
    let saved = thread::scope(|scope| {
        let keys = (0..3000).cycle().take_while(|_| !is_saved.load(SeqCst));
        scope.spawn(|| keys.for_each(|key| _ = old.insert(key, key)));
        let saved = old.save_to(&mut writer, &at_once());
        is_saved.store(true, SeqCst);
        saved.unwrap().saved
    });
    let new = empty(100_000);
    assert_eq!(counts(restore(&new, &writer.0, at_once())), [saved, 0, 0, 0]);
    assert!((0..3000).all(|key| new.peek(&key) == Some(key)));
}
