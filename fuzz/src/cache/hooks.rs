//! Makes user code misbehave: panic, or call back into the cache with the script's next operations.
//!
//! Calling back is how one thread gets the effect of a race. Whatever another thread could do while
//! a callback runs, the callback can do itself.

use std::cell::Cell;
use std::{panic, thread};

use arbitrary::Arbitrary;

use super::{ops, platform};

const MAX_DEPTH: u8 = 4;

/// Where the cache runs user code.
#[derive(Arbitrary, Clone, Copy, Debug, PartialEq)]
pub enum Site {
    Hash,
    Eq,
    Clock,
    Weigher,
    Rule,
    Listener,
    /// The closure of `read`, `peek`, `compute` or `invalidate_if`.
    Closure,
    CloneKey,
    CloneValue,
    CloneWaker,
    DropKey,
    DropValue,
    Wake,
}

const SITES: usize = Site::Wake as usize + 1;

#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Hook {
    /// Visits to let pass first.
    skip: u8,
    /// How many operations to run.
    ops: u8,
    then_panic: bool,
}

/// The payload of a panic that is meant.
pub struct Injected;

thread_local! {
    static ARMED: [Cell<Option<Hook>>; SITES] = const { [const { Cell::new(None) }; SITES] };
    static DEPTH: Cell<u8> = const { Cell::new(0) };
    static IS_MUTED: Cell<bool> = const { Cell::new(false) };
}

pub fn arm(site: Site, hook: Hook) {
    let hook = Hook { skip: hook.skip % 4, ops: hook.ops % 5, ..hook };
    ARMED.with(|armed| armed[site as usize].set(Some(hook)));
}

pub fn disarm_all() {
    ARMED.with(|armed| armed.iter().for_each(|hook| hook.set(None)));
}

/// Runs `act` with user code that behaves, whatever is armed or locked.
pub fn muted<R>(act: impl FnOnce() -> R) -> R {
    let was_muted = IS_MUTED.replace(true);
    let result = act();
    IS_MUTED.set(was_muted);
    result
}

/// To be called by all user code.
pub fn visit(site: Site) {
    if IS_MUTED.get() {
        return;
    }
    assert!(site == Site::Eq || platform::locks() == 0, "{site:?} ran under a lock");
    let hook = ARMED.with(|armed| {
        let armed = &armed[site as usize];
        let hook = armed.take()?;
        armed.set(hook.skip.checked_sub(1).map(|skip| Hook { skip, ..hook }));
        (hook.skip == 0).then_some(hook)
    });
    let Some(hook) = hook else { return };
    if site != Site::Eq && DEPTH.get() < MAX_DEPTH {
        DEPTH.set(DEPTH.get() + 1);
        for _ in 0..hook.ops {
            ops::run_next();
        }
        DEPTH.set(DEPTH.get() - 1);
    }
    // A second panic would abort, as documented.
    if hook.then_panic && !thread::panicking() {
        // Unlike `panic!`, this passes by libFuzzer's hook, which aborts.
        panic::resume_unwind(Box::new(Injected));
    }
}
