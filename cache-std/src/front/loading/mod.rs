//! Caches with a loader of their own: one for threads and one for tasks.

/// What both have alike: they are a `cache` and a shared `driver`.
macro_rules! loading_handle {
    ($Handle:ident, $Weak:ident) => {
        impl<K, V, E, W, T, S> $Handle<K, V, E, W, T, S> {
            pub(crate) fn new(cache: Cache<K, V, S>, driver: Driver<K, V, E>) -> Self {
                Self { cache, driver: Arc::new(driver), marks: PhantomData }
            }

            /// A handle that does not keep the cache alive, for its own listener and loader to hold.
            pub fn downgrade(&self) -> $Weak<K, V, E, W, T, S> {
                let driver = Arc::downgrade(&self.driver);
                $Weak { cache: self.cache.downgrade(), driver, marks: PhantomData }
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
                let driver = Arc::clone(&self.driver);
                Self { cache: self.cache.clone(), driver, marks: PhantomData }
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
            driver: Weak<Driver<K, V, E>>,
            marks: PhantomData<fn() -> (W, T)>,
        }

        impl<K, V, E, W, T, S> $Weak<K, V, E, W, T, S> {
            /// The cache, unless its last handle has been dropped.
            pub fn upgrade(&self) -> Option<$Handle<K, V, E, W, T, S>> {
                let (cache, driver) = (self.cache.upgrade()?, self.driver.upgrade()?);
                Some($Handle { cache, driver, marks: PhantomData })
            }
        }

        impl<K, V, E, W, T, S> Clone for $Weak<K, V, E, W, T, S> {
            fn clone(&self) -> Self {
                Self { cache: self.cache.clone(), driver: self.driver.clone(), marks: PhantomData }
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
