//! Keys and values that notice when they are corrupt, leaked, or dropped or reported twice.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

use super::fail;

/// Keys and values on the heap that have been made and not dropped.
pub static LIVE_KEYS: AtomicUsize = AtomicUsize::new(0);
pub static LIVE_VALUES: AtomicUsize = AtomicUsize::new(0);
/// Set while the cache is being dropped, when values leave with no notice.
pub static CLOSING: AtomicBool = AtomicBool::new(false);

/// What a value says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record {
    pub key: u64,
    pub version: u64,
}

impl Record {
    pub fn checksum(self) -> u64 {
        let mixed = (self.key << 32 ^ self.version ^ 0x5A5A).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        mixed ^ mixed >> 29
    }
}

pub trait Payload: Clone + Send + Sync + 'static {
    type Key: From<u64> + Borrow<u64> + Clone + Hash + Eq + Send + Sync + 'static;
    /// Whether [`LIVE_KEYS`] and [`LIVE_VALUES`] count these.
    const COUNTED: bool;

    fn new(record: Record) -> Self;

    /// Fails if the value is not whole.
    fn verify(&self) -> Record;

    /// This copy is about to be stored, so it must be reported before it is dropped.
    fn expect_notice(&mut self) {}

    fn take_notice(&self) {}
}

#[derive(Clone)]
pub struct Plain(Record, u64);

impl Payload for Plain {
    type Key = u64;
    const COUNTED: bool = false;

    fn new(record: Record) -> Self {
        Self(record, record.checksum())
    }

    fn verify(&self) -> Record {
        let Self(record, checksum) = *black_box(self);
        check!(checksum == record.checksum(), "a wrong value: {record:?} fails its checksum");
        record
    }
}

/// Counts its owner as live, and marks the owner's slot when it is dropped.
struct Life {
    mark: u64,
    count: &'static AtomicUsize,
}

impl Life {
    const ALIVE: u64 = 0xA11C_E5ED_A11C_E5ED;

    fn new(count: &'static AtomicUsize) -> Self {
        count.fetch_add(1, Relaxed);
        Self { mark: Self::ALIVE, count }
    }

    fn verify(&self) {
        check!(black_box(self).mark == Self::ALIVE, "a key or value is used after its drop");
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        check!(self.mark == Self::ALIVE, "a double drop");
        self.mark = 0;
        // Or the compiler would remove a store that nothing may read.
        black_box(&mut *self).count.fetch_sub(1, Relaxed);
    }
}

// In both types `Life` comes first, to see a double drop before the allocator does.
pub struct BoxedKey(Life, Box<u64>);

impl From<u64> for BoxedKey {
    fn from(key: u64) -> Self {
        Self(Life::new(&LIVE_KEYS), Box::new(key))
    }
}

impl Clone for BoxedKey {
    fn clone(&self) -> Self {
        Self::from(*Borrow::<u64>::borrow(self))
    }
}

impl Borrow<u64> for BoxedKey {
    fn borrow(&self) -> &u64 {
        self.0.verify();
        &self.1
    }
}

impl PartialEq for BoxedKey {
    fn eq(&self, other: &Self) -> bool {
        Borrow::<u64>::borrow(self) == Borrow::<u64>::borrow(other)
    }
}

impl Eq for BoxedKey {}

impl Hash for BoxedKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        u64::hash(self.borrow(), hasher);
    }
}

pub struct Boxed {
    life: Life,
    record: Record,
    /// The checksum, one to eight times.
    body: Box<[u64]>,
    expects_notice: bool,
    noticed: AtomicBool,
}

impl Payload for Boxed {
    type Key = BoxedKey;
    const COUNTED: bool = true;

    fn new(record: Record) -> Self {
        let checksum = record.checksum();
        Self {
            life: Life::new(&LIVE_VALUES),
            record,
            body: vec![checksum; 1 + checksum as usize % 8].into(),
            expects_notice: false,
            noticed: AtomicBool::new(false),
        }
    }

    fn verify(&self) -> Record {
        self.life.verify();
        let (record, checksum) = (self.record, self.record.checksum());
        let whole = self.body.iter().all(|&word| word == checksum);
        check!(whole, "a wrong value: {record:?} fails its checksum");
        record
    }

    fn expect_notice(&mut self) {
        self.expects_notice = true;
    }

    fn take_notice(&self) {
        check!(!self.noticed.swap(true, Relaxed), "{:?} is reported twice", self.record);
    }
}

impl Clone for Boxed {
    fn clone(&self) -> Self {
        Self::new(self.verify())
    }
}

impl Drop for Boxed {
    fn drop(&mut self) {
        let owed = self.expects_notice && !*self.noticed.get_mut() && !CLOSING.load(Relaxed);
        check!(!owed || thread::panicking(), "{:?} is dropped with no notice", self.record);
    }
}
