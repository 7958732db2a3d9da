//! A cache that was idle at a `fork` works in the child.

#![allow(unsafe_code)]

use std::collections::HashSet;
use std::io::{Read, Write, pipe};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::channel;
use std::time::Duration;
use std::{fs, thread};

use cache_std::{Cache, LoadError, ManualClock};
use test_support::{alone, eventually};

use crate::threads::Nowhere;

const HOUR: Duration = Duration::from_secs(3_600);

/// What `work` returns in a child of this process.
#[track_caller]
fn in_child(work: impl FnOnce() -> String) -> String {
    let ((mut reader, mut writer), mut status, mut text) = (pipe().unwrap(), 0, String::new());
    // SAFETY: the child never returns from here, and `status` outlives the call that writes it.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            let work = AssertUnwindSafe(|| writer.write_all(work().as_bytes()).unwrap());
            libc::_exit(catch_unwind(work).is_err().into());
        }
        drop(writer);
        reader.read_to_string(&mut text).unwrap();
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    assert_eq!(status, 0, "the child failed or hung");
    text
}

/// Whether each thread that a cache has started is asleep.
fn all_asleep() -> bool {
    let states = fs::read_dir("/proc/self/task").unwrap();
    let mut states = states.flat_map(|task| fs::read_to_string(task.unwrap().path().join("stat")));
    states.all(|stat| !stat.contains("(cache-") || stat.contains(") S "))
}

#[test]
fn loads_refreshes_and_flushes_work_in_a_child_and_in_its_child() {
    alone(|| {
        let builder = Cache::builder().max_entries(100).loader(|&key| Ok(Some(key)));
        let builder = builder.load_timeout(HOUR).wait_timeout(HOUR);
        let cache = builder.write_behind(Nowhere, |_, _, _| {}).build().unwrap();
        let work = |key| {
            assert_eq!((cache.load(&key), cache.refresh(&(key + 10))), (Ok(Some(key)), true));
            assert_eq!((cache.write(0, key), cache.flush()), (Ok(()), Ok(())));
            eventually(|| cache.contains_key(&(key + 10)));
            (0..10).for_each(|_| eventually(all_asleep));
            key.to_string()
        };
        work(1);
        assert_eq!(in_child(|| work(2) + &in_child(|| work(3))), "23");
        work(4);
        in_child(move || format!("{:?}", drop(cache)));
    });
}

#[test]
fn a_time_out_fires_in_the_child() {
    alone(|| {
        let builder = Cache::<u8, u8>::builder().max_entries(10);
        let builder = builder.async_loader(std::mem::forget, |_| async { Ok::<_, ()>(None) });
        let cache = builder.wait_timeout(Duration::from_millis(5)).build().unwrap();
        let load = |key| futures_executor::block_on(cache.load(&key));
        assert_eq!(load(1), Err(LoadError::TimedOut));
        assert_eq!(in_child(|| format!("{:?}", load(2))), "Err(TimedOut)");
    });
}

#[test]
fn maintenance_that_never_rests_leaves_no_lock_held_and_goes_on_in_the_child() {
    alone(|| {
        let (clock, (sender, removed)) = (ManualClock::new(), channel());
        let builder = Cache::<u64, u64>::builder().max_entries(1_000).clock(clock.clone());
        let builder =
            builder.on_removal(move |_, _, _| _ = sender.send(())).expire_after_write(HOUR);
        let cache = builder.maintenance_interval(Duration::from_nanos(1)).build().unwrap();
        cache.insert(0, 0);
        for _ in 0..50 {
            in_child(|| {
                (1..100).for_each(|key| _ = cache.insert(key, key));
                clock.advance(HOUR * 2);
                assert_eq!(removed.iter().take(100).count(), 100);
                String::new()
            });
        }
    });
}

#[test]
fn a_thread_that_is_busy_with_other_caches_leaves_no_shared_lock_held() {
    alone(|| {
        let (done, nest) = (AtomicBool::new(false), || {
            let cache = Cache::<u8, u8>::new(1);
            let inner = || cache.get_or_load(&1, || Ok::<_, ()>(1));
            format!("{:?}", cache.get_or_load(&1, || Ok::<_, ()>(inner().unwrap_or(2))))
        });
        nest();
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    nest();
                }
            });
            let answers = catch_unwind(|| HashSet::from_iter((0..100).map(|_| in_child(nest))));
            done.store(true, Relaxed);
            assert_eq!(answers.ok(), Some(HashSet::from(["Ok(2)".to_owned()])));
        });
    });
}

#[test]
fn each_child_draws_its_own_jitter() {
    alone(|| {
        let builder = Cache::<u8, u8>::builder().max_entries(100).clock(ManualClock::new());
        let cache = builder.expire_after_write(HOUR).ttl_jitter(0.5).build().unwrap();
        let draw = || {
            (0..8).for_each(|key| _ = cache.insert(key, key));
            format!("{:?}", Vec::from_iter((0..8).map(|key| cache.entry_info(&key))))
        };
        draw();
        assert_eq!(HashSet::from([in_child(draw), in_child(draw), draw()]).len(), 3);
    });
}
