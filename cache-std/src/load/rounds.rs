//! Takes loads through a [tier](super::tier), in rounds, for a cache's own loader and a closure alike.
//!
//! A round asks the tier, and ends the loads that it answers for. The caller then asks the origin for
//! those that the tier lacks, and only after that does the next round pause for the rest. So no lease or
//! permit is held during a pause, and instances with overlapping batches cannot deadlock.

use std::hash::Hash;
use std::mem::take;

use super::call::{Keep, Load, each};
use super::tier::{Reply, Tier, TierRequest, Visit};
use super::{Answer, Ticket};

pub(crate) struct Rounds<'t, K, V> {
    visit: Box<dyn Visit<K, V> + 't>,
    /// The places of the loads that the next round is for.
    waiting: Vec<usize>,
}

/// The loads that a round leaves to the origin. If they are cancelled while their values go to the tier,
/// those are reported as not stored.
pub(crate) struct Missing<'c, K, V, E> {
    pub(crate) loads: Vec<Load<'c, K, V, E>>,
    places: Vec<usize>,
}

impl<'c, K: Eq, V: Clone, E> Missing<'c, K, V, E> {
    /// That of rounds for a single load, which has found `value`.
    pub(super) fn found(ticket: Ticket<'c, K, V>, value: Option<V>) -> Self {
        let load = Load { answer: Some(Answer::Own(Ok(value))), ..Load::new(ticket) };
        Self { loads: vec![load], places: vec![0] }
    }
}

impl<K, V, E> Drop for Missing<'_, K, V, E> {
    fn drop(&mut self) {
        for Load { ticket, answer, .. } in self.loads.drain(..) {
            if let (Some(ticket), Some(Answer::Own(Ok(Some(value))))) = (ticket, answer) {
                ticket.discard(&value);
            }
        }
    }
}

impl<'t, K, V> Rounds<'t, K, V>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    pub(crate) fn new(tier: &'t dyn Tier<K, V>, request: TierRequest, loads: usize) -> Self {
        Self { visit: tier.visit(request), waiting: (0..loads).collect() }
    }

    /// Makes a round, unless no open load is left for one, or the cache is gone.
    pub(crate) async fn next<'c, E>(
        &mut self,
        loads: &mut [Load<'c, K, V, E>],
        keep: Keep,
    ) -> Option<Missing<'c, K, V, E>> {
        self.waiting
            .retain(|&place| loads[place].ticket.as_ref().is_some_and(|it| !it.is_orphaned()));
        if self.waiting.is_empty() {
            return None;
        }
        let places = take(&mut self.waiting);
        let tickets =
            places.iter().filter_map(|&place| Some((place, loads[place].ticket.as_ref()?)));
        let tickets = Vec::from_iter(tickets);
        let replies = self.visit.ask(tickets).await;
        let mut missing = Missing { loads: Vec::new(), places: Vec::new() };
        each(places.into_iter().zip(replies), |(place, reply)| {
            let Load { ticket, answer, after_batch } = &mut loads[place];
            match reply {
                Reply::Again => self.waiting.push(place),
                Reply::Found(value) => {
                    let end = |ticket| Answer::Own(Ok(self.visit.end(place, ticket, value, keep)));
                    *answer = ticket.take().map(end);
                }
                Reply::Missing => {
                    missing.loads.push(Load {
                        ticket: ticket.take(),
                        answer: None,
                        after_batch: *after_batch,
                    });
                    missing.places.push(place);
                }
            }
        });
        Some(missing)
    }

    /// Shares and ends those of `missing` that the origin has answered for, and puts all back among `loads`.
    pub(crate) async fn finish<'c, E>(
        &mut self,
        mut missing: Missing<'c, K, V, E>,
        loads: &mut [Load<'c, K, V, E>],
        keep: Keep,
    ) {
        let mut found = Vec::new();
        for (&place, Load { ticket, answer, .. }) in missing.places.iter().zip(&missing.loads) {
            if let (Some(ticket), Some(Answer::Own(Ok(value))), Keep::Insert) =
                (ticket, answer, keep)
            {
                found.push((place, ticket, value.as_ref()));
            }
        }
        self.visit.share(found).await;
        each(take(&mut missing.loads).into_iter().zip(&missing.places), |(mut load, &place)| {
            if let Some((ticket, value)) = load.take_found() {
                load.answer = Some(Answer::Own(Ok(self.visit.end(place, ticket, value, keep))));
            }
            loads[place] = load;
        });
    }
}
