//! Why a setting was refused, a load gave no value, a write failed, or a fleet was not reached.

mod any;
mod cause;

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cache_core::ConfigError;

pub use self::any::AnyError;
use self::cause::{Chained, details};

/// Refuses a `size` of zero for `setting`.
pub(crate) fn at_least_one(setting: &'static str, size: usize) -> Result<(), ConfigError> {
    if size == 0 { Err(ConfigError::new(setting, "must be at least one")) } else { Ok(()) }
}

/// Refuses a `time` of zero for `setting`.
pub(crate) fn not_zero(setting: &'static str, time: Option<Duration>) -> Result<(), ConfigError> {
    let is_zero = time == Some(Duration::ZERO);
    if is_zero { Err(ConfigError::new(setting, "must be longer than zero")) } else { Ok(()) }
}

/// Why a load gave no value. Nothing is stored, so unless the cache has a `backoff`, the next call
/// loads again.
///
/// It is an [`Error`] for any `E` that can be printed, so `anyhow::Error` and `String` both fit. A
/// report of it with its sources keeps the root cause, as text. For the loader's error itself as the
/// source, see [`chained`](Self::chained).
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadError<E> {
    /// The loader returned this error, which all who waited for it share.
    Failed(Arc<E>),
    /// The loader panicked.
    Panicked,
    /// The load would have waited for itself: a loader asked for its own key, or for one whose
    /// loader is waiting for it, or two load limits are full of loads that wait for each other. A wait
    /// in a thread or task that a loader spawned is not seen.
    Cycle,
    /// The caller's `wait_timeout` ran out, or the load's `load_timeout`.
    TimedOut,
    /// The queue behind `max_concurrent_loads` was full, or hung loads hold every place.
    Overloaded,
}

impl<E> LoadError<E> {
    pub(crate) fn failed(error: E) -> Self {
        Self::Failed(Arc::new(error))
    }

    /// The loader's own error, if nobody shares it.
    ///
    /// ```
    /// let cache: cache_std::Cache<u32, u32> = cache_std::Cache::new(100);
    /// let error = cache.get_or_load(&1, || Err("down")).unwrap_err();
    /// assert_eq!(error.into_inner(), Ok("down"));
    /// ```
    ///
    /// # Errors
    ///
    /// This error again, if it is of another kind, or another caller or a
    /// [`backoff`](crate::Builder::backoff) has it too.
    pub fn into_inner(self) -> Result<E, Self> {
        match self {
            Self::Failed(error) => Arc::try_unwrap(error).map_err(Self::Failed),
            other => Err(other),
        }
    }

    /// The same error, with the loader's own as its [`source`](Error::source).
    ///
    /// ```
    /// use std::error::Error;
    /// use std::num::ParseIntError;
    ///
    /// let cache: cache_std::Cache<u32, u32> = cache_std::Cache::new(100);
    /// let error = cache.get_or_load(&1, || "x".parse()).unwrap_err().chained();
    /// assert!(error.source().unwrap().is::<ParseIntError>());
    /// ```
    pub fn chained(self) -> impl Error + Send + Sync + 'static
    where
        E: Error + Send + Sync + 'static,
    {
        Chained::<_, E> {
            error: self,
            split: |error| match error {
                Self::Failed(source) => Some(("the loader failed", source)),
                _ => None,
            },
        }
    }
}

impl<E> Clone for LoadError<E> {
    fn clone(&self) -> Self {
        match self {
            Self::Failed(error) => Self::Failed(Arc::clone(error)),
            Self::Panicked => Self::Panicked,
            Self::Cycle => Self::Cycle,
            Self::TimedOut => Self::TimedOut,
            Self::Overloaded => Self::Overloaded,
        }
    }
}

impl<E: fmt::Display> fmt::Display for LoadError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => write!(f, "the loader failed: {error:#}"),
            Self::Panicked => f.write_str("the loader panicked"),
            Self::Cycle => f.write_str("the load would wait for itself, in a cycle of loaders"),
            Self::TimedOut => f.write_str("the load, or the wait for it, timed out"),
            Self::Overloaded => f.write_str("too many loads are waiting to start"),
        }
    }
}

impl<E: fmt::Debug + fmt::Display + 'static> Error for LoadError<E> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        if let Self::Failed(error) = self { details::<E>(error) } else { None }
    }
}

/// Why a write, a delete or a flush did not succeed. Like [`LoadError`], it is an [`Error`] for any
/// `E` that can be printed.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WriteError<E> {
    /// The store returned this error.
    Failed(Arc<E>),
    /// The store panicked.
    Panicked,
    /// The executor dropped the write's task, or a dropped cache ran out of time. The store may have
    /// made the change or not.
    Abandoned,
    /// The call would have waited for itself, and did nothing. A store or a listener wrote the key
    /// that it was called for, or a store waited for its own queue.
    Cycle,
    /// The queue had no room within `write_queue_timeout`, and the write was not queued. The store may still
    /// have made the change: a waiting write can be sent to test a store that seems to be down.
    Full,
    /// The cache is closed, and the write was not queued. If it had waited for room, the store may have made
    /// the change, as with [`Full`](Self::Full).
    Closed,
    /// From a flush: writes were given up, and handed to the cache's `on_lost`.
    #[non_exhaustive]
    Lost {
        /// How many, since the last flush.
        writes: u64,
        /// Why the last of them was.
        last: Box<Self>,
    },
    /// From `close`: the store has every change, but the other instances could not be told of them
    /// all, and may serve old values.
    #[cfg(feature = "redis")]
    Unannounced(FleetError),
}

impl<E> WriteError<E> {
    /// The store's own error, if nobody shares it.
    ///
    /// # Errors
    ///
    /// This error again, if it is of another kind, or is that of other writes too.
    pub fn into_inner(self) -> Result<E, Self> {
        match self {
            Self::Failed(error) => Arc::try_unwrap(error).map_err(Self::Failed),
            other => Err(other),
        }
    }

    /// The same error, with the store's own as its [`source`](Error::source).
    pub fn chained(self) -> impl Error + Send + Sync + 'static
    where
        E: Error + Send + Sync + 'static,
    {
        Chained::<_, E> {
            error: self,
            split: |error| match error {
                Self::Failed(source) => Some(("the store failed", source)),
                lost => Some(("writes were given up because the store failed", lost.of_store()?)),
            },
        }
    }

    fn of_store(&self) -> Option<&E> {
        match self {
            Self::Failed(error) => Some(error),
            Self::Lost { last, .. } => last.of_store(),
            _ => None,
        }
    }
}

impl<E> Clone for WriteError<E> {
    fn clone(&self) -> Self {
        match self {
            Self::Failed(error) => Self::Failed(Arc::clone(error)),
            Self::Panicked => Self::Panicked,
            Self::Abandoned => Self::Abandoned,
            Self::Cycle => Self::Cycle,
            Self::Full => Self::Full,
            Self::Closed => Self::Closed,
            Self::Lost { writes, last } => Self::Lost { writes: *writes, last: last.clone() },
            #[cfg(feature = "redis")]
            Self::Unannounced(error) => Self::Unannounced(error.clone()),
        }
    }
}

impl<E: fmt::Display> fmt::Display for WriteError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => write!(f, "the store failed: {error:#}"),
            Self::Panicked => f.write_str("the store panicked"),
            Self::Abandoned => f.write_str("the write was abandoned before the store confirmed it"),
            Self::Cycle => f.write_str("the write or flush would wait for itself"),
            Self::Full => f.write_str("the queue of pending writes is full"),
            Self::Closed => f.write_str("the cache is closed to writes"),
            Self::Lost { writes, last } => {
                write!(f, "{writes} of the writes were given up, the last because ")?;
                last.fmt(f)
            }
            #[cfg(feature = "redis")]
            Self::Unannounced(error) => {
                write!(f, "the changes are stored, but the fleet was not told: {error}")
            }
        }
    }
}

impl<E: fmt::Debug + fmt::Display + 'static> Error for WriteError<E> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        details(self.of_store()?)
    }
}

/// Why a call did not reach the other instances. Its text names the cause, and never a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FleetError(Arc<str>);

#[cfg(feature = "redis")]
impl FleetError {
    pub(crate) fn new(text: impl Into<Arc<str>>) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for FleetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for FleetError {}
