//! Keys that were written together expire together.

use std::time::Duration;

use anyhow::Result;
use cache_std::Cache;

use super::run_all;
use crate::lab::callers::Crowd;
use crate::lab::calls::Calls;
use crate::lab::origin::{CONNECTIONS, Origin, QUERY_TIME};
use crate::lab::report::{Check, Report};
use crate::lab::trial::Trial;

const KEYS: u32 = 300;
const TTL: Duration = Duration::from_secs(10);
const JITTER: f64 = 0.6;
/// How many times shorter jitter must make the deepest queue.
const GAIN: usize = 5;
/// One caller a key, for long enough that the origin works off the whole avalanche.
const CROWD: Crowd = Crowd {
    callers: KEYS,
    period: Duration::from_millis(250),
    calls_each: u32::MAX,
    until: Duration::from_secs(17),
};

#[derive(Clone, Copy)]
enum Variant {
    Off,
    Jitter,
    Limit,
}

#[derive(Clone, Copy)]
struct Figures {
    queries: usize,
    deepest_queue: usize,
}

pub fn run(calls: Calls) -> Result<Report> {
    let trials =
        run_all([Variant::Off, Variant::Jitter, Variant::Limit], |variant| trial(calls, variant))?;
    let names = ["off", "ttl_jitter", "max_concurrent_loads"];
    let runs = trials.iter().zip(names).map(|(trial, name)| trial.summary(name)).collect();
    let checks = judge(trials.map(|trial| Figures {
        queries: trial.queries(),
        deepest_queue: trial.log.deepest_queue(),
    }));
    let Crowd { period, until, .. } = CROWD;
    let setup = format!(
        "{KEYS} keys are written together with a TTL of {TTL:?}, and each is read every {period:?} \
         for {until:?}.\nThe origin has {CONNECTIONS} connections and {QUERY_TIME:?} queries. \
         Jitter is {JITTER}, and the load limit {CONNECTIONS}."
    );
    Ok(Report { setup, x_axis: "seconds", runs, checks })
}

fn trial(calls: Calls, variant: Variant) -> Result<Trial> {
    let origin = Origin::new(QUERY_TIME);
    let source = origin.clone();
    let builder =
        Cache::<u64, Duration>::builder().max_entries(KEYS.into()).expire_after_write(TTL);
    let builder = match variant {
        Variant::Off => builder,
        Variant::Jitter => builder.ttl_jitter(JITTER),
        Variant::Limit => builder.max_concurrent_loads(CONNECTIONS),
    };
    let cache = calls.build(builder, move |key| source.query(*key).map(Some))?;
    for key in 0..KEYS {
        cache.insert(key.into(), Duration::ZERO);
    }
    let latencies = CROWD.run(&origin, |caller, _| _ = cache.load(&u64::from(caller)));
    Ok(Trial::new(&origin, latencies))
}

fn judge([off, jitter, limit]: [Figures; 3]) -> Vec<Check> {
    let fewest = off.queries.min(jitter.queries).min(limit.queries);
    vec![
        Check::new(
            "every variant reloads its keys",
            fewest >= KEYS as usize,
            format!("at least {fewest} queries"),
        ),
        Check::new(
            format!("ttl_jitter: the deepest queue is at least {GAIN}x shorter"),
            off.deepest_queue >= GAIN * jitter.deepest_queue.max(1),
            format!("{} against {}", jitter.deepest_queue, off.deepest_queue),
        ),
        Check::new(
            "max_concurrent_loads: no query waits for a connection",
            limit.deepest_queue == 0,
            format!("a queue of {}", limit.deepest_queue),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::report::tests::unmet;

    #[test]
    fn the_queue_must_be_five_times_shorter_with_every_key_reloaded() {
        let verdict = |queries, queues: [usize; 3]| {
            unmet(judge(queues.map(|deepest_queue| Figures { queries, deepest_queue })))
        };
        assert!(verdict(300, [250, 50, 0]).is_empty());
        assert_eq!(verdict(300, [250, 51, 1]), [1, 2]);
        assert_eq!(verdict(0, [0, 0, 0]), [0, 1]);
    }
}
