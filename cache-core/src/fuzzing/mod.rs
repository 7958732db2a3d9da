//! Safe handles on the inner structures, so that the fuzz targets can drive each alone. The models
//! that judge them are in the targets.

#![allow(unsafe_code, missing_docs)]

mod slab;
mod table;

use core::alloc::GlobalAlloc;

pub use self::slab::{Geometry, Lease, SlabRig};
pub use self::table::{Item, TableRig};
use crate::raw::memory::Source;

fn source(source: impl GlobalAlloc + Send + Sync + 'static) -> Source {
    Source::custom(source)
}
