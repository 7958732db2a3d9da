//! The whole cache against a [`Model`] of its promises.
//!
//! To add an operation, give it a variant of [`input::Op`] and a function in [`ops`] that makes the
//! call and tells the model what it meant to do and what came back.

mod hooks;
mod input;
mod model;
mod ops;
mod platform;
mod probes;

use std::cell::RefCell;

use cache_core::{Config, ConfigError};

use self::hooks::{Site, visit};
pub use self::input::Input;
use self::input::{Order, Settings, Tag, duration};
use self::model::Model;
use self::platform::Watched;
use self::probes::{Colliding, Key, Value};
use crate::source::Source;

type Cache = cache_core::Cache<Key, Value, Watched, Colliding>;

thread_local! {
    static MODEL: RefCell<Option<Model>> = const { RefCell::new(None) };
}

/// `act` must run no user code, and so must not clone or drop a key or a value.
fn model<R>(act: impl FnOnce(&mut Model) -> R) -> R {
    MODEL.with_borrow_mut(|model| act(model.as_mut().expect("a run is in progress")))
}

pub fn run(input: Input) {
    let (settings, script) = input.into_parts();
    let source = Source::default();
    let Ok(cache) = build(settings, source.clone()) else { return };
    MODEL.set(Some(Model::new(settings, source.clone())));
    ops::play(cache, script, settings, source.clone());
    MODEL.set(None);
    probes::assert_all_dropped();
    assert_eq!(source.bytes(), 0, "the page source did not get everything back");
}

fn build(settings: Settings, source: Source) -> Result<Cache, ConfigError> {
    // Mostly few shards, since each one slows every recount.
    let shard_bits = if settings.shard_bits == u8::MAX { 6 } else { settings.shard_bits % 4 };
    let mut config = Config::new().page_source(source).shards(1 << shard_bits).count_writes();
    config = if settings.weighted {
        config.max_weight(settings.capacity.0, |_, value: &Value| {
            visit(Site::Weigher);
            model(|model| model.prepared(value.id()));
            value.item.weight.0
        })
    } else {
        config.max_entries(settings.capacity.0)
    };
    config = match settings.order {
        Order::Default => config,
        Order::Cost => config.cost(|_, value: &Value| {
            visit(Site::Rule);
            model(|model| model.prepared(value.id()));
            u64::MAX.unbounded_shr((value.item.weight.0 % 65) as u32)
        }),
        Order::LoadTime => config.cost_by_load_time(),
        Order::Recency => config.evict_by_recency(),
    };
    if settings.has_rule {
        config = config.lifetime(|_, value: &Value| {
            visit(Site::Rule);
            model(|model| model.prepared(value.id()));
            value.item.times
        });
    }
    if settings.has_tags {
        config = config.tags(|_, value: &Value| {
            visit(Site::Rule);
            model(|model| model.prepared(value.id()));
            value.item.tag.map(Tag::name)
        });
    }
    if settings.listens {
        config = config.on_removal(|key: &Key, value, cause| {
            model(|model| model.reported(key.id(), value.id(), cause));
            visit(Site::Listener);
            // Whatever the hook did, they are still there to be read.
            let _ = (key.id(), value.id());
        });
    }
    if let Some(lifetime) = settings.times.expire {
        config = config.expire_after_write(duration(lifetime));
    }
    if let Some(age) = settings.times.refresh {
        config = config.refresh_after_write(duration(age));
    }
    if let Some(idle) = settings.idle {
        config = config.expire_after_access(duration(idle));
    }
    let hasher = Colliding { last: settings.last_hash, state: settings.hash_seed.into() };
    Cache::new(config, Watched::default(), hasher)
}
