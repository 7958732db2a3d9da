//! A few queries take far longer than the rest. Does the cache keep the ones that matter?

use std::time::Duration;

use anyhow::Result;
use cache_std::{Cache, ManualClock};

use crate::lab::report::{Check, Curve, Report, Run};

const CAPACITY: u64 = 2_000;
const KEYS: u64 = 50_000;
const REQUESTS: u64 = 200_000;
const REQUESTS_PER_POINT: u64 = 5_000;
const SKEW: f64 = 0.8;
/// One key in this many is slow, whatever its popularity.
const KEYS_PER_SLOW: u64 = 50;
const FAST_QUERY: Duration = Duration::from_millis(1);
const SLOW_QUERY: Duration = Duration::from_millis(1_000);
const MOST_BUSY_PERCENT: f64 = 50.0;

#[derive(Clone, Copy)]
enum Variant {
    Moka,
    Hits,
    LoadTime,
}

const VARIANTS: [(&str, Variant); 3] = [
    ("moka: get_with", Variant::Moka),
    ("off: no costs", Variant::Hits),
    ("cost_by_load_time", Variant::LoadTime),
];

/// What the origin was asked.
#[derive(Default)]
struct Work {
    queries: usize,
    slow_queries: usize,
    busy: Duration,
    busy_over_time: Curve,
}

pub fn run() -> Result<Report> {
    let works: Vec<_> = VARIANTS.iter().map(|&(_, it)| trial(it)).collect::<Result<_>>()?;
    let checks = judge(&works[1], &works[2]);
    let runs = works.into_iter().zip(VARIANTS).map(|(work, (name, _))| {
        Run::new(name)
            .count("queries", work.queries)
            .count("slow_queries", work.slow_queries)
            .measure("hit_percent", 100.0 - 100.0 * work.queries as f64 / REQUESTS as f64)
            .measure("origin_busy_s", work.busy.as_secs_f64())
            .curve("origin_busy_s", work.busy_over_time)
    });
    let setup = format!(
        "A cache of {CAPACITY} serves {REQUESTS} requests for {KEYS} keys, with a skew of {SKEW}. A \
         query takes {FAST_QUERY:?}, but for one key in {KEYS_PER_SLOW}\nit takes {SLOW_QUERY:?}. \
         Queries move a simulated clock, which is all that the cache knows of them."
    );
    Ok(Report { setup, x_axis: "thousands of requests", runs: runs.collect(), checks })
}

fn trial(variant: Variant) -> Result<Work> {
    let clock = ManualClock::new();
    let builder = Cache::<u64, ()>::builder().max_entries(CAPACITY).clock(clock.clone());
    let cache = match variant {
        Variant::Moka => {
            let cache = moka::sync::Cache::new(CAPACITY);
            return Ok(measure(&clock, |key, query| {
                cache.get_with(key, query);
                cache.run_pending_tasks();
            }));
        }
        Variant::Hits => builder.build()?,
        Variant::LoadTime => builder.cost_by_load_time().build()?,
    };
    Ok(measure(&clock, |key, query| cache.get_or_insert_with(&key, query)))
}

/// `call` is given each key, and the query to make if it misses.
fn measure(clock: &ManualClock, call: impl Fn(u64, &mut dyn FnMut())) -> Work {
    let (mut rng, mut work) = (fastrand::Rng::with_seed(0), Work::default());
    for request in 1..=REQUESTS {
        let key = (KEYS as f64 * rng.f64().powf(1.0 / (1.0 - SKEW))) as u64;
        call(key, &mut || {
            let is_slow = key % KEYS_PER_SLOW == KEYS_PER_SLOW - 1;
            let time = if is_slow { SLOW_QUERY } else { FAST_QUERY };
            clock.advance(time);
            work.queries += 1;
            work.slow_queries += usize::from(is_slow);
            work.busy += time;
        });
        if request.is_multiple_of(REQUESTS_PER_POINT) {
            work.busy_over_time.push((request as f64 / 1e3, work.busy.as_secs_f64()));
        }
    }
    work
}

fn judge(off: &Work, on: &Work) -> Vec<Check> {
    let slow_time = SLOW_QUERY * off.slow_queries as u32;
    let percent = 100.0 * on.busy.div_duration_f64(off.busy);
    vec![
        Check::new(
            "off: slow queries take most of the origin's time",
            2 * slow_time > off.busy,
            format!("{slow_time:.0?} of {:.0?}", off.busy),
        ),
        Check::new(
            format!("cost_by_load_time: the origin is busy at most {MOST_BUSY_PERCENT}% as long"),
            percent <= MOST_BUSY_PERCENT,
            format!("{percent:.1}%"),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::report::tests::unmet;

    #[test]
    fn slow_queries_must_matter_and_the_busy_time_must_halve() {
        let work =
            |slow_queries, busy| Work { slow_queries, busy: SLOW_QUERY * busy, ..Work::default() };
        assert!(unmet(judge(&work(51, 100), &work(0, 50))).is_empty());
        assert_eq!(unmet(judge(&work(50, 100), &work(0, 51))), [0, 1]);
    }
}
