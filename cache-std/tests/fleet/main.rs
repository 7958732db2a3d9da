//! The shared tier, against a real server that each test starts. Run them with `scripts/fleet`, or with
//! `--features redis` and `redis-server` on the PATH. `REDIS_SERVER` names another program.
//!
//! Each instance of a fleet is a cache of its own in this process. The tests in `both` are compiled once
//! for a blocking cache and once for an async one.

#![cfg(all(feature = "redis", unix, not(loom)))]
#![allow(clippy::duplicate_mod, reason = "one text for both kinds of cache")]

#[allow(dead_code, reason = "the tests of writes use the rest")]
#[path = "../writes/db.rs"]
mod db;
#[path = "../writes/flavour.rs"]
mod flavour;
mod format;
mod outage;
mod proxy;
mod server;
mod settings;
#[allow(dead_code, unused_imports, reason = "the behaviour tests use the rest")]
#[path = "../behaviour/support/mod.rs"]
mod support;
#[allow(dead_code, reason = "the features tests use the rest")]
#[path = "../features/tasks.rs"]
mod tasks;

#[path = "both"]
mod on_threads {
    use crate::flavour::on_threads::*;

    mod invalidation;
    mod loads;
    pub mod rig;
    mod writes;
}

#[path = "both"]
mod on_tasks {
    use crate::flavour::on_tasks::*;

    mod invalidation;
    mod loads;
    pub mod rig;
    mod writes;
}
