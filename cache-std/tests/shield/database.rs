//! An origin that a test can hold up key by key, take down and bring back, and that counts its
//! connections.

use std::collections::BTreeSet;
use std::time::Duration;

use cache_std::{AsyncLoader, Loader, ManualClock};
use futures_executor::block_on;
use tokio::sync::watch;

use crate::origin::Down;
use crate::support::{eventually, explode};

/// A key that fails any query that asks for it.
pub const FAILING: u64 = MISSING - 1;
/// Keys from this one up do not exist.
pub const MISSING: u64 = 1_000_000;
/// What each [`Database::change`] adds to every value. At first a value is its key.
pub const CHANGE: u64 = 1_000;

#[derive(Clone, Copy, Default)]
pub enum Health {
    #[default]
    Up,
    Down,
    Empty,
    Panicking,
}

#[derive(Default)]
struct State {
    health: Health,
    offset: u64,
    latency: Duration,
    held: BTreeSet<u64>,
    queries: Vec<Vec<u64>>,
    connections: usize,
    peak: usize,
}

pub struct Database {
    clock: ManualClock,
    state: watch::Sender<State>,
}

/// Counts a query until it ends or is cancelled.
struct Connection<'d>(&'d Database);

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.0.state.send_modify(|state| state.connections -= 1);
    }
}

impl Database {
    pub fn new(clock: ManualClock) -> Self {
        Self { clock, state: watch::Sender::default() }
    }

    pub fn set(&self, health: Health) {
        self.state.send_modify(|state| state.health = health);
    }

    pub fn change(&self) {
        self.state.send_modify(|state| state.offset += CHANGE);
    }

    /// Each query moves the clock by `latency`.
    pub fn take(&self, latency: Duration) {
        self.state.send_modify(|state| state.latency = latency);
    }

    /// A query for any of `keys` reads its answer, and then waits for their release.
    pub fn hold(&self, keys: impl IntoIterator<Item = u64>) {
        self.state.send_modify(|state| state.held.extend(keys));
    }

    pub fn release_key(&self, key: u64) {
        self.state.send_modify(|state| _ = state.held.remove(&key));
    }

    pub fn release(&self) {
        self.state.send_modify(|state| state.held.clear());
    }

    /// The keys of each query, in the order that they began.
    pub fn log(&self) -> Vec<Vec<u64>> {
        self.state.borrow().queries.clone()
    }

    pub fn queries(&self) -> usize {
        self.state.borrow().queries.len()
    }

    #[track_caller]
    pub fn await_queries(&self, count: usize) {
        eventually(|| self.queries() >= count);
    }

    pub fn connections(&self) -> usize {
        self.state.borrow().connections
    }

    /// The most queries at one time.
    pub fn peak(&self) -> usize {
        self.state.borrow().peak
    }

    async fn query(&self, keys: &[u64]) -> Result<Vec<(u64, u64)>, Down> {
        let (mut health, mut offset) = Default::default();
        self.state.send_modify(|state| {
            (health, offset) = (state.health, state.offset);
            self.clock.advance(state.latency);
            state.queries.push(keys.to_vec());
            state.connections += 1;
            state.peak = state.peak.max(state.connections);
        });
        let _connection = Connection(self);
        let released = |state: &State| !keys.iter().any(|key| state.held.contains(key));
        drop(self.state.subscribe().wait_for(released).await);
        match health {
            Health::Up if !keys.contains(&FAILING) => {
                let known = keys.iter().filter(|&&key| key < MISSING);
                Ok(known.map(|&key| (key, key + offset)).collect())
            }
            Health::Up | Health::Down => Err(Down),
            Health::Empty => Ok(Vec::new()),
            Health::Panicking => explode(),
        }
    }

    pub async fn find(&self, key: u64) -> Result<Option<u64>, Down> {
        Ok(self.query(&[key]).await?.pop().map(|(_, value)| value))
    }
}

impl AsyncLoader<u64, u64> for Database {
    type Error = Down;

    async fn load(&self, &key: &u64) -> Result<Option<u64>, Down> {
        self.find(key).await
    }

    async fn load_many(&self, keys: &[u64]) -> Result<Vec<(u64, u64)>, Down> {
        self.query(keys).await
    }
}

impl Loader<u64, u64> for Database {
    type Error = Down;

    fn load(&self, &key: &u64) -> Result<Option<u64>, Down> {
        block_on(self.find(key))
    }

    fn load_many(&self, keys: &[u64]) -> Result<Vec<(u64, u64)>, Down> {
        block_on(self.query(keys))
    }
}
