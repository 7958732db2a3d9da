//! Reloads in the background, and what callers get meanwhile.

mod batches;
mod closures;
mod hung;
mod reloads;
mod stale;
mod xfetch;
