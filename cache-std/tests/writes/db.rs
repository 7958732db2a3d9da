//! A table that a test can watch, hold up and break.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use cache_std::{AsyncLoader, AsyncStore, Loader, Store, WriteError};

use crate::support::receive;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Down;

pub type Change = (u64, Option<u64>);

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    /// Its hook runs after the rows are read.
    Load(Vec<u64>),
    One(Change),
    Batch(Vec<Change>),
}

impl Call {
    pub fn is_load(&self) -> bool {
        matches!(self, Self::Load(_))
    }

    pub fn changes(&self) -> &[Change] {
        match self {
            Self::Load(_) => &[],
            Self::One(change) => std::slice::from_ref(change),
            Self::Batch(changes) => changes,
        }
    }
}

type Hook = Arc<dyn Fn(&Call) -> Result<(), Down> + Send + Sync>;
pub type Loss = (u64, Option<u64>, WriteError<Down>);

#[derive(Default)]
struct State {
    rows: BTreeMap<u64, u64>,
    calls: Vec<Call>,
    losses: Vec<Loss>,
    hook: Option<Hook>,
}

#[derive(Clone, Default)]
pub struct Db(Arc<Mutex<State>>);

/// Holds up one call.
pub struct Gate {
    arrived: Receiver<()>,
    verdict: Sender<Result<(), Down>>,
}

impl Gate {
    pub fn reached(self) -> Self {
        receive(&self.arrived);
        self
    }

    pub fn open(self, verdict: Result<(), Down>) {
        self.verdict.send(verdict).unwrap();
    }
}

impl Db {
    pub fn with_rows(rows: impl IntoIterator<Item = (u64, u64)>) -> Self {
        let db = Self::default();
        db.0.lock().unwrap().rows.extend(rows);
        db
    }

    pub fn rows(&self) -> BTreeMap<u64, u64> {
        self.0.lock().unwrap().rows.clone()
    }

    pub fn row(&self, key: u64) -> Option<u64> {
        self.0.lock().unwrap().rows.get(&key).copied()
    }

    pub fn set(&self, changes: &[Change]) {
        let rows = &mut self.0.lock().unwrap().rows;
        for &(key, value) in changes {
            match value {
                Some(value) => rows.insert(key, value),
                None => rows.remove(&key),
            };
        }
    }

    /// The calls since the last time.
    pub fn calls(&self) -> Vec<Call> {
        take(&mut self.0.lock().unwrap().calls)
    }

    pub fn on_lost(&self) -> impl Fn(u64, Option<u64>, WriteError<Down>) + Send + Sync + use<> {
        let db = self.clone();
        move |key, value, error| db.0.lock().unwrap().losses.push((key, value, error))
    }

    pub fn losses(&self) -> Vec<Loss> {
        self.0.lock().unwrap().losses.clone()
    }

    /// Decides whether each call succeeds.
    pub fn hook(&self, hook: impl Fn(&Call) -> Result<(), Down> + Send + Sync + 'static) {
        let _former = self.0.lock().unwrap().hook.replace(Arc::new(hook));
    }

    pub fn fail_writes(&self) {
        self.hook(|call| if call.is_load() { Ok(()) } else { Err(Down) });
    }

    /// Fails every call that has a key which `is_bad`.
    pub fn refuse(&self, is_bad: impl Fn(u64) -> bool + Send + Sync + 'static) {
        self.hook(
            move |call| {
                if call.changes().iter().any(|row| is_bad(row.0)) { Err(Down) } else { Ok(()) }
            },
        );
    }

    /// Holds up the next call that `matches`.
    pub fn gate(&self, matches: fn(&Call) -> bool) -> Gate {
        let ((arrive, arrived), (verdict, verdicts)) = (channel(), channel());
        let once = Mutex::new(Some((arrive, verdicts)));
        self.hook(move |call| {
            let Some((arrive, verdicts)) = once.lock().unwrap().take_if(|_| matches(call)) else {
                return Ok(());
            };
            _ = arrive.send(());
            receive(&verdicts)
        });
        Gate { arrived, verdict }
    }

    pub fn gate_write(&self) -> Gate {
        self.gate(|call| !call.is_load())
    }

    fn call(&self, call: Call) -> Result<(), Down> {
        let hook = {
            let mut state = self.0.lock().unwrap();
            state.calls.push(call.clone());
            state.hook.clone()
        };
        hook.map_or(Ok(()), |hook| hook(&call))?;
        self.set(call.changes());
        Ok(())
    }

    fn read(&self, keys: &[u64]) -> Result<Vec<(u64, u64)>, Down> {
        let rows = keys.iter().filter_map(|&key| Some((key, self.row(key)?))).collect();
        self.call(Call::Load(keys.to_vec())).map(|()| rows)
    }
}

impl Loader<u64, u64> for Db {
    type Error = Down;

    fn load(&self, key: &u64) -> Result<Option<u64>, Down> {
        Ok(self.read(&[*key])?.pop().map(|(_, value)| value))
    }

    fn load_many(&self, keys: &[u64]) -> Result<Vec<(u64, u64)>, Down> {
        self.read(keys)
    }
}

impl AsyncLoader<u64, u64> for Db {
    type Error = Down;

    async fn load(&self, key: &u64) -> Result<Option<u64>, Down> {
        Loader::load(self, key)
    }

    async fn load_many(&self, keys: &[u64]) -> Result<Vec<(u64, u64)>, Down> {
        self.read(keys)
    }
}

impl Store<u64, u64> for Db {
    type Error = Down;

    fn write(&self, key: &u64, value: &u64) -> Result<(), Down> {
        self.call(Call::One((*key, Some(*value))))
    }

    fn delete(&self, key: &u64) -> Result<(), Down> {
        self.call(Call::One((*key, None)))
    }

    fn write_many(&self, changes: &[Change]) -> Result<(), Down> {
        self.call(Call::Batch(changes.to_vec()))
    }
}

impl AsyncStore<u64, u64> for Db {
    type Error = Down;

    async fn write(&self, key: &u64, value: &u64) -> Result<(), Down> {
        Store::write(self, key, value)
    }

    async fn delete(&self, key: &u64) -> Result<(), Down> {
        Store::delete(self, key)
    }

    async fn write_many(&self, changes: &[Change]) -> Result<(), Down> {
        Store::write_many(self, changes)
    }
}

/// The table as a store with no `write_many` of its own.
pub struct Rows(pub Db);

impl Store<u64, u64> for Rows {
    type Error = Down;

    fn write(&self, key: &u64, value: &u64) -> Result<(), Down> {
        Store::write(&self.0, key, value)
    }

    fn delete(&self, key: &u64) -> Result<(), Down> {
        Store::delete(&self.0, key)
    }
}

impl AsyncStore<u64, u64> for Rows {
    type Error = Down;

    async fn write(&self, key: &u64, value: &u64) -> Result<(), Down> {
        Store::write(&self.0, key, value)
    }

    async fn delete(&self, key: &u64) -> Result<(), Down> {
        Store::delete(&self.0, key)
    }
}

pub fn failed() -> WriteError<Down> {
    WriteError::Failed(Arc::new(Down))
}
