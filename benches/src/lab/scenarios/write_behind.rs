//! Many writes to a few keys, against a real SQLite table that fails now and then.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use cache_std::{Cache, LoadingCache, RemovalCause, Store};
use rusqlite::{Connection, OptionalExtension};

use super::run_all;
use crate::lab::callers::side_by_side;
use crate::lab::report::{Check, Curve, Report, Run};
use crate::lab::trial::STEP;

const WRITES: u32 = 100_000;
const KEYS: u32 = 100;
/// Far fewer than the keys, so that most pending writes have lost their entry.
const CAPACITY: u64 = 20;
const WRITERS: u32 = 4;
/// The writes are spread over this long.
const LENGTH: Duration = Duration::from_secs(4);
const FLUSH_AFTER: Duration = Duration::from_secs(1);
/// Of every so many batches, the first fails halfway.
const FAIL_EVERY: usize = 3;
const DELETE_EVERY: u32 = 20;
const READ_EVERY: u32 = 10;

/// A trigger does the counting, so the figure is the database's own, and leaves out what it rolled back.
const SCHEMA: &str = "
    CREATE TABLE item (key INTEGER PRIMARY KEY, value INTEGER NOT NULL);
    CREATE TABLE tally (rows INTEGER NOT NULL);
    INSERT INTO tally VALUES (0);
    CREATE TRIGGER added AFTER INSERT ON item BEGIN UPDATE tally SET rows = rows + 1; END;
    CREATE TRIGGER changed AFTER UPDATE ON item BEGIN UPDATE tally SET rows = rows + 1; END;
    CREATE TRIGGER deleted AFTER DELETE ON item BEGIN UPDATE tally SET rows = rows + 1; END;";

struct Table {
    connection: Mutex<Connection>,
    batches: AtomicUsize,
}

fn change(connection: &Connection, key: u32, value: Option<u32>) -> Result<()> {
    const UPSERT: &str = "INSERT INTO item VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2";
    match value {
        Some(value) => connection.prepare_cached(UPSERT)?.execute([key, value])?,
        None => connection.prepare_cached("DELETE FROM item WHERE key = ?1")?.execute([key])?,
    };
    Ok(())
}

impl Table {
    fn new() -> Result<Self> {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(SCHEMA)?;
        Ok(Self { connection: connection.into(), batches: AtomicUsize::new(0) })
    }

    fn with<T>(&self, query: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        query(&mut self.connection.lock().expect("no query panics"))
    }

    fn find(&self, key: u32) -> Result<Option<u32>> {
        self.with(|connection| {
            let mut query = connection.prepare_cached("SELECT value FROM item WHERE key = ?1")?;
            Ok(query.query_row([key], |row| row.get(0)).optional()?)
        })
    }

    fn row_writes(&self) -> Result<usize> {
        let count = |row: &rusqlite::Row<'_>| row.get::<_, u32>(0);
        self.with(|connection| {
            Ok(connection.query_row("SELECT rows FROM tally", [], count)? as usize)
        })
    }
}

impl Store<u32, u32> for Table {
    type Error = anyhow::Error;

    fn write(&self, key: &u32, value: &u32) -> Result<()> {
        self.with(|connection| change(connection, *key, Some(*value)))
    }

    fn delete(&self, key: &u32) -> Result<()> {
        self.with(|connection| change(connection, *key, None))
    }

    fn write_many(&self, changes: &[(u32, Option<u32>)]) -> Result<()> {
        let fails = self.batches.fetch_add(1, Relaxed).is_multiple_of(FAIL_EVERY);
        self.with(|connection| {
            let transaction = connection.transaction()?;
            for (done, &(key, value)) in changes.iter().enumerate() {
                if fails && done == changes.len() / 2 {
                    bail!("an injected failure");
                }
                change(&transaction, key, value)?;
            }
            Ok(transaction.commit()?)
        })
    }
}

#[derive(Clone, Copy)]
enum Variant {
    Through,
    Behind,
}

#[derive(Clone, Copy, Default)]
struct Figures {
    writes: usize,
    row_writes: usize,
    /// Keys whose row is not their last write in the end.
    lost: usize,
    /// Reads that did not give their key's last write.
    wrong_reads: usize,
    evictions: usize,
    failures: usize,
}

pub fn run() -> Result<Report> {
    let [through, behind] = run_all([Variant::Through, Variant::Behind], trial)?;
    let checks = judge(through.0, behind.0);
    let summary = |name, (figures, curve): (Figures, Curve)| {
        Run::new(name)
            .count("writes", figures.writes)
            .count("row_writes", figures.row_writes)
            .count("lost", figures.lost)
            .count("wrong_reads", figures.wrong_reads)
            .count("evictions", figures.evictions)
            .count("failed_batches", figures.failures)
            .curve("row_writes_so_far", curve)
    };
    let runs = vec![summary("write_through", through), summary("write_behind", behind).headline()];
    let setup = format!(
        "{WRITERS} threads make {WRITES} writes to {KEYS} keys over {LENGTH:?}, one in {DELETE_EVERY} \
         a delete, through a cache of {CAPACITY} on SQLite.\nWrite-behind flushes after \
         {FLUSH_AFTER:?}, and one batch in {FAIL_EVERY} fails halfway."
    );
    Ok(Report { setup, x_axis: "seconds", runs, checks })
}

fn trial(variant: Variant) -> Result<(Figures, Curve)> {
    let table = Arc::new(Table::new()?);
    let (rows, store) = (Arc::clone(&table), Arc::clone(&table));
    let builder = Cache::builder().max_entries(CAPACITY).record_stats();
    let builder = builder.loader(move |key| rows.find(*key));
    match variant {
        Variant::Through => {
            let cache = builder.write_through(store).build()?;
            let write = |key, value: Option<u32>| {
                Ok(value.map_or_else(|| cache.delete(&key), |value| cache.write(key, value))?)
            };
            measure(&table, &cache, write, || Ok(()))
        }
        Variant::Behind => {
            let on_lost = |key, _, error| eprintln!("the write of key {key} was given up: {error}");
            let cache = builder.write_behind(store, on_lost).flush_after(FLUSH_AFTER).build()?;
            let write = |key, value: Option<u32>| {
                Ok(value.map_or_else(|| cache.delete(&key), |value| cache.write(key, value))?)
            };
            measure(&table, &cache, write, || Ok(cache.close()?))
        }
    }
}

/// What one writer did to its share of the keys.
#[derive(Default)]
struct Share {
    last: BTreeMap<u32, Option<u32>>,
    writes: usize,
    wrong_reads: usize,
    curve: Curve,
}

fn measure<W>(
    table: &Table,
    cache: &LoadingCache<u32, u32, anyhow::Error, W>,
    write: impl Fn(u32, Option<u32>) -> Result<()> + Sync,
    close: impl FnOnce() -> Result<()>,
) -> Result<(Figures, Curve)> {
    let start = Instant::now();
    let sample =
        || Ok::<_, anyhow::Error>((start.elapsed().as_secs_f64(), table.row_writes()? as f64));
    let shares = side_by_side(0..WRITERS, |writer| -> Result<Share> {
        let (mut share, mut random) = (Share::default(), fastrand::Rng::with_seed(writer.into()));
        let each = WRITES / WRITERS;
        for step in 0..each {
            thread::sleep((LENGTH * step / each).saturating_sub(start.elapsed()));
            let [key, read] = [(); 2].map(|()| random.u32(..KEYS / WRITERS) * WRITERS + writer);
            let value = (random.u32(..DELETE_EVERY) > 0).then_some(step);
            write(key, value)?;
            share.last.insert(key, value);
            share.writes += 1;
            if step % READ_EVERY == 0 {
                let expected = share.last.get(&read).copied().flatten();
                share.wrong_reads += usize::from(cache.load(&read)? != expected);
            }
            if writer == 0 && start.elapsed() >= STEP * share.curve.len() as u32 {
                share.curve.push(sample()?);
            }
        }
        Ok(share)
    });
    close()?;

    let stats = cache.stats().expect("the cache records statistics");
    let mut figures = Figures {
        row_writes: table.row_writes()?,
        evictions: stats.removals(RemovalCause::Evicted) as usize,
        failures: stats.store_failures as usize,
        ..Figures::default()
    };
    let mut curve = Curve::new();
    for share in shares {
        let share = share?;
        figures.writes += share.writes;
        figures.wrong_reads += share.wrong_reads;
        for (key, value) in share.last {
            figures.lost += usize::from(table.find(key)? != value);
        }
        curve.extend(share.curve);
    }
    curve.push(sample()?);
    Ok((figures, curve))
}

fn judge(through: Figures, behind: Figures) -> Vec<Check> {
    let Figures { writes, row_writes, evictions, failures, .. } = behind;
    let (lost, wrong_reads) =
        (through.lost + behind.lost, through.wrong_reads + behind.wrong_reads);
    vec![
        Check::new(
            "write_through: nearly every write is a row write",
            through.row_writes * 10 >= through.writes * 9,
            format!("{} for {}", through.row_writes, through.writes),
        ),
        Check::new(
            "write_behind: entries were evicted, and batches failed",
            evictions > 0 && failures > 0,
            format!("{evictions} and {failures}"),
        ),
        Check::new(
            "write_behind: at most 1% as many row writes",
            writes == WRITES as usize && row_writes * 100 <= writes,
            format!("{row_writes} for {writes}"),
        ),
        Check::new(
            "each table ends equal to the last writes",
            lost == 0,
            format!("{lost} rows differ"),
        ),
        Check::new(
            "every read gives the last write",
            wrong_reads == 0,
            format!("{wrong_reads} do not"),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::report::tests::unmet;

    #[test]
    fn each_figure_can_fail_the_outcome() {
        let good = Figures {
            writes: 100_000,
            row_writes: 1000,
            evictions: 1,
            failures: 1,
            ..Figures::default()
        };
        let through = Figures { row_writes: 99_000, ..good };
        assert!(unmet(judge(through, good)).is_empty());
        let bad = Figures { row_writes: 1001, failures: 0, lost: 1, wrong_reads: 1, ..good };
        assert_eq!(unmet(judge(good, bad)), [0, 1, 2, 3, 4]);
    }

    #[test]
    fn a_failed_batch_is_rolled_back_and_not_counted() {
        let (table, batch) = (Table::new().unwrap(), [(1, Some(10)), (2, Some(20))]);
        assert!(table.write_many(&batch).is_err());
        assert_eq!((table.find(1).unwrap(), table.row_writes().unwrap()), (None, 0));
        table.write_many(&batch).unwrap();
        assert_eq!((table.find(1).unwrap(), table.row_writes().unwrap()), (Some(10), 2));
    }
}
