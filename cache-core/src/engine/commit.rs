//! Writes to one key, from the user code before the lock to the cleanups after it.

use alloc::vec::Vec;
use core::borrow::Borrow;
use core::mem::take;

use super::Engine;
use crate::engine::tags::{Tag, Tags};
use crate::hash::KeyHash;
use crate::outcome::{Refusal, Refused, RemovalCause, Stored};
use crate::platform::Platform;
use crate::raw::blob::as_bytes;
use crate::raw::slot::Draft;
use crate::time::Lifetime;
use crate::time::Times;
use crate::time::{Span, Tick};

impl<K, V, P: Platform> Engine<K, V, P> {
    /// Weighs and times an entry. Returns the time as well.
    #[inline]
    pub(crate) fn draft(&self, hash: KeyHash, key: &K, value: &V, given: Lifetime) -> (Draft, Tick)
    where
        K: Eq,
    {
        let config = &self.config;
        self.platform.before_store();
        if let Some(hook) = &config.on_store {
            hook(key);
        }
        let weight = config.weigher.as_ref().map(|weigher| weigher(key, value).max(1));
        let computed = config.rule.as_ref().map_or(Lifetime::new(), |rule| rule(key, value));
        let lifetime = given.or(computed).or(config.lifetime);
        let timed = lifetime.is_set() || config.after_access.is_some();
        let now = if timed { self.start_timing() } else { self.now() };
        let times = timed.then(|| {
            let jitter = self.jitter();
            // Early and stale reloads need the part that a refresh time has.
            let reloads =
                (config.beta.is_some() || config.stale_window.is_some()).then_some(Tick::NEVER);
            Times {
                written: now,
                deadline: lifetime.expire.map_or(Tick::NEVER, |span| now.after(jitter(span))),
                idle: config.after_access.map(|span| now.after(span)),
                refresh: lifetime.refresh.map(|span| now.after(jitter(span))).or(reloads),
                lead: 0.0,
                linger: config.stale_window,
            }
        });
        let mut draft = Draft { hash: hash.short(), weight, times };
        if let Some((heap, (key, value))) = self.heap().zip(as_bytes(key, value)) {
            draft.weight = Some(Draft::OVERSIZED);
            if heap.admits(key, value) {
                let bytes = heap.classes.slot_bytes(draft.shape(), key.len() + value.len());
                draft.weight = Some(bytes as u64);
            }
        }
        self.evict_blockers(hash, key, draft.weight(), now);
        (draft, now)
    }

    /// One draw for all of a value's times, so that they keep their order.
    #[inline]
    pub(crate) fn jitter(&self) -> impl Fn(Span) -> Span + use<K, V, P> {
        let draw = self.config.jitter.map(|fraction| (fraction, self.platform.random()));
        move |span| draw.map_or(span, |(fraction, random)| span.jitter(fraction, random))
    }

    #[inline]
    pub(crate) fn derive_tags(&self, key: &K, value: &V) -> Tags {
        let mut tags = Tags::default();
        if let Some(rule) = &self.config.tag_rule {
            rule(key, value, &mut |name| tags.derived.push(self.tag(name)));
        }
        tags
    }

    #[inline]
    pub(crate) fn insert(
        &self,
        hash: KeyHash,
        key: K,
        value: V,
        lifetime: Lifetime,
    ) -> Result<Stored, Refused<K, V>>
    where
        K: Eq,
    {
        if self.is_plain() && !lifetime.is_set() {
            self.insert_plain(hash, key, value)
        } else {
            self.insert_drafted(hash, key, value, lifetime, Vec::new())
        }
    }

    #[inline(never)]
    pub(crate) fn insert_drafted(
        &self,
        hash: KeyHash,
        key: K,
        value: V,
        lifetime: Lifetime,
        given: Vec<Tag>,
    ) -> Result<Stored, Refused<K, V>>
    where
        K: Eq,
    {
        self.shard(hash).prefetch(hash.short());
        let (draft, now) = self.draft(hash, &key, &value, lifetime);
        let mut tags = Tags { given, ..self.derive_tags(&key, &value) };
        let mut entry = (key, value);
        loop {
            let mut writer = self.writer_for(hash, &draft, now);
            let old = writer.begin_write(draft.hash, &entry.0);
            let stored = writer.store(old, &draft, entry.0, entry.1);
            if stored.is_ok() {
                writer.tag(take(&mut tags));
            }
            writer.finish();
            match stored {
                // Not too heavy at all: another write filled the counter after the way was cleared.
                Err(Refused { key, value, reason: Refusal::TooHeavy })
                    if draft.weight() <= self.budget.max().saturating_sub(self.budget.pinned()) =>
                {
                    self.evict_blockers(hash, &key, draft.weight(), now);
                    entry = (key, value);
                }
                stored => return stored,
            }
        }
    }

    pub(crate) fn insert_if_absent(
        &self,
        hash: KeyHash,
        key: K,
        value: V,
    ) -> Result<(), Refused<K, V>>
    where
        K: Eq,
    {
        let (draft, now) = self.draft(hash, &key, &value, Lifetime::new());
        let tags = self.derive_tags(&key, &value);
        let mut writer = self.writer_for(hash, &draft, now);
        if writer.find_live(draft.hash, &key).is_some() {
            writer.finish();
            return Err(Refused { key, value, reason: Refusal::Occupied });
        }
        let old = writer.begin_write(draft.hash, &key);
        let stored = writer.store(old, &draft, key, value);
        writer.tag(tags);
        writer.finish();
        stored.map(drop)
    }

    /// Removes `key`, and lends its value to `with` if it was live.
    pub(crate) fn remove<Q, R>(
        &self,
        hash: KeyHash,
        key: &Q,
        with: impl FnOnce(&V) -> R,
    ) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let (shard, now) = (self.shard(hash), self.now());
        let view = self.view(shard);
        let mut writer = self.writer(shard, now);
        let entry = view.find(hash.short(), key);
        let old = writer.begin_write(hash.short(), key);
        let cause = old.map(|spot| writer.remove(spot, RemovalCause::Explicit));
        let cleanups = writer.unlock();
        let live = entry.filter(|_| cause == Some(RemovalCause::Explicit));
        let result = live.map(|entry| with(&entry.value()));
        drop(view);
        cleanups.run();
        result
    }

    /// Says whether there was a live entry.
    pub(crate) fn invalidate<Q>(&self, hash: KeyHash, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let mut writer = self.writer(self.shard(hash), self.now());
        let old = writer.begin_write(hash.short(), key);
        let cause = old.map(|spot| writer.remove(spot, RemovalCause::Explicit));
        writer.expire();
        writer.finish();
        cause == Some(RemovalCause::Explicit)
    }
}
