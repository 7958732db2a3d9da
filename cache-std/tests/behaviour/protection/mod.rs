//! The defences of an origin, alone and together.

mod absences;
mod api;
mod backoff;
mod closures;
mod combined;
mod config;
mod limit;
mod nesting;
mod overdue;
mod thrashing;
mod timeouts;
