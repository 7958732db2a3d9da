//! Resident memory an entry, in a full cache after churn.
//!
//! Each figure comes from a child process, whose heap holds no free pages from an earlier cache.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::entrant::{Entrant, Trial};
use super::keys::scramble;
use crate::contender::Contender;
use crate::contender::configured::TTL;
use crate::{child, output};

/// The hidden command that the child runs.
pub const PROBE_COMMAND: &str = "memory-probe";

/// Enough churn that ghost entries, tombstones and retired memory show.
const INSERTS_PER_ENTRY: u64 = 3;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Expiry {
    None,
    Ttl,
}

#[derive(Serialize)]
pub struct Row {
    pub expiry: Expiry,
    pub capacity: u32,
    pub inserts: u64,
    pub caches: BTreeMap<Entrant, Footprint>,
}

#[derive(Deserialize, Serialize)]
pub struct Footprint {
    /// Over the entries really held, so that a cache gains nothing by staying under its capacity.
    pub bytes_per_entry: f64,
    pub resident_growth_bytes: usize,
    pub entries: u64,
}

pub fn measure(expiry: Expiry, capacity: u32, entrants: &BTreeSet<Entrant>) -> Result<Row> {
    let mut caches = BTreeMap::new();
    for &entrant in entrants {
        if entrant.is_bounded() && (expiry == Expiry::None || entrant.has_expiry()) {
            let probe = Probe { entrant, expiry, capacity };
            let footprint = probe.run_in_child().with_context(|| {
                format!("cannot measure the memory of {}", output::name(&entrant))
            })?;
            caches.insert(entrant, footprint);
        }
    }
    Ok(Row { expiry, capacity, inserts: INSERTS_PER_ENTRY * u64::from(capacity), caches })
}

/// One measurement, and the child's arguments.
#[derive(clap::Args)]
pub struct Probe {
    entrant: Entrant,
    expiry: Expiry,
    capacity: u32,
}

impl Probe {
    /// Measures in this process.
    pub fn run_here(&self) -> Result<Footprint> {
        self.entrant.enter(self)
    }

    fn run_in_child(&self) -> Result<Footprint> {
        let Self { entrant, expiry, capacity } = self;
        child::run(
            PROBE_COMMAND,
            &[output::name(entrant), output::name(expiry), capacity.to_string()],
        )
    }
}

impl Trial for Probe {
    type Outcome = Result<Footprint>;

    fn run<C: Contender>(&self) -> Result<Footprint> {
        let capacity = u64::from(self.capacity);
        let before = resident_bytes()?;
        let cache = C::build(capacity, (self.expiry == Expiry::Ttl).then_some(TTL));
        let keys = || (0..INSERTS_PER_ENTRY * capacity).map(scramble);
        for key in keys() {
            cache.insert(key, key);
        }
        cache.settle();
        let resident_growth_bytes = resident_bytes()?.saturating_sub(before);
        let found = || keys().filter(|&key| cache.get(key).is_some()).count() as u64;
        let entries = cache.entries().unwrap_or_else(found);
        ensure!(entries > 0, "the cache kept nothing");
        Ok(Footprint {
            bytes_per_entry: resident_growth_bytes as f64 / entries as f64,
            resident_growth_bytes,
            entries,
        })
    }
}

pub fn resident_bytes() -> Result<usize> {
    let stats = memory_stats::memory_stats();
    Ok(stats.context("this system does not report resident memory")?.physical_mem)
}
