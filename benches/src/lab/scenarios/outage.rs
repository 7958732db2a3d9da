//! The origin fails, then hangs, then returns.

use std::iter;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use cache_std::Cache;
use futures_executor::block_on;

use super::run_all;
use crate::lab::callers::Crowd;
use crate::lab::calls::{Calls, Subject};
use crate::lab::origin::{CONNECTIONS, Faults, Origin, QUERY_TIME};
use crate::lab::report::{Check, Report, Run};
use crate::lab::trial::Trial;

const KEYS: usize = 5;
const TTL: Duration = Duration::from_secs(1);
const FAILS: Duration = Duration::from_secs(2);
const HANGS: Duration = Duration::from_secs(6);
const RETURNS: Duration = Duration::from_secs(12);
const STALE_WINDOW: Duration = Duration::from_secs(60);
const WAIT_TIMEOUT: Duration = Duration::from_millis(200);
const LOAD_TIMEOUT: Duration = Duration::from_secs(1);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
const CROWD: Crowd = Crowd {
    callers: 50,
    period: Duration::from_millis(50),
    calls_each: u32::MAX,
    until: Duration::from_secs(17),
};

#[derive(Clone, Copy)]
enum Variant {
    Off,
    Stale,
    All,
}

#[derive(Clone, Copy)]
struct Figures {
    errors: usize,
    stale: usize,
    /// Queries that arrived while the origin failed or hung.
    retries: usize,
    /// Callers who got a value, from start to end of a call, in the second half of the hang.
    served_in_hang: usize,
    /// Keys for which a caller got a value that was read after the origin returned.
    recovered: usize,
}

const VARIANTS: [(&str, Variant); 3] = [
    ("off", Variant::Off),
    ("stale_if_error", Variant::Stale),
    ("with time-outs, backoff and a limit", Variant::All),
];

pub fn run(calls: Calls) -> Result<Report> {
    let trials = run_all(VARIANTS, |(name, variant)| trial(calls, name, variant))?;
    let [off, _, all] = trials.each_ref().map(|(_, figures)| *figures);
    let (runs, checks) = (trials.map(|(run, _)| run).into(), judge(off, all));
    let Crowd { callers, period, until, .. } = CROWD;
    let setup = format!(
        "{callers} callers read {KEYS} known keys with a TTL of {TTL:?}, every {period:?} for \
         {until:?}.\nThe origin has {CONNECTIONS} connections and {QUERY_TIME:?} queries. It fails \
         at {FAILS:?}, hangs at {HANGS:?} and returns at {RETURNS:?}.\nstale_if_error is \
         {STALE_WINDOW:?}, wait_timeout {WAIT_TIMEOUT:?}, load_timeout {LOAD_TIMEOUT:?}, \
         backoff {FIRST_BACKOFF:?} to {MAX_BACKOFF:?}, and the limit {CONNECTIONS}."
    );
    Ok(Report { setup, x_axis: "seconds", runs, checks })
}

fn trial(calls: Calls, name: &str, variant: Variant) -> Result<(Run, Figures)> {
    let faults = Faults { failing: FAILS..HANGS, hanging: HANGS..RETURNS };
    let origin = Origin::with_faults(QUERY_TIME, faults);
    let source = origin.clone();
    let builder =
        Cache::<u64, Duration>::builder().max_entries(100).expire_after_write(TTL).record_stats();
    let builder = match variant {
        Variant::Off => builder,
        Variant::Stale => builder.stale_if_error(STALE_WINDOW),
        Variant::All => builder
            .stale_if_error(STALE_WINDOW)
            .wait_timeout(WAIT_TIMEOUT)
            .load_timeout(LOAD_TIMEOUT)
            .backoff(FIRST_BACKOFF, MAX_BACKOFF)
            .max_concurrent_loads(CONNECTIONS),
    };
    let cache = calls.build(builder, move |key| source.query(*key).map(Some))?;
    let load = |key| match &cache {
        Subject::Loader(cache) => cache.load(&key),
        // Only an async closure can be given up on while it hangs.
        Subject::Closures(cache, _) => {
            block_on(cache.get_or_load_async(&key, || origin.query_async(key))).map(Some)
        }
    };
    for key in 0..KEYS as u64 {
        cache.insert(key, Duration::ZERO);
    }

    let errors = Mutex::new(Vec::new());
    let served_in_hang = [const { AtomicBool::new(false) }; CROWD.callers as usize];
    let recovered = [const { AtomicBool::new(false) }; KEYS];
    let latencies = CROWD.run(&origin, |caller, _| {
        let (key, began) = (caller as usize % KEYS, origin.now());
        let Ok(Some(read_at)) = load(key as u64) else {
            errors.lock().expect("no caller panics").push(origin.now());
            return;
        };
        if read_at > RETURNS {
            recovered[key].store(true, Relaxed);
        }
        if began > (HANGS + RETURNS) / 2 && origin.now() < RETURNS {
            served_in_hang[caller as usize].store(true, Relaxed);
        }
    });

    let trial = Trial::new(&origin, latencies);
    let errors = errors.into_inner()?;
    let count = |flags: &[AtomicBool]| flags.iter().filter(|flag| flag.load(Relaxed)).count();
    let figures = Figures {
        errors: errors.len(),
        stale: cache.stats().expect("statistics are on").stale_served as usize,
        retries: trial.log.arrivals_in(FAILS..RETURNS),
        served_in_hang: count(&served_in_hang),
        recovered: count(&recovered),
    };
    let run = trial
        .summary(name)
        .count("errors", figures.errors)
        .count("stale", figures.stale)
        .count("retries", figures.retries)
        .curve("errors_so_far", trial.running_total(&errors));
    Ok((run, figures))
}

/// The most queries that the back-off allows in the outage, if jitter halves every pause.
fn most_retries() -> usize {
    let pauses = iter::successors(Some(FIRST_BACKOFF), |pause| Some(MAX_BACKOFF.min(*pause * 2)));
    let attempts = pauses.scan(FAILS, |time, pause| {
        *time += pause / 2;
        (*time < RETURNS).then_some(())
    });
    KEYS * (1 + attempts.count())
}

fn judge(off: Figures, all: Figures) -> Vec<Check> {
    let most = most_retries();
    vec![
        Check::new("off: callers get errors", off.errors > 0, format!("{} errors", off.errors)),
        Check::new(
            "no errors for known keys inside the stale window",
            all.errors == 0,
            format!("{} errors, {} stale answers", all.errors, all.stale),
        ),
        Check::new(
            "every caller is answered while the origin hangs",
            all.served_in_hang == CROWD.callers as usize,
            format!("{} callers, against {} when off", all.served_in_hang, off.served_in_hang),
        ),
        Check::new(
            "retries are bounded",
            all.retries <= most,
            format!("{} queries in the outage, where the back-off allows {most}", all.retries),
        ),
        Check::new(
            "every key is fresh again after the origin returns",
            all.recovered == KEYS,
            format!("{} of {KEYS}", all.recovered),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::report::tests::unmet;

    #[test]
    fn an_error_a_stuck_caller_an_extra_retry_or_a_stale_key_is_a_failure() {
        let good = Figures { errors: 0, stale: 9, retries: 60, served_in_hang: 50, recovered: 5 };
        let bad = Figures { errors: 1, stale: 9, retries: 61, served_in_hang: 49, recovered: 4 };
        assert!(unmet(judge(bad, good)).is_empty());
        assert_eq!(unmet(judge(good, bad)), [0, 1, 2, 3, 4]);
    }
}
