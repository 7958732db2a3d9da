//! A load that hangs keeps nobody from its key for good.

use test_support::rig::TTL;
use test_support::{Flavour, Harness, NANO, SECOND, for_each_flavour};

fn a_load_within_a_longer_time_out_is_still_joined(flavour: Flavour) {
    let rig = flavour.rig(|cache| {
        cache.expire_after_write(TTL).refresh_after_write(TTL / 2).load_timeout(TTL * 9)
    });
    rig.insert(1, 55);
    rig.db.hold([1]);
    rig.clock.advance(TTL / 2);
    assert_eq!(rig.lead(|rig| rig.load(1)).join(), Ok(Some(55)));
    rig.clock.advance(TTL * 9 - NANO);
    let waiter = rig.follow(|rig| rig.load(1));
    assert_eq!((rig.db.queries(), rig.counts().overdue_loads), (1, 0));
    rig.db.release();
    assert_eq!(waiter.join(), Ok(Some(1)));
}

fn with_no_time_out_a_hung_reload_is_passed_over(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.expire_after_write(TTL).refresh_after_write(TTL / 2));
    rig.insert(1, 55);
    rig.db.hold([1]);
    rig.clock.advance(TTL / 2);
    assert_eq!(rig.lead(|rig| rig.load(1)).join(), Ok(Some(55)));
    rig.clock.advance(TTL / 2);
    let next = rig.lead(|rig| rig.load(1));
    assert_eq!((rig.db.queries(), rig.counts().overdue_loads), (2, 1));
    rig.db.release();
    assert_eq!(next.join(), Ok(Some(1)));
}

for_each_flavour!([blocking, pooled], with_no_time_out_a_hung_reload_is_passed_over);

for_each_flavour!(a_load_within_a_longer_time_out_is_still_joined);

#[test]
fn a_hung_closure_releases_its_waiters_when_a_newer_load_ends() {
    let rig = Flavour::Blocking.rig(|cache| cache);
    let _hung = test_support::tasks::start(rig.get_or_insert_with_async(&1, std::future::pending));
    let waiter = rig.follow(|rig| rig.load(1));
    rig.clock.advance(30 * SECOND);
    assert_eq!((rig.get_or_insert_with(&1, || 7), waiter.join()), (7, Ok(Some(7))));
}
