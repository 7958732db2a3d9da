//! Starts the processor, calls `main`, and ends QEMU with status 0. A panic ends it with another.

#[cfg(target_arch = "arm")]
mod cortex_m {
    use cortex_m_rt::{ExceptionFrame, entry, exception};

    #[entry]
    fn start() -> ! {
        super::run()
    }

    #[exception]
    unsafe fn HardFault(frame: &ExceptionFrame) -> ! {
        panic!("hard fault at {:#x}", frame.pc())
    }
}

#[cfg(target_arch = "aarch64")]
core::arch::global_asm!(
    ".global _start",
    "_start:",
    // Stop trapping NEON instructions.
    "mov x0, #(3 << 20)",
    "msr cpacr_el1, x0",
    "isb",
    // The stack grows down from where the image starts.
    "mov x0, #0x40200000",
    "mov sp, x0",
    "b {run}",
    run = sym run,
);

extern "C" fn run() -> ! {
    crate::main();
    semihosting::process::exit(0)
}
