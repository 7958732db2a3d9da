//! What `add`, `ensure` and `remove` do to one key, and to another that looks the same.

use std::hash::{Hash, Hasher};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::support::{Filter, add_all, assert_admits, empty, false_positive_rate, twin};

#[test]
fn a_key_needs_as_many_removals_as_additions() {
    for times in 1..=5 {
        let filter = empty(100);
        (0..times).for_each(|_| filter.add("key"));
        for _ in 0..times {
            assert!(filter.may_contain(&"key".to_owned()));
            filter.remove("key");
        }
        assert!(!filter.may_contain("key"));
    }
}

#[test]
fn a_key_added_too_often_to_count_stays_and_saturates_nothing() {
    let filter = empty(100);
    (0..1_000).for_each(|_| filter.add("key"));
    (0..999).for_each(|_| filter.remove("key"));
    assert!(filter.may_contain("key"));
    assert!(!filter.is_saturated());
}

#[test]
fn removing_an_added_key_spares_its_twin() {
    let (filter, twin) = (empty(100), twin(100, 7));
    filter.add(&7u64);
    filter.add(&twin);
    filter.remove(&7u64);
    assert!(filter.may_contain(&twin));
}

#[test]
fn an_ensured_key_outlives_the_twin_that_it_matched() {
    let (filter, twin) = (empty(100), twin(100, 7));
    filter.add(&twin);
    filter.ensure(&7u64);
    filter.remove(&twin);
    assert!(filter.may_contain(&7u64));
}

#[test]
fn removing_an_ensured_key_loses_neither_it_nor_its_twin() {
    let (filter, twin) = (empty(100), twin(100, 7));
    filter.add(&twin);
    filter.ensure(&7u64);
    (0..3).for_each(|_| filter.remove(&7u64));
    assert!(filter.may_contain(&7u64) && filter.may_contain(&twin));
}

#[test]
fn ensuring_keys_again_takes_no_room() {
    let filter = empty(1_000);
    add_all(&filter, 0..400);
    (0..50).for_each(|_| (0..800u64).for_each(|key| filter.ensure(&key)));
    add_all(&filter, 800..1_000);
    assert_admits(&filter, 0..1_000);
    assert!(!filter.is_saturated());
    assert!(false_positive_rate(&filter) < 0.01);
}

#[test]
fn removing_a_key_that_is_denied_does_nothing() {
    let filter = empty(1_000);
    add_all(&filter, 0..1_000);
    (1_000..20_000u64).filter(|key| !filter.may_contain(key)).for_each(|key| filter.remove(&key));
    assert_admits(&filter, 0..1_000);
}

#[test]
fn removing_a_false_positive_takes_its_twin_as_documented() {
    let filter = empty(100);
    filter.add(&7u64);
    filter.remove(&twin(100, 7));
    assert!(!filter.may_contain(&7u64));
}

#[test]
fn a_key_may_use_the_filter_while_it_is_hashed() {
    struct Nosy<'a>(&'a Filter);

    impl Hash for Nosy<'_> {
        fn hash<H: Hasher>(&self, state: &mut H) {
            self.0.is_saturated().hash(state);
        }
    }

    let (done, watchdog) = mpsc::channel();
    thread::spawn(move || {
        let filter = empty(100);
        let key = Nosy(&filter);
        filter.add(&key);
        filter.ensure(&key);
        filter.remove(&key);
        filter.rebuild(100).unwrap().add(&key);
        done.send(filter.may_contain(&key))
    });
    assert_eq!(watchdog.recv_timeout(Duration::from_secs(60)), Ok(true));
}
