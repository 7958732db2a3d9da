//! A cache of network frames, whose keys, values and tables all lie in one static region.

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use cache_core::{BytesCache, Config, DefaultHashBuilder, Lifetime, Refusal, SpinPlatform};
use semihosting::println;

use crate::{GENERAL, Uptime};

const REGION_BYTES: usize = 32 << 10;
const LARGEST: usize = REGION_BYTES / 8 - size_of::<u32>();

static mut REGION: [MaybeUninit<u8>; REGION_BYTES] = [MaybeUninit::uninit(); REGION_BYTES];

/// A frame is a part of this.
static TRAFFIC: [u8; LARGEST + 256] = {
    let (mut bytes, mut at) = ([0; _], 0);
    while at < bytes.len() {
        bytes[at] = (at * at / 7) as u8;
        at += 1;
    }
    bytes
};

fn frame(id: u32, len: usize) -> &'static [u8] {
    &TRAFFIC[id as usize % 256..][..len]
}

/// Call it once.
pub fn keeps_bytes() {
    // SAFETY: nothing else names the static, and this runs once.
    let region: &'static mut [_] = unsafe { NonNull::new(&raw mut REGION).unwrap().as_mut() };
    let (config, platform) = (Config::new().region(region), SpinPlatform::new(Uptime));
    let cache = BytesCache::new(config, platform, DefaultHashBuilder::with_seed(1)).unwrap();
    let put = |id: u32, len| cache.insert_bytes(&id.to_le_bytes(), frame(id, len), Lifetime::new());
    let read =
        |id: u32| cache.read(&id.to_le_bytes()[..], |bytes| **bytes == *frame(id, bytes.len()));

    // Each size finds the region full of the one before, so pages have to change hands.
    let (mut next, mut heap) = (0, 0);
    for len in [20, 1500, 64, LARGEST, 300] {
        for _ in 0..3 * REGION_BYTES / (len + 32) {
            next += 1;
            put(next, len).unwrap();
            assert_eq!(read(next), Some(true));
            heap = heap.max(GENERAL.used());
        }
        assert!(cache.weight() > REGION_BYTES as u64 / 3, "only {} bytes", cache.weight());
    }
    assert_eq!((1..=next).filter(|&id| read(id) == Some(true)).count(), cache.len());
    assert_eq!(put(0, LARGEST + 1), Err(Refusal::TooLarge));
    println!("passed {next} frames through {REGION_BYTES} bytes, with {heap} of heap beside them");
}
