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

use super::cycle::Running;
use super::{Claim, Flight, Loaded, Ticket, wait};
use crate::monitor::{Lookup, WaitWatch};
use crate::{Cache, LoadError};

pub(crate) struct Bulk<'c, 'q, K, V, S, Q: ?Sized> {
    cache: &'c Cache<K, V, S>,
    /// The distinct keys, each with its answer once there is one.
    keys: Vec<(&'q Q, Option<Option<V>>)>,
    /// For each key as it was given, its place in `keys`.
    order: Vec<usize>,
    /// The places of this round's tickets.
    leading: Vec<usize>,
    flights: Vec<(usize, Flight<V>)>,
    /// Set by the first round that missed.
    waiting: Option<WaitWatch<'c>>,
}

impl<'c, 'q, K, V, S, Q> Bulk<'c, 'q, K, V, S, Q>
where
    K: Borrow<Q> + Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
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
        Self { cache, keys, order, leading: Vec::new(), flights: Vec::new(), waiting: None }
    }

    /// Starts a round, and shows `due` the keys that want a refresh. `None` once all are answered.
    pub(crate) fn claim(&mut self, due: impl Fn(&Q)) -> Option<Vec<Ticket<'c, K, V>>> {
        let platform = self.cache.core.platform();
        // A claim may call the listener, which must not wait for a ticket already held.
        let mut held = Running::with([]);
        let mut tickets = Vec::new();
        for (place, (key, answer)) in self.keys.iter_mut().enumerate() {
            if answer.is_some() {
                continue;
            }
            match self.cache.core.claim(*key) {
                Claim::Hit(value) => *answer = Some(Some(value)),
                Claim::Due(value) => {
                    due(key);
                    *answer = Some(Some(value));
                }
                Claim::Load(ticket) => {
                    held.add(ticket.id());
                    tickets.push(ticket);
                    self.leading.push(place);
                }
                Claim::Wait(flight) => {
                    platform.monitor.count_coalesced();
                    self.flights.push((place, flight));
                }
            }
            if self.waiting.is_none() {
                platform.locals.count(if answer.is_some() { Lookup::Hit } else { Lookup::Miss });
            }
        }
        if tickets.is_empty() && self.flights.is_empty() {
            return None;
        }
        self.waiting.get_or_insert_with(|| platform.monitor.begin_wait());
        Some(tickets)
    }

    /// Instead of rounds, loads each key by itself.
    pub(crate) fn one_by_one<E>(
        &mut self,
        load: impl Fn(&Q) -> Loaded<V, E>,
    ) -> Result<(), LoadError<E>> {
        self.keys
            .iter_mut()
            .try_for_each(|(key, answer)| load(key).map(|value| *answer = Some(value)))
    }

    /// Takes the answers to this round's tickets.
    pub(crate) fn answer(&mut self, answers: Vec<Option<V>>) {
        for (place, answer) in self.leading.drain(..).zip(answers) {
            self.keys[place].1 = Some(answer);
        }
    }

    /// Takes flights in place of this round's tickets, which were handed to another task.
    pub(crate) fn follow(&mut self, flights: Vec<Flight<V>>) {
        self.flights.extend(self.leading.drain(..).zip(flights));
    }

    /// Ends a round.
    pub(crate) async fn wait<E: Send + Sync + 'static>(&mut self) -> Result<(), LoadError<E>> {
        for (place, flight) in take(&mut self.flights) {
            self.keys[place].1 = wait(flight).await.transpose()?;
        }
        Ok(())
    }

    pub(crate) fn into_values(self) -> Vec<Option<V>> {
        self.order.iter().map(|&place| self.keys[place].1.clone().flatten()).collect()
    }
}
