//! Tools that the topics share.

use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use cache_core::{
    Claim, Clock, Config, DefaultHashBuilder, Flight, Outcome, SpinPlatform, Tick, Ticket,
};

pub type Spin = SpinPlatform<Time>;
pub type Cache<V = u64> = cache_core::Cache<u64, V, Spin>;

/// A manual clock, in nanoseconds.
#[derive(Clone, Default)]
pub struct Time(Arc<AtomicU64>);

impl Time {
    pub fn advance(&self, nanos: u64) {
        self.0.fetch_add(nanos, SeqCst);
    }

    pub fn nanos(&self) -> u64 {
        self.0.load(SeqCst)
    }
}

impl Clock for Time {
    fn now(&self) -> Tick {
        Tick::from_nanos(self.nanos())
    }
}

pub fn timed<V: Send + Sync + 'static>(config: Config<u64, V>, time: &Time) -> Cache<V> {
    Cache::new(config, SpinPlatform::new(time.clone()), DefaultHashBuilder::with_seed(1)).unwrap()
}

pub fn untimed<V: Send + Sync + 'static>(config: Config<u64, V>) -> Cache<V> {
    timed(config, &Time::default())
}

pub fn roomy() -> Cache {
    untimed(Config::new().max_entries(100))
}

/// Panics without a message, since the test expects it.
pub fn explode() -> ! {
    resume_unwind(Box::new(()))
}

#[track_caller]
pub fn lead(cache: &Cache, key: u64) -> Ticket<'_, u64, u64, Spin> {
    match cache.claim(&key) {
        Claim::Load(ticket) => ticket,
        other => panic!("expected a ticket, and got {other:?}"),
    }
}

#[track_caller]
pub fn join(cache: &Cache, key: u64) -> Flight<u64, Spin> {
    match cache.claim(&key) {
        Claim::Wait(flight) => flight,
        other => panic!("expected a flight, and got {other:?}"),
    }
}

/// An [`Outcome`] that can be compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Landed {
    Loaded(u64),
    Absent,
    Failed(u64),
    Abandoned,
}

pub fn poll(flight: &mut Flight<u64, Spin>, waker: &Waker) -> Option<Landed> {
    let Poll::Ready(outcome) = Pin::new(flight).poll(&mut Context::from_waker(waker)) else {
        return None;
    };
    Some(match outcome {
        Outcome::Loaded(value) => Landed::Loaded(value),
        Outcome::Absent => Landed::Absent,
        Outcome::Failed(failure) => Landed::Failed(*failure.downcast().unwrap()),
        Outcome::Abandoned => Landed::Abandoned,
        other => panic!("{other:?}"),
    })
}

/// Ends `ticket` so that its waiters should see `landed`.
pub fn end(ticket: Ticket<'_, u64, u64, Spin>, landed: Landed) {
    match landed {
        Landed::Loaded(value) => assert_eq!(ticket.fill(value), value),
        Landed::Absent => ticket.absent(),
        Landed::Failed(code) => ticket.fail(Arc::new(code)),
        Landed::Abandoned => drop(ticket),
    }
}

pub const ENDINGS: [Landed; 4] =
    [Landed::Loaded(7), Landed::Absent, Landed::Failed(8), Landed::Abandoned];

/// A waker that counts its wakes.
#[derive(Default)]
pub struct Bell(AtomicU64);

impl Bell {
    pub fn rings(&self) -> u64 {
        self.0.load(SeqCst)
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// A task that has polled its flight once.
pub struct Waiter {
    flight: Flight<u64, Spin>,
    bell: Arc<Bell>,
}

impl Waiter {
    #[track_caller]
    pub fn new(mut flight: Flight<u64, Spin>) -> Self {
        let bell = Arc::<Bell>::default();
        assert_eq!(poll(&mut flight, &Arc::clone(&bell).into()), None);
        Self { flight, bell }
    }

    /// Polls again, and checks that it was woken once if the load has ended, and else not at all.
    #[track_caller]
    pub fn outcome(&mut self) -> Option<Landed> {
        let landed = poll(&mut self.flight, &Arc::clone(&self.bell).into());
        assert_eq!(self.bell.rings(), landed.is_some().into());
        landed
    }
}
