//! A load of many keys: which to load next, and what each has come to.
//!
//! The caller asks for the [next](Bulk::next) loads, and ends them or hands them off before it asks
//! again. Only then does it wait for others' loads. Since no ticket is held during a wait, batches
//! that overlap cannot deadlock.
//!
//! A batch that fails as a whole says nothing of any one key. Its keys are *suspects*, which are
//! loaded after the rest: one alone, then twice as many after each success and half as many after
//! each failure. That finds a bad row in a few calls, and stops early if the origin is down.

use std::borrow::Borrow;
use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use cache_core::internal::Joining;

use super::access::{Loads, Reports};
use super::call::{AfterBatch, Load};
use super::{Answer, Borrowed, Claim, Flight, Loaded, Ticket};
use crate::error::LoadError;
use crate::monitor::WaitWatch;
use crate::runtime::{End, Running};

/// The origin is taken to be down once this many keys have failed alone, and as many again for
/// each key that has loaded.
pub(super) const PROBES: usize = 4;
/// Scatters the probes, since bad rows are often neighbours. It is prime.
pub(super) const SCATTER: usize = 2_654_435_761;

/// How keys go to the loader.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Grouping {
    /// In one call, or as few as the largest batch size allows.
    Together,
    /// In a call each, and this many at a time.
    Apart(usize),
    /// One after another, until the origin seems to be down.
    InTurn,
}

/// What the caller of a bulk load needs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Goal {
    /// All the values or one error, so the error of a batch of its own will do.
    AllKeys,
    /// Each key's own outcome.
    EachKey,
}

/// A load that is awaited.
enum Awaited {
    Others,
    /// The caller's own, which it handed to a task at this grouping.
    HandedOff(Grouping, End),
}

/// Splits the tickets of reloads into batches of at most `most`. Those whose last reloads failed go
/// apart from the rest, in batches that halve with each failure, so that a bad row ends up alone.
pub(super) fn reload_batches<T, K, V>(
    mut claimed: Vec<(T, Ticket<'static, K, V>)>,
    most: usize,
) -> Vec<Vec<(T, Ticket<'static, K, V>)>> {
    claimed.sort_by_key(|(_, ticket)| ticket.failures());
    let runs = claimed.chunk_by(|(_, one), (_, next)| one.failures() == next.failures());
    let runs = Vec::from_iter(runs.map(|run| (run.len(), run[0].1.failures())));
    let (mut claimed, mut batches) = (claimed.into_iter(), Vec::new());
    for (len, failures) in runs {
        let size = len.min(most).unbounded_shr(failures.into()).max(1);
        let mut run = claimed.by_ref().take(len);
        batches.extend((0..len.div_ceil(size)).map(|_| run.by_ref().take(size).collect()));
    }
    batches
}

pub(crate) struct Bulk<'c, 'q, K, V, E, S, Q: ?Sized> {
    cache: Loads<'c, K, V, S>,
    goal: Goal,
    /// The distinct keys, each with its answer once there is one.
    keys: Vec<(&'q Q, Option<Loaded<V, E>>)>,
    /// For each key as it was given, its place in `keys`.
    order: Vec<usize>,
    unclaimed: VecDeque<usize>,
    /// The places of the loads that the caller has.
    leading: Vec<usize>,
    flights: VecDeque<(usize, Flight<V>, Awaited)>,
    suspects: Vec<(usize, LoadError<E>)>,
    /// The places whose own batches failed, which `on_load_error` has not heard of.
    unreported: HashSet<usize>,
    /// How many suspects were last tried at once, and how many that left. `None` until the first.
    attempt: Option<(usize, usize)>,
    /// Keys that loaded and that failed alone, since the start or the first suspect.
    loaded: usize,
    failed: usize,
    /// The error of the last key to be answered, if it had one.
    last_error: Option<LoadError<E>>,
    lost_a_hand_off: bool,
    joining: Joining,
    /// Set at the first miss.
    waiting: Option<WaitWatch<'c>>,
}

impl<'c, 'q, K, V, E, S, Q> Bulk<'c, 'q, K, V, E, S, Q>
where
    K: Borrow<Q> + Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
    S: BuildHasher,
    Q: Borrowed<K> + ?Sized,
{
    /// Starts on the `given` keys, with the answers that `at_once` has ready for a place and its key.
    pub(super) fn new(
        cache: Loads<'c, K, V, S>,
        goal: Goal,
        given: impl IntoIterator<Item = &'q Q>,
        mut at_once: impl FnMut(usize, &'q Q) -> Option<Answer<V, E>>,
    ) -> Self {
        let (mut keys, mut places) = (Vec::new(), HashMap::<&Q, usize>::new());
        let (mut unclaimed, mut suspects) = (VecDeque::new(), Vec::new());
        let place = |key| {
            let place = *places.entry(key).or_insert(keys.len());
            if place == keys.len() {
                keys.push((key, None));
                match at_once(place, key) {
                    Some(Answer::Own(loaded)) => keys[place].1 = Some(loaded),
                    Some(Answer::BatchFailed(error)) => suspects.push((place, error)),
                    _ => unclaimed.push_back(place),
                }
            }
            place
        };
        let order = given.into_iter().map(place).collect();
        // The probes of an earlier call are still backing off.
        let backing_off = keys.iter().filter(|(_, answer)| matches!(answer, Some(Err(_))));
        if goal == Goal::AllKeys && backing_off.count() >= PROBES {
            suspects.drain(..).for_each(|(place, error)| keys[place].1 = Some(Err(error)));
        }
        Self {
            cache,
            goal,
            keys,
            order,
            unclaimed,
            leading: Vec::new(),
            flights: VecDeque::new(),
            suspects,
            unreported: HashSet::new(),
            attempt: None,
            loaded: 0,
            failed: 0,
            last_error: None,
            lost_a_hand_off: false,
            joining: Joining::Usual,
            waiting: None,
        }
    }

    /// The loads for the next call of the loader. `None` once all keys are answered.
    pub(super) async fn next(
        &mut self,
        grouping: impl Fn() -> Grouping,
    ) -> Option<Vec<Load<'c, K, V, E>>> {
        if !self.unclaimed.is_empty() && self.cache.is_behind() {
            Box::pin(self.cache.room(Duration::MAX)).await;
        }
        loop {
            let loads = self.claim(grouping());
            if !loads.is_empty() {
                return Some(loads);
            }
            match self.flights.pop_front() {
                Some((place, flight, Awaited::Others)) => {
                    let answer = self.cache.access(self.keys[place].0).wait_for(flight).await;
                    self.record(place, answer);
                }
                Some((place, flight, Awaited::HandedOff(handed_off_at, end))) => {
                    let answer = Answer::of_own_task(flight, &end).await;
                    // A loader that declines a batch abandons it too, and that changes the grouping.
                    self.lost_a_hand_off |= answer.is_none() && grouping() == handed_off_at;
                    self.record_own(place, answer);
                }
                None => self.next_suspects()?,
            }
        }
    }

    fn claim(&mut self, grouping: Grouping) -> Vec<Load<'c, K, V, E>> {
        let (most_loads, most_flights) = match grouping {
            Grouping::Together if self.flights.is_empty() => {
                (self.cache.max_batch_size(), usize::MAX)
            }
            Grouping::Together => (0, 0),
            Grouping::Apart(at_a_time) => (1, at_a_time),
            Grouping::InTurn => (1, 1),
        };
        let (monitor, mut loads) = (self.cache.monitor(), Vec::new());
        // A claim may call the listener, which must not wait for a ticket already held.
        let mut held = Running::with([]);
        while loads.len() < most_loads
            && self.flights.len() < most_flights
            && let Some(place) = self.unclaimed.pop_front()
        {
            let (key, answer) = (self.keys[place].0, self.last_error.as_ref());
            if let Some(error) =
                answer.filter(|_| grouping == Grouping::InTurn && self.seems_down())
            {
                self.keys[place].1 = Some(Err(error.clone()));
                continue;
            }
            self.waiting.get_or_insert_with(|| monitor.begin_wait());
            let access = self.cache.access(key);
            match self.cache.core.claim_missing(key, self.joining) {
                Claim::Hit(value) | Claim::Due(value) => self.keys[place].1 = Some(Ok(Some(value))),
                // Under the ticket, since a load may have ended since the first look.
                Claim::Load(ticket) => match access.recall(Reports::Anything).and_then(Answer::own)
                {
                    Some(loaded) => self.record(place, Some(Answer::Own(loaded))),
                    None => {
                        held.add(ticket.id());
                        loads.push(self.load(ticket));
                        self.leading.push(place);
                    }
                },
                Claim::Wait(flight) => {
                    access.count_wait(&flight);
                    self.flights.push_back((place, flight, Awaited::Others));
                }
            }
        }
        loads
    }

    fn load<'t>(&self, ticket: Ticket<'t, K, V>) -> Load<'t, K, V, E> {
        Load { after_batch: self.after_batch(), ..Load::new(ticket) }
    }

    /// It stays the same while any load of the caller's is running.
    fn after_batch(&self) -> AfterBatch {
        let is_final = self.goal == Goal::AllKeys && !self.is_probing();
        if is_final { AfterBatch::Report } else { AfterBatch::Retry }
    }

    /// Takes back the loads that the caller has ended.
    pub(super) fn finish(&mut self, loads: Vec<Load<'c, K, V, E>>) {
        for (place, load) in std::mem::take(&mut self.leading).into_iter().zip(loads) {
            self.record_own(place, load.answer);
        }
    }

    /// Has `spawn` give `loads`, which were claimed at `grouping`, to a task that the caller will
    /// wait for.
    pub(super) fn hand_off(
        &mut self,
        loads: Vec<Load<'c, K, V, E>>,
        grouping: Grouping,
        spawn: impl FnOnce(Vec<Load<'static, K, V, E>>) -> End,
    ) {
        let tickets = loads.into_iter().filter_map(|load| load.ticket);
        let freed = tickets.map(|ticket| self.cache.core.hand_off(ticket));
        let (loads, flights): (_, Vec<_>) =
            freed.map(|(ticket, flight)| (self.load(ticket), flight)).unzip();
        let end = spawn(loads);
        let awaited = |(place, flight)| (place, flight, Awaited::HandedOff(grouping, end.clone()));
        self.flights.extend(self.leading.drain(..).zip(flights).map(awaited));
    }

    /// Gives the key at `place` another answer.
    pub(super) fn replace(&mut self, place: usize, loaded: Loaded<V, E>) {
        self.keys[place].1 = Some(loaded);
    }

    /// Whether it is looking for the bad row of a batch.
    pub(super) fn is_probing(&self) -> bool {
        self.attempt.is_some()
    }

    /// Whether loads were handed off and then dropped, as by an executor that is shutting down.
    pub(super) fn lost_a_hand_off(&self) -> bool {
        self.lost_a_hand_off
    }

    fn record_own(&mut self, place: usize, answer: Option<Answer<V, E>>) {
        match answer {
            Some(Answer::BatchFailed(error)) if self.after_batch() == AfterBatch::Report => {
                self.keys[place].1 = Some(Err(error));
            }
            Some(Answer::BatchFailed(error)) => {
                self.unreported.insert(place);
                self.suspects.push((place, error));
            }
            answer => self.record(place, answer),
        }
    }

    fn record(&mut self, place: usize, answer: Option<Answer<V, E>>) {
        match answer {
            None | Some(Answer::Private) => self.unclaimed.push_back(place),
            Some(Answer::ListenerWaits) => {
                self.joining = Joining::PastNotices;
                self.unclaimed.push_back(place);
            }
            Some(Answer::BatchFailed(error)) => self.suspects.push((place, error)),
            Some(Answer::Own(loaded)) => {
                self.last_error = loaded.as_ref().err().cloned();
                *(if loaded.is_ok() { &mut self.loaded } else { &mut self.failed }) += 1;
                self.keys[place].1 = Some(loaded);
            }
        }
    }

    fn seems_down(&self) -> bool {
        self.failed >= PROBES * (self.loaded + 1)
    }

    /// Puts the next suspects up to be claimed. `None` if none is left, or it is of no use.
    fn next_suspects(&mut self) -> Option<()> {
        if self.attempt.is_none() {
            (self.loaded, self.failed, self.last_error) = (0, 0, None);
        }
        let count = self.suspects.len();
        if count == 0 || self.seems_down() {
            for (place, error) in self.suspects.drain(..) {
                if self.unreported.contains(&place) {
                    self.cache.access(self.keys[place].0).report(&error);
                }
                self.keys[place].1 = Some(Err(error));
            }
            return None;
        }
        let size = match self.attempt {
            None => 1,
            Some((size, left)) if count > left => size.div_ceil(2),
            Some(_) if self.last_error.is_some() => {
                self.suspects.swap(self.failed.wrapping_mul(SCATTER) % count, count - 1);
                1
            }
            Some((size, _)) => count.min(size * 2),
        };
        let left = count.saturating_sub(size);
        self.unclaimed.extend(self.suspects.drain(left..).map(|(place, _)| place));
        self.attempt = Some((size, left));
        Some(())
    }

    /// An answer for each key as it was given, after `revise` has seen each distinct one. A key has
    /// none only if the caller's wait was cut short.
    pub(super) fn into_answers(
        self,
        revise: impl Fn(&Q, Loaded<V, E>) -> Loaded<V, E>,
    ) -> Vec<Loaded<V, E>> {
        let timed_out = |key| {
            self.cache.access(key).report::<E>(&LoadError::TimedOut);
            Err(LoadError::TimedOut)
        };
        let revise =
            |(key, answer): (_, Option<_>)| revise(key, answer.unwrap_or_else(|| timed_out(key)));
        let answers = Vec::from_iter(self.keys.into_iter().map(revise));
        self.order.into_iter().map(|place| answers[place].clone()).collect()
    }
}
