//! The threads that call a cache, and how long their calls take.

use std::panic::resume_unwind;
use std::thread;
use std::time::{Duration, Instant};

use super::origin::Origin;

/// Threads that each call once a period, evenly out of step. One that is held up skips the turns
/// that it missed, as a worker of a server would, so a slow variant makes fewer calls.
pub struct Crowd {
    pub callers: u32,
    pub period: Duration,
    /// Each caller stops after this many calls, or at `until` by the origin's clock.
    pub calls_each: u32,
    pub until: Duration,
}

#[derive(Default)]
pub struct Latencies(Vec<Duration>);

impl Crowd {
    /// `call` is given the caller's number, and how many calls that caller has made.
    pub fn run(&self, origin: &Origin, call: impl Fn(u32, u32) + Sync) -> Latencies {
        let callers = side_by_side(0..self.callers, |caller| {
            let mut latencies = Latencies::default();
            let mut turn = self.period * caller / self.callers;
            for made in 0..self.calls_each {
                let now = origin.now();
                while turn <= now {
                    turn += self.period;
                }
                if turn >= self.until {
                    break;
                }
                origin.sleep_until(turn);
                latencies.time(|| call(caller, made));
            }
            latencies
        });
        callers.into_iter().collect()
    }
}

/// Runs `work` on each item in a thread of its own, and returns the results in order.
pub fn side_by_side<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let work = &work;
    thread::scope(|scope| {
        let spawn = |item| scope.spawn(move || work(item));
        let threads: Vec<_> = items.into_iter().map(spawn).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results.map(|result| result.unwrap_or_else(|panic| resume_unwind(panic))).collect()
    })
}

impl Latencies {
    pub fn time<R>(&mut self, call: impl FnOnce() -> R) -> R {
        let start = Instant::now();
        let result = call();
        self.0.push(start.elapsed());
        result
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// By nearest rank, so each is the time of a real call. They are zero if there was none.
    pub fn percentiles<const N: usize>(&self, percents: [usize; N]) -> [Duration; N] {
        let mut sorted = self.0.clone();
        sorted.sort_unstable();
        percents.map(|percent| {
            let rank = (sorted.len() * percent).div_ceil(100);
            sorted.get(rank.saturating_sub(1)).copied().unwrap_or_default()
        })
    }
}

impl FromIterator<Self> for Latencies {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        Self(parts.into_iter().flat_map(|part| part.0).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let latencies = Latencies((1..=150).rev().map(Duration::from_secs).collect());
        assert_eq!(latencies.percentiles([50, 99, 100]), [75, 149, 150].map(Duration::from_secs));
        assert_eq!(Latencies::default().percentiles([50]), [Duration::ZERO]);
    }
}
