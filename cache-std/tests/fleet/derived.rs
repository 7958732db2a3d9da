//! A loader that builds on other cached values finds none that was invalidated before its lease.

use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex, OnceLock};

use cache_std::{Cache, RedisTier, WeakCache};
use test_support::{eventually, receive, watchdog};

use crate::rig::plain;
use crate::server::{AGES, Server, with_patience};

#[test]
fn a_loader_does_not_build_on_a_copy_whose_notice_is_behind_a_slow_listener() {
    for namespace in ["t", "derived"] {
        let server = Server::start();
        let ((entered, is_deaf), (wake, woken)) = (channel(), channel::<()>());
        let woken = Mutex::new(woken);
        let slow = Cache::<u64, u64>::builder()
            .max_entries(10)
            .expire_after_write(AGES)
            .on_removal(move |&key, _, _| {
                if key == 7 {
                    _ = (entered.send(()), woken.lock().unwrap().recv());
                }
            });
        let (prices, writer) =
            (slow.fleet(server.tier()).build().unwrap(), plain::<u64, u64>(server.tier()));
        let tier = with_patience(RedisTier::new(server.url(), namespace));
        let totals = if namespace == "t" { prices.clone() } else { plain(tier.clone()) };
        [1, 7].into_iter().for_each(|key| _ = prices.get_or_insert_with(&key, || 10));
        writer.invalidate(&7);
        receive(&is_deaf);

        writer.invalidate(&1);
        writer.flush_fleet().wait().unwrap();
        let total =
            move || totals.get_or_insert_with(&2, || 2 * prices.get_or_insert_with(&1, || 11));
        assert_eq!(watchdog(total), 22);
        assert_eq!(plain::<u64, u64>(tier).get_or_insert_with(&2, || 0), 22);
        drop(wake);
    }
}

#[test]
fn a_loader_does_not_build_on_a_copy_whose_notice_is_still_in_the_socket() {
    let server = Server::start();
    let [reader, writer] = [(); 2].map(|()| plain::<u64, u64>(server.tier()));
    for price in 0..40 {
        // Notices that keep the subscription busy.
        (10..60).chain([1]).for_each(|key| _ = writer.invalidate(&key));
        writer.flush_fleet().wait().unwrap();
        let total = || reader.get_or_insert_with(&1, || price);
        assert_eq!(reader.get_or_insert_with(&(1000 + price), total), price);
    }
}

#[test]
fn nothing_is_shared_while_another_cache_of_the_process_cannot_hear() {
    let server = Server::start();
    server.run::<()>("ACL SETUSER default resetchannels &{t}:*");
    let deaf = Cache::<u64, u64>::builder().max_entries(10).expire_after_write(AGES);
    let deaf = deaf.fleet(with_patience(RedisTier::new(server.url(), "deaf"))).build().unwrap();
    assert!(deaf.check_fleet().wait().is_err());
    let cache = plain::<u64, u64>(server.tier());
    assert_eq!((cache.get_or_insert_with(&1, || 10), server.count("value")), (10, 0));
    drop(deaf);
    assert_eq!((cache.get_or_insert_with(&2, || 20), server.count("value")), (20, 1));
}

#[test]
fn a_listener_that_loads_what_was_invalidated_gets_through_a_long_backlog() {
    let (server, own) = (Server::start(), Arc::new(OnceLock::<WeakCache<u64, u64>>::new()));
    let weak = Arc::clone(&own);
    let warming = Cache::<u64, u64>::builder()
        .max_entries(1000)
        .expire_after_write(AGES)
        .on_removal(move |&key, _, _| {
            if let Some(cache) = weak.get().and_then(WeakCache::upgrade).filter(|_| key < 100) {
                cache.get_or_insert_with(&(key + 100), || 1);
            }
        });
    let (cache, writer) =
        (warming.fleet(server.tier()).build().unwrap(), plain::<u64, u64>(server.tier()));
    own.get_or_init(|| cache.downgrade());
    cache.check_fleet().wait().unwrap();
    (0..100).for_each(|key| _ = cache.insert(key, 0));
    (0..100).for_each(|key| _ = writer.invalidate(&key));
    eventually(|| (0..100).all(|key| !cache.contains_key(&key)));
    eventually(|| server.count("lease") == 0);
}
