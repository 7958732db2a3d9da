//! Operations that only look.

use cache_core::Iter;

use super::{cache, call, call_with, stage};
use crate::cache::hooks::{Site, visit};
use crate::cache::model;
use crate::cache::model::{KeyId, Model, ValueId};
use crate::cache::platform::Watched;
use crate::cache::probes::{Key, Value};

pub fn get(id: KeyId) {
    call_with(id, |key| {
        model(Model::may_touch);
        let value = cache().get(key);
        model(|model| model.hit(value.as_ref().map(Value::id)));
    });
}

/// The value must outlast whatever the hook does to its entry.
fn lend(value: &Value) -> ValueId {
    visit(Site::Closure);
    value.id()
}

pub fn read(id: KeyId) {
    call_with(id, |key| {
        model(Model::may_touch);
        let value = cache().read(key, lend);
        model(|model| model.hit(value));
    });
}

pub fn peek(id: KeyId) {
    call_with(id, |key| {
        let value = cache().peek_with(key, lend);
        model(|model| model.saw(value));
    });
}

pub fn info(id: KeyId) {
    call_with(id, |key| {
        let info = cache().entry_info(key);
        model(|model| model.described(info));
    });
}

pub fn census() {
    model(|model| model.open_keys()).into_iter().for_each(peek);
}

pub fn hottest(count: usize) {
    call(None, || {
        let certain = model(|model| model.certain_values().len());
        let keys = cache().hottest(count);
        let mut ids: Vec<_> = keys.iter().map(Key::id).collect();
        ids.sort_unstable();
        assert!(
            ids.len() <= count && ids.is_sorted_by(|a, b| a < b),
            "too many keys, or one twice"
        );
        assert!(
            ids.len() >= certain.min(count) || !model(|model| model.is_alone()),
            "too few keys"
        );
    });
}

pub struct Walk {
    iter: Iter<'static, Key, Value, Watched>,
    at_start: Vec<ValueId>,
    met: Vec<KeyId>,
}

pub fn iterate(steps: u8) {
    call(None, || {
        let mut walk = stage(|stage| stage.walk.take()).unwrap_or_else(|| {
            let at_start = model(|model| model.certain_values());
            Walk { iter: cache().iter(), at_start, met: Vec::new() }
        });
        for _ in 0..steps {
            let Some((key, value)) = walk.iter.next() else {
                return model(|model| model.walked(&walk.at_start, &walk.met));
            };
            assert!(!walk.met.contains(&key.id()), "a walk met a key twice");
            walk.met.push(key.id());
            model(|model| model.met(key.id(), value.id()));
        }
        drop(stage(|stage| stage.walk.replace(walk)));
    });
}
