//! One hot key expires again and again under many callers.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use cache_std::Cache;

use super::run_all;
use crate::lab::callers::Crowd;
use crate::lab::calls::Calls;
use crate::lab::origin::{CONNECTIONS, Origin, QUERY_TIME};
use crate::lab::report::{Check, Curve, Report};
use crate::lab::trial::{STEP, Trial};

const KEY: u64 = 0;
const TTL: Duration = Duration::from_secs(1);
const REFRESH: Duration = Duration::from_millis(600);
const CROWD: Crowd = Crowd {
    callers: 100,
    period: Duration::from_millis(50),
    calls_each: u32::MAX,
    until: Duration::from_secs(8),
};

thread_local! {
    /// Tells a caller's query from a reload's, which holds nobody up.
    static IS_CALLER: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy)]
enum Variant {
    Off,
    Moka,
    Coalesced,
    Refresh,
    XFetch,
    Revalidate,
}

#[derive(Clone, Copy)]
struct Figures {
    length: Duration,
    queries: usize,
    /// Calls after the first load that waited for the origin.
    waited: usize,
}

impl Variant {
    const ALL: [Self; 6] =
        [Self::Off, Self::Moka, Self::Coalesced, Self::Refresh, Self::XFetch, Self::Revalidate];

    fn name(self) -> &'static str {
        match self {
            Self::Off => "off: get, then insert",
            Self::Moka => "moka: try_get_with",
            Self::Coalesced => "load",
            Self::Refresh => "refresh_after_write",
            Self::XFetch => "xfetch",
            Self::Revalidate => "stale_while_revalidate",
        }
    }

    /// How long a value lives at least before it is reloaded.
    fn cycle(self) -> Duration {
        match self {
            Self::Refresh => REFRESH,
            // It has no firm bound. At this rate of calls it reloads about 0.2 s early.
            Self::XFetch => TTL / 2,
            _ => TTL,
        }
    }
}

pub fn run(calls: Calls) -> Result<Report> {
    let trials = run_all(Variant::ALL, |variant| trial(calls, variant))?;
    let (mut runs, mut checks) = (Vec::new(), Vec::new());
    for (variant, (trial, waited, curve)) in Variant::ALL.into_iter().zip(trials) {
        let run = trial.summary(variant.name()).count("waited", waited);
        runs.push(run.curve("calls_that_waited", curve));
        let figures = Figures { length: trial.length, queries: trial.queries(), waited };
        checks.extend(judge(variant, figures));
    }
    let Crowd { callers, period, until, .. } = CROWD;
    let reloader = match calls {
        Calls::Loader => "",
        Calls::Closures => "\nThe caller whose closure makes a reload does not count as waiting.",
    };
    let setup = format!(
        "One key with a TTL of {TTL:?} is loaded, and {callers} callers then read it every \
         {period:?} for {until:?}.\nThe origin has {CONNECTIONS} connections and {QUERY_TIME:?} \
         queries. Refresh is at {REFRESH:?}.{reloader}"
    );
    Ok(Report { setup, x_axis: "seconds", runs, checks })
}

/// Also returns how many calls waited for the origin, in all and over time.
fn trial(calls: Calls, variant: Variant) -> Result<(Trial, usize, Curve)> {
    let origin = Origin::new(QUERY_TIME);
    let builder = Cache::<u64, Duration>::builder().max_entries(10).expire_after_write(TTL);
    let own_queries = Arc::new(AtomicUsize::new(0));
    let (source, counter) = (origin.clone(), Arc::clone(&own_queries));
    let query = move |key: &u64| {
        let found = source.query(*key).map(Some);
        counter.fetch_add(IS_CALLER.get().into(), Relaxed);
        found
    };
    let builder = builder.record_stats();
    let builder = match variant {
        Variant::Off | Variant::Moka | Variant::Coalesced => builder,
        Variant::Refresh => builder.refresh_after_write(REFRESH),
        Variant::XFetch => builder.xfetch(),
        Variant::Revalidate => builder.stale_while_revalidate(TTL),
    };
    let cache = calls.build(builder, query.clone())?;
    let moka = moka::sync::Cache::builder().max_capacity(10).time_to_live(TTL).build();

    let moka_misses = AtomicUsize::new(0);
    let call = || {
        IS_CALLER.set(true);
        match variant {
            Variant::Off if cache.get(&KEY).is_none() => {
                query(&KEY).into_iter().flatten().for_each(|value| _ = cache.insert(KEY, value));
            }
            Variant::Moka if moka.get(&KEY).is_none() => {
                moka_misses.fetch_add(1, Relaxed);
                _ = moka.try_get_with(KEY, || origin.query(KEY));
            }
            Variant::Off | Variant::Moka => {}
            _ => _ = cache.load(&KEY),
        }
    };
    // A call waits if it makes a query or joins another's. A slow call proves nothing, and nor
    // does a miss, since a reload may land just after it. moka does not say who joined a query.
    // The one caller whose closure makes a reload is not counted.
    let waits = || {
        let stats = cache.stats().expect("statistics are on");
        let reloaders = if calls == Calls::Closures { stats.refreshes as usize } else { 0 };
        let queried = own_queries.load(Relaxed).saturating_sub(reloaders);
        queried + stats.coalesced_waits as usize + moka_misses.load(Relaxed)
    };

    call();
    let for_first_load = waits();
    let waited = || waits().saturating_sub(for_first_load);
    let mut curve = Curve::new();
    let latencies = thread::scope(|scope| {
        scope.spawn(|| {
            while origin.now() < CROWD.until {
                curve.push((origin.now().as_secs_f64(), waited() as f64));
                thread::sleep(STEP);
            }
        });
        CROWD.run(&origin, |_, _| call())
    });
    Ok((Trial::new(&origin, latencies), waited(), curve))
}

fn judge(variant: Variant, Figures { length, queries, waited }: Figures) -> Vec<Check> {
    let name = variant.name();
    let most = 1 + length.div_duration_f64(variant.cycle()) as usize;
    let found = format!("{queries} queries, where one a cycle makes at most {most}");
    let once = (2..=most).contains(&queries);
    let once = Check::new(format!("{name}: one query an expiry"), once, found.clone());
    let no_wait = format!("{name}: no caller waits after the first load");
    match variant {
        Variant::Off => vec![Check::new("off: callers stampede", queries > most, found)],
        Variant::Moka => vec![],
        Variant::Coalesced => vec![once],
        _ => vec![once, Check::new(no_wait, waited == 0, format!("{waited} waited"))],
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::report::tests::unmet;

    #[test]
    fn an_extra_query_a_wait_or_no_reload_is_a_failure() {
        let verdict = |variant, queries, waited| {
            unmet(judge(variant, Figures { length: Duration::from_millis(8_500), queries, waited }))
        };
        assert!(verdict(Variant::Coalesced, 9, 500).is_empty());
        assert_eq!(verdict(Variant::Coalesced, 10, 500), [0]);
        assert_eq!(verdict(Variant::Refresh, 1, 0), [0]);
        assert_eq!(verdict(Variant::XFetch, 10, 1), [1]);
        assert_eq!(verdict(Variant::Off, 9, 9), [0]);
    }
}
