//! The `metrics` and `tracing` features. They install the process's recorder and subscriber, so
//! they have a binary of their own, in which each test names its cache.

#![cfg(all(not(loom), any(feature = "metrics", feature = "tracing")))]

#[cfg(feature = "metrics")]
mod metrics;
#[allow(dead_code, unused_imports, reason = "the behaviour tests use the rest")]
#[path = "../behaviour/support/mod.rs"]
mod support;
#[cfg(feature = "tracing")]
mod tracing;
