//! Reloads in the background, and what callers get meanwhile.

mod hung;
mod reloads;
mod stale;
mod xfetch;
