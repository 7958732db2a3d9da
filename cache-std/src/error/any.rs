//! A loader's error with its type erased.

use std::any::{Any, type_name};
use std::error::Error;
use std::iter::successors;
use std::sync::Arc;
use std::{fmt, io};

use super::LoadError;

/// The error of any loader or closure, as [`on_load_error`](crate::Builder::on_load_error) sees it.
///
/// One cache's closures may fail with different types, which need not be printable. So this prints a
/// string, an [`io::Error`], an `anyhow::Error` or a boxed [`Error`] as it is, and any other by the name of
/// its type. The alternate form, which [`LoadError`] uses, adds their causes.
/// [`downcast_ref`](LoadError::downcast_ref) gives the error itself.
pub struct AnyError {
    error: Arc<dyn Any + Send + Sync>,
    type_name: &'static str,
}

impl AnyError {
    /// The error, if it is an `E`.
    pub fn downcast_ref<E: 'static>(&self) -> Option<&E> {
        self.error.downcast_ref()
    }

    fn as_text(&self) -> Option<&str> {
        self.downcast_ref::<String>().map(String::as_str).or_else(|| self.downcast_ref().copied())
    }

    fn as_error(&self) -> Option<&(dyn Error + 'static)> {
        type Shared = dyn Error + Send + Sync;

        let error = (self.downcast_ref::<io::Error>().map(|error| error as &Shared))
            .or_else(|| self.downcast_ref::<Box<Shared>>().map(|error| &**error))
            .or_else(|| self.downcast_ref::<Arc<Shared>>().map(|error| &**error));
        #[cfg(feature = "anyhow")]
        let error = error
            .or_else(|| self.downcast_ref::<anyhow::Error>().map(|error| &**error))
            .or_else(|| self.downcast_ref::<Arc<anyhow::Error>>().map(|error| &***error));
        error.map(|error| error as _)
    }
}

impl fmt::Display for AnyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(error) = self.as_error() {
            write!(f, "{error}")?;
            let first = error.source().filter(|_| f.alternate());
            successors(first, |&cause| cause.source()).try_for_each(|cause| write!(f, ": {cause}"))
        } else if let Some(text) = self.as_text() {
            f.write_str(text)
        } else {
            write!(f, "an error of type `{}`", self.type_name)
        }
    }
}

impl fmt::Debug for AnyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:#}")
    }
}

impl LoadError<AnyError> {
    /// The loader's own error, if it returned an `E`.
    ///
    /// ```
    /// use std::num::ParseIntError;
    ///
    /// let (log, logged) = std::sync::mpsc::channel();
    /// let ports = cache_std::Cache::<u32, u32>::builder()
    ///     .max_entries(100)
    ///     .on_load_error(move |_, error| _ = log.send(error.downcast_ref::<ParseIntError>().cloned()))
    ///     .build()?;
    /// _ = ports.get_or_load(&1, || "eighty".parse());
    /// assert_eq!(logged.recv()?, "eighty".parse::<u32>().err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn downcast_ref<E: 'static>(&self) -> Option<&E> {
        if let Self::Failed(error) = self { error.downcast_ref() } else { None }
    }
}

impl<E: Send + Sync + 'static> LoadError<E> {
    pub(crate) fn erased(&self) -> LoadError<AnyError> {
        match self {
            Self::Failed(error) => {
                LoadError::failed(AnyError { error: error.clone(), type_name: type_name::<E>() })
            }
            Self::Panicked => LoadError::Panicked,
            Self::Cycle => LoadError::Cycle,
            Self::TimedOut => LoadError::TimedOut,
            Self::Overloaded => LoadError::Overloaded,
        }
    }
}
