//! The handle of a cache of bytes.

use core::hash::BuildHasher;

use super::Cache;
use crate::hasher::DefaultHashBuilder;
use crate::outcome::Refusal;
use crate::outcome::Stored;
use crate::platform::Platform;
use crate::raw::blob::Blob;
use crate::time::Lifetime;

/// A [`Cache`] that keeps its keys and values as bytes inside one [`Region`](crate::Region).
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
/// Entries move from sparse pages to others. Meanwhile, a read that finds a deadline passed takes
/// the shard's lock, to tell an entry that has expired from one that has moved. So if entries can expire, an interrupt
/// handler must not read a cache that the code it interrupts writes to.
pub type BytesCache<P, S = DefaultHashBuilder> = Cache<Blob, Blob, P, S>;

impl<P: Platform, S: BuildHasher> BytesCache<P, S> {
    /// [`insert_for`](Self::insert_for), straight from slices.
    ///
    /// # Errors
    ///
    /// If the entry is too large, or readers hold removed entries that take up the budget. The key's older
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
