//! The one way in which a value is stored, whether it was inserted, computed or loaded.
//!
//! [`Engine::prepare`] runs the user's rules, with no lock held. [`Engine::commit`] then locks the
//! shard, finds the key, asks the caller's [`Precondition`], stores, unlocks, and cleans up. A setting
//! costs a branch where it is off, and its own few instructions where it is on.

use super::claims::Revoker;
use super::tags::{Tag, Tags};
use super::{Engine, Needs, Shard, Writer};
use crate::config::Config;
use crate::hash::KeyHash;
use crate::outcome::{Refusal, Refused, Stored};
use crate::platform::{MAX_CLOCK_LAG, Platform};
use crate::raw::blob::{as_bytes, is_bytes};
use crate::raw::slot::{Draft, Shape};
use crate::raw::table::Position;
use crate::sync::Ordering;
use crate::time::{Lifetime, Span, Tick};

/// All that is stored beside a key and its value.
pub(super) struct Write {
    pub(super) hash: KeyHash,
    pub(super) draft: Draft,
    pub(super) tags: Tags,
}

/// An entry's own settings. Its lifetime goes before the cache's and its rule's.
#[derive(Default)]
pub(crate) struct Own<'a> {
    pub(crate) lifetime: Lifetime,
    pub(crate) tags: &'a [Tag],
}

impl Own<'_> {
    /// `None` if `lifetime` sets nothing.
    #[inline]
    pub(crate) fn lifetime(lifetime: Lifetime) -> Option<Self> {
        lifetime.is_set().then_some(Self { lifetime, tags: &[] })
    }
}

/// How well a write must know the time.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Timing {
    /// Its outcome depends on whether the key's entry has expired.
    Exact,
    /// A recent reading will do for an entry of [`LONG_SPAN`]s, which is then never late to expire.
    Recent,
}

/// A span beside which the lag of a recent reading is nothing: a thousandth at the very most.
const LONG_SPAN: Span = Span(1000 * MAX_CLOCK_LAG.as_nanos() as u64);

pub(super) type Committed<K, V> = Result<Stored, Refused<K, V>>;

#[cold]
fn out_of_memory<K, V>(key: K, value: V) -> Committed<K, V> {
    Err(Refused { key, value, reason: Refusal::OutOfMemory })
}

/// Holds a write's key, and decides under the lock whether the write goes ahead.
pub(super) trait Precondition<K, V, P: Platform> {
    /// What is left to do once the lock is released.
    type Rest;

    fn key(&self) -> &K;

    /// Whether it must [get its key back](Self::unshare_key) before it can give it up.
    #[inline(always)]
    fn is_key_lent(&self) -> bool {
        false
    }

    /// Runs with no lock held.
    fn unshare_key(&mut self) {}

    /// Judges the key's `old` entry, and revokes the key's claims if the write goes ahead. It may
    /// amend `write`, and then must remove no entry. It only borrows, since comparing keys can panic,
    /// and nothing of the user's may be dropped under the lock.
    fn holds(
        &mut self,
        writer: &mut Writer<'_, K, V, P>,
        old: Option<Position>,
        write: &mut Write,
    ) -> bool;

    /// Gives up the key, and runs no user code.
    fn end(self, writer: &mut Writer<'_, K, V, P>) -> (K, Self::Rest);

    /// Runs in the same hold, once the value is stored.
    #[inline(always)]
    fn stored(_: &Self::Rest, _: &mut Writer<'_, K, V, P>, _: &Write) {}

    /// Runs with no lock held, before the listener, which may be slow.
    #[inline(always)]
    fn unlocked(_: Self::Rest, _: KeyHash, _refused: Option<&(K, V)>) {}
}

/// An insert.
struct Always<K>(K);

impl<K: Eq, V, P: Platform> Precondition<K, V, P> for Always<K> {
    type Rest = ();

    #[inline(always)]
    fn key(&self) -> &K {
        &self.0
    }

    #[inline(always)]
    fn holds(
        &mut self,
        writer: &mut Writer<'_, K, V, P>,
        _: Option<Position>,
        write: &mut Write,
    ) -> bool {
        writer.state.claims.revoke(write.draft.hash, &self.0, Revoker::Blind);
        true
    }

    #[inline(always)]
    fn end(self, _: &mut Writer<'_, K, V, P>) -> (K, ()) {
        (self.0, ())
    }
}

struct IfAbsent<K>(K);

impl<K: Eq, V, P: Platform> Precondition<K, V, P> for IfAbsent<K> {
    type Rest = ();

    fn key(&self) -> &K {
        &self.0
    }

    fn holds(
        &mut self,
        writer: &mut Writer<'_, K, V, P>,
        old: Option<Position>,
        write: &mut Write,
    ) -> bool {
        let is_absent = writer.live(old).is_none();
        if is_absent {
            writer.state.claims.revoke(write.draft.hash, &self.0, Revoker::Observer);
        }
        is_absent
    }

    fn end(self, _: &mut Writer<'_, K, V, P>) -> (K, ()) {
        (self.0, ())
    }
}

impl<K, V> Config<K, V> {
    /// The draft of an entry with `lifetime` that is written at time zero.
    pub(super) fn draft(&self, lifetime: Lifetime) -> Draft {
        let mut draft = Draft::PLAIN;
        draft.shape = Shape::WEIGHT.when(is_bytes::<K, V>() || self.weigher.is_some())
            | Shape::COST.when(self.cost.is_some());
        if !lifetime.is_set() && self.after_access.is_none() {
            return draft;
        }
        let keeps_stale = self.stale_window.is_some();
        // Early and stale reloads need the part that a refresh time has.
        let reloads = lifetime.refresh.is_some() || self.beta.is_some() || keeps_stale;
        let implies_age = lifetime.expire.is_some()
            && lifetime.expire == self.lifetime.expire
            && !(keeps_stale || is_bytes::<K, V>());
        Draft {
            shape: draft.shape
                | Shape::DEADLINE
                | Shape::REFRESH.when(reloads)
                | Shape::WRITTEN.when(!implies_age)
                | Shape::IDLE.when(self.after_access.is_some())
                | Shape::STALE.when(keeps_stale),
            deadline: Tick::ZERO.after(lifetime.expire.unwrap_or(Span::FOREVER)),
            idle: self.idle(),
            refresh: lifetime.refresh.unwrap_or(Span::FOREVER),
            stale: self.stale_window.unwrap_or(Span(0)),
            ..draft
        }
    }
}

impl<K: Eq, V, P: Platform> Engine<K, V, P> {
    /// Stores an entry with the cache's own settings, or with those in `own` as well.
    #[inline(never)]
    pub(crate) fn insert(
        &self,
        hash: KeyHash,
        key: K,
        value: V,
        own: Option<&Own<'_>>,
    ) -> Committed<K, V> {
        let Ok(shard) = self.shards.try_of(hash) else { return out_of_memory(key, value) };
        let mut write = self.new_write(hash);
        self.prepare(shard, &mut write, &key, &value, own, Timing::Recent);
        self.commit(shard, &mut write, Always(key), value)
    }

    pub(crate) fn insert_if_absent(&self, hash: KeyHash, key: K, value: V) -> Committed<K, V> {
        let Ok(shard) = self.shards.try_of(hash) else { return out_of_memory(key, value) };
        let mut write = self.prepared(hash, &key, &value, Lifetime::new());
        self.commit(shard, &mut write, IfAbsent(key), value)
    }

    #[inline(always)]
    pub(super) fn new_write(&self, hash: KeyHash) -> Write {
        let mut write = Write { hash, draft: self.usual_draft, tags: Tags::default() };
        write.draft.hash = hash.short();
        write
    }

    /// Weighs, times and tags a new `write` to `shard`.
    #[inline(always)]
    pub(super) fn prepare(
        &self,
        shard: &Shard<K, V, P::Lock>,
        write: &mut Write,
        key: &K,
        value: &V,
        own: Option<&Own<'_>>,
        timing: Timing,
    ) {
        shard.prefetch(write.draft.hash);
        self.prepare_for_later(write, key, value, own, timing);
    }

    /// [`Self::prepare`] for a write whose commit is too far off for a prefetch to help.
    #[inline(always)]
    pub(super) fn prepare_for_later(
        &self,
        write: &mut Write,
        key: &K,
        value: &V,
        own: Option<&Own<'_>>,
        timing: Timing,
    ) {
        self.platform.before_store();
        if own.is_none() && self.has_nothing_to_prepare() {
            return;
        }
        if self.has_rules.load(Ordering::Relaxed) || own.is_some() {
            self.apply_rules(write, key, value, own.unwrap_or(&Own::default()));
        }
        let draft = &mut write.draft;
        let mut may_be_blocked = self.budget.pinned() > 0;
        if let Some((heap, (key, value))) = self.heap().zip(as_bytes(key, value)) {
            draft.weight = heap.slot_bytes(draft.shape, key, value).unwrap_or(Draft::OVERSIZED);
        } else if let Some(weigher) = &self.config.weigher {
            draft.weight = weigher(key, value).max(1);
            may_be_blocked |= self.budget.is_vast();
        }
        if self.is_timed() {
            // A pin ends with its entry, so no update may inherit one that has just expired.
            let is_lax =
                timing == Timing::Recent && !may_be_blocked && draft.shortest_span() >= LONG_SPAN;
            draft.start(if is_lax { self.recent_time() } else { self.read_clock() });
        }
        if may_be_blocked {
            self.evict_blockers(write.hash, key, draft.weight, draft.written);
        }
    }

    /// [`Self::prepare`] for the rarer writes, which share one copy of it.
    #[inline(never)]
    pub(super) fn prepared(&self, hash: KeyHash, key: &K, value: &V, lifetime: Lifetime) -> Write {
        let mut write = self.new_write(hash);
        self.prepare(
            self.shard(hash),
            &mut write,
            key,
            value,
            Own::lifetime(lifetime).as_ref(),
            Timing::Exact,
        );
        write
    }

    /// Stores `value` if `condition` allows. If not, the refusal is [`Refusal::Occupied`].
    #[inline(always)]
    pub(super) fn commit<C: Precondition<K, V, P>>(
        &self,
        shard: &Shard<K, V, P::Lock>,
        write: &mut Write,
        mut condition: C,
        value: V,
    ) -> Committed<K, V> {
        let mut writer = loop {
            let writer = self.writer_for(shard, &write.draft);
            if !condition.is_key_lent() {
                break writer;
            }
            writer.finish();
            condition.unshare_key();
        };
        let old = writer.state.find(write.draft.hash, condition.key());
        let holds = condition.holds(&mut writer, old, write);
        let (key, rest) = condition.end(&mut writer);
        let mut entry = Some((key, value));
        let stored =
            if holds { writer.store(old, write, &mut entry) } else { Err(Refusal::Occupied) };
        if stored.is_ok() {
            C::stored(&rest, &mut writer, write);
        }
        let debt = writer.settle();
        writer.finish_settled(debt, || C::unlocked(rest, write.hash, entry.as_ref()));
        stored.map_err(|reason| {
            let (key, value) = entry.expect("a refused entry is not taken");
            let is_turned_away = write.draft.is_turned_away && reason != Refusal::Occupied;
            Refused {
                key,
                value,
                reason: if is_turned_away { Refusal::Backlogged } else { reason },
            }
        })
    }

    #[inline(never)]
    fn apply_rules(&self, write: &mut Write, key: &K, value: &V, own: &Own<'_>) {
        if let Some(hook) = &self.config.on_store {
            hook(key);
        }
        let lifetime = self.draw_lifetime(key, value, own.lifetime);
        write.draft = Draft { hash: write.draft.hash, ..self.config.draft(lifetime) };
        if write.draft.shape.has(Shape::DEADLINE) {
            self.enable(Needs::CLOCK);
        }
        if let Some(cost) = &self.config.cost {
            write.draft.cost = self.estimate_cost(cost, write.hash, key, value);
        }
        if self.config.notice_queue.as_ref().is_some_and(|queue| !queue.admit()) {
            let draft = self.config.draft(Lifetime { expire: Some(Span(0)), refresh: None });
            write.draft = Draft { hash: write.draft.hash, is_turned_away: true, ..draft };
        }
        write.tags = self.derive_tags(key, value);
        write.tags.give(own.tags);
    }
}

impl<K, V, P: Platform> Engine<K, V, P> {
    /// A value's times. They share one draw of jitter, so that they keep their order.
    pub(crate) fn draw_lifetime(&self, key: &K, value: &V, own: Lifetime) -> Lifetime {
        let ruled = self.config.rule.as_ref().map_or(Lifetime::new(), |rule| rule(key, value));
        let (lifetime, jitter) = (own.or(ruled).or(self.config.current_lifetime()), self.jitter());
        Lifetime { expire: lifetime.expire.map(&jitter), refresh: lifetime.refresh.map(&jitter) }
    }

    pub(crate) fn jitter(&self) -> impl Fn(Span) -> Span + use<K, V, P> {
        let draw = self.config.jitter.map(|fraction| (fraction, self.platform.random()));
        move |span| draw.map_or(span, |(fraction, random)| span.jitter(fraction, random))
    }

    pub(super) fn derive_tags(&self, key: &K, value: &V) -> Tags {
        let mut tags = Tags::default();
        if let Some(rule) = &self.config.tag_rule {
            rule(key, value, &mut |name| tags.derive(Tag::of(name)));
        }
        tags
    }
}
