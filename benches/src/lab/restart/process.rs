//! One life of the process that `lab restart` kills and starts again.

use std::convert::Infallible;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, ensure};
use cache_std::{Cache, LoadingCache, ManualClock};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::compare::keys::{Zipf, scramble};
use crate::lab::trial::STEP;
use crate::{child, output};

/// The hidden command that the child runs.
pub const COMMAND: &str = "restart-process";

pub const KEYS: u64 = 200_000;
pub const REQUESTS_PER_SECOND: usize = 100_000;
pub const LENGTH: Duration = Duration::from_secs(10);
/// The doomed process serves this many seconds' requests, as fast as it can, before its first save.
const SECONDS_SERVED: u64 = 60;
const TTL: Duration = Duration::from_secs(600);
const REFRESH_AGE: Duration = Duration::from_secs(300);

type Products = LoadingCache<u64, u64, Infallible>;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Role {
    /// Serves and saves until it is killed.
    Doomed,
    Cold,
    Restored,
    /// Restored, with a refresh time.
    Refreshing,
}

/// The child's arguments.
#[derive(clap::Args)]
pub struct Process {
    pub role: Role,
    pub capacity: u64,
    pub file: PathBuf,
}

#[derive(Default, Deserialize, Serialize)]
pub struct Start {
    pub restored: usize,
    pub restore_ms: f64,
    /// In each step.
    pub queries: Vec<usize>,
}

impl Process {
    fn arguments(&self) -> [String; 3] {
        [output::name(&self.role), self.capacity.to_string(), self.file.display().to_string()]
    }

    pub fn run_in_child(&self) -> Result<Start> {
        child::run(COMMAND, &self.arguments())
    }

    /// Kills the child in the middle of its second save.
    pub fn run_and_kill(&self) -> Result<()> {
        let mut command = Command::new(env::current_exe()?);
        command.arg(COMMAND).args(self.arguments()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut child, mut line) = (command.spawn()?, String::new());
        let read = BufReader::new(child.stdout.as_mut().expect("it is piped")).read_line(&mut line);
        let save_micros = line.trim().parse::<u64>();
        thread::sleep(Duration::from_micros(save_micros.clone().unwrap_or(0) / 2));
        child.kill()?;
        let status = child.wait()?;
        read?;
        ensure!(save_micros.is_ok(), "the first process ended before it had saved: {status}");
        Ok(())
    }

    pub fn run_here(&self) -> Result<Start> {
        let queries = Arc::new(AtomicUsize::new(0));
        let origin = Arc::clone(&queries);
        let builder = Cache::builder().max_entries(self.capacity).expire_after_write(TTL);
        let mut builder = builder.record_stats().loader(move |key: &u64| {
            origin.fetch_add(1, Relaxed);
            Ok(Some(!key))
        });
        // Reloads fall due with time, so this clock keeps to the requests however busy the machine is.
        let clock = ManualClock::new();
        if self.role == Role::Refreshing {
            builder = builder.refresh_after_write(REFRESH_AGE).clock(clock.clone());
        }
        let (cache, zipf): (Products, _) = (builder.build()?, Zipf::new(KEYS));
        if self.role == Role::Doomed {
            return self.serve_and_save(&cache, &zipf);
        }

        let steps = LENGTH.div_duration_f64(STEP) as usize;
        let keys = zipf.stream(u64::MAX, LENGTH.as_secs() as usize * REQUESTS_PER_SECOND, scramble);
        let (mut start, began) = (Start::default(), Instant::now());
        if self.role != Role::Cold {
            start.restored = cache.restore(&self.file)?.restored as usize;
            start.restore_ms = began.elapsed().as_secs_f64() * 1e3;
        }
        let began = Instant::now();
        for (step, keys) in (1..).zip(keys.chunks(keys.len() / steps)) {
            serve(&cache, keys)?;
            thread::sleep((STEP * step).saturating_sub(began.elapsed()));
            clock.advance(STEP);
            start.queries.push(queries.swap(0, Relaxed));
        }
        Ok(start)
    }

    /// Prints the microseconds of each save. It ends only if it fails, or its parent is gone.
    fn serve_and_save(&self, cache: &Products, zipf: &Zipf) -> Result<Start> {
        let serve_second =
            |second| serve(cache, &zipf.stream(second, REQUESTS_PER_SECOND, scramble));
        (0..SECONDS_SERVED).try_for_each(serve_second)?;
        let parent = thread::spawn(|| io::stdin().read(&mut [0]));
        thread::scope(|scope| {
            let saver = scope.spawn(|| {
                while !parent.is_finished() {
                    let began = Instant::now();
                    cache.save(&self.file)?;
                    println!("{}", began.elapsed().as_micros());
                }
                Ok(Start::default())
            });
            (SECONDS_SERVED..).take_while(|_| !saver.is_finished()).try_for_each(serve_second)?;
            saver.join().expect("a save does not panic")
        })
    }
}

fn serve(cache: &Products, keys: &[u64]) -> Result<()> {
    keys.iter().try_for_each(|key| {
        ensure!(cache.load(key)? == Some(!key), "key {key} has a wrong value");
        Ok(())
    })
}
