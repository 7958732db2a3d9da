//! Puts one cache through the load, in a process that does nothing else.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::load::{Item, LARGEST_VALUE, Load, MEAN_SIZES, PASSES, Role};
use crate::contender::bytes::{ByteCache, Moka, Ours, QuickCache};
use crate::lab::report::Curve;
use crate::lab::resident::Resident;
use crate::{child, output};

/// The hidden command that the child runs.
pub const PROBE_COMMAND: &str = "fragmentation-probe";

const SAMPLES_PER_PASS: u64 = 8;
const MIB: f64 = (1 << 20) as f64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Entrant {
    Ours,
    QuickCache,
    Moka,
}

/// One run, and the child's arguments.
#[derive(clap::Args)]
pub struct Probe {
    pub entrant: Entrant,
    pub budget: u64,
}

/// The curves count time in passes, so that a slow cache's and a fast one's line up.
#[derive(Default, Deserialize, Serialize)]
pub struct Findings {
    pub peak_over_budget: f64,
    pub failed_inserts: usize,
    pub first_failure: Option<String>,
    pub phases: [Settled; MEAN_SIZES.len()],
    pub growth_mib: Curve,
    pub hit_percent: Curve,
}

/// How a phase ended.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Settled {
    /// The keys and values held, as a share of the budget.
    pub fill_percent: f64,
    /// Of the working set, in the last pass.
    pub hit_percent: f64,
}

impl Probe {
    pub fn run_in_child(&self) -> Result<Findings> {
        child::run(PROBE_COMMAND, &[output::name(&self.entrant), self.budget.to_string()])
    }

    /// Measures in this process.
    pub fn run_here(&self) -> Result<Findings> {
        match self.entrant {
            Entrant::Ours => self.run::<Ours>(),
            Entrant::QuickCache => self.run::<QuickCache>(),
            Entrant::Moka => self.run::<Moka>(),
        }
    }

    fn run<C: ByteCache>(&self) -> Result<Findings> {
        let (load, budget) = (Load { budget: self.budget }, self.budget as f64);
        let mut findings = Findings::default();
        let mut buffer = vec![1; LARGEST_VALUE];
        let before = Resident::now()?.bytes;
        let cache = C::build(self.budget)?;

        findings.growth_mib.push((0.0, 0.0));
        for (phase, settled) in findings.phases.iter_mut().enumerate() {
            let steps = load.working_keys(phase);
            for pass in 0..PASSES {
                let (started, mut hits) = ((phase as u64 * PASSES + pass) as f64, 0);
                for part in 0..SAMPLES_PER_PASS {
                    let share =
                        steps * part / SAMPLES_PER_PASS..steps * (part + 1) / SAMPLES_PER_PASS;
                    for (role, item) in share.flat_map(|step| load.step(phase, pass, step)) {
                        match request(&cache, item, &mut buffer)? {
                            Answer::Hit => hits += u64::from(role == Role::Working),
                            Answer::Inserted => {}
                            Answer::InsertFailed(error) => {
                                findings.failed_inserts += 1;
                                findings.first_failure.get_or_insert_with(|| error.to_string());
                            }
                        }
                    }
                    let time = started + (part + 1) as f64 / SAMPLES_PER_PASS as f64;
                    findings.growth_mib.push((time, (Resident::now()?.bytes - before) / MIB));
                }
                settled.hit_percent = 100.0 * hits as f64 / steps as f64;
                let level = [started, started + 1.0].map(|time| (time, settled.hit_percent));
                findings.hit_percent.extend(level);
            }
            // Asking for every key takes no cache's word for what it holds.
            cache.settle();
            let held = load.items(phase).filter(|item| cache.contains(item.key()));
            settled.fill_percent = 100.0 * held.map(Item::bytes).sum::<u64>() as f64 / budget;
        }
        findings.peak_over_budget = (Resident::now()?.peak_bytes - before) / budget;
        Ok(findings)
    }
}

enum Answer {
    Hit,
    Inserted,
    InsertFailed(anyhow::Error),
}

/// Reads an item, and inserts it on a miss.
fn request(cache: &impl ByteCache, item: Item, buffer: &mut [u8]) -> Result<Answer> {
    let (key, value) = (item.key(), &mut buffer[..item.value_len()]);
    let stamp = key.to_le_bytes();
    let is_right = |found: &[u8]| found.len() == value.len() && found.starts_with(&stamp);
    if let Some(is_right) = cache.read(key, is_right) {
        ensure!(is_right, "the cache gave a wrong value for {item:?}");
        return Ok(Answer::Hit);
    }
    value[..stamp.len()].copy_from_slice(&stamp);
    Ok(cache.insert(key, value).map_or_else(Answer::InsertFailed, |()| Answer::Inserted))
}
