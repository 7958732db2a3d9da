//! What a cache costs its process: allocations, heap bytes and threads.

#![cfg(not(loom))]

mod allocator;
mod alone;
#[cfg(target_os = "linux")]
mod fork;
mod growth;
mod heap;
#[cfg(target_os = "linux")]
mod threads;

use self::alone::alone;
