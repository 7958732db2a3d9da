//! Lifetimes, and the removal of what has expired.

mod jitter;
mod lifetimes;
mod maintenance;
mod time;
