//! What a user may rely on, checked through the public API. One module a topic.

#![cfg(not(loom))]

mod api;
mod capacity;
mod config;
mod extremes;
mod hit_ratio;
mod lanes;
mod life_cycle;
mod listener;
mod loads;
mod model;
mod reclamation;
mod refresh;
mod support;
mod time;
mod user_code;
