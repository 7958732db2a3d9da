//! A handle that only invalidates.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use cache_core::ConfigError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connector::Connector;
use super::format::Notice;
use super::link::Link;
use super::outbox::PATIENCE_AT_CLOSE;
use super::settings::LONGEST;
use super::threads::Threads;
use super::{RedisTier, naming};
use crate::error::FleetError;
use crate::load::tier::Boxed;
use crate::monitor::Monitor;
use crate::runtime::block_on;
use crate::sync::fork::PerProcess;

/// Redis's answer, for a task to await or a thread to [`wait`](Self::wait) for. The call that it is for
/// goes on without it.
#[must_use = "only this tells whether the fleet was reached"]
pub struct Confirmation(Option<Boxed<'static, Result<(), FleetError>>>);

impl Confirmation {
    /// With no fleet, there is nothing to wait for.
    pub(crate) fn new(answer: Option<Boxed<'static, Result<(), FleetError>>>) -> Self {
        Self(answer)
    }

    /// Blocks until Redis has answered, or is found to be away.
    ///
    /// # Errors
    ///
    /// Why Redis did not confirm it.
    pub fn wait(self) -> Result<(), FleetError> {
        block_on(self)
    }
}

impl Future for Confirmation {
    type Output = Result<(), FleetError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().map_or(Poll::Ready(Ok(())), |answer| answer.as_mut().poll(context))
    }
}

impl fmt::Debug for Confirmation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Confirmation").finish_non_exhaustive()
    }
}

/// Invalidates a fleet's entries from a program that caches none, such as a job that changes the origin.
///
/// It needs only the type of the keys. It has one thread and no subscription, and its clones share them.
/// An invalidation that Redis has not confirmed is sent again when it is back.
///
/// ```
/// use cache_std::{Invalidator, RedisTier};
///
/// let url = std::env::var("PRODUCTS_REDIS").ok(); // with none, it does nothing
/// let products = Invalidator::<u64>::new(url.map(|url| RedisTier::new(url, "products")))?;
/// products.invalidate(&42).wait()?;
/// _ = products.invalidate_tag("category:7");
/// products.close().wait()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Invalidator<K> {
    sender: Option<Arc<Sender>>,
    keys: PhantomData<fn(K)>,
}

struct Sender {
    threads: PerProcess<Threads>,
    connector: Connector,
}

impl Sender {
    fn threads(&self) -> &Threads {
        // It knows no lifetimes. A mark that is trimmed too early only invalidates more.
        let monitor = || Arc::new(Monitor::new("invalidator".into(), None));
        self.threads
            .get_or_init(|| Threads::start(self.connector.fresh(), LONGEST, None, monitor()))
    }
}

impl<K> Invalidator<K> {
    /// Starts to connect to `tier`, and does not wait for that. With `None`, every call succeeds.
    ///
    /// # Errors
    ///
    /// If a setting of `tier` makes no sense.
    pub fn new(tier: impl Into<Option<RedisTier>>) -> Result<Self, ConfigError> {
        let connector = tier.into().as_ref().map(Connector::new).transpose()?;
        let sender =
            connector.map(|connector| Sender { threads: PerProcess::default(), connector });
        if sender.as_ref().is_some_and(|sender| !sender.threads().are_running()) {
            return Err(ConfigError::new("fleet", "could not start its threads"));
        }
        Ok(Self { sender: sender.map(Arc::new), keys: PhantomData })
    }

    fn link(&self) -> Option<&Arc<Link>> {
        Some(&self.sender.as_ref()?.threads().link)
    }

    fn send(&self, notice: Notice) -> Confirmation {
        Confirmation(self.link().map(|link| {
            link.announce(notice);
            link.confirmed()
        }))
    }

    /// Removes `key` from Redis and from every instance.
    pub fn invalidate<Q>(&self, key: &Q) -> Confirmation
    where
        K: Borrow<Q> + Serialize + DeserializeOwned + Hash + Eq,
        Q: ToOwned<Owned: Into<K>> + ?Sized,
    {
        let key: K = key.to_owned().into();
        let hashed = || Notice::Hashed(naming::hashed(|mut hasher| key.hash(&mut hasher)));
        self.send(naming::name(&key).map_or_else(hashed, Notice::Key))
    }

    /// Removes the values with `tag` from Redis and from every instance.
    pub fn invalidate_tag(&self, tag: &str) -> Confirmation {
        self.send(Notice::Tag(tag.to_owned()))
    }

    /// Removes every key of the namespace from Redis and from every instance.
    pub fn invalidate_all(&self) -> Confirmation {
        self.send(Notice::All)
    }

    /// Tests that Redis is there, and would take an invalidation.
    pub fn check_fleet(&self) -> Confirmation {
        Confirmation(self.link().map(|link| Box::pin(Arc::clone(link).check()) as _))
    }

    /// Confirms every invalidation so far. A Redis that is away gets two seconds to come back.
    pub fn close(&self) -> Confirmation {
        Confirmation(self.link().map(|link| link.close(PATIENCE_AT_CLOSE)))
    }
}

impl<K> Clone for Invalidator<K> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), keys: PhantomData }
    }
}

impl<K> fmt::Debug for Invalidator<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tier = self.sender.as_ref().map(|sender| &sender.connector.settings);
        f.debug_tuple("Invalidator").field(&tier).finish()
    }
}
