//! The existence filter's rebuild, against a writer and against another rebuild.

use cache_core::{DefaultHashBuilder, ExistenceFilter, Platform, SpinPlatform, Tick};
use loom::sync::Mutex;
use test_support::models::explore::{model, race, reach, reach_if};

type Filter = ExistenceFilter<<SpinPlatform<fn() -> Tick> as Platform>::Lock>;

fn empty() -> Filter {
    Filter::new(100, DefaultHashBuilder::with_seed(1)).unwrap()
}

#[test]
fn a_key_written_beside_a_rebuild_is_listed_or_carried_over() {
    for write in [Filter::add::<str>, Filter::ensure::<str>] {
        model(&["listed", "not listed"], move || {
            let (filter, origin) = (empty(), Mutex::new(None));
            race(
                || {
                    *origin.lock().unwrap() = Some("key");
                    write(&filter, "key");
                    assert!(filter.may_contain("key"));
                },
                || {
                    let rebuild = filter.rebuild(200).unwrap();
                    let listing = *origin.lock().unwrap();
                    listing.inspect(|key| rebuild.add(key));
                    rebuild.commit();
                    reach(if listing.is_some() { "listed" } else { "not listed" });
                },
            );
            assert!(filter.may_contain("key"));
        });
    }
}

#[test]
fn a_removal_beside_a_rebuild_spares_a_key_that_looks_the_same() {
    model(&["listed", "not listed"], || {
        // One key, counted twice, is two keys that collide.
        let (filter, origin) = (empty(), Mutex::new(2));
        filter.add("key");
        filter.add("key");
        race(
            || {
                filter.remove("key");
                *origin.lock().unwrap() = 1;
            },
            || {
                let rebuild = filter.rebuild(200).unwrap();
                rebuild.add("key");
                let both = *origin.lock().unwrap() == 2;
                if both {
                    rebuild.add("key");
                }
                rebuild.commit();
                reach(if both { "listed" } else { "not listed" });
            },
        );
        assert!(filter.may_contain("key"));
    });
}

#[test]
fn two_rebuilds_never_share_or_abandon_each_others_table() {
    model(&["both ran", "one was refused"], || {
        let filter = empty();
        let rebuild = |size: u64| {
            let Ok(rebuild) = filter.rebuild(size) else { return false };
            rebuild.add("key");
            assert!(filter.memory_bytes() as u64 > 2 * size, "both tables are there");
            rebuild.commit();
            assert!(filter.may_contain("key"));
            true
        };
        let (a, b) = race(|| rebuild(200), || rebuild(300));
        reach_if(a && b, "both ran");
        reach_if(a != b, "one was refused");
        assert!(a || b);
    });
}
