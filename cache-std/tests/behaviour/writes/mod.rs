//! Write-through and write-behind, checked through the public API. The tests in `both` are compiled
//! once for a blocking cache and once for an async one.

#![cfg(not(loom))]
#![allow(clippy::duplicate_mod, reason = "one text for both kinds of cache")]

mod cancellation;
mod db;
mod dropping;
mod flavour;
#[allow(dead_code, unused_imports, reason = "the behaviour tests use the rest")]
#[path = "../behaviour/support/mod.rs"]
mod support;
#[allow(dead_code, reason = "the features tests use the rest")]
#[path = "../features/tasks.rs"]
mod tasks;
mod waiters;

#[path = "both"]
mod on_threads {
    use crate::flavour::on_threads::*;

    mod behind;
    mod failures;
    mod isolation;
    mod model;
    mod through;
}

#[path = "both"]
mod on_tasks {
    use crate::flavour::on_tasks::*;

    mod behind;
    mod failures;
    mod isolation;
    mod model;
    mod through;
}
