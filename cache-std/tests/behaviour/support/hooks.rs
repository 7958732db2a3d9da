//! Lets a test act at the moment when the cache calls user code on the test's thread.

use std::cell::Cell;
use std::hash::{Hash, Hasher};

/// A kind of user code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    Hash,
    Eq,
    KeyClone,
    KeyDrop,
    ValueClone,
    ValueDrop,
    Weigher,
    Listener,
    Loader,
    Reader,
    Clock,
}

type Hook = Box<dyn FnMut(Site)>;

thread_local! {
    static HOOK: Cell<Option<Hook>> = const { Cell::new(None) };
}

/// Runs `body` with `hook` as this thread's hook.
pub fn hooked<R>(hook: impl FnMut(Site) + 'static, body: impl FnOnce() -> R) -> R {
    let _restore = Restore(HOOK.replace(Some(Box::new(hook))));
    body()
}

/// Calls this thread's hook, unless that is already running.
pub fn fire(site: Site) {
    if let Ok(Some(hook)) = HOOK.try_with(Cell::take) {
        let mut running = Restore(Some(hook));
        running.0.as_mut().unwrap()(site);
    }
}

struct Restore(Option<Hook>);

impl Drop for Restore {
    fn drop(&mut self) {
        HOOK.set(self.0.take());
    }
}

/// A key all of whose methods fire the hook.
#[derive(Debug)]
pub struct Key(pub u64);

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        fire(Site::Hash);
        self.0.hash(state);
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        fire(Site::Eq);
        self.0 == other.0
    }
}

impl Eq for Key {}

impl Clone for Key {
    fn clone(&self) -> Self {
        fire(Site::KeyClone);
        Self(self.0)
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        fire(Site::KeyDrop);
    }
}
