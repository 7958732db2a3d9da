//! A load reads a row, a writer changes the row and invalidates it, and the load then tries to
//! store what it read.
//!
//! Each key has a reader and a writer. In every round the reader's load reads the row and then lets
//! the writer go. When both are done, the reader asks again, and must get the new row.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use cache_std::Cache;

use super::run_all;
use crate::lab::callers::{Latencies, side_by_side};
use crate::lab::calls::Calls;
use crate::lab::origin::{CONNECTIONS, Down, Origin};
use crate::lab::report::{Check, Report};
use crate::lab::trial::Trial;

const ROUNDS: usize = 10_000;
const KEYS: usize = 16;
/// Two queries a round would take 400 s at the usual query time.
const QUERY_TIME: Duration = Duration::from_micros(500);

#[derive(Clone, Copy)]
enum Reader {
    GetThenInsert,
    Moka,
    Load,
}

#[derive(Clone, Copy)]
enum By {
    Key,
    Tag,
}

/// When the write and its invalidation land.
#[derive(Clone, Copy)]
enum Race {
    /// Both end before the load does.
    DuringLoad,
    /// They start as the load ends, and race its store.
    AgainstStore,
}

struct Database {
    origin: Origin,
    rows: [Row; KEYS],
}

struct Row {
    version: AtomicU64,
    /// Set for the next load of this row.
    race: Mutex<Option<Race>>,
    /// The reader and the writer meet here before each write, and again after its invalidation.
    meeting: Barrier,
}

#[derive(Default)]
struct Figures {
    /// Rounds in which a load raced the write.
    raced: usize,
    /// The end of each round after which the cache gave the old row.
    stale: Vec<Duration>,
}

const VARIANTS: [(&str, Reader, By); 5] = [
    ("by key, off: get, then insert", Reader::GetThenInsert, By::Key),
    ("by key, moka: try_get_with", Reader::Moka, By::Key),
    ("by key, load", Reader::Load, By::Key),
    ("by tag, off: get, then insert", Reader::GetThenInsert, By::Tag),
    ("by tag, load", Reader::Load, By::Tag),
];

pub fn run(calls: Calls) -> Result<Report> {
    let trials = run_all(VARIANTS, |(_, reader, by)| trial(calls, reader, by))?;
    let (mut runs, mut checks) = (Vec::new(), Vec::new());
    for ((name, reader, _), (trial, figures)) in VARIANTS.into_iter().zip(trials) {
        let run = trial.summary(name).count("stale_rounds", figures.stale.len());
        runs.push(run.curve("stale_rounds_so_far", trial.running_total(&figures.stale)));
        checks.extend(judge(name, reader, figures.raced, figures.stale.len()));
    }
    let setup = format!(
        "In each of {ROUNDS} rounds over {KEYS} keys, a load reads a row, and a writer then \
         changes and invalidates it:\nbefore the load ends in half of them, and racing its store in the \
         others.\nThe origin has {CONNECTIONS} connections. Queries are shortened to \
         {QUERY_TIME:?}, so that the rounds end in seconds."
    );
    Ok(Report { setup, x_axis: "seconds", runs, checks })
}

fn trial(calls: Calls, reader: Reader, by: By) -> Result<(Trial, Figures)> {
    let rows = [(); KEYS].map(|()| Row {
        version: AtomicU64::new(0),
        race: Mutex::new(None),
        meeting: Barrier::new(2),
    });
    let database = Arc::new(Database { origin: Origin::new(QUERY_TIME), rows });
    let tag = |key: usize| format!("row:{key}");
    let builder = Cache::<usize, u64>::builder().max_entries(1_000);
    let builder = match by {
        By::Key => builder,
        By::Tag => builder.tags(move |key, _| [tag(*key)]),
    };
    let source = Arc::clone(&database);
    let cache = calls.build(builder, move |key| source.read(*key).map(Some))?;
    let moka = moka::sync::Cache::new(1_000);

    let read = |key| match reader {
        Reader::GetThenInsert => cache
            .get(&key)
            .or_else(|| database.read(key).ok().inspect(|version| _ = cache.insert(key, *version))),
        Reader::Moka => moka.try_get_with(key, || database.read(key)).ok(),
        Reader::Load => cache.load(&key).ok().flatten(),
    };
    let invalidate = |key| match (reader, by) {
        (Reader::Moka, _) => moka.invalidate(&key),
        (_, By::Key) => _ = cache.invalidate(&key),
        (_, By::Tag) => _ = cache.invalidate_tag(&tag(key)),
    };
    let lanes = side_by_side(database.rows.iter().enumerate(), |(key, row)| {
        row.play(&database.origin, || read(key), || invalidate(key))
    });

    let (latencies, figures): (Vec<_>, Vec<Figures>) = lanes.into_iter().unzip();
    let figures = Figures {
        raced: figures.iter().map(|lane| lane.raced).sum(),
        stale: figures.into_iter().flat_map(|lane| lane.stale).collect(),
    };
    Ok((Trial::new(&database.origin, latencies.into_iter().collect()), figures))
}

impl Database {
    fn read(&self, key: usize) -> Result<u64, Down> {
        let row = &self.rows[key];
        self.origin.query(key as u64)?;
        let version = row.version.load(SeqCst);
        match row.swap_race(None) {
            Some(Race::DuringLoad) => row.meet(2),
            Some(Race::AgainstStore) => row.meet(1),
            None => {}
        }
        Ok(version)
    }
}

impl Row {
    /// Plays this row's share of the rounds.
    fn play(
        &self,
        origin: &Origin,
        read: impl Fn() -> Option<u64>,
        invalidate: impl Fn() + Sync,
    ) -> (Latencies, Figures) {
        let (mut latencies, mut figures) = (Latencies::default(), Figures::default());
        let races = [Race::DuringLoad, Race::AgainstStore].into_iter().cycle().take(ROUNDS / KEYS);
        thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..ROUNDS / KEYS {
                    self.meet(1);
                    self.version.fetch_add(1, SeqCst);
                    invalidate();
                    self.meet(1);
                }
            });
            for race in races {
                invalidate();
                self.swap_race(Some(race));
                latencies.time(&read);
                let raced = self.swap_race(None).is_none();
                // Make the meetings that the load did not.
                match race {
                    _ if !raced => self.meet(2),
                    Race::AgainstStore => self.meet(1),
                    Race::DuringLoad => {}
                }
                figures.raced += usize::from(raced);
                if latencies.time(&read) != Some(self.version.load(SeqCst)) {
                    figures.stale.push(origin.now());
                }
            }
        });
        (latencies, figures)
    }

    fn swap_race(&self, race: Option<Race>) -> Option<Race> {
        std::mem::replace(&mut self.race.lock().expect("nothing panics under this lock"), race)
    }

    fn meet(&self, times: usize) {
        for _ in 0..times {
            self.meeting.wait();
        }
    }
}

fn judge(name: &str, reader: Reader, raced: usize, stale: usize) -> Option<Check> {
    let (claim, met) = match reader {
        Reader::GetThenInsert => ("stale values remain", stale > 0),
        Reader::Moka => return None,
        Reader::Load => ("no stale value remains", stale == 0 && raced == ROUNDS),
    };
    Some(Check::new(format!("{name}: {claim}"), met, format!("{stale} in {raced} races")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_stale_value_or_a_round_without_a_race_is_a_failure() {
        let met = |reader, raced, stale| judge("", reader, raced, stale).unwrap().met;
        assert!(met(Reader::Load, ROUNDS, 0));
        assert!(!met(Reader::Load, ROUNDS, 1));
        assert!(!met(Reader::Load, ROUNDS - 1, 0));
        assert!(!met(Reader::GetThenInsert, ROUNDS, 0));
    }
}
