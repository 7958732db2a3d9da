//! One cache, and a ledger of what should be in it that is checked at every call.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use cache_core::{Cache, Claim, Config, DefaultHashBuilder, Refusal, RemovalCause};

use crate::heap::{Heap, Watched, exposed};

pub const KEYS: usize = 700;

/// Wide, so that a few hundred entries need enough pages to outgrow the first directory.
#[derive(Clone)]
pub struct Value {
    pub weight: u64,
    serial: u64,
    /// Its count shows a value that leaked or was dropped twice.
    _token: Arc<()>,
    _padding: [u64; 16],
}

pub type Settings = Config<usize, Value>;

/// Made whole beforehand, since the listener runs while the heap is failing.
struct Ledger {
    resident: Mutex<Vec<Option<u64>>>,
    notices: AtomicU64,
    /// The sum of the serials reported, which tells one notice twice from two notices.
    reported: AtomicU64,
}

pub struct Trial {
    pub cache: Cache<usize, Value, Watched>,
    pub refused: usize,
    ledger: Arc<Ledger>,
    token: Arc<()>,
    serial: u64,
    /// How many values were stored or loaded, and the sum of their serials.
    stored: (u64, u64),
}

fn refusals() -> usize {
    Heap::Global.books().refusals + Heap::Pages.books().refusals
}

impl Trial {
    pub fn new(settings: Settings) -> Self {
        let resident = Mutex::new(vec![None; KEYS]);
        let ledger = Arc::new(Ledger { resident, notices: 0.into(), reported: 0.into() });
        let listener = {
            let ledger = Arc::clone(&ledger);
            move |&key: &usize, value: &Value, _: RemovalCause| {
                ledger.resident.lock().unwrap()[key].take_if(|&mut serial| serial == value.serial);
                ledger.notices.fetch_add(1, Relaxed);
                ledger.reported.fetch_add(value.serial, Relaxed);
            }
        };
        let (settings, hasher) = (settings.on_removal(listener), DefaultHashBuilder::with_seed(1));
        let cache = Cache::new(settings, Watched::default(), hasher).unwrap();
        Self { cache, refused: 0, ledger, token: Arc::new(()), serial: 0, stored: (0, 0) }
    }

    pub fn value(&mut self, weight: u64) -> Value {
        self.serial += 1;
        Value { weight, serial: self.serial, _token: Arc::clone(&self.token), _padding: [0; 16] }
    }

    /// Says whether the value was stored.
    #[expect(clippy::result_large_err, reason = "the error hands a wide value back")]
    pub fn insert(&mut self, key: usize, weight: u64) -> bool {
        let (value, before) = (self.value(weight), refusals());
        let result = exposed(|| self.cache.insert(key, value));
        if let Err(refused) = &result {
            assert_eq!(refused.reason, Refusal::OutOfMemory);
            assert_eq!((refused.key, refused.value.serial), (key, self.serial), "handed back");
        }
        assert_eq!(self.settle(key, before), result.is_ok(), "an insert says what it did");
        result.is_ok()
    }

    pub fn load(&mut self, key: usize, weight: u64) {
        let (cache, before) = (self.cache.clone(), refusals());
        let ticket = match cache.claim(&key) {
            Claim::Load(ticket) => ticket,
            Claim::Due(_) => {
                cache.claim_refresh(key, cache_core::Reload::IfDue).unwrap().start().unwrap()
            }
            Claim::Hit(_) => return,
            Claim::Wait(_) => panic!("an earlier load never ended"),
        };
        let value = self.value(weight);
        assert_eq!(exposed(|| ticket.fill(value)).serial, self.serial, "the loader has its value");
        if !self.settle(key, before) {
            self.expect_a_notice();
        }
    }

    fn expect_a_notice(&mut self) {
        self.stored = (self.stored.0 + 1, self.stored.1 + self.serial);
    }

    /// Checks what a write of the newest value left behind, and says whether it was stored.
    fn settle(&mut self, key: usize, refusals_before: usize) -> bool {
        let found = exposed(|| self.cache.read(&key, |value| value.serial));
        let older = std::mem::replace(&mut self.ledger.resident.lock().unwrap()[key], found);
        assert_eq!(older, None, "the older value is reported, even if the new one is refused");
        let failed = refusals() > refusals_before;
        if found.is_some() {
            assert_eq!(found, Some(self.serial));
            self.expect_a_notice();
        } else {
            assert!(failed, "a value was refused with memory to spare");
            self.refused += 1;
        }
        // Recounting after each of hundreds of refusals in a row would only be slow.
        if failed && self.refused <= 2 {
            assert_eq!(self.cache.__validate(), 0);
        }
        found.is_some()
    }

    /// Checks that each value stored is either readable or was reported and dropped.
    pub fn audit(&self) {
        exposed(|| self.cache.run_maintenance());
        assert_eq!(self.cache.__validate(), 0);
        let resident = self.ledger.resident.lock().unwrap().clone();
        for (key, &expected) in resident.iter().enumerate() {
            assert_eq!(self.cache.read(&key, |value| value.serial), expected, "key {key}");
        }
        let (len, serials) = (self.cache.len(), resident.iter().flatten().sum::<u64>());
        let Ledger { notices, reported, .. } = &*self.ledger;
        let accounted = (notices.load(Relaxed) + len as u64, reported.load(Relaxed) + serials);
        assert_eq!(accounted, self.stored, "each stored value is resident or reported once");
        assert_eq!(Arc::strong_count(&self.token) - 1, len, "only resident values are alive");
    }

    pub fn finish(self) {
        exposed(|| drop(self.cache));
        assert_eq!(Arc::strong_count(&self.token), 1, "a value leaked");
    }
}
