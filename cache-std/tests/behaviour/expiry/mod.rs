//! Lifetimes, and the removal of what has expired.

mod jitter;
mod lifetimes;
mod maintenance;
mod retiming;
mod time;
#[cfg(feature = "tokio")]
mod tokio_time;
