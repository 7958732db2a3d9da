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

fn fork_and_join() {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10), (2, 20)]));
    let [cache] = instances(Flavour::Blocking, &server, &db);
    assert_eq!((cache.load(&1), cache.load(&2), queries(&db)), (Ok(Some(10)), Ok(Some(20)), 2));
    let (mut ready, mut tell) = pipe().unwrap();
    let plain = cache_std::Cache::clone(&cache);
    let in_child = AssertUnwindSafe(|| {
        // Its very first call is a hit, and through a handle that knows of no fleet.
        assert_eq!((plain.get(&1), plain.len(), cache.check_fleet()), (None, 0, Ok(())));
        assert_eq!((cache.load(&1), queries(&db), cache.get(&1)), (Ok(Some(10)), 0, Some(10)));
        tell.write_all(&[0]).unwrap();
        eventually(|| !cache.contains_key(&1));
        cache.invalidate(&2).unwrap();
    });
    let mut status = 0;
    // SAFETY: the child never returns from here, and `status` outlives the call that writes it.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit(catch_unwind(in_child).is_err().into());
        }
        drop(tell);
        ready.read_exact(&mut [0]).unwrap();
        cache.invalidate(&1).unwrap();
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    eventually(|| !cache.contains_key(&2));
}
