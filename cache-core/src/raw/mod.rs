//! The modules that own raw memory. None of them knows about shards, budgets or loads.

#![allow(unsafe_code)]

pub(crate) mod arena;
pub(crate) mod blob;
pub(crate) mod directory;
mod fingerprints;
pub(crate) mod list;
pub(crate) mod lock;
pub(crate) mod memory;
pub(crate) mod payload;
pub(crate) mod per_thread;
mod poison;
pub(crate) mod prefetch;
pub(crate) mod slab;
pub(crate) mod slot;
pub(crate) mod spare_arc;
pub(crate) mod table;
