//! The cache of bytes.

mod api;
mod budget;
mod loads;
mod model;
mod readers;
mod time;
