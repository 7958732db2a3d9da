//! The child of a `fork` joins the fleet as an instance of its own.

#![allow(unsafe_code)]

use std::io::{Read, Write, pipe};
use std::panic::{AssertUnwindSafe, catch_unwind};

use test_support::origin::Origin;
use test_support::{Flavour, alone, eventually};

use crate::rig::{InFleet, instances, queries};
use crate::server::Server;

#[test]
fn a_child_drops_what_it_inherited_and_then_shares_loads_and_invalidations_with_its_parent() {
    alone(fork_and_join);
}

#[test]
fn workers_that_are_forked_before_any_cache_exists_hear_each_other() {
    alone(|| {
        let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
        // Draws this thread's keys, which both processes would then count on from.
        _ = std::hash::RandomState::new();
        let (mut ready, mut tell) = pipe().unwrap();
        let child = in_child(|| {
            let [cache] = instances(Flavour::Blocking, &server, &db);
            cache.load(&1).unwrap();
            tell.write_all(&[0]).unwrap();
            eventually(|| cache.is_empty());
        });
        let [cache] = instances(Flavour::Blocking, &server, &db);
        drop(tell);
        ready.read_exact(&mut [0]).unwrap();
        cache.invalidate(&1).unwrap();
        assert_succeeds(child);
    });
}

fn in_child(work: impl FnOnce()) -> libc::pid_t {
    // SAFETY: the child never returns from here.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit(catch_unwind(AssertUnwindSafe(work)).is_err().into());
        }
        child
    }
}

fn assert_succeeds(child: libc::pid_t) {
    let mut status = 0;
    // SAFETY: `status` outlives the call that writes it.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
}

fn fork_and_join() {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10), (2, 20)]));
    let [cache] = instances(Flavour::Blocking, &server, &db);
    assert_eq!((cache.load(&1), cache.load(&2), queries(&db)), (Ok(Some(10)), Ok(Some(20)), 2));
    let (mut ready, mut tell) = pipe().unwrap();
    let plain = cache_std::Cache::clone(&cache);
    let child = in_child(|| {
        // Its very first call is a hit, and through a plain handle.
        assert_eq!((plain.get(&1), plain.len(), cache.check_fleet()), (None, 0, Ok(())));
        assert_eq!((cache.load(&1), queries(&db), cache.get(&1)), (Ok(Some(10)), 0, Some(10)));
        tell.write_all(&[0]).unwrap();
        eventually(|| !cache.contains_key(&1));
        cache.invalidate(&2).unwrap();
    });
    drop(tell);
    ready.read_exact(&mut [0]).unwrap();
    cache.invalidate(&1).unwrap();
    assert_succeeds(child);
    eventually(|| !cache.contains_key(&2));
}
