//! Makes the cache that the settings describe.

use std::sync::Arc;

use cache_std::{
    AsyncLoader, AsyncLoadingCache, Cache, DefaultHashBuilder, ExistenceFilter, ManualClock,
    Spawner,
};

use super::history::{Fault, Value};
use super::input::{KEYS, Settings, TAGS};
use super::origin::Origin;

pub type Shielded = AsyncLoadingCache<u8, Value, Fault>;
pub type Filter = Arc<ExistenceFilter<u8>>;

fn apply<B, T>(builder: B, setting: Option<T>, set: impl FnOnce(B, T) -> B) -> B {
    match setting {
        Some(setting) => set(builder, setting),
        None => builder,
    }
}

pub fn filter(known: u8) -> Filter {
    let filter = ExistenceFilter::new(64).expect("the size is valid");
    (0..KEYS).filter(|key| known >> key & 1 == 1).for_each(|key| filter.add(&key));
    Arc::new(filter)
}

pub fn cache(
    set: &Settings,
    clock: ManualClock,
    spawner: impl Spawner,
    origin: Origin,
    filter: Option<Filter>,
) -> Shielded {
    let mut b = Cache::<u8, Value>::builder()
        .max_entries(set.capacity.map_or(KEYS, |few| few.get()).into())
        .hasher(DefaultHashBuilder::with_seed(1))
        .clock(clock);
    b = apply(b, set.after_write, |b, span| b.expire_after_write(span.get()));
    b = apply(b, set.after_access, |b, span| b.expire_after_access(span.get()));
    b = apply(b, set.jitter, |b, quarters| b.ttl_jitter(f64::from(quarters.get()) / 4.0));
    if set.tag_rule {
        b = b.tags(|_, value| [TAGS[usize::from(value.group)]]);
    }
    let mut b = if set.batches {
        b.async_load_with(spawner, origin)
    } else {
        b.async_loader(spawner, move |key| {
            let origin = origin.clone();
            async move { origin.load(&key).await }
        })
    };
    b = apply(b, set.refresh, |b, span| b.refresh_after_write(span.get()));
    b = apply(b, set.refresh_tasks, |b, few| b.refresh_tasks(few.get().into()));
    b = apply(b, set.beta, |b, few| b.xfetch_beta(few.get().into()));
    b = apply(b, set.while_revalidate, |b, span| b.stale_while_revalidate(span.get()));
    b = apply(b, set.if_error, |b, span| b.stale_if_error(span.get()));
    b = apply(b, set.negative_ttl, |b, span| b.negative_ttl(span.get()));
    b = apply(b, set.max_absences, |b, few| b.max_absences(few.get().into()));
    b = apply(b, set.backoff, |b, (first, times)| {
        b.backoff(first.get(), first.get() * times.get().into())
    });
    b = apply(b, set.max_batch, |b, few| b.max_batch_size(few.get().into()));
    b = apply(b, set.wait_timeout, |b, span| b.wait_timeout(span.get()));
    b = apply(b, set.load_timeout, |b, span| b.load_timeout(span.get()));
    b = apply(b, set.limit, |b, (limit, queue)| {
        apply(b.max_concurrent_loads(limit.get().into()), queue, |b, n| b.load_queue(n.0.into()))
    });
    apply(b, filter, |b, filter| b.existence_filter(filter))
        .build()
        .expect("the settings are valid")
}
