//! The timer wheel, over real slots that hold no key or value. Times are nanoseconds.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use crate::engine::wheel::Wheel;
use crate::hash::ShortHash;
use crate::raw::directory::{Handle, SharedDirectory};
use crate::raw::memory::Source;
use crate::raw::slab::{Paging, Slab};
use crate::raw::slot::{Draft, Slot};
use crate::time::Times;
use crate::time::{Span, Tick};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimerId(Handle);

pub struct WheelRig {
    wheel: Wheel,
    slab: Slab,
    shared: SharedDirectory,
    allocated: BTreeSet<TimerId>,
}

impl Default for WheelRig {
    fn default() -> Self {
        Self {
            wheel: Wheel::default(),
            slab: Slab::new(Paging::Doubling, &Source::Global, &Source::Global),
            shared: SharedDirectory::default(),
            allocated: BTreeSet::new(),
        }
    }
}

impl WheelRig {
    pub fn add(&mut self, deadline: u64, idle: Option<u64>) -> TimerId {
        let (deadline, idle) = (Tick(deadline), idle.map(Tick));
        let times = Some(Times {
            written: Tick::ZERO,
            deadline,
            idle,
            refresh: None,
            lead: 0.0,
            linger: None,
        });
        let draft = Draft { hash: ShortHash(0), weight: None, times };
        self.wheel.reserve(&Source::Global).expect("there is memory");
        let class = draft.shape().class::<(), ()>();
        let handle = self.slab.allocate(class, &self.shared).expect("there is memory");
        // SAFETY: the slot is unused, and of the draft's class.
        unsafe { draft.write(self.slab.address(handle), (), ()) };
        self.wheel.schedule(handle, self.slab.slots());
        self.allocated.insert(TimerId(handle));
        TimerId(handle)
    }

    /// Cancels the timer if it is filed, and frees its slot.
    pub fn remove(&mut self, id: TimerId) {
        assert!(self.allocated.remove(&id), "{id:?} was removed before");
        self.wheel.cancel(id.0, self.slab.slots());
        // SAFETY: the slot was allocated, and the wheel has let go of it.
        unsafe { self.slab.free(id.0) };
    }

    /// What a hit does, behind the wheel's back. Says whether the entry was live.
    pub fn touch(&self, id: TimerId, now: u64, idle: u64) -> bool {
        let (slot, now) = (self.slot(id), Tick(now));
        slot.is_live(now) && slot.idle().is_none_or(|at| at.extend(now, Span(idle)).is_some())
    }

    /// The earlier of the timer's deadlines, or zero once it has been seen to pass.
    pub fn deadline(&self, id: TimerId) -> u64 {
        self.slot(id).deadline().0
    }

    pub fn due(&self) -> u64 {
        self.wheel.due().0
    }

    pub fn next_expired(&mut self, now: u64, visits: &mut u32) -> Option<TimerId> {
        self.wheel.next_expired(Tick(now), visits, self.slab.slots()).map(TimerId)
    }

    /// Recounts the wheel, and returns the timers that are filed, sorted.
    pub fn validate(&self) -> Vec<TimerId> {
        let mut filed = Vec::new();
        self.wheel.validate(self.slab.slots(), |handle| filed.push(TimerId(handle)));
        filed.sort_unstable();
        filed
    }

    fn slot(&self, id: TimerId) -> Slot<'_> {
        assert!(self.allocated.contains(&id), "{id:?} was removed");
        self.slab.slots().get(id.0)
    }
}
