//! The CPU's counter, as a cheap sign that a thread's last reading of the clock is still recent.
//!
//! The counter is never taken for the time: it can differ between cores, restart, or run at a rate
//! that nobody has measured. If it has moved on by a few counts, little time has passed. After any
//! other change, forward or back, the clock is read again.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::LazyLock;

use cache_core::Tick;

/// A thread's last reading of the clock.
#[derive(Clone, Copy)]
struct Reading {
    time: Tick,
    /// The counter just before it.
    count: u64,
    /// The counts for which it stays recent: none at first, or if the counter may stop.
    span: u64,
}

thread_local! {
    static LAST: Cell<Reading> = const { Cell::new(Reading { time: Tick::from_nanos(0), count: 0, span: 0 }) };
}

/// This thread's last reading of the clock, if that is recent.
#[inline(always)]
pub(super) fn recent() -> Option<Tick> {
    recent_at(cpu::count())
}

/// Reads `clock`, and keeps the reading.
pub(super) fn renew(clock: impl FnOnce() -> Tick) -> Tick {
    renew_at(cpu::count(), clock)
}

#[inline(always)]
fn recent_at(count: u64) -> Option<Tick> {
    let last = LAST.get();
    if count.wrapping_sub(last.count) >= last.span {
        std::hint::cold_path();
        return None;
    }
    Some(last.time)
}

fn renew_at(count: u64, clock: impl FnOnce() -> Tick) -> Tick {
    static SPAN: LazyLock<u64> = LazyLock::new(cpu::recent_counts);
    let time = clock();
    LAST.set(Reading { time, count, span: *SPAN });
    time
}

core::cfg_select! {
    all(target_arch = "x86_64", not(miri)) => {
        mod cpu {
            use std::arch::x86_64::{__cpuid, _rdtsc};

            #[inline(always)]
            pub(super) fn count() -> u64 {
                // SAFETY: every x86-64 CPU has the instruction.
                unsafe { _rdtsc() }
            }

            /// A tenth of a millisecond at 2.6 GHz, and within the engine's limit from 27 MHz up. A
            /// counter that is not invariant stops while its core sleeps.
            pub(super) fn recent_counts() -> u64 {
                const POWER_LEAF: u32 = 0x8000_0007;
                const INVARIANT: u32 = 1 << 8;
                let has_leaf = __cpuid(0x8000_0000).eax >= POWER_LEAF;
                if has_leaf && __cpuid(POWER_LEAF).edx & INVARIANT != 0 { 1 << 18 } else { 0 }
            }
        }
    }
    all(target_arch = "aarch64", not(miri)) => {
        mod cpu {
            use std::arch::asm;

            #[inline(always)]
            pub(super) fn count() -> u64 {
                let count;
                // SAFETY: it only reads the generic timer, which programs may do.
                unsafe { asm!("mrs {}, cntvct_el0", out(reg) count, options(nomem, nostack)) };
                count
            }

            /// A tenth of a millisecond, by the rate that the firmware states.
            pub(super) fn recent_counts() -> u64 {
                let hertz: u64;
                // SAFETY: as in `count`.
                unsafe { asm!("mrs {}, cntfrq_el0", out(reg) hertz, options(nomem, nostack)) };
                hertz / 10_000
            }
        }
    }
    _ => {
        mod cpu {
            pub(super) fn count() -> u64 {
                0
            }

            pub(super) fn recent_counts() -> u64 {
                0
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use cache_core::internal::MAX_CLOCK_LAG;
    use rand_xoshiro::Xoshiro256PlusPlus;
    use rand_xoshiro::rand_core::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn a_counter_that_jumps_both_ways_never_moves_the_time() {
        let span = cpu::recent_counts();
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let (mut count, mut nanos, mut readings) = (0u64, 0, 0);
        for _ in 0..100_000 {
            // In step with a counter of any size, to which a span is 100 microseconds.
            count = count.wrapping_add(span / 100);
            nanos += 1000;
            if rng.next_u32() % 100 == 0 {
                // A second passes, after which it has restarted, or is another core's.
                nanos += 1_000_000_000;
                let jump = (2 * span + 1) << (rng.next_u32() % 40);
                count = match rng.next_u32() % 3 {
                    0 => count.wrapping_add(jump),
                    1 => count.wrapping_sub(jump),
                    _ => u64::from(rng.next_u32()) << 20,
                };
            }
            let now = Tick::from_nanos(nanos);
            let recent = recent_at(count).unwrap_or_else(|| {
                readings += 1;
                renew_at(count, || now)
            });
            assert_eq!(recent.since(now), Duration::ZERO, "it is ahead of the clock");
            assert!(now.since(recent) <= MAX_CLOCK_LAG, "it is behind the clock");
        }
        assert!(span == 0 || readings < 5000, "the clock was read {readings} times");
    }
}
