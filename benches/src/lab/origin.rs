//! A simulated database: a small pool of connections, and an unbounded queue in front of it.
//!
//! A query's start and end are settled when it arrives, and its thread only sleeps until the end.
//! So the origin works at its stated rate however late the machine wakes its callers.

use std::collections::HashMap;
use std::future::poll_fn;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

pub const CONNECTIONS: usize = 2;
pub const QUERY_TIME: Duration = Duration::from_millis(40);

/// All times count from the origin's creation. Clones are handles to one origin.
#[derive(Clone)]
pub struct Origin {
    created: Instant,
    pool: Arc<Mutex<Pool>>,
}

/// When the origin is unwell. By default it never is.
#[derive(Clone, Default)]
pub struct Faults {
    /// A query that starts in this time takes as long as ever, and fails.
    pub failing: Range<Duration>,
    /// A query that starts in this time holds its connection until it is over.
    pub hanging: Range<Duration>,
}

#[derive(Debug)]
pub struct Down;

#[derive(Clone, Copy, Debug)]
pub struct Query {
    pub key: u64,
    pub arrived: Duration,
    pub started: Duration,
    pub ended: Duration,
    pub failed: bool,
}

/// Every query that an origin received, in order of arrival.
#[derive(Clone, Default)]
pub struct Log(Vec<Query>);

struct Pool {
    query_time: Duration,
    faults: Faults,
    free_at: [Duration; CONNECTIONS],
    log: Log,
}

impl Origin {
    pub fn new(query_time: Duration) -> Self {
        Self::with_faults(query_time, Faults::default())
    }

    pub fn with_faults(query_time: Duration, faults: Faults) -> Self {
        Self { created: Instant::now(), pool: Arc::new(Mutex::new(Pool::new(query_time, faults))) }
    }

    pub fn now(&self) -> Duration {
        self.created.elapsed()
    }

    pub fn sleep_until(&self, time: Duration) {
        thread::sleep(time.saturating_sub(self.now()));
    }

    /// Waits for a connection and then for the answer, which is the time of the query's end.
    pub fn query(&self, key: u64) -> Result<Duration, Down> {
        // The clock is read under the lock, which keeps the log in order.
        let query = self.pool().admit(key, self.now());
        self.sleep_until(query.ended);
        if query.failed { Err(Down) } else { Ok(query.ended) }
    }

    /// [`query`](Self::query) for a task. The origin goes on with one that is cancelled.
    pub async fn query_async(&self, key: u64) -> Result<Duration, Down> {
        let query = self.pool().admit(key, self.now());
        poll_fn(|context| {
            if self.now() >= query.ended {
                return Poll::Ready(if query.failed { Err(Down) } else { Ok(query.ended) });
            }
            let (origin, waker) = (self.clone(), context.waker().clone());
            thread::spawn(move || {
                origin.sleep_until(query.ended);
                waker.wake();
            });
            Poll::Pending
        })
        .await
    }

    pub fn queries(&self) -> usize {
        self.pool().log.0.len()
    }

    pub fn log(&self) -> Log {
        self.pool().log.clone()
    }

    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.pool.lock().expect("nothing panics under this lock")
    }
}

impl Pool {
    fn new(query_time: Duration, faults: Faults) -> Self {
        Self { query_time, faults, free_at: [Duration::ZERO; CONNECTIONS], log: Log::default() }
    }

    fn admit(&mut self, key: u64, arrived: Duration) -> Query {
        let Faults { failing, hanging } = &self.faults;
        let connection = self.free_at.iter_mut().min().expect("there are connections");
        let started = arrived.max(*connection);
        let ended =
            if hanging.contains(&started) { hanging.end } else { started } + self.query_time;
        *connection = ended;
        let query = Query { key, arrived, started, ended, failed: failing.contains(&started) };
        self.log.0.push(query);
        query
    }
}

impl Log {
    pub fn queries(&self) -> &[Query] {
        &self.0
    }

    pub fn arrivals_in(&self, span: Range<Duration>) -> usize {
        self.arrived_before(span.end) - self.arrived_before(span.start)
    }

    /// The most queries that waited for a connection at once.
    pub fn deepest_queue(&self) -> usize {
        self.deepest_queue_in(Duration::ZERO..Duration::MAX)
    }

    pub fn deepest_queue_in(&self, span: Range<Duration>) -> usize {
        // The queue grows only when a query arrives.
        let arrivals = &self.0[self.arrived_before(span.start)..self.arrived_before(span.end)];
        let depths = arrivals.iter().map(|query| self.queue_at(query.arrived));
        depths.fold(self.queue_at(span.start), usize::max)
    }

    /// The least time between two queries for one key, if any key had two.
    pub fn shortest_repeat(&self) -> Option<Duration> {
        let mut latest = HashMap::new();
        let gap = |query: &Query| Some(query.arrived - latest.insert(query.key, query.arrived)?);
        self.0.iter().filter_map(gap).min()
    }

    fn arrived_before(&self, time: Duration) -> usize {
        self.0.partition_point(|query| query.arrived < time)
    }

    /// Queries start in the order of their arrival, so both times are sorted.
    fn queue_at(&self, time: Duration) -> usize {
        self.0.partition_point(|query| query.arrived <= time)
            - self.0.partition_point(|query| query.started <= time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    /// The log of queries that arrive as `(key, millisecond)`.
    fn log(faults: Faults, arrivals: &[(u64, u64)]) -> Log {
        let mut pool = Pool::new(QUERY_TIME, faults);
        for &(key, time) in arrivals {
            pool.admit(key, ms(time));
        }
        pool.log
    }

    fn ends(log: &Log) -> Vec<u128> {
        log.queries().iter().map(|query| query.ended.as_millis()).collect()
    }

    #[test]
    fn a_burst_queues_for_two_connections() {
        let log = log(Faults::default(), &[(0, 0), (1, 0), (2, 0), (3, 10), (4, 10), (5, 500)]);
        assert_eq!(ends(&log), [40, 40, 80, 80, 120, 540]);
        assert_eq!(log.deepest_queue(), 3);
        assert_eq!(log.arrivals_in(ms(10)..ms(500)), 2);
        let depths = [0, 40, 80].map(|from| log.deepest_queue_in(ms(from)..ms(from + 10)));
        assert_eq!(depths, [1, 1, 0]);
    }

    #[test]
    fn a_query_that_finds_a_free_connection_is_not_queued() {
        assert_eq!(log(Faults::default(), &[(0, 0), (1, 0), (2, 40)]).deepest_queue(), 0);
    }

    #[test]
    fn faults_strike_the_queries_that_start_in_them() {
        let faults = Faults { failing: ms(100)..ms(200), hanging: ms(200)..ms(900) };
        let log = log(faults, &[(0, 90), (1, 100), (2, 200), (3, 300), (4, 400)]);
        assert_eq!(ends(&log), [130, 140, 940, 940, 980]);
        let failed: Vec<_> = log.queries().iter().map(|query| query.failed).collect();
        assert_eq!(failed, [false, true, false, false, false]);
    }

    #[test]
    fn repeats_are_measured_by_key() {
        let repeat = |arrivals| log(Faults::default(), arrivals).shortest_repeat();
        assert_eq!(repeat(&[(0, 0), (1, 5)]), None);
        assert_eq!(repeat(&[(0, 0), (1, 5), (0, 300), (1, 400), (0, 450)]), Some(ms(150)));
    }
}
