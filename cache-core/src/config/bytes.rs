//! The settings of a cache of bytes.

use alloc::boxed::Box;

use super::Config;
use crate::raw::arena::Region;
use crate::raw::blob::Blob;

/// The settings that only a cache of bytes has.
#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) region: Option<Box<dyn Region>>,
    pub(crate) max_bytes: Option<u64>,
    pub(crate) step: Option<f64>,
}

impl Config<Blob, Blob> {
    /// Gives a [`BytesCache`](crate::BytesCache) its memory, of 32 KiB or more. This takes the place of `max_entries`,
    /// `max_weight` and `page_source`.
    pub fn region(mut self, region: impl Region) -> Self {
        self.bytes.region = Some(Box::new(region));
        self
    }

    /// Bounds the bytes of the region that are in use at one time, by default all of them.
    pub fn max_bytes(mut self, bytes: u64) -> Self {
        self.bytes.max_bytes = Some(bytes);
        self
    }

    /// The most by which a slot size exceeds the one before, from 0.01 to 0.125, and 0.0625 by
    /// default. Sizes are multiples of 8 bytes. A small cache cannot afford the finest steps.
    pub fn class_step(mut self, fraction: f64) -> Self {
        self.bytes.step = Some(fraction);
        self
    }
}
