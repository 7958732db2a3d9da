//! The move of an entry of bytes to another page, against all that can be done to the entry.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cache_core::{Blob, BytesCache, Config, Lifetime, Region, RemovalCause};
use test_support::models::explore::{model, race, reach, reach_if};
use test_support::models::fixtures::hasher;
use test_support::models::platform::{ReadyHandles, model_each_way};

const PAGE: usize = 1024;
const REGION: usize = 128 * PAGE;
/// Two of these share a page, with any of the metadata.
const LEN: usize = 240;
const KEY: &[u8] = b"a";
const LIFE: u64 = 10;

/// Spoils the pages that it is given back, so that a late read of one shows.
struct Pages(NonNull<[u8]>);

// SAFETY: it owns its bytes.
unsafe impl Send for Pages {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pages {}

// SAFETY: the bytes start as zeros, and are freed only on drop.
unsafe impl Region for Pages {
    fn bytes(&mut self) -> NonNull<[u8]> {
        self.0
    }

    fn page_bytes(&self) -> Option<usize> {
        Some(PAGE)
    }

    unsafe fn discard(&mut self, range: Range<usize>) {
        // SAFETY: the range is inside the region, and unused.
        unsafe { self.0.cast::<u8>().add(range.start).write_bytes(0xDD, range.len()) };
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: it came from a box.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// A cache in which the next maintenance moves [`KEY`], whose value is all ones.
struct Rig {
    cache: BytesCache<ReadyHandles>,
    first_address: usize,
    notices: Arc<Mutex<Vec<(u8, RemovalCause)>>>,
}

fn byte_of(value: &[u8]) -> u8 {
    assert!(value == [value[0]; LEN] && value[0] != 0xDD, "a value is whole");
    value[0]
}

impl Rig {
    fn new(config: Config<Blob, Blob>) -> Self {
        let notices = Arc::<Mutex<Vec<_>>>::default();
        let heard = Arc::clone(&notices);
        let config = config.region(Pages(Box::leak(vec![0; REGION].into_boxed_slice()).into()));
        let config = config.on_removal(move |key, value, cause| {
            if **key == *KEY {
                heard.lock().unwrap().push((byte_of(value), cause));
            }
        });
        let cache = BytesCache::new(config, ReadyHandles::new(2), hasher()).unwrap();
        cache.platform().ready_lanes(|| _ = cache.peek_with(KEY, |_| ()));
        for key in [KEY, b"b", b"c"] {
            cache.insert_bytes(key, &[1; LEN], Lifetime::new()).unwrap();
        }
        cache.invalidate(&b"b"[..]);
        let first_address = cache.peek_with(KEY, |value| value.as_ptr().addr()).unwrap();
        Self { cache, first_address, notices }
    }

    /// Runs `other` against the move, and recounts.
    fn against_the_move<R: Send>(&self, other: impl FnOnce() -> R + Send) -> R {
        let ((), result) = race(|| self.cache.run_maintenance(), other);
        self.cache.__validate();
        result
    }

    /// Says in which slot the value was, and notes that as reached.
    fn read(&self) -> Option<&'static str> {
        let read = |value: &Blob| {
            assert_eq!(byte_of(value), 1);
            if value.as_ptr().addr() == self.first_address { "original" } else { "copy" }
        };
        self.cache.read(KEY, read).inspect(|&slot| reach(slot))
    }

    fn peek(&self) -> Option<u8> {
        self.cache.peek_with(KEY, |value| byte_of(value))
    }

    fn has_moved(&self) -> bool {
        self.cache.peek_with(KEY, |value| value.as_ptr().addr() != self.first_address) == Some(true)
    }

    fn notices(&self) -> Vec<(u8, RemovalCause)> {
        self.notices.lock().unwrap().clone()
    }

    fn set_time(&self, nanos: u64) {
        self.cache.platform().set_time(nanos);
    }
}

fn mortal() -> Config<Blob, Blob> {
    Config::new().expire_after_write(Duration::from_nanos(LIFE))
}

fn idling() -> Config<Blob, Blob> {
    Config::new().expire_after_access(Duration::from_nanos(LIFE))
}

#[test]
fn a_read_finds_an_entry_that_moves() {
    model_each_way(&["original", "copy"], || {
        let rig = Rig::new(Config::new());
        assert!(rig.against_the_move(|| rig.read()).is_some());
        assert_eq!((rig.peek(), rig.notices()), (Some(1), vec![]));
    });
}

#[test]
fn a_read_does_not_take_a_moved_deadline_for_one_that_passed() {
    model_each_way(&["original", "copy"], || {
        let rig = Rig::new(mortal());
        assert!(rig.against_the_move(|| rig.read()).is_some());
        rig.set_time(LIFE);
        assert_eq!(rig.peek(), None);
    });
}

#[test]
fn a_move_loses_no_extension_of_an_idle_deadline() {
    model(&["original", "copy", "moved after the read"], || {
        let rig = Rig::new(idling());
        rig.set_time(LIFE - 1);
        let slot = rig.against_the_move(|| rig.read()).expect("the entry is live");

        rig.set_time(2 * LIFE - 2);
        assert_eq!(rig.peek(), Some(1));
        reach_if(slot == "original" && rig.has_moved(), "moved after the read");
    });
}

#[test]
fn a_move_does_not_revive_an_entry_seen_expired() {
    model(&["removed", "dead"], || {
        let rig = Rig::new(mortal());
        let read_late = || {
            rig.set_time(LIFE);
            rig.read()
        };
        assert_eq!(rig.against_the_move(read_late), None);

        // As for a reader that has stalled since it read the clock.
        rig.set_time(0);
        assert_eq!(rig.peek(), None);
        reach(if rig.notices().is_empty() { "dead" } else { "removed" });
        rig.cache.invalidate(KEY);
        assert_eq!(rig.notices(), [(1, RemovalCause::Expired)]);
    });
}

#[test]
fn a_move_does_not_undo_an_update() {
    model(&[], || {
        let rig = Rig::new(mortal());
        rig.against_the_move(|| rig.cache.insert_bytes(KEY, &[2; LEN], Lifetime::new())).unwrap();
        assert_eq!((rig.peek(), rig.notices()), (Some(2), vec![(1, RemovalCause::Replaced)]));
    });
}

#[test]
fn a_move_does_not_undo_a_removal() {
    model(&[], || {
        let rig = Rig::new(mortal());
        assert!(rig.against_the_move(|| rig.cache.invalidate(KEY)));
        assert_eq!((rig.peek(), rig.notices()), (None, vec![(1, RemovalCause::Explicit)]));
    });
}
