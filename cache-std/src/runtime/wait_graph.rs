//! Knows who waits for whom, to refuse cycles and to let load limits lend places.
//!
//! There is one graph for all caches, since loaders cross between them. Its vertices are calls,
//! the loads that calls wait for, and turns in a limit's line. An edge leads from a call to a call
//! within it, or to a load or a turn that it waits for, and from a load to the calls that run it.
//! A call enters the graph only when it must wait for somebody else's load, or for a permit.
//!
//! The check for a cycle and the new edge are one step, so of the waits that would close a cycle the
//! last is refused. But a wait for the listener can be done without, so if the cycle has such waits,
//! those are released instead. A vertex is *blocked* by a limit while a path leads from it to a turn in that
//! limit's line. This is kept up to date as edges come and go, so no line is ever searched.
//!
//! The graph's lock is taken before that of a call or a limit, never after.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::iter::successors;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::vec;

use cache_core::internal::LoadId;
use smallvec::SmallVec;

use crate::sync::global;

global! {
    static GRAPH: Graph = Graph::default();
}

/// A serial number, so older vertices sort first.
pub(crate) type Vertex = u64;

/// Tells one load limit from all others.
pub(crate) type LimitId = u64;

/// Tells one permit from all others, even once it has been given back.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PermitId {
    pub(crate) limit: LimitId,
    pub(crate) serial: u64,
}

/// Load ids are not chosen by users, so their hash needs no seed.
pub(super) type Unseeded = BuildHasherDefault<DefaultHasher>;

/// A load limit, as the graph sees it while loads wait in its line.
pub(crate) trait Limit: Send + Sync {
    /// Acts on a permit whose holder may have become blocked.
    fn review(&self, graph: &mut Graph, permit: PermitId);

    /// Ends a turn that would never come.
    fn refuse(&self, graph: &mut Graph, turn: Vertex);

    /// For each place, the limits that block its user. `None` if one of them is not blocked.
    fn blockers(&self, graph: &Graph) -> Option<Vec<Vec<LimitId>>>;
}

#[derive(Default)]
pub(crate) struct Graph {
    serial: Vertex,
    forward: Edges,
    backward: Edges,
    loads: HashMap<LoadId, LoadVertex, Unseeded>,
    /// The waits for the listener, by serial number.
    for_notices: BTreeMap<Vertex, NoticeWait>,
    /// A vertex, a limit that blocks it, and a next step towards the line. A turn is its own.
    blocked: BTreeSet<(Vertex, LimitId, Vertex)>,
    permits: BTreeMap<Vertex, PermitId>,
    holders: BTreeMap<PermitId, Vertex>,
    congested: BTreeMap<LimitId, Arc<dyn Limit>>,
    /// What the change in progress leaves to be done.
    may_lend: Vec<(Vertex, PermitId)>,
    to_review: Vec<PermitId>,
    to_wake: Vec<Waker>,
    to_drop: Vec<Box<dyn Send>>,
}

/// Has edges to its calls only while it is waited for, so that a batch's other keys cost nothing.
struct LoadVertex {
    vertex: Vertex,
    waits: usize,
    calls: SmallVec<[Vertex; 2]>,
}

struct NoticeWait {
    call: Vertex,
    id: LoadId,
    alarm: Arc<Alarm>,
}

/// The waker of a wait for the listener. A listener's id outlives each of its notices, so the graph must
/// know that a wait is over before the waiter has run, or the listener's next wait could seem a cycle.
pub(super) struct Alarm {
    waker: Waker,
    has_rung: AtomicBool,
    is_released: AtomicBool,
}

impl Alarm {
    pub(super) fn new(waker: Waker) -> Arc<Self> {
        Arc::new(Self { waker, has_rung: false.into(), is_released: false.into() })
    }

    fn has_rung(&self) -> bool {
        self.has_rung.load(Ordering::Relaxed)
    }

    /// Whether the listener has come to wait for this waiter, which must go on without it.
    pub(super) fn is_released(&self) -> bool {
        self.is_released.load(Ordering::Relaxed)
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, Ordering::Relaxed);
        self.waker.wake_by_ref();
    }
}

/// Each edge with its multiplicity.
#[derive(Default)]
struct Edges(BTreeMap<(Vertex, Vertex), usize>);

impl Edges {
    fn from(&self, vertex: Vertex) -> impl Iterator<Item = Vertex> {
        self.0.range((vertex, 0)..=(vertex, Vertex::MAX)).map(|(&(_, to), _)| to)
    }

    /// Adds an edge, and says whether it is new.
    fn add(&mut self, from: Vertex, to: Vertex) -> bool {
        *self.0.entry((from, to)).and_modify(|count| *count += 1).or_insert(1) == 1
    }

    /// Removes an edge once, and says whether it is gone.
    fn remove(&mut self, from: Vertex, to: Vertex) -> bool {
        let left = self.0.remove(&(from, to)).map_or(0, |count| count - 1);
        self.0.extend((left > 0).then_some(((from, to), left)));
        left == 0
    }

    /// The far end of each edge that can be reached from `start`, at one step's cost each.
    fn walk(&self, start: Vertex) -> impl Iterator<Item = Vertex> {
        let (mut seen, mut path) = (BTreeSet::new(), Vec::new());
        successors(Some(start), move |&last| {
            if seen.insert(last) {
                path.push(self.from(last));
            }
            loop {
                match path.last_mut()?.next() {
                    Some(next) => return Some(next),
                    None => path.pop(),
                };
            }
        })
    }
}

/// Wakes the rest even if one waker panics.
struct Wakers(vec::IntoIter<Waker>);

impl Drop for Wakers {
    fn drop(&mut self) {
        self.0.by_ref().for_each(Waker::wake);
    }
}

/// Changes the graph, lets the limits act on the change, and wakes whoever may go on.
pub(crate) fn change<R>(act: impl FnOnce(&mut Graph) -> R) -> R {
    let (result, wakers, _garbage) = GRAPH.with(|graph| {
        let result = act(graph);
        graph.settle();
        (result, take(&mut graph.to_wake), take(&mut graph.to_drop))
    });
    Wakers(wakers.into_iter()).0.by_ref().for_each(Waker::wake);
    result
}

/// Calls and their waits.
impl Graph {
    /// Drops `garbage` once the graph is unlocked.
    pub(super) fn drop_later(&mut self, garbage: impl Send + 'static) {
        self.to_drop.push(Box::new(garbage));
    }

    /// A new vertex that `parent` waits for.
    pub(super) fn add_child(&mut self, parent: Option<Vertex>) -> Vertex {
        self.serial += 1;
        if let Some(parent) = parent {
            self.link(parent, self.serial);
        }
        self.serial
    }

    /// Removes the edges that lead to `vertex`.
    pub(super) fn detach(&mut self, vertex: Vertex) {
        for parent in Vec::from_iter(self.backward.from(vertex)) {
            self.unlink(parent, vertex);
        }
    }

    pub(super) fn begin_load(&mut self, call: Vertex, id: LoadId) {
        let load = self.load(id);
        load.calls.push(call);
        if let LoadVertex { vertex, waits: 1.., .. } = *load {
            self.link(vertex, call);
        }
    }

    pub(super) fn end_load(&mut self, call: Vertex, id: LoadId) {
        let load = self.load(id);
        load.calls.retain(|other| *other != call);
        let vertex = load.vertex;
        self.unlink(vertex, call);
        self.forget_if_unused(id);
    }

    /// Records that `call` waits for the load `id`, unless that would close a cycle.
    pub(super) fn begin_wait(&mut self, call: Vertex, id: LoadId) -> bool {
        let may_wait = !self.closes_live_cycle(call, id) || self.release_cycles(call, id);
        may_wait.then(|| self.link_wait(call, id)).is_some()
    }

    /// [`begin_wait`](Self::begin_wait) for the listener `id`, until `alarm` rings. Returns the wait's
    /// serial number.
    pub(super) fn begin_notice_wait(
        &mut self,
        call: Vertex,
        id: LoadId,
        alarm: &Arc<Alarm>,
    ) -> Option<Vertex> {
        if !alarm.has_rung() {
            if self.closes_live_cycle(call, id) {
                return None;
            }
            self.link_wait(call, id);
            self.for_notices.insert(self.serial + 1, NoticeWait { call, id, alarm: alarm.clone() });
        }
        self.serial += 1;
        Some(self.serial)
    }

    /// Its waiter still has the alarm, so no waker is dropped here.
    pub(super) fn end_notice_wait(&mut self, serial: Vertex) {
        if let Some(NoticeWait { call, id, .. }) = self.for_notices.remove(&serial) {
            self.end_wait(call, id);
        }
    }

    /// [`closes_cycle`](Self::closes_cycle), once the waits that have been woken are out of the way.
    fn closes_live_cycle(&mut self, call: Vertex, id: LoadId) -> bool {
        self.closes_cycle(call, id) && {
            let woken = self.for_notices.extract_if(.., |_, wait| wait.alarm.has_rung());
            let woken = Vec::from_iter(woken);
            woken.iter().for_each(|(_, wait)| self.end_wait(wait.call, wait.id));
            self.closes_cycle(call, id)
        }
    }

    fn runners(&self, id: LoadId) -> impl Iterator<Item = Vertex> {
        self.loads.get(&id).into_iter().flat_map(|load| load.calls.iter().copied())
    }

    fn closes_cycle(&self, call: Vertex, id: LoadId) -> bool {
        self.runners(id).any(|runner| self.reaches(runner, call))
    }

    /// Releases the waits for the listener on the paths from the load `id` to `call`, if that leaves no
    /// such path. Says whether it did.
    fn release_cycles(&mut self, call: Vertex, id: LoadId) -> bool {
        let ahead = BTreeSet::from_iter(self.runners(id).flat_map(|it| self.forward.walk(it)));
        let behind = BTreeSet::from_iter(self.backward.walk(call));
        let leads_to_call = |id| self.loads.get(&id).is_some_and(|it| behind.contains(&it.vertex));
        let on_path =
            |_: &_, wait: &mut NoticeWait| ahead.contains(&wait.call) && leads_to_call(wait.id);
        let waits = Vec::from_iter(self.for_notices.extract_if(.., on_path));
        waits.iter().for_each(|(_, wait)| self.end_wait(wait.call, wait.id));
        if self.closes_cycle(call, id) {
            waits.iter().for_each(|(_, wait)| self.link_wait(wait.call, wait.id));
            self.for_notices.extend(waits);
            return false;
        }
        for (_, NoticeWait { alarm, .. }) in waits {
            alarm.is_released.store(true, Ordering::Relaxed);
            self.to_wake.push(alarm.into());
        }
        true
    }

    fn link_wait(&mut self, call: Vertex, id: LoadId) {
        let load = self.load(id);
        let (vertex, calls, waits) = (load.vertex, load.calls.clone(), load.waits);
        self.load(id).waits += 1;
        if waits == 0 {
            calls.into_iter().for_each(|runner| self.link(vertex, runner));
        }
        self.link(call, vertex);
    }

    pub(super) fn end_wait(&mut self, call: Vertex, id: LoadId) {
        let load = self.load(id);
        load.waits = load.waits.saturating_sub(1);
        let (vertex, calls, waits) = (load.vertex, load.calls.clone(), load.waits);
        self.unlink(call, vertex);
        if waits == 0 {
            calls.into_iter().for_each(|runner| self.unlink(vertex, runner));
        }
        self.forget_if_unused(id);
    }

    fn load(&mut self, id: LoadId) -> &mut LoadVertex {
        self.loads.entry(id).or_insert_with(|| {
            self.serial += 1;
            LoadVertex { vertex: self.serial, waits: 0, calls: SmallVec::new() }
        })
    }

    fn forget_if_unused(&mut self, id: LoadId) {
        if self.loads.get(&id).is_some_and(|load| load.waits == 0 && load.calls.is_empty()) {
            self.loads.remove(&id);
        }
        if self.loads.len() < self.loads.capacity() / 8 {
            self.loads.shrink_to_fit();
        }
    }

    /// Whether there is a path. It searches from both ends in step, so it costs as much as the
    /// smaller side.
    fn reaches(&self, from: Vertex, to: Vertex) -> bool {
        let mut steps = self.forward.walk(from).zip(self.backward.walk(to));
        steps.any(|(ahead, behind)| ahead == to || behind == from)
    }

    fn link(&mut self, from: Vertex, to: Vertex) {
        self.backward.add(to, from);
        if self.forward.add(from, to) {
            self.limits_blocking(to).into_iter().for_each(|limit| self.block(from, limit, to));
        }
    }

    fn unlink(&mut self, from: Vertex, to: Vertex) {
        self.backward.remove(to, from);
        if self.forward.remove(from, to) {
            self.limits_blocking(to).into_iter().for_each(|limit| self.unblock(from, limit, to));
        }
    }

    fn block(&mut self, vertex: Vertex, limit: LimitId, step: Vertex) {
        let mut edges = vec![(vertex, step)];
        while let Some((vertex, step)) = edges.pop() {
            if self.step_towards(vertex, limit).is_none() {
                let permit = self.permits.get(&vertex).copied();
                if let Some(permit) = permit.filter(|permit| permit.limit == limit) {
                    self.may_lend.push((vertex, permit));
                } else {
                    self.to_review.extend(permit);
                    edges.extend(self.backward.from(vertex).map(|waiter| (waiter, vertex)));
                }
            }
            self.blocked.insert((vertex, limit, step));
        }
    }

    fn unblock(&mut self, vertex: Vertex, limit: LimitId, step: Vertex) {
        let mut edges = vec![(vertex, step)];
        while let Some((vertex, step)) = edges.pop() {
            if self.blocked.remove(&(vertex, limit, step))
                && self.step_towards(vertex, limit).is_none()
            {
                edges.extend(self.backward.from(vertex).map(|waiter| (waiter, vertex)));
            }
        }
    }

    fn step_towards(&self, vertex: Vertex, limit: LimitId) -> Option<Vertex> {
        let mut steps = self.blocked.range((vertex, limit, 0)..=(vertex, limit, Vertex::MAX));
        steps.next().map(|&(_, _, step)| step)
    }

    fn limits_blocking(&self, vertex: Vertex) -> Vec<LimitId> {
        let first_from = |limit| {
            let &(found, limit, _) = self.blocked.range((vertex, limit, 0)..).next()?;
            (found == vertex).then_some(limit)
        };
        successors(first_from(0), |limit| first_from(limit + 1)).collect()
    }
}

/// Permits and lines.
impl Graph {
    /// Lets the limits act on the holders that have become blocked. One that is blocked by its own
    /// limit may lend its place before those behind it hear of that, or a chain would be walked for
    /// each of its links.
    fn settle(&mut self) {
        loop {
            let lender = self.may_lend.pop();
            let next = lender.map(|(_, permit)| permit).or_else(|| self.to_review.pop());
            let Some(permit) = next else { return };
            if let Some(limit) = self.congested.get(&permit.limit).cloned() {
                limit.review(self, permit);
            }
            if let Some((call, _)) = lender
                && self.step_towards(call, permit.limit).is_some()
            {
                for waiter in Vec::from_iter(self.backward.from(call)) {
                    self.block(waiter, permit.limit, call);
                }
            }
        }
    }

    /// Records which permit `call` holds, in place of any that it held before.
    pub(super) fn set_permit(&mut self, call: Vertex, permit: Option<PermitId>) {
        if let Some(former) = self.permits.remove(&call) {
            self.holders.remove(&former);
        }
        self.permits.extend(permit.map(|permit| (call, permit)));
        self.holders.extend(permit.map(|permit| (permit, call)));
    }

    /// Makes `call` wait for a new turn in the line of `limit`.
    pub(crate) fn join_line(
        &mut self,
        call: Option<Vertex>,
        id: LimitId,
        limit: Arc<dyn Limit>,
    ) -> Vertex {
        self.congested.insert(id, limit);
        let turn = self.add_child(call);
        self.block(turn, id, turn);
        turn
    }

    /// Ends `turn`, and wakes `waker` once the graph is unlocked.
    pub(crate) fn leave_line(&mut self, turn: Vertex, limit: LimitId, waker: Waker) {
        self.unblock(turn, limit, turn);
        self.detach(turn);
        self.to_wake.push(waker);
    }

    pub(crate) fn end_congestion(&mut self, limit: LimitId) {
        self.congested.remove(&limit);
    }

    /// Has `permit` [reviewed](Limit::review) before the graph is unlocked.
    pub(crate) fn review(&mut self, permit: PermitId) {
        self.to_review.push(permit);
    }

    /// Whether a holder of one of the permits of `limit` waits for `call`.
    pub(crate) fn is_awaited_by_holder(&self, call: Vertex, limit: LimitId) -> bool {
        let all = PermitId { limit, serial: 0 }..=PermitId { limit, serial: u64::MAX };
        let holds = |vertex| self.permits.get(&vertex).is_some_and(|held| held.limit == limit);
        self.holders.range(all).next().is_some() && self.backward.walk(call).any(holds)
    }

    /// The limits that block the holder of `permit`.
    pub(crate) fn blockers_of(&self, permit: PermitId) -> Vec<LimitId> {
        self.holders.get(&permit).map_or_else(Vec::new, |&call| self.limits_blocking(call))
    }

    /// A turn in the line of `limit` that the holder of `permit` waits for.
    pub(crate) fn awaited_turn(&self, permit: PermitId, limit: LimitId) -> Option<Vertex> {
        let first = self.step_towards(*self.holders.get(&permit)?, limit);
        successors(first, |&last| self.step_towards(last, limit).filter(|&next| next != last))
            .last()
    }

    /// Refuses the turns that the holder of `permit` would wait for for ever. No limit may be locked.
    pub(crate) fn break_deadlock(&mut self, permit: PermitId) {
        for id in self.blockers_of(permit) {
            let Some(limit) = self.congested.get(&id).cloned() else { continue };
            if self.is_deadlocked(id) {
                while let Some(turn) = self.awaited_turn(permit, id) {
                    limit.refuse(self, turn);
                }
            }
        }
    }

    /// Whether `limit` is among some limits whose every place is blocked by one of them.
    fn is_deadlocked(&self, limit: LimitId) -> bool {
        let (mut stuck, mut seen, mut next) = (BTreeMap::new(), BTreeSet::new(), vec![limit]);
        while let Some(id) = next.pop() {
            if seen.insert(id)
                && let Some(places) = self.congested.get(&id).and_then(|it| it.blockers(self))
            {
                next.extend(places.iter().flatten());
                stuck.insert(id, places);
            }
        }
        loop {
            let moves = |place: &Vec<LimitId>| !place.iter().any(|id| stuck.contains_key(id));
            match stuck.iter().find(|(_, places)| places.iter().any(moves)) {
                Some((&id, _)) => stuck.remove(&id),
                None => return stuck.contains_key(&limit),
            };
        }
    }
}
