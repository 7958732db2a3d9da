//! Tells the linker where each board has its memory.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=memory.x");
    if var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "arm") {
        // cortex-m-rt's script, which includes `memory.x`.
        println!("cargo::rustc-link-search={}", env!("CARGO_MANIFEST_DIR"));
        println!("cargo::rustc-link-arg=-Tlink.x");
    } else {
        // In the RAM of QEMU's `virt` board, above its device tree.
        println!("cargo::rustc-link-arg=--image-base=0x40200000");
    }
}
