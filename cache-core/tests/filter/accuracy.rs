//! False positives and bytes, at the stated size and past it.

use std::hash::{BuildHasherDefault, Hasher};

use crate::support::{Filter, add_all, assert_admits, empty, false_positive_rate, seeded};

#[test]
fn any_size_has_under_one_percent_false_positives_in_two_bytes_a_key() {
    for size in (100..112).chain([129, 257, 1_000, 4_097, 33_333, 200_003]) {
        let filter = seeded(size, size);
        add_all(&filter, 0..size);
        assert_admits(&filter, 0..size);
        let rate = false_positive_rate(&filter);
        assert!(rate < 0.01, "{rate} at size {size}");
        assert!(filter.memory_bytes() as u64 <= 2 * size, "{filter:?} at size {size}");
    }
}

#[test]
fn the_smallest_sizes_hold_their_keys() {
    for size in 1..80 {
        let filter = empty(size);
        add_all(&filter, 0..size);
        assert_admits(&filter, 0..size);
        assert!(!filter.is_saturated(), "size {size}");
    }
}

#[test]
fn churn_at_the_stated_size_does_not_wear_it_out() {
    const SIZE: u64 = 2_000;
    let filter = empty(SIZE);
    add_all(&filter, 0..SIZE);
    for key in 0..30 * SIZE {
        filter.remove(&key);
        filter.add(&(key + SIZE));
    }
    assert_admits(&filter, 30 * SIZE..31 * SIZE);
    assert!(!filter.is_saturated());
    assert!(false_positive_rate(&filter) < 0.01);
}

#[test]
fn saturation_comes_after_the_stated_size_and_before_one_percent() {
    for size in [500, 3_001, 50_000] {
        let filter = empty(size);
        let fitted = (0..2 * size).find(|key| {
            filter.add(key);
            filter.is_saturated()
        });
        assert!(fitted.is_some_and(|fitted| fitted > size), "{fitted:?} at size {size}");
        assert!(false_positive_rate(&filter) < 0.01);
    }
}

#[test]
fn an_overfull_filter_denies_no_key_even_after_removals() {
    for keys in [1_200, 1_300, 1_500, 2_000, 20_000] {
        let filter = empty(1_000);
        add_all(&filter, 0..keys);
        assert_admits(&filter, 0..keys);
        (0..keys / 2).for_each(|key| filter.remove(&key));
        assert_admits(&filter, keys / 2..keys);
        assert_eq!(filter.memory_bytes(), 2_000);
    }
}

#[test]
fn a_filter_a_little_past_saturation_still_denies_most_strangers() {
    let filter = empty(10_000);
    add_all(&filter, 0..13_000);
    assert!(filter.is_saturated());
    assert!(false_positive_rate(&filter) < 0.05);
}

#[test]
fn an_identity_hasher_is_good_enough() {
    #[derive(Default)]
    struct Identity(u64);

    impl Hasher for Identity {
        fn write(&mut self, bytes: &[u8]) {
            self.0 = u64::from_ne_bytes(bytes.try_into().unwrap());
        }

        fn finish(&self) -> u64 {
            self.0
        }
    }

    for shift in [0, 12, 32, 46] {
        let filter = Filter::new(5_000, BuildHasherDefault::<Identity>::new()).unwrap();
        (0..5_000u64).for_each(|key| filter.add(&(key << shift)));
        assert!(!filter.is_saturated() && false_positive_rate(&filter) < 0.01, "shift {shift}");
    }
}
