//! Lookups of keys that do not exist, which a plain cache never answers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cache_std::{Cache, ExistenceFilter};

use super::run_all;
use crate::lab::callers::Crowd;
use crate::lab::calls::Calls;
use crate::lab::origin::{CONNECTIONS, Origin, QUERY_TIME};
use crate::lab::report::{Check, Report};
use crate::lab::trial::Trial;

const LOOKUPS: u32 = 10_000;
const CALLERS: u32 = 50;
const PERIOD: Duration = Duration::from_millis(40);
/// The keys below this exist, and fill the filter to its stated size.
const REAL_KEYS: u64 = 100_000;
const REPEATED_KEYS: u32 = 50;
const NEGATIVE_TTL: Duration = Duration::from_secs(3);
/// 1% of the lookups, and three standard deviations of that count.
const MOST_PAST_THE_FILTER: usize = 130;
/// A variant that sends every lookup to the origin would take 200 s.
const CUT_OFF: Duration = Duration::from_secs(10);
/// Only a defence that fails is still running by then.
const WATCHDOG: Duration = Duration::from_secs(28);

#[derive(Clone, Copy)]
enum Keys {
    Repeated,
    Different,
}

#[derive(Clone, Copy)]
enum Defence {
    Off,
    NegativeTtl,
    Filter,
}

#[derive(Clone, Copy)]
struct Figures {
    lookups: usize,
    queries: usize,
    shortest_repeat: Option<Duration>,
}

const VARIANTS: [(&str, Keys, Defence); 5] = [
    ("repeated, off", Keys::Repeated, Defence::Off),
    ("repeated, negative_ttl", Keys::Repeated, Defence::NegativeTtl),
    ("different, off", Keys::Different, Defence::Off),
    ("different, negative_ttl", Keys::Different, Defence::NegativeTtl),
    ("different, existence_filter", Keys::Different, Defence::Filter),
];

pub fn run(calls: Calls) -> Result<Report> {
    let filter = Arc::new(ExistenceFilter::new(REAL_KEYS)?);
    for key in 0..REAL_KEYS {
        filter.add(&key);
    }
    let denied = (0..REAL_KEYS).filter(|key| !filter.may_contain(key)).count();

    let trials = run_all(VARIANTS, |(_, keys, defence)| trial(calls, keys, defence, &filter))?;
    let runs = trials.iter().zip(VARIANTS).map(|(trial, (name, ..))| trial.summary(name)).collect();
    let [off, negative, _, _, filtered] = trials.map(|trial| Figures {
        lookups: trial.latencies.count(),
        queries: trial.queries(),
        shortest_repeat: trial.log.shortest_repeat(),
    });
    let setup = format!(
        "{CALLERS} callers make {LOOKUPS} lookups of absent keys: {REPEATED_KEYS} keys repeated, \
         or all different.\nThe origin has {CONNECTIONS} connections and {QUERY_TIME:?} queries. \
         negative_ttl is {NEGATIVE_TTL:?}, and the filter holds {REAL_KEYS} keys.\n\
         The variants that the origin holds back are stopped after {CUT_OFF:?}: see their calls."
    );
    Ok(Report { setup, x_axis: "seconds", runs, checks: judge(off, negative, filtered, denied) })
}

fn trial(
    calls: Calls,
    keys: Keys,
    defence: Defence,
    filter: &Arc<ExistenceFilter<u64>>,
) -> Result<Trial> {
    let origin = Origin::new(QUERY_TIME);
    let source = origin.clone();
    let builder = Cache::<u64, Duration>::builder().max_entries(REAL_KEYS);
    let builder = match defence {
        Defence::Off => builder,
        Defence::NegativeTtl => builder.negative_ttl(NEGATIVE_TTL),
        Defence::Filter => builder.existence_filter(Arc::clone(filter)),
    };
    let query = move |key: &u64| source.query(*key).map(|row| (*key < REAL_KEYS).then_some(row));
    let cache = calls.build(builder, query)?;
    let until = match (keys, defence) {
        (_, Defence::Off) | (Keys::Different, Defence::NegativeTtl) => CUT_OFF,
        _ => WATCHDOG,
    };
    let crowd = Crowd { callers: CALLERS, period: PERIOD, calls_each: LOOKUPS / CALLERS, until };
    let latencies = crowd.run(&origin, |caller, made| {
        let absent = match keys {
            Keys::Repeated => fastrand::u32(..REPEATED_KEYS),
            Keys::Different => made * CALLERS + caller,
        };
        _ = cache.load(&(REAL_KEYS + u64::from(absent)));
    });
    Ok(Trial::new(&origin, latencies))
}

/// `off` and `negative` had repeated keys, and `denied` counts real keys that the filter denies.
fn judge(off: Figures, negative: Figures, filtered: Figures, denied: usize) -> Vec<Check> {
    let finished = |figures: Figures| figures.lookups == LOOKUPS as usize;
    let once_a_ttl =
        |figures: Figures| figures.shortest_repeat.is_none_or(|gap| gap >= NEGATIVE_TTL);
    let counts =
        |figures: Figures| format!("{} queries, {} lookups", figures.queries, figures.lookups);
    let repeats = |figures: Figures| match figures.shortest_repeat {
        Some(gap) => format!("{}, a key again after {gap:.2?}", counts(figures)),
        None => format!("{}, no key twice", counts(figures)),
    };
    vec![
        Check::new("off: an absent key is queried over and over", !once_a_ttl(off), repeats(off)),
        Check::new(
            "negative_ttl: one query a key and lifetime",
            finished(negative) && once_a_ttl(negative),
            repeats(negative),
        ),
        Check::new(
            "existence_filter: at most about 1% reach the origin",
            finished(filtered) && filtered.queries <= MOST_PAST_THE_FILTER,
            counts(filtered),
        ),
        Check::new(
            "existence_filter: no real key is denied",
            denied == 0,
            format!("{denied} denied"),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::report::tests::unmet;

    #[test]
    fn an_early_repeat_a_leaky_filter_or_an_unfinished_run_is_a_failure() {
        let good = Figures { lookups: 10_000, queries: 130, shortest_repeat: Some(NEGATIVE_TTL) };
        let early = Figures { shortest_repeat: Some(NEGATIVE_TTL / 2), ..good };
        let unfinished = Figures { lookups: 9_999, ..good };
        assert!(unmet(judge(early, good, good, 0)).is_empty());
        assert_eq!(unmet(judge(good, early, Figures { queries: 131, ..good }, 1)), [0, 1, 2, 3]);
        assert_eq!(unmet(judge(early, unfinished, unfinished, 0)), [1, 2]);
    }
}
