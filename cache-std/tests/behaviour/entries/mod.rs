//! Reads, writes and removals, the bound, and the user code that they call.

mod api;
mod capacity;
mod compute;
mod compute_once;
mod config;
mod cost;
mod curve;
mod equivalents;
mod extremes;
mod heavy;
mod hit_ratio;
mod inspect;
mod key_sweeps;
mod life_cycle;
mod listener;
mod model;
mod pins;
mod recency;
mod resize;
mod sweeps;
mod tags;
mod user_code;
