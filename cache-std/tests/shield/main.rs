//! The defences of an origin, alone and together, checked through the public API on the manual
//! clock. One module a topic. Most tests run once for each way that a loader can be called.

#![cfg(not(loom))]

/// Makes a module of tests from each function that is generic over a [`rig::Flavour`].
macro_rules! for_each_flavour {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            for_each_flavour!(@ $test: blocking Blocking, offloaded Offloaded, tasks OnTasks);
        }
    )*};
    (@ $test:ident: $($name:ident $Flavour:ident),*) => {$(
        #[test]
        fn $name() {
            crate::support::watchdog(super::$test::<crate::rig::$Flavour>);
        }
    )*};
}

mod absences;
#[cfg(target_os = "linux")]
#[path = "../process/alone.rs"]
mod alone;
mod api;
mod backoff;
mod batches;
mod combined;
mod config;
mod database;
mod hung;
mod jitter;
#[cfg(target_os = "linux")]
mod life_cycle;
mod limit;
mod nesting;
#[allow(dead_code, reason = "the features tests use the rest")]
#[path = "../features/origin.rs"]
mod origin;
mod overdue;
mod rig;
mod stale;
#[allow(dead_code, unused_imports, reason = "the behaviour tests use the rest")]
#[path = "../behaviour/support/mod.rs"]
mod support;
mod sweeps;
mod tags;
#[allow(dead_code, reason = "the features tests use the rest")]
#[path = "../features/tasks.rs"]
mod tasks;
mod thrashing;
mod timeouts;
mod unstored;
mod warm_up;
mod xfetch;
