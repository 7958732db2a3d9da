//! A fence in two halves: one that costs nothing, and one that makes every running thread of the
//! process execute a real fence. Only Linux has it here, as `membarrier`.

#![allow(unsafe_code)]

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

/// Registering takes some milliseconds in a process that has threads.
static WORKS: LazyLock<AtomicBool> =
    LazyLock::new(|| AtomicBool::new(!super::is_portable() && system::register()));

/// Whether [`heavy`] can be counted on. The first call registers the process for it.
#[inline]
pub(super) fn is_available() -> bool {
    WORKS.load(Ordering::Relaxed)
}

/// `false` if the call was refused, as by a filter installed since.
pub(super) fn heavy() -> bool {
    // A process that was forked or restored may have lost its registration.
    let done = system::fence_all() || (system::register() && system::fence_all());
    if !done {
        WORKS.store(false, Ordering::Relaxed);
    }
    done
}

#[cfg(all(target_os = "linux", not(any(loom, miri))))]
mod system {
    fn membarrier(command: libc::c_int) -> bool {
        // SAFETY: the call takes no pointer, and touches no memory.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
    }

    pub(super) fn register() -> bool {
        membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
    }

    pub(super) fn fence_all() -> bool {
        membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
    }
}

#[cfg(not(all(target_os = "linux", not(any(loom, miri)))))]
mod system {
    pub(super) fn register() -> bool {
        false
    }

    pub(super) fn fence_all() -> bool {
        false
    }
}
