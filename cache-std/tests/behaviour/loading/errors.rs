//! What callers and `on_load_error` can learn of a failure.

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use anyhow::Context;
use cache_std::{AnyError, Cache, LoadError, WriteError};
use test_support::closures::with_closures;
use test_support::origin::{Down, FAILING, Health, PANICKING, down};
use test_support::rig::TTL;
use test_support::{Flavour, Harness, SECOND, explode, for_each_flavour};

#[derive(Debug)]
struct QueryFailed(io::Error);

impl fmt::Display for QueryFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("query failed")
    }
}

impl Error for QueryFailed {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}

fn refused() -> QueryFailed {
    QueryFailed(io::Error::other("connection refused"))
}

/// What anyhow prints of a load and of a write that fail with `error`.
fn reports<E: fmt::Debug + fmt::Display + Send + Sync + 'static>(error: fn() -> E) -> [String; 2] {
    let load = Cache::<u64, u64>::new(9).get_or_load(&1, || Err(error())).unwrap_err();
    let write = WriteError::Failed(Arc::new(error()));
    [anyhow::Error::from(load), write.into()].map(|report| format!("{report:#}"))
}

#[test]
fn the_root_cause_is_reported_once_for_any_type() {
    let texts = [
        reports(refused),
        reports(|| Err::<(), _>(refused()).context("loading a user").unwrap_err()),
        reports(|| Box::<dyn Error + Send + Sync>::from(refused())),
        reports(|| io::Error::other(refused())),
        reports(|| io::Error::other("connection refused")),
        reports(|| "\"db\": connection refused\n"),
    ];
    for text in texts.iter().flatten() {
        assert_eq!(text.matches("connection refused").count(), 1, "{text}");
    }
}

#[test]
fn a_chained_error_has_the_real_sources() {
    let load = LoadError::Failed(Arc::new(refused())).chained();
    let write = WriteError::Failed(Arc::new(refused())).chained();
    for (report, who) in [(anyhow::Error::from(load), "loader"), (write.into(), "store")] {
        assert_eq!(
            format!("{report:#}"),
            format!("the {who} failed: query failed: connection refused")
        );
        assert!(report.root_cause().is::<io::Error>());
    }
    assert!(LoadError::<QueryFailed>::TimedOut.chained().source().is_none());
}

fn a_sole_caller_takes_its_error_back(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.on_load_error(|_, _| ()));
    for _ in 0..200 {
        assert_eq!(rig.load(FAILING).unwrap_err().into_inner(), Ok(Down));
        assert_eq!(rig.load_many(&[FAILING, 1]).unwrap_err().into_inner(), Ok(Down));
    }
    let shared = rig.load(FAILING).unwrap_err();
    assert_eq!(shared.clone().into_inner(), down());
}

#[test]
fn a_sole_closure_takes_its_error_back() {
    with_closures(
        |cache| cache.on_load_error(|_, _| explode()),
        |rig| {
            assert_eq!(rig.find(FAILING).unwrap_err().into_inner(), Ok(Down));
            assert_eq!(rig.many(&[FAILING, 1]).unwrap_err().into_inner(), Ok(Down));
        },
    );
}

/// The failures that a hook has heard of.
#[derive(Clone, Default)]
struct Heard(Arc<Mutex<Vec<(u64, &'static str)>>>);

impl Heard {
    fn hook(&self) -> impl Fn(&u64, &LoadError<AnyError>) + Send + Sync + use<> {
        let heard = self.clone();
        move |key, error| {
            let kind = match error {
                _ if error.downcast_ref() == Some(&Down) => "down",
                LoadError::Panicked => "panicked",
                LoadError::TimedOut => "timed out",
                LoadError::Overloaded => "overloaded",
                _ => "other",
            };
            heard.0.lock().unwrap().push((*key, kind));
        }
    }

    fn take(&self) -> Vec<(u64, &'static str)> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

fn the_hook_hears_what_a_refresh_or_a_stale_value_hides(flavour: Flavour) {
    let heard = Heard::default();
    let rig = flavour.rig(|cache| {
        let cache = cache.expire_after_write(TTL).refresh_after_write(SECOND).stale_if_error(TTL);
        cache.backoff(SECOND, SECOND).on_load_error(heard.hook())
    });
    assert_eq!(rig.load(PANICKING), Err(LoadError::Panicked));
    rig.load(1).unwrap();
    rig.db.set_health(Health::Down);
    for step in [SECOND, TTL] {
        rig.clock.advance(step);
        for _ in 0..3 {
            assert_eq!(rig.load(1), Ok(Some(1)));
            rig.settle();
        }
    }
    assert_eq!(rig.load_many(&[2, 3]), down());
    let expected = [(PANICKING, "panicked"), (1, "down"), (1, "down"), (2, "down"), (3, "down")];
    assert_eq!(heard.take(), expected);
}

#[test]
fn the_hook_hears_each_failure_of_a_closure_once() {
    let heard = Heard::default();
    let hook = heard.clone();
    with_closures(
        |cache| {
            let cache = cache.refresh_after_write(SECOND).wait_timeout(SECOND);
            cache.max_concurrent_loads(1).load_queue(0).on_load_error(hook.hook())
        },
        move |rig| {
            rig.insert(1, 1);
            rig.db.set_health(Health::Down);
            rig.db.hold([2]);
            let leader = rig.lead(|rig| rig.find(2));
            let late = rig.follow(|rig| rig.find(2));
            rig.clock.advance(SECOND);
            assert_eq!(late.join(), Err(LoadError::TimedOut));
            assert_eq!(rig.find(3), Err(LoadError::Overloaded));
            let waiter = rig.follow(|rig| rig.find(2));
            rig.db.release();
            assert_eq!((leader.join(), waiter.join(), rig.load(1)), (down(), down(), Ok(1)));
            let expected = [(2, "timed out"), (3, "overloaded"), (2, "down"), (1, "down")];
            assert_eq!(heard.take(), expected);
        },
    );
}

#[test]
fn the_hook_hears_once_of_each_key_that_a_split_batch_leaves_failed() {
    let keys = Vec::from_iter(0..40);
    for bad in [7..8, 0..40] {
        let (heard, rows) = (Heard::default(), bad.clone());
        let cache = Cache::<u64, u64>::builder().max_entries(99).on_load_error(heard.hook());
        let found = cache.build().unwrap().get_or_load_each(&keys, |keys| {
            let is_sound = !keys.iter().any(|key| rows.contains(key));
            is_sound.then(|| Vec::from_iter(keys.iter().map(|&key| (key, key)))).ok_or(Down)
        });
        let mut heard = heard.take();
        heard.sort_unstable();
        assert_eq!(found.iter().filter(|found| found.is_err()).count(), heard.len());
        assert_eq!(heard, Vec::from_iter(bad.map(|key| (key, "down"))));
    }
}

#[test]
fn the_hook_prints_the_message_and_the_causes_of_a_report_or_a_boxed_error() {
    fn logged<E: Send + Sync + 'static>(error: E) -> String {
        let (log, logged) = std::sync::mpsc::channel();
        let cache = Cache::<u64, u64>::builder().max_entries(9);
        let cache = cache.on_load_error(move |_, error| _ = log.send(error.to_string()));
        assert!(cache.build().unwrap().get_or_load(&1, || Err(error)).is_err());
        logged.recv().unwrap()
    }

    let expected = "the loader failed: query failed: connection refused";
    assert_eq!(logged(Box::<dyn Error + Send + Sync>::from(refused())), expected);
    assert_eq!(logged(io::Error::other(refused())), expected);
    if cfg!(feature = "anyhow") {
        let report = || anyhow::anyhow!("connection refused").context("query failed");
        assert_eq!([logged(report()), logged(Arc::new(report()))], [expected; 2]);
    }
}

/// Checks a bulk `read` of keys that are due, with one bad row and then with an origin that is down.
fn refreshes_report_only_what_fails(rig: &impl Harness, heard: &Heard, read: impl Fn(&[u64])) {
    let failures = |keys: &[u64]| {
        keys.iter().for_each(|&key| _ = rig.cache().insert(key, 7777));
        rig.clock().advance(SECOND);
        let before = rig.db().queries();
        read(keys);
        let mut failed = Vec::from_iter(heard.take().into_iter().map(|(key, _)| key));
        failed.sort_unstable();
        (failed, rig.db().queries() - before)
    };
    for place in [0, 77, 200] {
        let mut keys = Vec::from_iter(0..200);
        keys.insert(place, FAILING);
        let (failed, queries) = failures(&keys);
        assert_eq!(failed, [FAILING]);
        assert!(queries <= 2 + 2 * 8, "{queries}");
        assert!((0..200).all(|key| rig.cache().get(&key) == Some(key)));
    }
    rig.db().set_health(Health::Down);
    let keys = Vec::from_iter(0..200);
    assert_eq!(failures(&keys), (keys.clone(), 5));
}

fn a_failed_batch_of_reloads_reports_only_the_keys_that_fail(flavour: Flavour) {
    let heard = Heard::default();
    let rig = flavour.rig(|cache| {
        cache.refresh_after_write(SECOND).max_concurrent_loads(1).on_load_error(heard.hook())
    });
    refreshes_report_only_what_fails(&rig, &heard, |keys| {
        rig.load_many(keys).unwrap();
        rig.settle();
    });
}

#[test]
fn a_closures_failed_batch_of_reloads_reports_only_the_keys_that_fail() {
    let heard = Heard::default();
    let hook = heard.clone();
    with_closures(
        |cache| {
            cache.refresh_after_write(SECOND).max_concurrent_loads(1).on_load_error(hook.hook())
        },
        move |rig| {
            refreshes_report_only_what_fails(rig, &heard, |keys| _ = rig.many(keys).unwrap())
        },
    );
}

for_each_flavour!(
    a_failed_batch_of_reloads_reports_only_the_keys_that_fail,
    a_sole_caller_takes_its_error_back,
    the_hook_hears_what_a_refresh_or_a_stale_value_hides,
);
