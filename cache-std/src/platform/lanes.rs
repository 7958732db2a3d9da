//! Lets a thread that reads much do so without a pin, whose fence is half the cost of a hit.
//!
//! Such a thread opens its lane. It then only marks itself as inside during each read, and whoever
//! needs a grace period pays for the ordering instead, with a [`barrier`] on every core.
//!
//! ```text
//!            its thread           a writer             the writer, after
//!   closed -------------> open -------------> closing -----------------> draining
//!     ^                                                  a barrier           |
//!     `---------------------- a writer finds it outside ---------------------'
//! ```
//!
//! A reader marks itself inside and then checks that its lane is open. A writer marks the lane as
//! closing and then checks who is inside. With the barrier between, one sees the other. Opening is
//! the same exchange with plain fences: either the writer sees the lane open, or the reader sees
//! what was unlinked. So a thread that is outside may open or close its lane from any state. One
//! that finds it closing does so at once, which spares the writer its barrier. A writer leaves its own
//! lane open, since it knows where it is.
//!
//! If the system starts to refuse the barrier, a closing lane holds up drops as a stalled reader
//! does, until its thread next reads or ends.

use std::marker::PhantomData;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::barrier;
use crate::sync::atomic::{AtomicBool, AtomicU8, Ordering, fence};
use crate::sync::{Mutex, unpoisoned};

/// How long a writer gives a busy reader to answer, which is less than a barrier takes.
const SPINS: u32 = if cfg!(loom) { 0 } else { 32 };

const OPEN: u8 = 0;
const CLOSING: u8 = 1;
const DRAINING: u8 = 2;
const CLOSED: u8 = 3;

/// One thread's lane in one cache. Only that thread enters, renews or closes it.
pub(super) struct Lane {
    inside: AtomicBool,
    state: AtomicU8,
}

pub(super) type SharedLane = Arc<CachePadded<Lane>>;

/// A read in an open lane.
pub(crate) struct Inside<'l>(&'l Lane, PhantomData<*const ()>);

impl Lane {
    pub(super) fn closed() -> SharedLane {
        Arc::new(CachePadded::new(Self {
            inside: AtomicBool::new(false),
            state: AtomicU8::new(CLOSED),
        }))
    }

    /// `None` if the lane is not open, or its thread is inside it already.
    #[inline(always)]
    pub(super) fn enter(&self) -> Option<Inside<'_>> {
        if self.is_inside() {
            return None;
        }
        self.inside.store(true, Ordering::Relaxed);
        barrier::light();
        let inside = Inside(self, PhantomData);
        (self.state.load(Ordering::Acquire) == OPEN).then_some(inside)
    }

    #[inline(always)]
    pub(super) fn is_inside(&self) -> bool {
        self.inside.load(Ordering::Relaxed)
    }

    /// Whether a writer is waiting to hear from this thread.
    #[inline]
    pub(super) fn is_closing(&self) -> bool {
        self.state.load(Ordering::Acquire) == CLOSING
    }

    /// Opens the lane if a writer could close it again, and closes it if not. Either answers a
    /// writer that is waiting. In a nested read it does nothing.
    pub(super) fn renew(&self) {
        if self.is_inside() {
            return;
        }
        if barrier::is_available() {
            self.state.store(OPEN, Ordering::Release);
            fence(Ordering::SeqCst);
        } else {
            self.close();
        }
    }

    /// Closes the lane, so that it costs no barrier. A thread's destructors can run during a read, as
    /// `process::exit` makes them do, and then the lane stays as it is, for a writer to close.
    pub(super) fn close(&self) {
        if !self.is_inside() {
            self.state.store(CLOSED, Ordering::Release);
        }
    }

    /// Whether a read that held up an earlier writer may still be going on.
    fn is_stalled(&self) -> bool {
        self.state.load(Ordering::Relaxed) == DRAINING && self.is_inside()
    }
}

impl Drop for Inside<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.inside.store(false, Ordering::Release);
    }
}

/// The lanes of one cache.
#[derive(Default)]
pub(super) struct Lanes(Mutex<Vec<SharedLane>>);

impl Lanes {
    /// Lists a closed lane, until it has neither a thread nor a read.
    pub(super) fn add(&self) -> SharedLane {
        let (lane, mut lanes) = (Lane::closed(), unpoisoned(self.0.lock()));
        // A read can outlive its thread's share of the lane, and still points into it.
        let in_use = |lane: &mut SharedLane| {
            Arc::get_mut(lane).is_none_or(|lane| lane.inside.load(Ordering::Acquire))
        };
        lanes.retain_mut(in_use);
        lanes.push(Arc::clone(&lane));
        lane
    }

    /// Whether every read in a lane has either ended, or will see all that the caller has seen.
    /// `own` is the caller's lane.
    pub(super) fn clear(&self, own: &Lane) -> bool {
        if own.is_inside() {
            return false;
        }
        let lanes = unpoisoned(self.0.lock());
        let others = || {
            let lanes = lanes.iter().map(|lane| -> &Lane { lane });
            lanes.filter(|&lane| !std::ptr::eq(own, lane))
        };
        // Behind a stalled reader every write comes here, and must not interrupt the others in vain.
        if others().any(Lane::is_stalled) {
            return false;
        }
        let shift = |lane: &Lane, from, to| {
            lane.state.load(Ordering::Acquire) == from
                && lane
                    .state
                    .compare_exchange(from, to, Ordering::AcqRel, Ordering::Acquire)
                    .is_ok()
        };
        fence(Ordering::SeqCst);
        // A lane that is opened after this look sees what was unlinked, and is left alone.
        others().for_each(|lane| _ = shift(lane, OPEN, CLOSING));
        let mut spins = 0..SPINS;
        while others().any(Lane::is_closing) {
            if spins.next().is_some() {
                std::hint::spin_loop();
            } else if barrier::heavy() {
                break;
            } else {
                return false;
            }
        }
        let mut cleared = true;
        for lane in others() {
            shift(lane, CLOSING, DRAINING);
            if lane.state.load(Ordering::Acquire) != DRAINING {
                continue;
            }
            if lane.inside.load(Ordering::Acquire) {
                cleared = false;
            } else {
                shift(lane, DRAINING, CLOSED);
            }
        }
        cleared
    }
}
