//! One instance's part in a fleet. The child of a `fork` is an instance of its own.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use cache_core::{ConfigError, Tick};

use super::connector::Connector;
use super::format::{self, Notice};
use super::inbox::{Hearer, News};
use super::link::Link;
use super::outbox::PATIENCE_AT_CLOSE;
use super::threads::Threads;
use super::visit::{self, RedisVisit};
use super::{Portable, RedisTier, naming};
use crate::error::FleetError;
use crate::load::local::LocalCache;
use crate::load::tier::{Boxed, Invalidation, Tier, TierContext, TierRequest, Visit};
use crate::platform::clock::TimeSource;
use crate::runtime::Watched;
use crate::runtime::rejoin::skipped_time;
use crate::sync::fork::PerProcess;

pub(crate) struct Member<K, V> {
    threads: PerProcess<Threads>,
    pub(super) entries: Arc<Entries<K, V>>,
    /// One that is never used, but copied for each process.
    connector: Connector,
    /// For a value whose own lifetime has no end.
    pub(super) ttl: Duration,
}

/// This instance's entries, as the fleet changes them.
pub(super) struct Entries<K, V> {
    pub(super) local: LocalCache<K, V>,
    time: TimeSource,
    /// How long an expired value is a fallback.
    pub(super) stale_if_error: Option<Duration>,
    /// When they were last distrusted.
    last_gap: Watched<Option<Duration>>,
}

impl<K, V> Entries<K, V> {
    /// The time as they count it.
    pub(super) fn now(&self) -> Duration {
        self.time.now().since(Tick::default()) + skipped_time()
    }
}

impl<K: Portable + Hash + Eq, V: Portable> Member<K, V> {
    /// Starts to connect, and does not wait for that.
    pub(crate) fn new(
        settings: &RedisTier,
        context: TierContext<K, V>,
    ) -> Result<Self, ConfigError> {
        let TierContext { local, time, ttl, stale_if_error } = context;
        let connector = Connector::new(settings)?;
        let entries =
            Arc::new(Entries { local, time, stale_if_error, last_gap: Watched::default() });
        let member = Self { threads: PerProcess::default(), entries, connector, ttl };
        match member.threads.get_or_init(|| member.start()).are_running() {
            true => Ok(member),
            false => Err(ConfigError::new("fleet", "could not start its threads")),
        }
    }

    fn start(&self) -> Threads {
        let hearer = Box::new(Arc::clone(&self.entries));
        let (monitor, lifetime) = (&self.entries.local.monitor, self.ttl + self.stale_window());
        Threads::start(self.connector.fresh(), lifetime, Some(hearer), Arc::clone(monitor))
    }

    /// How long Redis keeps a value past its lifetime. Nothing may stay there for ever.
    pub(super) fn stale_window(&self) -> Duration {
        const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
        self.entries.stale_if_error.unwrap_or_default().min(LONGEST)
    }

    pub(super) fn outage_ttl(&self) -> Duration {
        self.connector.settings.outage_ttl
    }

    /// This process's link. The child of a `fork` starts one on first use, and drops the entries that
    /// it inherited, since it has heard no invalidations.
    pub(super) fn link(&self) -> &Arc<Link> {
        let mut forked = false;
        let threads = self.threads.get_or_init(|| {
            forked = true;
            self.start()
        });
        if forked {
            self.entries.local.invalidate_all();
        }
        &threads.link
    }

    fn notice_of(&self, invalidation: Invalidation<'_, K>) -> Notice {
        let monitor = &self.entries.local.monitor;
        let (named, hashed) = match invalidation {
            Invalidation::Tag(tag) => return Notice::Tag(tag.to_owned()),
            Invalidation::All => return Notice::All,
            Invalidation::Key(key) => (
                monitor.catch_panic("serde", || naming::name(key).map(Notice::Key)),
                naming::hashed(|mut hasher| key.hash(&mut hasher)),
            ),
            Invalidation::Query(query) => (
                monitor.catch_panic("serde", || naming::notice_of(&query)),
                naming::hashed(query.hash),
            ),
        };
        named.flatten().unwrap_or(Notice::Hashed(hashed))
    }
}

impl<K: Portable + Hash + Eq, V: Portable> Tier<K, V> for Member<K, V> {
    fn join(&self) {
        self.link();
    }

    fn visit(&self, request: TierRequest) -> Box<dyn Visit<K, V> + '_> {
        Box::new(RedisVisit::new(self, request))
    }

    fn read<'a>(&'a self, keys: Vec<&'a K>) -> Boxed<'a, Vec<Option<(V, Duration)>>> {
        Box::pin(visit::read(self, keys))
    }

    fn announce(&self, invalidation: Invalidation<'_, K>) {
        if let Invalidation::Tag(tag) = invalidation {
            // Redis knows only the rule's tags, and may have an older value of such a key.
            self.entries.local.keys_given(tag, |key| self.announce(Invalidation::Key(key)));
        }
        let notice = self.notice_of(invalidation);
        // The others do so as they hear of it.
        self.entries.glimpse(&notice);
        self.link().announce(notice);
    }

    fn confirmed(&self) -> Boxed<'static, Result<(), FleetError>> {
        self.link().confirmed()
    }

    fn check(&self) -> Boxed<'static, Result<(), FleetError>> {
        Box::pin(Arc::clone(self.link()).check())
    }

    fn close(&self) -> Boxed<'static, Result<(), FleetError>> {
        self.link().close(PATIENCE_AT_CLOSE)
    }

    fn heard_for(&self) -> Duration {
        if !self.link().hears() {
            return Duration::ZERO;
        }
        let last_gap = self.entries.last_gap.with(|last| *last);
        last_gap.map_or(Duration::MAX, |gap| self.entries.now().saturating_sub(gap))
    }
}

impl<K: Portable + Hash + Eq, V: Portable> Hearer for Arc<Entries<K, V>> {
    /// Tells the existence filter of an invalidated key, since its row may have just been created.
    fn glimpse(&self, notice: &Notice) {
        let local = &self.local;
        match notice {
            _ if !local.has_filter() => {}
            Notice::Key(key) => {
                let decoded = local.monitor.catch_panic("serde", || format::decode::<K>(&key.name));
                decoded.flatten().inspect(|key| local.may_exist(key));
            }
            Notice::Hashed(key) => naming::with_query::<K, _>(key, |query| local.may_exist(&query)),
            Notice::Tag(_) | Notice::All => {}
        }
    }

    fn apply(&self, news: &News) {
        let (local, monitor) = (&self.local, &self.local.monitor);
        monitor.catch_panic("drop", || match news {
            News::Notice(Notice::Key(key)) => {
                match monitor.catch_panic("serde", || format::decode(&key.name)).flatten() {
                    Some(key) => local.invalidate(&key),
                    None => local.invalidate_all(),
                }
            }
            News::Notice(Notice::Hashed(key)) => {
                naming::with_query(key, |query| local.invalidate_matches(&query));
            }
            News::Notice(Notice::Tag(tag)) => local.invalidate_tag(tag),
            News::Gap if self.stale_if_error.is_some() => {
                local.expire_now();
                let now = self.now();
                self.last_gap.with(|last| *last = Some(now).max(*last));
            }
            News::Notice(Notice::All) | News::Gap => local.invalidate_all(),
        });
    }
}
