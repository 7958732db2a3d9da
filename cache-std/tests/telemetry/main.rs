//! The `metrics` and `tracing` features. They install the process's recorder and subscriber, so
//! they have a binary of their own, in which each test names its cache.

#![cfg(all(not(loom), any(feature = "metrics", feature = "tracing")))]

#[cfg(feature = "metrics")]
mod metrics;
#[cfg(feature = "tracing")]
mod tracing;
