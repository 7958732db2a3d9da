//! A thread that has read much stops fencing. Its values must be as safe, and dropped as soon.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};
use std::thread;

use cache_std::Cache;
use test_support::{Census, Counted, Task, explode, receive, spawn};

/// More than it takes to open a lane.
const MANY_READS: u32 = if cfg!(debug_assertions) { 200 } else { 1 << 21 };

type Counting = Cache<u64, Counted>;

fn holding_one() -> (Counting, Census) {
    let (cache, census) = (Cache::new(100), Census::default());
    cache.insert(0, census.value(7));
    (cache, census)
}

fn read_much(cache: &Counting) {
    (0..MANY_READS).for_each(|_| _ = cache.read(&0, |_| ()));
}

/// How many values are left once all have been removed.
fn left_after_clearing(cache: &Counting, census: &Census) -> u64 {
    cache.invalidate_all();
    cache.run_maintenance();
    census.live()
}

/// A thread that has read much, and then stops each time that its work calls the function given.
struct Reader<T> {
    stopped: std::sync::mpsc::Receiver<()>,
    go_on: Sender<()>,
    task: Task<T>,
}

impl<T: Send + 'static> Reader<T> {
    /// Returns at the first stop.
    fn start(
        cache: &Counting,
        work: impl FnOnce(&Counting, &dyn Fn()) -> T + Send + 'static,
    ) -> Self {
        let (cache, (stop, stopped), (go_on, resumed)) = (cache.clone(), channel(), channel());
        let task = spawn(move || {
            read_much(&cache);
            work(&cache, &|| {
                stop.send(()).unwrap();
                receive(&resumed)
            })
        });
        receive(&stopped);
        Self { stopped, go_on, task }
    }

    fn run_to_next_stop(&self) {
        self.go_on.send(()).unwrap();
        receive(&self.stopped);
    }

    fn finish(self) -> T {
        self.go_on.send(()).unwrap();
        self.task.join()
    }
}

#[test]
fn a_parked_reader_delays_no_drop() {
    let (cache, census) = holding_one();
    let reader = Reader::start(&cache, |_, stop| stop());
    for id in 0..1_000 {
        cache.insert(0, census.value(id));
        assert!(census.live() == 1);
    }
    assert_eq!(left_after_clearing(&cache, &census), 0);
    reader.finish();
}

#[test]
fn a_stalled_reader_keeps_its_value_until_it_leaves() {
    let (cache, census) = holding_one();
    let reader = Reader::start(&cache, |cache, stop| {
        let id = cache.read(&0, |value| (stop(), value.id).1);
        stop();
        id
    });
    (0..1_000).for_each(|id| _ = cache.insert(0, census.value(100 + id)));
    assert_eq!(left_after_clearing(&cache, &census), 1);
    reader.run_to_next_stop();
    assert_eq!(left_after_clearing(&cache, &census), 0);
    assert_eq!(reader.finish(), Some(7));
}

#[test]
fn reads_inside_a_read_do_not_end_it() {
    let (cache, census) = holding_one();
    let reader = Reader::start(&cache, |cache, stop| {
        cache.read(&0, |value| {
            stop();
            let others: Vec<_> = (0..3).map(|_| holding_one().0).collect();
            others.iter().for_each(|other| _ = other.get(&0));
            drop(others);
            read_much(cache);
            stop();
            value.id
        })
    });
    assert_eq!(left_after_clearing(&cache, &census), 1);
    reader.run_to_next_stop();
    assert_eq!(left_after_clearing(&cache, &census), 1);
    assert_eq!(reader.finish(), Some(7));
}

#[test]
fn a_reader_that_removes_its_own_value_keeps_it() {
    let (cache, census) = holding_one();
    read_much(&cache);
    let seen = cache.read(&0, |value| (left_after_clearing(&cache, &census), value.id));
    assert_eq!((seen, left_after_clearing(&cache, &census)), (Some((1, 7)), 0));
}

#[test]
fn a_panic_ends_a_read() {
    let (cache, census) = holding_one();
    let reader = Reader::start(&cache, |cache, stop| {
        assert!(catch_unwind(AssertUnwindSafe(|| cache.read(&0, |_| explode()))).is_err());
        stop();
    });
    assert_eq!(left_after_clearing(&cache, &census), 0);
    reader.finish();
}

#[test]
fn a_read_in_a_thread_local_destructor_keeps_its_value() {
    struct Farewell(Counting, Census, Sender<Option<(u64, u64)>>);

    impl Drop for Farewell {
        fn drop(&mut self) {
            let Self(cache, census, report) = self;
            read_much(cache);
            let seen = cache.read(&0, |value| (left_after_clearing(cache, census), value.id));
            report.send(seen).unwrap();
        }
    }

    thread_local!(static FAREWELL: RefCell<Option<Farewell>> = const { RefCell::new(None) });

    // The order of first use decides whether the cache's own thread-locals are still there.
    for reads_first in [false, true] {
        let ((cache, census), (report, reports)) = (holding_one(), channel());
        let (shared, farewell) = (cache.clone(), Farewell(cache.clone(), census.clone(), report));
        let visit = move || {
            if reads_first {
                read_much(&shared);
            }
            FAREWELL.set(Some(farewell));
            read_much(&shared);
        };
        thread::spawn(visit).join().unwrap();
        assert_eq!((receive(&reports), left_after_clearing(&cache, &census)), (Some((1, 7)), 0));
    }
}

#[cfg(target_os = "linux")]
mod sandboxed {
    use test_support::alone;

    use super::*;

    /// Has the system refuse `membarrier` to this thread, and to those that it starts.
    #[allow(unsafe_code)]
    fn forbid_the_barrier() {
        let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
        let mut steps = [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_membarrier as u32),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        let [no, yes, mode] = [0, 1, libc::SECCOMP_MODE_FILTER].map(libc::c_ulong::from);
        // SAFETY: the filter and its steps outlive the calls, which only read them.
        unsafe {
            assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, yes, no, no, no), 0);
            assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const filter), 0);
        }
    }

    #[test]
    fn with_no_barrier_from_the_start_readers_hold_back_no_more() {
        alone(|| {
            forbid_the_barrier();
            a_parked_reader_delays_no_drop();
            a_stalled_reader_keeps_its_value_until_it_leaves();
            reads_inside_a_read_do_not_end_it();
        });
    }

    #[test]
    fn once_the_barrier_is_refused_a_thread_that_has_ended_delays_no_drop() {
        alone(|| {
            let (cache, census) = holding_one();
            // So that this thread does not take over the other's index.
            cache.get(&0);
            thread::scope(|scope| scope.spawn(|| read_much(&cache)).join().unwrap());
            forbid_the_barrier();
            assert_eq!(left_after_clearing(&cache, &census), 0);
        });
    }

    #[test]
    fn once_the_barrier_is_refused_drops_wait_only_for_each_readers_next_read() {
        alone(|| {
            let (cache, census) = holding_one();
            let reader = Reader::start(&cache, |cache, stop| {
                cache.read(&0, |_| stop());
                cache.get(&0);
                stop();
                read_much(cache);
                stop();
            });
            forbid_the_barrier();
            assert_eq!(left_after_clearing(&cache, &census), 1);
            for id in 0..2 {
                reader.run_to_next_stop();
                cache.insert(0, census.value(id));
                assert_eq!(left_after_clearing(&cache, &census), 0);
            }
            reader.finish();
        });
    }
}
