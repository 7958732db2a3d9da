//! Keys that one bulk read finds due, with a cache's own loader.

use test_support::origin::{CHANGE, Unbatched};
use test_support::rig::{Rig, TTL};
use test_support::{Flavour, Harness, for_each_flavour};

/// Reads 500 keys that are due, and returns the sizes of the reloads.
fn reload_all(rig: &Rig) -> Vec<usize> {
    let keys = Vec::from_iter(0..500);
    keys.iter().for_each(|&key| _ = rig.insert(key, CHANGE));
    rig.clock.advance(TTL);
    assert_eq!(rig.load_many(&keys), Ok(vec![Some(CHANGE); 500]));
    rig.settle();
    assert!(keys.iter().all(|key| rig.get(key) == Some(*key)));
    let mut sizes = Vec::from_iter(rig.db.log().iter().map(Vec::len));
    sizes.sort_unstable();
    sizes
}

fn they_are_one_batch(flavour: Flavour) {
    assert_eq!(reload_all(&flavour.rig(|cache| cache.refresh_after_write(TTL))), [500]);
    let rig = flavour.rig(|cache| cache.expire_after_write(TTL).stale_while_revalidate(TTL));
    assert_eq!((reload_all(&rig), rig.counts().refreshes), (vec![500], 1));
}

fn they_keep_to_the_largest_batch_size(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.refresh_after_write(TTL).max_batch_size(200));
    assert_eq!(reload_all(&rig), [100, 200, 200]);
}

fn a_loader_that_takes_no_batch_gets_them_in_turn(flavour: Flavour) {
    let rig = Rig::new(|cache, db| flavour.attach(cache, Unbatched(db)).refresh_after_write(TTL));
    assert_eq!(reload_all(&rig.unwrap()), [1; 500]);
}

for_each_flavour!(
    they_are_one_batch,
    they_keep_to_the_largest_batch_size,
    a_loader_that_takes_no_batch_gets_them_in_turn,
);
