//! What each thread keeps for each cache: an epoch handle, a [lane](super::lanes), and its counts of hits and misses.
//!
//! Each cache has its own epoch collector, so that a reader that stalls in one delays no other. A
//! live cache has a seat: a small number, which is reused after it. Each thread keeps a list by
//! seat, and replaces what a seat's former holder left. So a thread never has more handles than
//! there were caches at one time.
//!
//! Reaching that list takes a fifth of a hit's instructions, so a table of shortcuts, which has no
//! destructor and no borrow flag, points straight into it.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam_epoch::{Collector, Guard, LocalHandle};
use slab::Slab;

use super::lanes::{Inside, Lane, Lanes, SharedLane};
use super::tally::{Lookup, Tallies, Tally};
use super::{PARALLELISM, barrier};
use crate::sync::{global, thread_local};

/// With more caches than this, some share a shortcut and take turns at it.
const SHORTCUTS_LEN: usize = 32;

/// Pins after which a thread opens its lane, for every [`CORES_PER_STEP`] cores. Closing it
/// interrupts them all for about a microsecond, which this makes little beside the reads.
const PINS_TO_OPEN: u32 = 16_384;
const CORES_PER_STEP: usize = 8;
/// Tests need lanes to open often, on a machine of any size.
const PINS_TO_OPEN_IN_DEBUG: u32 = 64;

global! {
    static SEATS: Slab<()> = Slab::new();
}

thread_local! {
    static LOCALS: RefCell<Vec<Option<Rc<Local>>>> = const { RefCell::new(Vec::new()) };
}

thread_local! {
    static SHORTCUTS: [Cell<Shortcut>; SHORTCUTS_LEN] = const { [const { Cell::new(Shortcut::NONE) }; SHORTCUTS_LEN] };
}

/// Names a cache for ever. The low bits are its shortcut's offset, which its seat decides.
#[derive(Clone, Copy, PartialEq)]
struct Owner(u64);

impl Owner {
    fn new(seat: usize) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        Self(
            (serial * SHORTCUTS_LEN as u64 + (seat % SHORTCUTS_LEN) as u64)
                * size_of::<Shortcut>() as u64,
        )
    }

    #[inline]
    fn shortcut<R>(self, act: impl FnOnce(&Cell<Shortcut>) -> R) -> Option<R> {
        let index = self.0 as usize / size_of::<Shortcut>() % SHORTCUTS_LEN;
        SHORTCUTS.try_with(|shortcuts| act(&shortcuts[index])).ok()
    }
}

#[derive(Clone, Copy)]
#[repr(align(32))]
struct Shortcut {
    owner: Owner,
    local: *const Local,
    /// The local's, one load sooner. There is a tally only with statistics.
    lane: *const Lane,
    tally: *const Tally,
}

impl Shortcut {
    const NONE: Self =
        Self { owner: Owner(0), local: ptr::null(), lane: ptr::null(), tally: ptr::null() };
}

struct Local {
    owner: Owner,
    handle: LocalHandle,
    tally: Option<Arc<Tally>>,
    lane: SharedLane,
    pins_left: Cell<u32>,
}

impl Drop for Local {
    fn drop(&mut self) {
        self.owner.shortcut(|shortcut| shortcut.set(Shortcut::NONE));
        if barrier::MAY_EXIST {
            self.lane.close();
        }
        // A handle leaves a bag in the collector's queue as it goes. Collecting some first keeps
        // short-lived threads from burying the next grace period. Under loom it would only
        // multiply the executions.
        if cfg!(not(loom)) {
            self.handle.pin().flush();
        }
    }
}

pub(crate) struct Locals {
    owner: Owner,
    /// `None` without statistics.
    pub(crate) tallies: Option<Tallies>,
    collector: Collector,
    lanes: Lanes,
    pins_to_open: u32,
    seat: usize,
}

impl Locals {
    pub(crate) fn new(tallies: Option<Tallies>) -> Self {
        let seat = SEATS.with(|seats| seats.insert(()));
        // Here, so that no read waits for the registration.
        barrier::is_available();
        let pins_to_open = if cfg!(debug_assertions) {
            PINS_TO_OPEN_IN_DEBUG
        } else {
            PINS_TO_OPEN.saturating_mul(PARALLELISM.div_ceil(CORES_PER_STEP) as u32)
        };
        Self {
            owner: Owner::new(seat),
            tallies,
            collector: Collector::new(),
            lanes: Lanes::default(),
            pins_to_open,
            seat,
        }
    }

    #[inline(always)]
    pub(crate) fn pin(&self) -> Guard {
        self.with(|local| {
            if barrier::MAY_EXIST {
                let left =
                    local.pins_left.get().checked_sub(1).filter(|_| !local.lane.is_closing());
                local.pins_left.set(left.unwrap_or_else(|| self.renew_lane(local)));
            }
            local.handle.pin()
        })
    }

    #[inline(always)]
    pub(crate) fn enter_lane(&self) -> Option<Inside<'_>> {
        let shortcut =
            self.owner.shortcut(Cell::get).filter(|shortcut| shortcut.owner == self.owner)?;
        // SAFETY: a `Local` that has a shortcut is alive, and shares its lane with `self.lanes`.
        // That keeps the lane for as long as a read is inside it, even if the `Local` goes.
        unsafe { &*shortcut.lane }.enter()
    }

    /// Returns the pins until the next time.
    #[cold]
    fn renew_lane(&self, local: &Local) -> u32 {
        local.lane.renew();
        self.pins_to_open
    }

    pub(crate) fn clear_lanes(&self) -> bool {
        !barrier::MAY_EXIST || self.with(|local| self.lanes.clear(&local.lane))
    }

    pub(crate) fn is_reading(&self) -> bool {
        self.with(|local| local.handle.is_pinned() || local.lane.is_inside())
    }

    #[inline(always)]
    pub(crate) fn count(&self, lookup: Lookup) {
        if self.tallies.is_none() {
            return;
        }
        match self.owner.shortcut(Cell::get).filter(|shortcut| shortcut.owner == self.owner) {
            // SAFETY: a `Local` that has a shortcut is alive, and has a tally since the cache does.
            Some(shortcut) => unsafe { &*shortcut.tally }.count(lookup),
            None => self
                .without_shortcut(move |local| local.tally.iter().for_each(|it| it.count(lookup))),
        }
    }

    /// `act` must not use any cache.
    #[inline(always)]
    fn with<R>(&self, act: impl FnOnce(&Local) -> R) -> R {
        match self.owner.shortcut(Cell::get) {
            // SAFETY: a `Local` never leaves its thread, and clears its shortcut as it is dropped,
            // which `act` cannot bring about.
            Some(Shortcut { owner, local, .. }) if owner == self.owner => act(unsafe { &*local }),
            _ => self.without_shortcut(act),
        }
    }

    /// In a thread-local destructor the list may be gone, and then nothing is kept. A guard stays
    /// valid without its handle.
    #[cold]
    #[inline(never)]
    fn without_shortcut<R>(&self, act: impl FnOnce(&Local) -> R) -> R {
        let listed = LOCALS.try_with(|locals| locals.borrow().get(self.seat).cloned().flatten());
        let local = listed.ok().flatten().filter(|local| local.owner == self.owner);
        let local = local.unwrap_or_else(|| self.register());
        let lane = ptr::from_ref::<Lane>(&local.lane);
        let tally = local.tally.as_ref().map_or(ptr::null(), Arc::as_ptr);
        let shortcut = Shortcut { owner: self.owner, local: Rc::as_ptr(&local), lane, tally };
        self.owner.shortcut(|place| place.set(shortcut));
        act(&local)
    }

    fn register(&self) -> Rc<Local> {
        let tally = self.tallies.as_ref().map(Tallies::lease);
        let local = Rc::new(Local {
            owner: self.owner,
            handle: self.collector.register(),
            tally,
            lane: if barrier::MAY_EXIST { self.lanes.add() } else { Lane::closed() },
            pins_left: Cell::new(self.pins_to_open),
        });
        let _former = LOCALS.try_with(|locals| {
            let mut locals = locals.borrow_mut();
            if locals.len() <= self.seat {
                locals.resize_with(self.seat + 1, || None);
            }
            locals[self.seat].replace(Rc::clone(&local))
        });
        local
    }
}

impl Drop for Locals {
    fn drop(&mut self) {
        let _own = LOCALS.try_with(|locals| locals.borrow_mut().get_mut(self.seat)?.take());
        SEATS.with(|seats| {
            seats.remove(self.seat);
            // Forgets the order in which they left, so each execution of a loom model starts alike.
            if seats.is_empty() {
                seats.clear();
            }
        });
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn a_read_outlives_the_destructors_of_its_thread() {
        let locals = Locals::new(None);
        (0..=locals.pins_to_open).for_each(|_| drop(locals.pin()));
        let inside = locals.enter_lane();
        assert_eq!(inside.is_some(), barrier::is_available());
        drop(LOCALS.take());

        // A new thread also prunes the list of lanes.
        let is_clear = || thread::scope(|scope| scope.spawn(|| locals.clear_lanes()).join());
        assert_eq!(is_clear().unwrap(), inside.is_none());
        drop(inside);
        assert!(is_clear().unwrap());
    }
}
