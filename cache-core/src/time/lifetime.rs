//! The times of one entry.

use core::time::Duration;

use crate::time::Span;

/// When one value expires and is refreshed, in place of the cache's `expire_after_write` and
/// `refresh_after_write`. A time that is not given follows the cache, and [`Duration::MAX`] means
/// never. A plain `Duration` converts to a time to expiry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Lifetime {
    pub(crate) expire: Option<Span>,
    pub(crate) refresh: Option<Span>,
}

impl Lifetime {
    /// Follows the cache in everything.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Expires the value this long from now. With zero, it is not stored at all.
    pub fn expire_after(self, lifetime: Duration) -> Self {
        Self { expire: Some(lifetime.into()), ..self }
    }

    /// Makes the value due for a reload this long from now. Only a loading call acts on that.
    pub fn refresh_after(self, age: Duration) -> Self {
        Self { refresh: Some(age.into()), ..self }
    }

    #[inline]
    pub(crate) fn or(self, fallback: Self) -> Self {
        Self { expire: self.expire.or(fallback.expire), refresh: self.refresh.or(fallback.refresh) }
    }

    #[inline]
    pub(crate) fn is_set(self) -> bool {
        self.expire.is_some() || self.refresh.is_some()
    }
}

impl From<Duration> for Lifetime {
    fn from(lifetime: Duration) -> Self {
        Self::new().expire_after(lifetime)
    }
}
