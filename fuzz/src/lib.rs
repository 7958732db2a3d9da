//! Each public module is a fuzz target: an `Input` of settings and operations, and a `run` that
//! plays it against a model and panics where the two differ.

mod mutate;
mod pick;
mod poison;
mod source;

pub mod bytes;
pub mod cache;
pub mod filter;
pub mod shield;
pub mod slab;
pub mod snapshot;
pub mod table;

pub use self::mutate::mutate;
