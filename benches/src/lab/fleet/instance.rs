//! One instance of the fleet, as the lab sees it: a process that takes orders.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::lab::Deployment;

pub const COMMAND: &str = "fleet-instance";
/// That of the hot keys. The others outlast the lab.
pub const TTL: Duration = Duration::from_millis(500);
pub const LEASE: Duration = Duration::from_secs(1);
pub const READERS: u32 = 4;

/// Each instance has one cache of each.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Tier {
    Off,
    On,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Scope {
    Key,
    Tag,
    All,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Order {
    Load(Tier, u64),
    LoadAll(Range<u64>),
    /// Loads until it gets this value, for as long as a notice may take.
    Expect(Tier, u64, u64),
    Invalidate(Tier, Scope, u64),
    /// When the key's entry was removed, once it is.
    Removal(u64),
    /// Reads these keys, which nobody changes, from several threads for this long.
    Read(Tier, Range<u64>, Duration),
    Check,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    pub reads: usize,
    /// Reads that gave an error, or for [`Order::Read`] a wrong value.
    pub failed_reads: usize,
    pub slowest_read: Duration,
    /// Whether an expectation, an invalidation or a check succeeded.
    pub succeeded: bool,
    /// When an invalidation began, or an entry was removed.
    pub time: Option<SystemTime>,
}

impl Answer {
    pub fn add(&mut self, other: &Self) {
        self.reads += other.reads;
        self.failed_reads += other.failed_reads;
        self.slowest_read = self.slowest_read.max(other.slowest_read);
    }
}

/// The lab's handle on an instance.
pub struct Instance {
    process: Child,
    orders: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl Instance {
    pub fn start(deployment: Deployment, redis: &[String], origin: u16) -> Result<Self> {
        let deployment = deployment.to_possible_value().context("it has no name")?;
        let mut command = Command::new(env::current_exe()?);
        command
            .args([COMMAND, deployment.get_name(), &origin.to_string()])
            .args(redis)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = command.spawn().context("cannot start an instance")?;
        let pipes = process.stdin.take().zip(process.stdout.take()).context("it has no pipes")?;
        Ok(Self { process, orders: pipes.0, answers: BufReader::new(pipes.1) })
    }

    pub fn send(&mut self, order: &Order) -> Result<()> {
        let line = serde_json::to_string(order)? + "\n";
        self.orders.write_all(line.as_bytes()).context("an instance has died")
    }

    pub fn receive(&mut self) -> Result<Answer> {
        let mut line = String::new();
        ensure!(self.answers.read_line(&mut line)? > 0, "an instance has died");
        Ok(serde_json::from_str(&line)?)
    }

    pub fn ask(&mut self, order: &Order) -> Result<Answer> {
        self.send(order)?;
        self.receive()
    }
}

/// Kills it, with no chance to release anything.
impl Drop for Instance {
    fn drop(&mut self) {
        _ = (self.process.kill(), self.process.wait());
    }
}
