//! Why a load gave no value.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

/// Why a load gave no value. Nothing is stored, so unless the cache has a `backoff`, the next call
/// loads again.
///
/// It is an [`Error`] for any `E` that can be printed, so `anyhow::Error` and `String` both fit.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadError<E> {
    /// The loader returned this error, which all who waited for it share.
    Failed(Arc<E>),
    /// The loader panicked.
    Panicked,
    /// The load would have waited for itself: a loader asked for its own key, or for one whose
    /// loader is waiting for it. A wait in a thread or task that a loader spawned is not seen.
    Cycle,
    /// The caller's `wait_timeout` ran out, or the load's `load_timeout`.
    TimedOut,
    /// The queue behind `max_concurrent_loads` was full.
    Overloaded,
}

impl<E> LoadError<E> {
    pub(crate) fn failed(error: E) -> Self {
        Self::Failed(Arc::new(error))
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
            Self::Failed(error) => {
                f.write_str("the loader failed: ")?;
                error.fmt(f)
            }
            Self::Panicked => f.write_str("the loader panicked"),
            Self::Cycle => f.write_str("the load would wait for itself, in a cycle of loaders"),
            Self::TimedOut => f.write_str("the load, or the wait for it, timed out"),
            Self::Overloaded => f.write_str("too many loads are waiting to start"),
        }
    }
}

impl<E: fmt::Debug + fmt::Display> Error for LoadError<E> {}
