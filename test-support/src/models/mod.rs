//! What the loom models share.

pub mod explore;
pub mod fixtures;
pub mod platform;
