//! The key and value type of a cache that keeps bytes inside its slots.

use alloc::vec::Vec;
use core::any::TypeId;
use core::borrow::Borrow;
use core::fmt;
use core::hash::{Hash, Hasher};
use core::ops::Deref;
use core::ptr::{self, NonNull};

/// A key or a value of a [`BytesCache`](crate::BytesCache). It derefs to its bytes.
///
/// One that the cache lends points into the cache's memory, and a clone is a copy on the heap.
pub struct Blob(Bytes);

enum Bytes {
    Owned(Vec<u8>),
    /// Code outside this crate only ever gets a reference to one of these.
    Lent(NonNull<[u8]>),
}

// SAFETY: a blob is a `Vec<u8>` or a `&[u8]`.
unsafe impl Send for Blob {}
// SAFETY: as for `Send`.
unsafe impl Sync for Blob {}

impl Blob {
    /// # Safety
    ///
    /// The result is not used once the borrow of `bytes` has ended.
    #[inline]
    pub(crate) unsafe fn lend(bytes: &[u8]) -> Self {
        Self(Bytes::Lent(bytes.into()))
    }
}

/// Whether entries of these types are stored as bytes. It folds to a constant.
#[inline(always)]
pub(crate) fn is_bytes<K, V>() -> bool {
    // `Blob` has no lifetime, so that this ignores lifetimes does no harm.
    typeid::of::<(K, V)>() == TypeId::of::<(Blob, Blob)>()
}

/// The bytes of a key and a value, if they are stored as such.
#[inline(always)]
pub(crate) fn as_bytes<'a, K, V>(key: &'a K, value: &'a V) -> Option<(&'a [u8], &'a [u8])> {
    // SAFETY: both are blobs.
    is_bytes::<K, V>().then(|| unsafe {
        (&(&*ptr::from_ref(key).cast::<Blob>())[..], &(&*ptr::from_ref(value).cast::<Blob>())[..])
    })
}

impl Deref for Blob {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Bytes::Owned(bytes) => bytes,
            // SAFETY: see `lend`.
            Bytes::Lent(bytes) => unsafe { bytes.as_ref() },
        }
    }
}

impl Borrow<[u8]> for Blob {
    #[inline]
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl Clone for Blob {
    #[inline]
    fn clone(&self) -> Self {
        self.to_vec().into()
    }
}

impl From<Vec<u8>> for Blob {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Self(Bytes::Owned(bytes))
    }
}

impl From<Blob> for Vec<u8> {
    #[inline]
    fn from(blob: Blob) -> Self {
        match blob.0 {
            Bytes::Owned(bytes) => bytes,
            Bytes::Lent(_) => blob.to_vec(),
        }
    }
}

impl PartialEq for Blob {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Blob {}

impl Hash for Blob {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
