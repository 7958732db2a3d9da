//! The settings and operations of a run. Ranges are small, so that they meet often.

use std::time::Duration;

use arbitrary::{Arbitrary, Unstructured};

use crate::pick::{Pick, Script};

pub const KEYS: u8 = 4;
pub const TAGS: [&str; 3] = ["a", "b", "c"];

/// A number under `N`.
#[derive(Clone, Copy, Debug)]
pub struct Under<const N: u8>(pub u8);

impl<'a, const N: u8> Arbitrary<'a> for Under<N> {
    fn arbitrary(bytes: &mut Unstructured<'a>) -> arbitrary::Result<Self> {
        Ok(Self(bytes.arbitrary::<u8>()? % N))
    }
}

pub type Key = Under<KEYS>;
pub type Tag = Under<{ TAGS.len() as u8 }>;

#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Span(Under<16>);

impl Span {
    pub fn get(self) -> Duration {
        Duration::from_millis(u64::from(self.0.0) + 1)
    }
}

/// From one to three.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Few(Under<3>);

impl Few {
    pub fn get(self) -> u8 {
        self.0.0 + 1
    }
}

/// A wait under a time-out starts a thread, which is slow, so few runs have one.
fn seldom(bytes: &mut Unstructured<'_>) -> arbitrary::Result<Option<Span>> {
    (bytes.arbitrary::<u8>()? >= 240).then(|| bytes.arbitrary()).transpose()
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Settings {
    /// Fewer entries than there are keys.
    pub capacity: Option<Few>,
    pub after_write: Option<Span>,
    pub after_access: Option<Span>,
    /// In quarters.
    pub jitter: Option<Few>,
    pub refresh: Option<Span>,
    pub refresh_tasks: Option<Few>,
    pub beta: Option<Few>,
    pub while_revalidate: Option<Span>,
    pub if_error: Option<Span>,
    pub negative_ttl: Option<Span>,
    pub max_absences: Option<Few>,
    /// The first delay, and the longest as a multiple of it.
    pub backoff: Option<(Span, Few)>,
    #[arbitrary(with = seldom)]
    pub wait_timeout: Option<Span>,
    #[arbitrary(with = seldom)]
    pub load_timeout: Option<Span>,
    /// The load limit, and its queue.
    pub limit: Option<(Few, Option<Under<3>>)>,
    /// A bit for each key that the filter starts with.
    pub filter: Option<u8>,
    pub tag_rule: bool,
    pub batches: bool,
    pub max_batch: Option<Few>,
}

impl Settings {
    /// Leaves out what the builder would refuse.
    pub fn sensible(self) -> Self {
        let in_time = |age: &Span| self.after_write.is_none_or(|life| age.get() < life.get());
        Self {
            refresh: self.refresh.filter(in_time),
            beta: self.after_write.and(self.beta),
            max_absences: self.negative_ttl.and(self.max_absences),
            ..self
        }
    }

    /// The shortest that jitter can make `span`, with room for rounding.
    pub fn shortest(&self, span: Duration) -> Duration {
        let quarters = 4 - self.jitter.map_or(0, Few::get);
        (span / 4 * quarters.into()).saturating_sub(Duration::from_micros(1))
    }
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Answer {
    Value(Tag),
    Absent,
    Error,
}

/// What a call with a closure can return.
#[derive(Arbitrary, Clone, Copy, Debug, Default, PartialEq)]
pub enum Signature {
    #[default]
    Anything,
    ValueOrError,
    PrivateValueOrError,
    Value,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Request {
    Load(Key),
    WithFreshness(Key),
    Bypassing(Key),
    Many([Key; 3]),
    Each([Key; 3]),
    Closure(Signature, Key),
    ClosureMany([Key; 3]),
    ClosureEach([Key; 3]),
    WarmUp { keys: [Key; 3], batch_size: Few, concurrency: Few },
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Decision {
    Keep,
    Put(Tag),
    Update(Tag),
    Remove,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Op {
    /// Starts a caller, and polls it once.
    Start(Request),
    /// A caller, the tasks it starts, and an answer to the latest call: a whole load in few bytes.
    Complete(Request, Answer),
    /// Polls a caller or a task, woken or not.
    Poll(Pick),
    /// Drops a caller or a task.
    Cancel(Pick),
    /// Polls whatever is woken, until nothing is.
    Settle,
    /// Answers one call. A call that is never picked hangs until the end of the run.
    Answer(Pick, [Answer; 2]),
    Insert {
        key: Key,
        group: Tag,
        given: Option<Tag>,
    },
    Compute(Key, Decision),
    Invalidate(Key),
    InvalidateAll,
    InvalidateTag(Tag),
    InvalidateIf(Tag),
    /// A bit for each key.
    InvalidateKeysIf(u8),
    Refresh(Key),
    Advance(Span),
    Tick,
    Maintain,
}

#[derive(Arbitrary, Debug)]
pub struct Input {
    pub(super) settings: Settings,
    pub(super) ops: Script<Op>,
}
