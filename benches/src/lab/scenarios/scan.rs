//! A scan of keys that are read once passes through a cache that holds a hot set.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Result;
use cache_std::Cache;
use lru::LruCache;

use super::run_all;
use crate::lab::callers::Latencies;
use crate::lab::calls::Calls;
use crate::lab::origin::Origin;
use crate::lab::report::{Check, Curve, Report};
use crate::lab::trial::Trial;

const CAPACITY: u64 = 1_000;
/// Over half the capacity, since moka starts to count frequencies only when it is half full.
const HOT_KEYS: u64 = 600;
const SCAN_KEYS: u64 = 10 * CAPACITY;
const SCANNED_PER_HOT_READ: u64 = 4;
/// The hot reads of each phase: the warming, the baseline, and beside the scan.
const HOT_READS: u64 = SCAN_KEYS / SCANNED_PER_HOT_READ;
const READS_PER_POINT: u64 = 100;
/// The scan alone would take 400 s at the usual query time.
const QUERY_TIME: Duration = Duration::from_micros(200);
const LEAST_KEPT_PERCENT: usize = 95;

#[derive(Clone, Copy)]
enum Variant {
    Lru,
    Moka,
    Load,
    Bypass,
}

#[derive(Clone, Copy, PartialEq)]
enum Read {
    Hot,
    Scan,
}

/// Hits of the same reads of the hot set.
#[derive(Clone, Copy)]
struct Hits {
    alone: usize,
    beside_scan: usize,
}

struct Measured {
    trial: Trial,
    hits: Hits,
    hit_percent: Curve,
}

const VARIANTS: [(&str, Variant); 4] = [
    ("off: LRU", Variant::Lru),
    ("moka: try_get_with", Variant::Moka),
    ("load", Variant::Load),
    ("load_bypassing", Variant::Bypass),
];

pub fn run(calls: Calls) -> Result<Report> {
    let measured = run_all(VARIANTS, |(_, variant)| trial(calls, variant))?;
    let [lru, _, load, bypass] = measured.each_ref().map(|measured| measured.hits);
    let fewest = measured.iter().map(|measured| measured.trial.queries()).min().unwrap_or(0);
    let mut checks = judge(lru, load, bypass);
    let scanned = fewest >= SCAN_KEYS as usize;
    checks.push(Check::new("every variant scans", scanned, format!("at least {fewest} queries")));
    let runs = measured.into_iter().zip(VARIANTS).map(|(measured, (name, _))| {
        let run = measured.trial.summary(name).curve("hot_hit_percent", measured.hit_percent);
        run.measure("hits_kept_percent", measured.hits.kept_percent())
    });
    let setup = format!(
        "A cache of {CAPACITY} holds {HOT_KEYS} hot keys. One caller makes {HOT_READS} reads of \
         them, and then the same\nreads among a scan of {SCAN_KEYS} other keys. Queries are \
         shortened to {QUERY_TIME:?}, so that the scan ends in seconds."
    );
    Ok(Report { setup, x_axis: "seconds", runs: runs.collect(), checks })
}

fn trial(calls: Calls, variant: Variant) -> Result<Measured> {
    let origin = Origin::new(QUERY_TIME);
    Ok(match variant {
        Variant::Lru => {
            let mut cache = LruCache::new(NonZeroUsize::try_from(CAPACITY as usize)?);
            measure(&origin, |key, _| _ = cache.try_get_or_insert(key, || origin.query(key)))
        }
        Variant::Moka => {
            let cache = moka::sync::Cache::new(CAPACITY);
            measure(&origin, |key, _| _ = cache.try_get_with(key, || origin.query(key)))
        }
        Variant::Load | Variant::Bypass => {
            let source = origin.clone();
            let builder = Cache::<u64, Duration>::builder().max_entries(CAPACITY);
            let cache = calls.build(builder, move |key| source.query(*key).map(Some))?;
            measure(&origin, |key, read| match (variant, read) {
                (Variant::Bypass, Read::Scan) => _ = cache.load_bypassing(&key),
                _ => _ = cache.load(&key),
            })
        }
    })
}

/// One caller interleaves the reads, so that every variant sees the same order.
fn measure(origin: &Origin, mut call: impl FnMut(u64, Read)) -> Measured {
    let mut latencies = Latencies::default();
    let mut is_hit = |key, read| {
        let before = origin.queries();
        latencies.time(|| call(key, read));
        origin.queries() == before
    };
    let (mut scan, mut hit_percent) = (HOT_KEYS.., Curve::new());
    let [_warming, alone, beside_scan] = [0, 0, SCANNED_PER_HOT_READ].map(|scanned| {
        let (mut rng, mut total) = (fastrand::Rng::with_seed(0), 0);
        for _ in 0..HOT_READS / READS_PER_POINT {
            let mut hits = 0;
            for _ in 0..READS_PER_POINT {
                scan.by_ref().take(scanned as usize).for_each(|key| _ = is_hit(key, Read::Scan));
                hits += usize::from(is_hit(rng.u64(..HOT_KEYS), Read::Hot));
            }
            let percent = 100.0 * hits as f64 / READS_PER_POINT as f64;
            hit_percent.push((origin.now().as_secs_f64(), percent));
            total += hits;
        }
        total
    });
    Measured {
        trial: Trial::new(origin, latencies),
        hits: Hits { alone, beside_scan },
        hit_percent,
    }
}

impl Hits {
    fn kept_percent(self) -> f64 {
        100.0 * self.beside_scan as f64 / self.alone.max(1) as f64
    }
}

fn judge(lru: Hits, load: Hits, bypass: Hits) -> Vec<Check> {
    let keeps = |hits: Hits| hits.kept_percent() >= LEAST_KEPT_PERCENT as f64;
    let found = |hits: Hits| format!("{} of {} hits", hits.beside_scan, hits.alone);
    let claim =
        |name| format!("{name}: the hot set keeps at least {LEAST_KEPT_PERCENT}% of its hits");
    vec![
        Check::new("off: the scan pushes the hot set out", !keeps(lru), found(lru)),
        Check::new(claim("load"), keeps(load), found(load)),
        Check::new(claim("load_bypassing"), keeps(bypass), found(bypass)),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::report::tests::unmet;

    #[test]
    fn the_hot_set_must_have_hits_and_keep_95_percent_of_them() {
        let [good, bad] = [1_900, 1_899].map(|beside_scan| Hits { alone: 2_000, beside_scan });
        assert!(unmet(judge(bad, good, good)).is_empty());
        assert_eq!(unmet(judge(good, bad, Hits { alone: 0, beside_scan: 0 })), [0, 1, 2]);
    }
}
