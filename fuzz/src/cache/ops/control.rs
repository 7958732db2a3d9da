//! Operations that change what the cache keeps, and write no value.

use super::{cache, call, call_with};
use crate::cache::input::Times;
use crate::cache::model;
use crate::cache::model::{KeyId, Model};

pub fn maintain() {
    call(None, || {
        cache().run_maintenance();
        model(Model::maintained);
    });
}

pub fn resize(capacity: u64) {
    call(None, || {
        model(|model| model.may_resize(capacity));
        let accepted = cache().set_capacity(capacity).is_ok();
        model(|model| model.resized(capacity, accepted));
    });
    let capacity = cache().capacity();
    model(|model| model.set_capacity(capacity));
}

pub fn retime(id: KeyId, times: Times) {
    call_with(id, |key| {
        let before = model(|model| model.may_retime(times));
        let result = cache().set_lifetime(key, times).ok();
        model(|model| model.retimed(before, times, result));
    });
}

pub fn pin(id: KeyId) {
    call_with(id, |key| {
        model(Model::may_repin);
        let found = cache().pin(key);
        model(|model| model.pinned(found));
    });
}

pub fn unpin(id: KeyId) {
    call_with(id, |key| {
        model(Model::may_repin);
        let was_pinned = cache().unpin(key);
        model(|model| model.unpinned(was_pinned));
    });
}
