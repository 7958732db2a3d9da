//! Keys, values, hashers and wakers that tell the model what is done to them, and run the hooks.

use std::cell::RefCell;
use std::hash::{BuildHasher, Hash, Hasher};
use std::ptr;
use std::task::{RawWaker, RawWakerVTable, Waker};

use super::hooks::{Site, visit};
use super::input::Item;
use super::model;
use super::model::{KeyId, SeatId, ValueId};

thread_local! {
    /// Whether each token ever made is alive.
    static TOKENS: RefCell<Vec<bool>> = const { RefCell::new(Vec::new()) };
}

/// Marks one object, so that a second drop or a use after the first is noticed.
struct Token(usize);

impl Token {
    fn new() -> Self {
        TOKENS.with_borrow_mut(|tokens| {
            tokens.push(true);
            Self(tokens.len() - 1)
        })
    }

    fn check(&self) {
        assert!(TOKENS.with_borrow(|tokens| tokens[self.0]), "used or dropped after its drop");
    }

    fn end(&self) {
        self.check();
        TOKENS.with_borrow_mut(|tokens| tokens[self.0] = false);
    }
}

pub fn assert_all_dropped() {
    assert!(!TOKENS.take().contains(&true), "a key, a value or a waker was never dropped");
}

pub struct Key(KeyId, Token);

impl Key {
    pub fn new(id: KeyId) -> Self {
        Self(id, Token::new())
    }

    pub fn id(&self) -> KeyId {
        self.1.check();
        self.0
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        visit(Site::Hash);
        state.write_u8(self.id());
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        visit(Site::Eq);
        self.id() == other.id()
    }
}

impl Eq for Key {}

impl Clone for Key {
    fn clone(&self) -> Self {
        visit(Site::CloneKey);
        Self::new(self.id())
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        self.1.end();
        visit(Site::DropKey);
    }
}

/// Every write has a value of its own. Clones share its id.
pub struct Value {
    id: ValueId,
    pub item: Item,
    token: Token,
}

impl Value {
    pub fn new(id: ValueId, item: Item) -> Self {
        model(|model| model.copied(id));
        Self { id, item, token: Token::new() }
    }

    pub fn id(&self) -> ValueId {
        self.token.check();
        self.id
    }
}

impl Clone for Value {
    fn clone(&self) -> Self {
        visit(Site::CloneValue);
        Self::new(self.id(), self.item)
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        self.token.end();
        model(|model| model.dropped(self.id));
        visit(Site::DropValue);
    }
}

/// Has as few different hashes as the input likes, down to one.
#[derive(Clone, Copy)]
pub struct Colliding {
    pub last: u8,
    pub state: u64,
}

impl BuildHasher for Colliding {
    type Hasher = Self;

    fn build_hasher(&self) -> Self {
        *self
    }
}

impl Hasher for Colliding {
    fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.state = (self.state << 8) | (u64::from(byte) % (u64::from(self.last) + 1));
        }
    }

    fn finish(&self) -> u64 {
        self.state
    }
}

/// A waker's data is its seat above its token, and points at nothing.
pub fn waker(seat: SeatId) -> Waker {
    static VTABLE: RawWakerVTable = RawWakerVTable::new(
        |data| {
            visit(Site::CloneWaker);
            make(unpack(data).0)
        },
        |data| {
            unpack(data).1.end();
            wake(data);
        },
        wake,
        |data| unpack(data).1.end(),
    );

    fn make(SeatId(seat): SeatId) -> RawWaker {
        RawWaker::new(ptr::without_provenance((seat << 32) | Token::new().0), &VTABLE)
    }

    fn unpack(data: *const ()) -> (SeatId, Token) {
        (SeatId(data.addr() >> 32), Token(data.addr() as u32 as usize))
    }

    fn wake(data: *const ()) {
        model(|model| model.wake(unpack(data).0));
        visit(Site::Wake);
    }

    // SAFETY: no function of the table follows the pointer.
    unsafe { Waker::from_raw(make(seat)) }
}
