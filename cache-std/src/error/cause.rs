//! Keeps the root cause of a user's error, which need only be printable.
//!
//! `anyhow::Error` and `String` are no [`Error`], so the cache's errors cannot ask for a `source`. A
//! report type such as anyhow's prints its causes in the alternate form. Any other has them only in
//! its `Debug` form, which then stands in as the source. [`Chained`] gives the real one.

#![allow(unsafe_code)]

use std::error::Error;
use std::{fmt, ptr};

/// Prints as the `Debug` form of the error.
#[repr(transparent)]
struct Details<E>(E);

impl<E: fmt::Debug> fmt::Debug for Details<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<E: fmt::Debug> fmt::Display for Details<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

impl<E: fmt::Debug> Error for Details<E> {}

/// The `Debug` form of `error` as a source, if that may name a cause which its text does not.
pub(super) fn details<E>(error: &E) -> Option<&(dyn Error + 'static)>
where
    E: fmt::Debug + fmt::Display + 'static,
{
    // SAFETY: `Details` is a transparent wrapper, so the reference is valid for it as well.
    let details = unsafe { &*ptr::from_ref(error).cast::<Details<E>>() };
    tells_more(&format!("{error:#}"), &format!("{error:?}"), &error.to_string()).then_some(details)
}

fn tells_more(text: &str, debug: &str, short_text: &str) -> bool {
    // A report's `Debug` form is its text again, with a backtrace.
    if debug.lines().next() == short_text.lines().next() || debug == format!("{text:?}") {
        return false;
    }
    let mut quoted = debug.split('"').skip(1).step_by(2).peekable();
    if quoted.peek().is_some() {
        return quoted.any(|message| !text.contains(message));
    }
    // With no message in it, it tells more if it wraps another named type.
    let wraps = debug.split('(').skip(1).any(|inner| inner.starts_with(char::is_uppercase));
    wraps || debug.contains("source: ") || debug.matches('{').count() > 1
}

/// An error of the cache whose source is the user's own error, if it has one.
pub(super) struct Chained<T, E> {
    pub(super) error: T,
    /// The text of the error without its source, and that source.
    pub(super) split: fn(&T) -> Option<(&'static str, &E)>,
}

impl<T: fmt::Debug, E> fmt::Debug for Chained<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T: fmt::Display, E> fmt::Display for Chained<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.split)(&self.error) {
            Some((text, _)) => f.write_str(text),
            None => self.error.fmt(f),
        }
    }
}

impl<T: fmt::Debug + fmt::Display, E: Error + 'static> Error for Chained<T, E> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        (self.split)(&self.error).map(|(_, source)| source as _)
    }
}
