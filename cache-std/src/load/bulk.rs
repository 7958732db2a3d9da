//! A load of many keys.
//!
//! It goes in rounds. A round claims every key that has no answer yet, loads those that it got
//! tickets for, and only then waits for the others. Since no ticket is held during a wait, batches
//! that overlap cannot deadlock. There is another round only if a load that it waited for was
//! abandoned.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::mem::take;

use super::{Claim, Flight, Loaded, Ticket, each, wait};
use crate::monitor::{Event, WaitWatch};
use crate::runtime::Running;
use crate::{Cache, LoadError};

pub(crate) struct Bulk<'c, 'q, K, V, E, S, Q: ?Sized> {
    cache: &'c Cache<K, V, S>,
    /// The distinct keys, each with its answer once there is one.
    keys: Vec<(&'q Q, Option<Loaded<V, E>>)>,
    /// For each key as it was given, its place in `keys`.
    order: Vec<usize>,
    /// The places of this round's tickets.
    leading: Vec<usize>,
    /// The places of this round's tickets that went to another task.
    handed_off: Vec<usize>,
    flights: Vec<(usize, Flight<V>)>,
    /// Set by the first round that missed.
    waiting: Option<WaitWatch<'c>>,
}

impl<'c, 'q, K, V, E, S, Q> Bulk<'c, 'q, K, V, E, S, Q>
where
    K: Borrow<Q> + Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
    S: BuildHasher,
    Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
{
    pub(crate) fn new(cache: &'c Cache<K, V, S>, given: impl IntoIterator<Item = &'q Q>) -> Self {
        let (mut keys, mut places) = (Vec::new(), HashMap::<&Q, usize>::new());
        let place = |key| {
            *places.entry(key).or_insert_with(|| {
                keys.push((key, None));
                keys.len() - 1
            })
        };
        let order = given.into_iter().map(place).collect();
        Self {
            cache,
            keys,
            order,
            leading: Vec::new(),
            handed_off: Vec::new(),
            flights: Vec::new(),
            waiting: None,
        }
    }

    /// Before the rounds, takes the answers that `answer` has ready.
    pub(crate) fn answer_at_once(&mut self, mut answer: impl FnMut(&Q) -> Option<Loaded<V, E>>) {
        self.keys.iter_mut().for_each(|(key, place)| *place = answer(key));
    }

    /// Starts a round. `None` once all are answered.
    pub(crate) fn claim(&mut self) -> Option<Vec<Ticket<'c, K, V>>> {
        self.claim_some(usize::MAX, |_| None)
    }

    /// Starts a round of at most `most` tickets, for keys that `recall` has no answer to.
    pub(crate) fn claim_some(
        &mut self,
        most: usize,
        recall: impl Fn(&Q) -> Option<Loaded<V, E>>,
    ) -> Option<Vec<Ticket<'c, K, V>>> {
        let monitor = &self.cache.core.platform().monitor;
        // A claim may call the listener, which must not wait for a ticket already held.
        let mut held = Running::with([]);
        let mut tickets = Vec::new();
        self.handed_off.clear();
        for (place, (key, answer)) in self.keys.iter_mut().enumerate() {
            if answer.is_some() || tickets.len() == most {
                continue;
            }
            match self.cache.core.claim(*key) {
                Claim::Hit(value) | Claim::Due(value) => *answer = Some(Ok(Some(value))),
                Claim::Load(ticket) => {
                    // Under the ticket, since a load may have ended since the first look.
                    *answer = recall(key);
                    if answer.is_some() {
                        continue;
                    }
                    held.add(ticket.id());
                    tickets.push(ticket);
                    self.leading.push(place);
                }
                Claim::Wait(flight) => {
                    monitor.count(Event::Coalesced);
                    self.flights.push((place, flight));
                }
            }
        }
        if tickets.is_empty() && self.flights.is_empty() {
            return None;
        }
        self.waiting.get_or_insert_with(|| monitor.begin_wait());
        Some(tickets)
    }

    /// Takes the answers to this round's tickets.
    pub(crate) fn answer(&mut self, answers: Result<Vec<Option<V>>, LoadError<E>>) {
        self.answer_each(each(answers, self.leading.len()));
    }

    /// Takes an answer of its own for each of this round's tickets.
    pub(crate) fn answer_each(&mut self, answers: Vec<Loaded<V, E>>) {
        for (place, answer) in self.leading.drain(..).zip(answers) {
            self.keys[place].1 = Some(answer);
        }
    }

    /// Takes flights in place of this round's tickets, which were handed to another task.
    pub(crate) fn follow(&mut self, flights: Vec<Flight<V>>) {
        self.handed_off = take(&mut self.leading);
        self.flights.extend(self.handed_off.iter().copied().zip(flights));
    }

    /// Ends a round.
    pub(crate) async fn wait(&mut self) {
        for (place, flight) in take(&mut self.flights) {
            self.keys[place].1 = wait(flight).await;
        }
    }

    /// Whether the round that has ended handed off a ticket that was then dropped.
    pub(crate) fn lost_a_hand_off(&self) -> bool {
        self.handed_off.iter().any(|&place| self.keys[place].1.is_none())
    }

    /// Passes each key's answer through `revise`.
    pub(crate) fn revise(&mut self, revise: impl Fn(&Q, Loaded<V, E>) -> Loaded<V, E>) {
        for (key, answer) in &mut self.keys {
            *answer = Some(revise(key, answer.take().unwrap_or(Err(LoadError::TimedOut))));
        }
    }

    /// An answer for each key as it was given. A key has none only if the rounds were cut short.
    pub(crate) fn into_answers(self) -> impl Iterator<Item = Loaded<V, E>> {
        let Self { keys, order, .. } = self;
        order
            .into_iter()
            .map(move |place| keys[place].1.clone().unwrap_or(Err(LoadError::TimedOut)))
    }
}
