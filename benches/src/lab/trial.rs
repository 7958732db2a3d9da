//! What one variant did to its origin and to its callers.

use std::ops::Range;
use std::time::Duration;

use super::callers::Latencies;
use super::origin::{Log, Origin};
use super::report::{Curve, Run};

/// The width of one point of a curve.
pub const STEP: Duration = Duration::from_millis(100);

pub struct Trial {
    pub log: Log,
    pub latencies: Latencies,
    pub length: Duration,
}

impl Trial {
    /// Call it when the callers have finished.
    pub fn new(origin: &Origin, latencies: Latencies) -> Self {
        Self { log: origin.log(), latencies, length: origin.now() }
    }

    pub fn queries(&self) -> usize {
        self.log.queries().len()
    }

    /// The figures and curves that all scenarios with an origin share.
    pub fn summary(&self, name: &str) -> Run {
        let percentiles = self.latencies.percentiles([50, 99, 100]);
        let [p50, p99, max] = percentiles.map(|time| time.as_secs_f64() * 1e3);
        Run::new(name)
            .count("calls", self.latencies.count())
            .count("queries", self.queries())
            .count("deepest_queue", self.log.deepest_queue())
            .measure("p50_ms", p50)
            .measure("p99_ms", p99)
            .measure("max_ms", max)
            .curve("queries_per_100_ms", self.over_time(|span| self.log.arrivals_in(span)))
            .curve("queue", self.over_time(|span| self.log.deepest_queue_in(span)))
    }

    /// How many of `events` had happened by each time.
    pub fn running_total(&self, events: &[Duration]) -> Curve {
        self.over_time(|span| events.iter().filter(|time| **time < span.end).count())
    }

    fn over_time(&self, count: impl Fn(Range<Duration>) -> usize) -> Curve {
        let starts = (0..).map(|step| STEP * step).take_while(|start| *start < self.length);
        starts.map(|start| (start.as_secs_f64(), count(start..start + STEP) as f64)).collect()
    }
}
