//! A cache whose keys and values are bytes inside its slots, and whose budget is real memory.
//!
//! It is the same engine with another [payload](crate::raw::payload). Every page and table comes
//! from one [arena](crate::raw::arena), which is what holds the bound. An entry weighs its slot,
//! and the engine [keeps the weight](crate::engine) at what the arena has room for.

mod classes;
mod store;
mod turns;

use alloc::boxed::Box;
use core::hash::BuildHasher;

pub(crate) use self::store::{Settings, Store};
pub(crate) use self::turns::Turn;
use crate::{Blob, Cache, Config, DefaultHashBuilder, Lifetime, Platform, Refusal, Region, Stored};

/// A [`Cache`] that keeps its keys and values as bytes inside one [`Region`].
///
/// ```
/// use core::mem::MaybeUninit;
/// use cache_core::{BytesCache, Config, DefaultHashBuilder, Lifetime, SpinPlatform, Tick};
///
/// let region: &'static mut [MaybeUninit<u8>] = Box::leak(Box::new_uninit_slice(64 << 10));
/// let (config, platform) = (Config::new().region(region), SpinPlatform::new(Tick::default));
/// let frames = BytesCache::new(config, platform, DefaultHashBuilder::with_seed(1))?;
///
/// frames.insert_bytes(b"boot", &[7; 300], Lifetime::new())?;
/// assert_eq!(frames.read(&b"boot"[..], |frame| frame.len()), Some(300));
/// # Ok::<(), Box<dyn core::error::Error>>(())
/// ```
///
/// Entries move from sparse pages to others. A read that finds its entry expired, or with a deadline
/// and in mid-move, takes the shard's lock to tell which. So if entries can expire, an interrupt
/// handler must not read a cache that the code it interrupts writes to.
pub type BytesCache<P, S = DefaultHashBuilder> = Cache<Blob, Blob, P, S>;

impl Config<Blob, Blob> {
    /// Gives a [`BytesCache`] its memory, of 32 KiB or more. This takes the place of `max_entries`,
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

impl<P: Platform, S: BuildHasher> BytesCache<P, S> {
    /// [`insert_for`](Self::insert_for), straight from slices.
    ///
    /// # Errors
    ///
    /// If the entry is too large, or the memory for it is held up by a reader. The key's older
    /// value is removed.
    #[inline]
    #[allow(unsafe_code)]
    pub fn insert_bytes(
        &self,
        key: &[u8],
        value: &[u8],
        lifetime: impl Into<Lifetime>,
    ) -> Result<Stored, Refusal> {
        // SAFETY: an insert copies a blob's bytes, and keeps no blob. Those it returns end here.
        let (key, value) = unsafe { (Blob::lend(key), Blob::lend(value)) };
        self.insert_for(key, value, lifetime).map_err(|refused| refused.reason)
    }
}
