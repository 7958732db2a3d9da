//! Caches of bytes with a loader of their own.

use std::fmt;
use std::ops::Deref;

use cache_core::Blob;

use super::BytesCache;
use crate::error::LoadError;
use crate::front::cache::Cache;
use crate::front::loading::asynchronous::{AsyncLoadingCache, WeakAsyncLoadingCache};
use crate::front::loading::blocking::{LoadingCache, WeakLoadingCache};
use crate::load::access::Freshness;

/// A value, and whether it has expired.
type WithFreshness = Option<(Vec<u8>, Freshness)>;

macro_rules! handle {
    ($(#[$doc:meta])* $Handle:ident($Typed:ident), $Weak:ident($WeakTyped:ident), $($async:ident.$await:ident)?) => {
        $(#[$doc])*
        pub struct $Handle<E> {
            bytes: BytesCache,
            typed: $Typed<Blob, Blob, E>,
        }

        impl<E: Send + Sync + 'static> $Handle<E> {
            /// A copy of `key`'s value, or `None` if the loader finds that it does not exist. A value
            /// that cannot be stored is still returned.
            ///
            /// # Errors
            ///
            #[doc = concat!("As for [`", stringify!($Typed), "::load`].")]
            pub $($async)? fn load(&self, key: &[u8]) -> Result<Option<Vec<u8>>, LoadError<E>> {
                Ok(self.typed.load(key)$(.$await)??.map(Vec::from))
            }

            /// [`load`](Self::load), which also says whether the value has expired.
            ///
            /// # Errors
            ///
            /// As for `load`.
            pub $($async)? fn load_with_freshness(&self, key: &[u8]) -> Result<WithFreshness, LoadError<E>> {
                let loaded = self.typed.load_with_freshness(key)$(.$await)?;
                Ok(loaded?.map(|(value, freshness)| (value.into(), freshness)))
            }

            /// [`load`](Self::load) for a scan, which stores no value.
            ///
            /// # Errors
            ///
            /// As for `load`.
            pub $($async)? fn load_bypassing(&self, key: &[u8]) -> Result<Option<Vec<u8>>, LoadError<E>> {
                Ok(self.typed.load_bypassing(key)$(.$await)??.map(Vec::from))
            }

            /// Loads `key` again in the background, and says whether a reload was queued.
            pub fn refresh(&self, key: &[u8]) -> bool {
                self.typed.refresh(key)
            }
        }

        impl<E> $Handle<E> {
            pub(crate) fn new(typed: $Typed<Blob, Blob, E>) -> Self {
                Self { bytes: BytesCache(Cache::clone(&typed)), typed }
            }

            /// A handle that does not keep the cache alive, for its own listener and loader to hold.
            pub fn downgrade(&self) -> $Weak<E> {
                $Weak(self.typed.downgrade())
            }
        }

        impl<E> Deref for $Handle<E> {
            type Target = BytesCache;

            #[inline]
            fn deref(&self) -> &BytesCache {
                &self.bytes
            }
        }

        impl<E> Clone for $Handle<E> {
            fn clone(&self) -> Self {
                Self::new(self.typed.clone())
            }
        }

        impl<E> fmt::Debug for $Handle<E> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($Handle)).field(&self.bytes).finish()
            }
        }

        #[doc = concat!("A handle that does not keep its [`", stringify!($Handle), "`] alive.")]
        pub struct $Weak<E>($WeakTyped<Blob, Blob, E>);

        impl<E> $Weak<E> {
            /// The cache, unless its last handle has been dropped.
            pub fn upgrade(&self) -> Option<$Handle<E>> {
                self.0.upgrade().map($Handle::new)
            }
        }

        impl<E> Clone for $Weak<E> {
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        impl<E> fmt::Debug for $Weak<E> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($Weak)).finish_non_exhaustive()
            }
        }
    };
}

handle! {
    /// A [`BytesCache`] with a blocking loader, as [`LoadingCache`] is for typed entries. Make one with
    /// [`BytesBuilder::loader`](crate::BytesBuilder::loader).
    LoadingBytesCache(LoadingCache), WeakLoadingBytesCache(WeakLoadingCache),
}

handle! {
    /// A [`BytesCache`] with an async loader, as [`AsyncLoadingCache`] is for typed entries. Make one
    /// with [`BytesBuilder::async_loader`](crate::BytesBuilder::async_loader).
    AsyncLoadingBytesCache(AsyncLoadingCache), WeakAsyncLoadingBytesCache(WeakAsyncLoadingCache), async.await
}
