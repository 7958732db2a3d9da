//! The load of the stress test and of `cache-bench soak`.
//!
//! A [`Scenario`] runs in rounds. In each, new threads make a fixed number of random calls and check
//! every answer ([`worker`]). Between rounds the cache is at rest, and is audited ([`rig`]).
//!
//! The checks must not lend the cache an ordering that it lacks, or ThreadSanitizer would miss the
//! race. So the threads of a round share only `Relaxed` atomics, and fences, which it ignores.

/// Ends the process unless the condition holds. A panic would not do: the cache catches those of
/// its listener and loader, and one in a worker would wait for others that may be stuck.
macro_rules! check {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            fail(format_args!($($message)+))
        }
    };
}

mod clock;
mod context;
mod origin;
mod payload;
mod rig;
mod scenario;
mod subject;
mod worker;

use std::any::Any;
use std::fmt::Arguments;
use std::io::{Write, stderr};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use std::{process, thread};

use self::payload::Payload;
use self::rig::Rig;
pub use self::scenario::{RANDOM, SCENARIOS, Scenario};

/// A round takes a second or two at most, even under a sanitizer.
const PATIENCE: Duration = Duration::from_secs(60);

/// What is running, for the report of a fault.
static PLACE: Mutex<String> = Mutex::new(String::new());

/// What a scenario has done so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub rounds: u64,
    pub operations: u64,
    pub hits: u64,
    pub loads: u64,
    pub reloads: u64,
    /// This and `expiries` are counted only where there is a listener.
    pub evictions: u64,
    pub expiries: u64,
}

#[cold]
fn fail(fault: Arguments<'_>) -> ! {
    let place = PLACE.lock().unwrap();
    // The test harness would capture `eprintln!`, and lose it at the exit.
    let _ = writeln!(stderr(), "error: {fault} ({place})");
    process::exit(1)
}

#[cold]
fn fail_by_panic(panic: &(dyn Any + Send)) -> ! {
    let message = (panic.downcast_ref::<String>().map(String::as_str))
        .or(panic.downcast_ref::<&str>().copied());
    fail(format_args!("the cache panicked: {}", message.unwrap_or("?")))
}

fn run<V: Payload>(scenario: Scenario, seed: u64, go_on: &mut dyn FnMut(&Tally) -> bool) -> Tally {
    *PLACE.lock().unwrap() = format!("seed {seed}, {scenario:?}");
    // The validator panics.
    catch_unwind(AssertUnwindSafe(|| run_rounds::<V>(scenario, seed, go_on)))
        .unwrap_or_else(|panic| fail_by_panic(&*panic))
}

fn run_rounds<V: Payload>(
    scenario: Scenario,
    seed: u64,
    go_on: &mut dyn FnMut(&Tally) -> bool,
) -> Tally {
    let (heartbeat, heartbeats) = channel();
    let watchdog = thread::spawn(move || {
        loop {
            match heartbeats.recv_timeout(PATIENCE) {
                Ok(()) => {}
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    fail(format_args!("a hang: the round has not ended in {PATIENCE:?}"))
                }
            }
        }
    });

    let mut tally = Tally::default();
    let mut rig = Rig::<V>::new(scenario);
    loop {
        rig.run_round(seed.rotate_left(32) ^ tally.rounds, &mut tally);
        if !go_on(&tally) {
            break;
        }
        if scenario.short_lived {
            rig.close();
            rig = Rig::new(scenario);
        } else {
            rig.audit();
            rig.audit_bound();
        }
        heartbeat.send(()).unwrap();
    }
    rig.audit();
    rig.audit_emptying();
    // Give the drop something to do.
    rig.run_round(!seed, &mut tally);
    rig.close();

    drop(heartbeat);
    watchdog.join().unwrap();
    tally
}
