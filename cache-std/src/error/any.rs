//! A loader's error with its type erased.

use std::any::{Any, type_name};
use std::error::Error;
use std::sync::Arc;
use std::{fmt, io};

use super::LoadError;

/// The error of any loader or closure, as [`on_load_error`](crate::Builder::on_load_error) sees it.
///
/// One cache's closures may fail with different types, which need not be printable. So this prints a
/// string, an [`io::Error`] or a boxed [`Error`] as it is, and any other by the name of its type.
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

    fn as_text<E: fmt::Display + 'static>(&self) -> Option<&dyn fmt::Display> {
        self.downcast_ref::<E>().map(|error| error as _)
    }
}

impl fmt::Display for AnyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = (self.as_text::<String>())
            .or_else(|| self.as_text::<&'static str>())
            .or_else(|| self.as_text::<io::Error>())
            .or_else(|| self.as_text::<Box<dyn Error + Send + Sync>>())
            .or_else(|| self.as_text::<Arc<dyn Error + Send + Sync>>());
        match text {
            Some(text) => text.fmt(f),
            None => write!(f, "an error of type `{}`", self.type_name),
        }
    }
}

impl fmt::Debug for AnyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl LoadError<AnyError> {
    /// The loader's own error, if it returned an `E`.
    ///
    /// ```
    /// use std::num::ParseIntError;
    ///
    /// let (log, logged) = std::sync::mpsc::channel();
    /// let ports = cache_std::Cache::<u8, u16>::builder()
    ///     .max_entries(100)
    ///     .on_load_error(move |_, error| _ = log.send(error.downcast_ref::<ParseIntError>().cloned()))
    ///     .build()?;
    /// _ = ports.get_or_load(&1, || "eighty".parse());
    /// assert_eq!(logged.recv()?, "eighty".parse::<u16>().err());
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
