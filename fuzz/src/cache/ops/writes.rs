//! Operations that store or remove values.

use cache_core::{Change, Refusal, Refused, Stored};

use super::{cache, call, call_with};
use crate::cache::hooks::{Site, visit};
use crate::cache::input::{Decision, Item, Tag, Times};
use crate::cache::model;
use crate::cache::model::{Effect, KeyId, Model, ValueId};
use crate::cache::probes::{Key, Value};

/// Makes a value, which the call in progress means to store.
pub fn offer(item: Item, given: Times) -> Value {
    Value::new(model(|model| model.offer(item, given)), item)
}

fn settle<T>(key: KeyId, value: ValueId, result: &Result<T, Refused<Key, Value>>) {
    let Err(refused) = result else { return model(Model::stored) };
    assert_eq!((refused.key.id(), refused.value.id()), (key, value), "a refusal hands both back");
    match refused.reason {
        Refusal::Occupied => model(Model::withdraw),
        reason => model(|model| model.refused(Some(reason))),
    }
}

pub fn insert(key: KeyId, item: Item, given: Option<Times>) {
    call(Some(key), || {
        let value = offer(item, given.unwrap_or_default());
        let id = value.id();
        let result = match given {
            Some(times) => cache().insert_for(Key::new(key), value, times),
            None => cache().insert(Key::new(key), value),
        };
        match &result {
            Ok(stored) => model(|model| model.found(*stored == Stored::Replaced)),
            Err(refused) => assert_ne!(refused.reason, Refusal::Occupied),
        }
        settle(key, id, &result);
    });
}

pub fn insert_if_absent(key: KeyId, item: Item) {
    call(Some(key), || {
        let value = offer(item, Times::default());
        let id = value.id();
        let result = cache().insert_if_absent(Key::new(key), value);
        let occupied = result.as_ref().is_err_and(|refused| refused.reason == Refusal::Occupied);
        model(|model| model.found(occupied));
        settle(key, id, &result);
    });
}

pub fn compute(id: KeyId, decision: Decision) {
    call_with(id, |key| {
        let (mut seen, mut put, mut in_turn) = (None, None, false);
        model(Model::may_touch);
        let result = cache().compute(key, |current| {
            seen = current.map(Value::id);
            in_turn = model(Model::run_closure);
            let may_evict = in_turn && seen.is_none();
            if !may_evict {
                model(|model| model.hit(seen));
            }
            visit(Site::Closure);
            let mut offer = |item, given| {
                let value = offer(item, given);
                put = Some(value.id());
                value
            };
            match decision {
                Decision::Keep => {
                    let effect = if may_evict { Effect::Remove(id) } else { Effect::Revoke(id) };
                    model(|model| model.intend(effect));
                    Change::Keep
                }
                Decision::Remove => {
                    model(|model| model.intend(Effect::Remove(id)));
                    Change::Remove
                }
                Decision::Put(item) => Change::Put(offer(item, Times::default())),
                Decision::PutFor(item, times) => Change::PutFor(offer(item, times), times.into()),
                Decision::Update(item) => {
                    let value = offer(item, Times::default());
                    seen.into_iter().for_each(|old| model(|model| model.keep_deadline_of(old)));
                    Change::Update(value)
                }
            }
        });
        let after = result.as_ref().map(Value::id);
        if in_turn {
            return;
        }
        model(|model| {
            // Keeping a value is a read, which no later write makes wrong.
            if !matches!(decision, Decision::Keep) {
                model.built_on(seen);
            }
            match (decision, put, after) {
                (_, Some(_), None) => model.refused(None),
                (_, Some(_), _) if after == put => model.stored(),
                (Decision::Keep, ..) if after == seen => model.confirm(),
                (Decision::Remove, _, None) => model.confirm(),
                _ => panic!("{decision:?} on {seen:?} gave {after:?}"),
            }
        });
    });
}

pub fn invalidate(id: KeyId) {
    call_with(id, |key| {
        model(|model| model.intend(Effect::Remove(id)));
        let found = cache().invalidate(key);
        model(|model| model.found(found));
        model(Model::confirm);
    });
}

pub fn remove(id: KeyId) {
    call_with(id, |key| {
        model(|model| model.intend(Effect::Remove(id)));
        let value = cache().remove(key);
        model(|model| model.saw(value.as_ref().map(Value::id)));
        model(Model::confirm);
    });
}

pub fn invalidate_all() {
    call(None, || {
        model(|model| model.intend(Effect::Clear));
        cache().invalidate_all();
        model(Model::confirm);
    });
}

pub fn invalidate_tag(tag: Tag) {
    call(None, || {
        model(|model| model.intend(Effect::RemoveTagged(tag)));
        cache().invalidate_tag(tag.name());
        model(Model::confirm);
    });
}

pub fn invalidate_if(bits: u8) {
    call(None, || {
        model(|model| model.intend(Effect::RemoveMatching(bits)));
        let mut matched = 0;
        let removed = cache().invalidate_if(|key, value| {
            visit(Site::Closure);
            model(|model| model.met(key.id(), value.id()));
            let matches = key.id() & bits == bits;
            matched += usize::from(matches);
            matches
        });
        assert!(removed == matched || removed < matched && !model(|model| model.is_alone()));
        model(Model::confirm);
    });
}
