//! The times that can change while a cache runs.

use portable_atomic::{AtomicU64, Ordering};

use super::{Config, ConfigError};
use crate::time::{Lifetime, Span};

/// One of a cache's times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Timeout {
    ExpireAfterWrite,
    ExpireAfterAccess,
    RefreshAfterWrite,
}

/// Each [`Timeout`] as it is now. It counts only if the cache was built with one, since its entries
/// otherwise have no room for it.
#[derive(Default)]
pub(super) struct Timeouts([AtomicU64; 3]);

impl Timeouts {
    pub(super) fn set(&self, which: Timeout, span: Span) -> Span {
        Span(self.0[which as usize].swap(span.0, Ordering::Relaxed))
    }

    #[inline]
    fn get(&self, which: Timeout) -> Span {
        Span(self.0[which as usize].load(Ordering::Relaxed))
    }
}

/// Refuses a refresh that would come only after expiry. A lifetime of zero turns both off.
pub(super) fn check_order(lifetime: Lifetime) -> Result<(), ConfigError> {
    match lifetime.refresh.zip(lifetime.expire) {
        Some((refresh, expiry)) if refresh >= expiry && expiry > Span(0) => Err(ConfigError::new(
            "refresh_after_write",
            "must be shorter than `expire_after_write`, or entries would expire first",
        )),
        _ => Ok(()),
    }
}

impl<K, V> Config<K, V> {
    /// The lifetime of a value that is written now. The field has the one that the cache was built with.
    pub(crate) fn current_lifetime(&self) -> Lifetime {
        Lifetime {
            expire: self.lifetime.expire.map(|_| self.timeouts.get(Timeout::ExpireAfterWrite)),
            refresh: self.lifetime.refresh.map(|_| self.timeouts.get(Timeout::RefreshAfterWrite)),
        }
    }

    /// How long an entry may now go unread.
    #[inline]
    pub(crate) fn idle(&self) -> Span {
        self.after_access.map_or(Span::FOREVER, |_| self.timeouts.get(Timeout::ExpireAfterAccess))
    }

    /// Whether a lifetime of zero has turned caching off.
    pub(crate) fn is_off(&self) -> bool {
        self.current_lifetime().expire == Some(Span(0))
    }

    /// Changes a time, and returns the old one.
    pub(crate) fn retime(&self, which: Timeout, span: Span) -> Result<Span, ConfigError> {
        let (mut lifetime, mut idle) = (self.current_lifetime(), self.after_access);
        let (setting, place) = match which {
            Timeout::ExpireAfterWrite => ("expire_after_write", &mut lifetime.expire),
            Timeout::ExpireAfterAccess => ("expire_after_access", &mut idle),
            Timeout::RefreshAfterWrite => ("refresh_after_write", &mut lifetime.refresh),
        };
        if place.replace(span).is_none() {
            let problem = "can only be changed in a cache that was built with it, if need be as \
                           `Duration::MAX`";
            return Err(ConfigError::new(setting, problem));
        } else if span == Span(0) && which != Timeout::ExpireAfterWrite {
            return Err(ConfigError::new(setting, "must be longer than zero"));
        }
        check_order(lifetime)?;
        Ok(self.timeouts.set(which, span))
    }
}
