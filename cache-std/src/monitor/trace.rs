//! Spans and events for the `tracing` feature. Without it, nothing.
//!
//! Keys, values and the user's errors are never recorded: they need not be printable, and may be secret.

use super::{Ending, Purpose};
use crate::sync::poll_with;

/// A caller's span and its subscriber, for the work that it gives to another thread or task.
pub(crate) struct CallerSpan {
    #[cfg(feature = "tracing")]
    current: Option<(tracing::Span, tracing::Dispatch)>,
}

impl CallerSpan {
    pub(crate) fn current() -> Self {
        Self {
            #[cfg(feature = "tracing")]
            current: {
                let span = tracing::Span::current();
                span.with_subscriber(|(_, subscriber)| subscriber.clone()).map(|it| (span, it))
            },
        }
    }

    pub(crate) fn in_scope<R>(&self, act: impl FnOnce() -> R) -> R {
        #[cfg(feature = "tracing")]
        if let Some((span, subscriber)) = &self.current {
            return tracing::dispatcher::with_default(subscriber, || span.in_scope(act));
        }
        act()
    }

    pub(crate) fn around<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        poll_with(future, move |future, context| self.in_scope(|| future.poll(context)))
    }
}

pub(super) struct LoadSpan {
    #[cfg(feature = "tracing")]
    span: tracing::Span,
}

#[cfg_attr(not(feature = "tracing"), expect(unused_variables))]
impl LoadSpan {
    #[inline]
    pub(super) fn new(cache: &str, purpose: Purpose, keys: usize) -> Self {
        Self {
            #[cfg(feature = "tracing")]
            span: match purpose {
                Purpose::Miss => tracing::debug_span!(target: "cache_std", "load", cache, keys),
                Purpose::Refresh => {
                    tracing::debug_span!(target: "cache_std", "refresh", cache)
                }
            },
        }
    }

    pub(super) fn in_scope<R>(&self, act: impl FnOnce() -> R) -> R {
        #[cfg(feature = "tracing")]
        let _entered = self.span.enter();
        act()
    }

    #[inline]
    pub(super) fn end(&self, cache: &str, purpose: Purpose, ending: Ending) {
        #[cfg(feature = "tracing")]
        self.span.in_scope(|| match (purpose, ending) {
            (_, Ending::Answered) => tracing::debug!(target: "cache_std", cache, "loaded"),
            (Purpose::Miss, Ending::Failed) => {
                tracing::debug!(target: "cache_std", cache, "the load failed");
            }
            (Purpose::Refresh, Ending::Failed) => {
                tracing::warn!(target: "cache_std", cache, "the refresh failed");
            }
            (_, Ending::Cancelled) => tracing::debug!(target: "cache_std", cache, "cancelled"),
            (_, Ending::Declined) => {}
            (_, Ending::Panicked) => panicked(cache, "loader"),
        });
    }
}

/// Reports a panic that the cache caught in `callback`.
#[cfg_attr(not(feature = "tracing"), expect(unused_variables))]
pub(super) fn panicked(cache: &str, callback: &'static str) {
    #[cfg(feature = "tracing")]
    tracing::error!(target: "cache_std", cache, callback, "a callback panicked");
}

#[cfg(feature = "redis")]
#[cfg_attr(not(feature = "tracing"), expect(unused_variables))]
pub(super) fn disconnected(
    cache: &str,
    connection: &'static str,
    error: &crate::error::FleetError,
) {
    #[cfg(feature = "tracing")]
    tracing::warn!(target: "cache_std", cache, connection, %error, "a connection to Redis is down");
}
