//! Caches with a loader of their own: one for threads and one for tasks.

use crate::load::driver::Driver;
use crate::store::Writer;

/// What the clones of a loading cache share, beside its entries.
pub(crate) struct Backend<K, V, E> {
    pub(crate) driver: Driver<K, V, E>,
    pub(crate) writer: Option<Writer<K, V, E>>,
}

/// What both handles have alike: they are a `cache` and a shared `backend`.
macro_rules! loading_handle {
    ($Handle:ident, $Weak:ident) => {
        impl<K, V, E, W, T, S> $Handle<K, V, E, W, T, S> {
            pub(crate) fn new(cache: Cache<K, V, S>, backend: Backend<K, V, E>) -> Self {
                Self { cache, backend: Arc::new(backend), markers: PhantomData }
            }

            /// A handle that does not keep the cache alive, for its own listener and loader to hold.
            pub fn downgrade(&self) -> $Weak<K, V, E, W, T, S> {
                let backend = Arc::downgrade(&self.backend);
                $Weak { cache: self.cache.downgrade(), backend, markers: PhantomData }
            }
        }

        impl<K, V, E, W, T, S> Deref for $Handle<K, V, E, W, T, S> {
            type Target = Cache<K, V, S>;

            #[inline]
            fn deref(&self) -> &Cache<K, V, S> {
                &self.cache
            }
        }

        impl<K, V, E, W, T, S> Clone for $Handle<K, V, E, W, T, S> {
            fn clone(&self) -> Self {
                let backend = Arc::clone(&self.backend);
                Self { cache: self.cache.clone(), backend, markers: PhantomData }
            }
        }

        impl<K, V, E, W, T, S> fmt::Debug for $Handle<K, V, E, W, T, S> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($Handle)).field(&self.cache).finish()
            }
        }

        impl<K, V, E, W, T, S> UnwindSafe for $Handle<K, V, E, W, T, S> {}
        impl<K, V, E, W, T, S> RefUnwindSafe for $Handle<K, V, E, W, T, S> {}

        #[doc = concat!("A handle that does not keep its [`", stringify!($Handle), "`] alive.")]
        /// See [`WeakCache`].
        pub struct $Weak<K, V, E, W = NoStore, T = NoFleet, S = DefaultHashBuilder> {
            cache: WeakCache<K, V, S>,
            backend: Weak<Backend<K, V, E>>,
            markers: PhantomData<fn() -> (W, T)>,
        }

        impl<K, V, E, W, T, S> $Weak<K, V, E, W, T, S> {
            /// The cache, unless its last handle has been dropped.
            pub fn upgrade(&self) -> Option<$Handle<K, V, E, W, T, S>> {
                let (cache, backend) = (self.cache.upgrade()?, self.backend.upgrade()?);
                Some($Handle { cache, backend, markers: PhantomData })
            }
        }

        impl<K, V, E, W, T, S> Clone for $Weak<K, V, E, W, T, S> {
            fn clone(&self) -> Self {
                Self {
                    cache: self.cache.clone(),
                    backend: self.backend.clone(),
                    markers: PhantomData,
                }
            }
        }

        impl<K, V, E, W, T, S> fmt::Debug for $Weak<K, V, E, W, T, S> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($Weak)).finish_non_exhaustive()
            }
        }
    };
}

pub(crate) mod asynchronous;
pub(crate) mod blocking;
