//! The handles that users hold.

pub(crate) mod bytes;
pub(crate) mod cache;
#[cfg(feature = "redis")]
mod fleet;
pub(crate) mod loading;
#[cfg(feature = "snapshot")]
mod snapshot;
mod writing;
