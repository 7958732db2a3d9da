//! What the cache has promised, as bounds on what it may do.
//!
//! The model knows nothing of the policy, nor of where in a call its effect happens. A call
//! [intends](Model::intend) an [`Effect`], which may happen at any time until the call
//! [confirms](Model::confirm) or [withdraws](Model::withdraw) it. A call that panics does neither,
//! and leaves what it covered in doubt. So each value is certainly there, possibly there, or hidden
//! for good, and a result fails only if no order of the overlapping calls explains it.
//!
//! With a listener, doubt lasts only until the outermost call ends, and the model is then exact.
//! Checks that need to know the order of things apply to a call that [is alone](Model::is_alone).

mod audit;
mod control;
mod loads;
mod reads;
mod times;
mod values;
mod writes;

use std::ops::{Range, RangeInclusive};

use cache_core::WriteCounts;
use cache_core::internal::LoadId;

pub use self::loads::{Landing, SeatId};
use self::loads::{Load, Seat};
pub use self::values::ValueId;
use self::values::{Known, Record};
use super::input::{Settings, Tag};
use crate::pick::LATEST;
use crate::source::Source;

pub type KeyId = u8;
/// The order of events.
type Step = u64;
const NOT_YET: Step = Step::MAX;

/// What a call does to values and loads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Put(KeyId, ValueId),
    Remove(KeyId),
    /// Revokes the key's loads, and leaves its value.
    Revoke(KeyId),
    /// Removes the live keys that have all these bits, and revokes every load.
    RemoveMatching(u8),
    /// Removes the values with this tag, and may revoke any load.
    RemoveTagged(Tag),
    Clear,
}

impl Effect {
    fn removes(self, id: ValueId, record: &Record) -> bool {
        let key = record.key;
        match self {
            Self::Put(target, own) => target == key && own != id,
            Self::Remove(target) => target == key,
            Self::Revoke(_) => false,
            Self::RemoveMatching(bits) => key & bits == bits,
            Self::RemoveTagged(tag) => record.tag == Some(tag),
            Self::Clear => true,
        }
    }

    fn revokes(self, key: KeyId) -> bool {
        match self {
            Self::Put(target, _) | Self::Remove(target) | Self::Revoke(target) => target == key,
            Self::RemoveMatching(_) | Self::RemoveTagged(_) | Self::Clear => true,
        }
    }
}

#[derive(Clone, Copy)]
struct Call {
    key: Option<KeyId>,
    began: Step,
    effect: Option<Effect>,
    /// The effect happens after this.
    ready: Step,
    /// Whether the key had a live value when the call became ready, and whether that was pinned.
    present: Known,
    pinned: Known,
    /// Whether another call, or the clock, has come between since.
    interrupted: bool,
    /// Whether it may pin, unpin or retime its key.
    adjusts: bool,
    ticket: Option<LoadId>,
    /// How often its `compute` closure has run.
    runs: u32,
    source_refusals: usize,
}

pub struct Model {
    settings: Settings,
    source: Source,
    step: Step,
    clock: u64,
    capacity: u64,
    /// The calls in progress, from the outermost.
    calls: Vec<Call>,
    values: Vec<Record>,
    /// The values that may be in the table, live or not, or may yet be reported. In key order.
    open: Vec<ValueId>,
    loads: Vec<Load>,
    seats: Vec<Seat>,
    notices: WriteCounts,
    /// How many copies of values are alive.
    copies: usize,
    /// Whether a reader or a panic has held up the drop of removed values.
    lagging: bool,
    /// Whether nothing has been removed since maintenance.
    tidy: bool,
    closing: bool,

    // The rest is over the outermost call.
    readings: RangeInclusive<u64>,
    least_capacity: u64,
    /// The least that pinned entries have left of the capacity.
    least_room: u64,
    /// Whether there has been reason to evict.
    pressure: bool,
    /// A value that its own write, being alone, cannot have evicted.
    newest: Option<ValueId>,
}

impl Model {
    pub fn new(settings: Settings, source: Source) -> Self {
        let capacity = settings.capacity.0;
        Self {
            settings,
            source,
            step: 0,
            clock: 0,
            capacity,
            calls: Vec::new(),
            values: Vec::new(),
            open: Vec::new(),
            loads: Vec::new(),
            seats: Vec::new(),
            notices: WriteCounts::default(),
            copies: 0,
            lagging: false,
            tidy: false,
            closing: false,
            readings: 0..=0,
            least_capacity: capacity,
            least_room: capacity,
            pressure: false,
            newest: None,
        }
    }

    fn step(&mut self) -> Step {
        self.step += 1;
        self.step
    }

    pub fn clock(&self) -> u64 {
        self.clock
    }

    fn now(&self) -> u64 {
        self.clock.min(LATEST)
    }

    pub fn set_clock(&mut self, clock: u64) {
        self.clock = clock;
        let now = self.now();
        self.readings = now.min(*self.readings.start())..=now.max(*self.readings.end());
        self.interrupt();
        for &id in &self.open {
            let record = &mut self.values[id.0];
            record.times.notice(now);
            if self.calls.iter().any(|call| call.key == Some(record.key)) {
                record.times.blur();
            }
        }
    }

    fn interrupt(&mut self) {
        self.calls.iter_mut().for_each(|call| call.interrupted = true);
    }

    pub fn begin(&mut self, key: Option<KeyId>, pinned: bool) {
        if self.calls.is_empty() {
            self.readings = self.now()..=self.now();
            (self.least_capacity, self.least_room) = (self.capacity, self.capacity);
        }
        self.interrupt();
        // A call from a destructor, as a write returns, may evict what that write stored.
        self.newest = None;
        self.lagging |= pinned;
        self.tidy = false;
        let began = self.step();
        self.calls.push(Call {
            key,
            began,
            effect: None,
            ready: began,
            present: Known::Maybe,
            pinned: Known::Maybe,
            interrupted: false,
            adjusts: false,
            ticket: None,
            runs: 0,
            source_refusals: self.source.refusals(),
        });
        self.get_ready();
    }

    /// Notes that the call's effect has not happened yet, and what its key holds.
    fn get_ready(&mut self) {
        let (present, pinned) = self.call().key.map_or((Known::No, Known::No), |key| self.has(key));
        *self.call_mut() =
            Call { ready: self.step(), present, pinned, interrupted: false, ..self.call() };
    }

    pub fn end(&mut self, panicked: bool) {
        self.leave_in_doubt();
        self.end_load(panicked);
        self.calls.pop();
        self.lagging |= panicked;
        if self.calls.is_empty() {
            self.settle_removals();
            (self.pressure, self.newest) = (false, None);
        }
    }

    /// The cache is about to be dropped.
    pub fn closing(&mut self) {
        self.closing = true;
        self.abandon_loads();
    }

    /// Whether the call in progress has overlapped with nothing since it became ready.
    pub fn is_alone(&self) -> bool {
        self.calls.len() == 1 && !self.call().interrupted && !self.clock_has_moved()
    }

    fn clock_has_moved(&self) -> bool {
        self.readings.start() != self.readings.end()
    }

    fn call(&self) -> Call {
        *self.calls.last().expect("a call is in progress")
    }

    fn call_mut(&mut self) -> &mut Call {
        self.calls.last_mut().expect("a call is in progress")
    }

    /// The key of the innermost call that has one.
    pub fn key_in_use(&self) -> Option<KeyId> {
        self.calls.iter().rev().find_map(|call| call.key)
    }

    fn key(&self) -> KeyId {
        self.call().key.expect("the call has a key")
    }

    /// Where `key`'s values are in `open`.
    fn range(&self, key: KeyId) -> Range<usize> {
        let start = self.open.partition_point(|id| self.values[id.0].key < key);
        let rest = self.open[start..].iter();
        start..start + rest.take_while(|id| self.values[id.0].key == key).count()
    }
}
