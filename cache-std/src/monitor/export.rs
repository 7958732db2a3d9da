//! Statistics as the `metrics` facade sees them, named by Prometheus's rules.

use std::sync::Arc;
use std::time::Duration;

use cache_core::internal::CURVE_SCALES;
use metrics::{
    Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};

use super::Stats;
use super::stats::CAUSES;

pub(super) const LOAD_TIME: &str = "cache_load_duration_seconds";
pub(super) const WAIT_TIME: &str = "cache_wait_duration_seconds";
const REMOVALS: &str = "cache_removals_total";
const CURVE: &str = "cache_estimated_hit_ratio";

/// Exports one sample as it happens, since the facade takes a histogram's one by one.
pub(super) fn sample(metric: &'static str, cache: &Arc<str>, duration: Duration) {
    histogram!(metric, "cache" => Arc::clone(cache)).record(duration);
}

pub(crate) fn report(cache: &Arc<str>, stats: &Stats) {
    for (metric, help, count) in [
        ("cache_hits_total", "Keys found in the cache", stats.hits),
        ("cache_misses_total", "Keys not found in the cache", stats.misses),
        (
            "cache_cost_saved_total",
            "Sum of the costs of the entries that were hit",
            stats.cost_saved,
        ),
        ("cache_loads_total", "Loader calls for missing keys", stats.loads),
        ("cache_load_failures_total", "Loads that gave no answer", stats.load_failures),
        ("cache_coalesced_waits_total", "Waits for another caller's load", stats.coalesced_waits),
        ("cache_refreshes_total", "Background reloads", stats.refreshes),
        ("cache_refresh_failures_total", "Reloads that gave no answer", stats.refresh_failures),
        ("cache_refused_inserts_total", "Values that were not stored", stats.refused),
        ("cache_stale_served_total", "Expired values that were served", stats.stale_served),
        (
            "cache_absences_served_total",
            "Misses answered by a remembered absence",
            stats.absences_served,
        ),
        ("cache_filtered_total", "Misses answered by the existence filter", stats.filtered),
        ("cache_backed_off_total", "Misses answered by a remembered failure", stats.backed_off),
        ("cache_overloads_total", "Loads turned away by the limit", stats.overloads),
        ("cache_timeouts_total", "Waits and loads that ran out of time", stats.timeouts),
        ("cache_overdue_loads_total", "Loads that were taken to hang", stats.overdue_loads),
        ("cache_store_writes_total", "Changes that the store confirmed", stats.store_writes),
        ("cache_store_failures_total", "Calls of the store that failed", stats.store_failures),
        ("cache_lost_writes_total", "Changes that write-behind gave up", stats.lost_writes),
        ("cache_shared_hits_total", "Keys that Redis answered for", stats.shared_hits),
        ("cache_shared_misses_total", "Keys that Redis had nothing for", stats.shared_misses),
        (
            "cache_shared_undecodable_total",
            "Values in Redis that could not be decoded",
            stats.shared_undecodable,
        ),
        (
            "cache_shared_errors_total",
            "Calls of Redis that failed or were skipped",
            stats.shared_errors,
        ),
        (
            "cache_lost_subscriptions_total",
            "Times that invalidations could no longer be heard",
            stats.lost_subscriptions,
        ),
        ("cache_added_total", "Values stored for a key without an entry", stats.added),
        ("cache_returned_total", "Added keys that were evicted lately", stats.returned),
        (
            "cache_evicted_unread_total",
            "Evicted entries that were never read",
            stats.evicted_unread,
        ),
    ] {
        describe_counter!(metric, help);
        counter!(metric, "cache" => Arc::clone(cache)).absolute(count);
    }
    describe_counter!(REMOVALS, "Entries that left the cache");
    for cause in CAUSES {
        let label = format!("{cause:?}").replace("NotStored", "not_stored").to_lowercase();
        counter!(REMOVALS, "cache" => Arc::clone(cache), "cause" => label)
            .absolute(stats.removals(cause));
    }
    let (longest_load, longest_wait) = (stats.load_time.max(), stats.wait_time.max());
    for (metric, help, level) in [
        ("cache_entries", "Entries in the cache", stats.entries as f64),
        ("cache_weight", "Sum of the entries' weights", stats.weight as f64),
        ("cache_capacity", "Bound on the entries or their weight", stats.capacity as f64),
        ("cache_memory_bytes", "Memory of the cache's own structures", stats.memory_bytes as f64),
        ("cache_load_duration_max_seconds", "Longest load ever", longest_load.as_secs_f64()),
        ("cache_wait_duration_max_seconds", "Longest wait ever", longest_wait.as_secs_f64()),
    ] {
        describe_gauge!(metric, help);
        gauge!(metric, "cache" => Arc::clone(cache)).set(level);
    }
    describe_histogram!(LOAD_TIME, Unit::Seconds, "Time of loads and reloads");
    describe_histogram!(WAIT_TIME, Unit::Seconds, "Time that callers who missed were held up");
}

/// Exports the curve of a cache of `capacity`. A gauge cannot be withdrawn, so an unknown ratio is NaN.
pub(crate) fn report_curve(
    cache: &Arc<str>,
    capacity: u64,
    hit_ratio_at: impl Fn(u64) -> Option<f64>,
) {
    describe_gauge!(CURVE, "Hit ratio that the cache would have at `scale` times its capacity");
    for scale in CURVE_SCALES {
        let ratio = hit_ratio_at((capacity as f64 * scale) as u64);
        gauge!(CURVE, "cache" => Arc::clone(cache), "scale" => scale.to_string())
            .set(ratio.unwrap_or(f64::NAN));
    }
}
