//! One face for every kind of loading cache, with its clock and its origin.

use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use cache_std::{
    AsyncLoadingCache, Builder, Cache, ConfigError, DefaultHashBuilder, Freshness, LoadError,
    LoadingCache, ManualClock, OnThreads, Stats, WarmUp, WarmUpReport, WithLoader,
};
use futures_executor::{ThreadPool, block_on};

use crate::database::Database;
use crate::origin::Down;
use crate::support::{Task, eventually, spawn};

pub const TTL: Duration = Duration::from_secs(100);

pub type Answer<T = u64> = Result<Option<T>, LoadError<Down>>;
pub type Settings<Kind> = Builder<u64, u64, DefaultHashBuilder, WithLoader<u64, Kind>>;

pub fn fresh(value: u64) -> Answer<(u64, Freshness)> {
    Ok(Some((value, Freshness::Fresh)))
}

pub fn stale(value: u64) -> Answer<(u64, Freshness)> {
    Ok(Some((value, Freshness::Stale)))
}

/// A way that a cache calls its loader.
pub trait Flavour {
    type Kind;

    fn attach(builder: Builder<u64, u64>, db: Arc<Database>) -> Settings<Self::Kind>;

    fn build(settings: Settings<Self::Kind>) -> Result<Front, ConfigError>;

    fn try_rig(
        configure: impl FnOnce(Settings<Self::Kind>) -> Settings<Self::Kind>,
    ) -> Result<Rig, ConfigError> {
        let clock = ManualClock::new();
        let db = Arc::new(Database::new(clock.clone()));
        let builder = Cache::builder().max_entries(10_000).clock(clock.clone()).record_stats();
        let builder = builder.hasher(DefaultHashBuilder::with_seed(5));
        let front = Self::build(configure(Self::attach(builder, Arc::clone(&db))))?;
        Ok(Rig { front, db, clock })
    }

    fn rig(configure: impl FnOnce(Settings<Self::Kind>) -> Settings<Self::Kind>) -> Rig {
        Self::try_rig(configure).unwrap()
    }
}

/// On the caller's thread.
pub struct Blocking;
/// On the cache's threads, as a blocking loader is once there is any time-out.
pub struct Offloaded;
/// On an executor.
pub struct OnTasks;

impl Flavour for Blocking {
    type Kind = OnThreads<u64, u64, Down>;

    fn attach(builder: Builder<u64, u64>, db: Arc<Database>) -> Settings<Self::Kind> {
        builder.load_with(db)
    }

    fn build(settings: Settings<Self::Kind>) -> Result<Front, ConfigError> {
        settings.build().map(Front::Blocking)
    }
}

impl Flavour for Offloaded {
    type Kind = OnThreads<u64, u64, Down>;

    fn attach(builder: Builder<u64, u64>, db: Arc<Database>) -> Settings<Self::Kind> {
        builder.load_with(db).load_timeout(Duration::MAX)
    }

    fn build(settings: Settings<Self::Kind>) -> Result<Front, ConfigError> {
        Blocking::build(settings)
    }
}

impl Flavour for OnTasks {
    type Kind = cache_std::OnTasks<u64, u64, Down>;

    fn attach(builder: Builder<u64, u64>, db: Arc<Database>) -> Settings<Self::Kind> {
        let pool = ThreadPool::builder().pool_size(2).create().unwrap();
        builder.async_load_with(move |task| pool.spawn_ok(task), db)
    }

    fn build(settings: Settings<Self::Kind>) -> Result<Front, ConfigError> {
        settings.build().map(Front::Async)
    }
}

#[derive(Clone)]
pub enum Front {
    Blocking(LoadingCache<u64, u64, Down>),
    Async(AsyncLoadingCache<u64, u64, Down>),
}

#[derive(Clone)]
pub struct Rig {
    front: Front,
    pub db: Arc<Database>,
    pub clock: ManualClock,
}

impl Deref for Rig {
    type Target = Cache<u64, u64>;

    fn deref(&self) -> &Cache<u64, u64> {
        match &self.front {
            Front::Blocking(cache) => cache,
            Front::Async(cache) => cache,
        }
    }
}

macro_rules! either {
    ($rig:ident.$($call:tt)*) => {
        match &$rig.front {
            Front::Blocking(cache) => cache.$($call)*,
            Front::Async(cache) => block_on(cache.$($call)*),
        }
    };
}

impl Rig {
    pub fn load(&self, key: u64) -> Answer {
        either!(self.load(&key))
    }

    pub fn load_with_freshness(&self, key: u64) -> Answer<(u64, Freshness)> {
        either!(self.load_with_freshness(&key))
    }

    pub fn load_bypassing(&self, key: u64) -> Answer {
        either!(self.load_bypassing(&key))
    }

    pub fn load_many(&self, keys: &[u64]) -> Result<Vec<Option<u64>>, LoadError<Down>> {
        either!(self.load_many(keys))
    }

    pub fn warm_up(
        &self,
        keys: impl IntoIterator<Item = u64, IntoIter: Send>,
        plan: WarmUp<'_>,
    ) -> Result<WarmUpReport<u64, Down>, ConfigError> {
        either!(self.warm_up(keys, plan))
    }

    pub fn refresh(&self, key: u64) -> bool {
        match &self.front {
            Front::Blocking(cache) => cache.refresh(&key),
            Front::Async(cache) => cache.refresh(&key),
        }
    }

    pub fn counts(&self) -> Stats {
        self.stats().unwrap()
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Task<T> {
        let rig = self.clone();
        spawn(move || call(&rig))
    }

    /// Starts `call`, and returns once it has reached the origin.
    #[track_caller]
    pub fn lead<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Task<T> {
        let (before, task) = (self.db.queries(), self.spawn(call));
        self.db.await_queries(before + 1);
        task
    }

    /// Starts `call`, and returns once it has joined another's load.
    #[track_caller]
    pub fn follow<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Task<T> {
        let (before, task) = (self.counts().coalesced_waits, self.spawn(call));
        eventually(|| self.counts().coalesced_waits > before);
        task
    }

    /// Waits until no load is in flight, and the cache is whole. A recount that overlaps a load's
    /// end can fail, and is made again.
    #[track_caller]
    pub fn settle(&self) {
        eventually(|| catch_unwind(AssertUnwindSafe(|| self.__validate())).ok() == Some(0));
    }
}
