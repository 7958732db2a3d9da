//! Caches with a loader of their own: one for threads and one for tasks.

/// What both have alike: they are a `cache` and an `Arc` of their module's `Origin`.
macro_rules! loading_handle {
    ($Handle:ident, $Weak:ident) => {
        impl<K, V, E, S> Deref for $Handle<K, V, E, S> {
            type Target = Cache<K, V, S>;

            #[inline]
            fn deref(&self) -> &Cache<K, V, S> {
                &self.cache
            }
        }

        impl<K, V, E, S> Clone for $Handle<K, V, E, S> {
            fn clone(&self) -> Self {
                Self { cache: self.cache.clone(), origin: Arc::clone(&self.origin) }
            }
        }

        impl<K, V, E, S> fmt::Debug for $Handle<K, V, E, S> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($Handle)).field(&self.cache).finish()
            }
        }

        impl<K, V, E, S> UnwindSafe for $Handle<K, V, E, S> {}
        impl<K, V, E, S> RefUnwindSafe for $Handle<K, V, E, S> {}

        #[doc = concat!("A handle that does not keep its [`", stringify!($Handle), "`] alive.")]
        /// See [`WeakCache`].
        pub struct $Weak<K, V, E, S = DefaultHashBuilder> {
            cache: WeakCache<K, V, S>,
            origin: Weak<Origin<K, V, E>>,
        }

        impl<K, V, E, S> $Weak<K, V, E, S> {
            /// The cache, unless its last handle has been dropped.
            pub fn upgrade(&self) -> Option<$Handle<K, V, E, S>> {
                Some($Handle { cache: self.cache.upgrade()?, origin: self.origin.upgrade()? })
            }
        }

        impl<K, V, E, S> Clone for $Weak<K, V, E, S> {
            fn clone(&self) -> Self {
                Self { cache: self.cache.clone(), origin: self.origin.clone() }
            }
        }

        impl<K, V, E, S> fmt::Debug for $Weak<K, V, E, S> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($Weak)).finish_non_exhaustive()
            }
        }
    };
}

pub(crate) mod async_loader;
pub(crate) mod asynchronous;
pub(crate) mod blocking;
pub(crate) mod loader;
pub(crate) mod pool;
pub(crate) mod spawner;
