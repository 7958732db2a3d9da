//! A reader that runs inside a writer's hold of the lock, with a later clock.
//!
//! Hooks cannot reach there, since no user code runs under the lock. Another thread's read can,
//! since it takes none, and it may mark an entry expired that the writer thinks is live.

use std::cell::Cell;

use super::{STAGE, reads};
use crate::cache::input::{AnyKey, Racer};
use crate::cache::{hooks, model};

/// About as many as one write has.
const POINTS: u8 = 6;

thread_local! {
    static ARMED: Cell<Option<Racer>> = const { Cell::new(None) };
}

pub fn arm(racer: Racer) {
    ARMED.set(Some(Racer { skip: racer.skip % POINTS, ..racer }));
}

pub fn disarm() {
    ARMED.set(None);
}

/// To be called at each point inside a hold.
pub fn inside_hold() {
    let Some(racer) = ARMED.take() else { return };
    if let Some(skip) = racer.skip.checked_sub(1) {
        return ARMED.set(Some(Racer { skip, ..racer }));
    }
    let Some(mask) = STAGE.with_borrow(|stage| Some(stage.as_ref()?.key_mask)) else { return };
    let chosen = racer.key.map(|AnyKey(key)| key & mask);
    let key = chosen.or_else(|| model(|model| model.key_in_use())).unwrap_or(0);
    model(|model| model.set_clock(model.clock().saturating_add(racer.ahead.0)));
    // It stands for another thread, which holds no lock.
    hooks::muted(|| if racer.touches { reads::get(key) } else { reads::peek(key) });
}
