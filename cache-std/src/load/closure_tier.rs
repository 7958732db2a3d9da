//! The steps that a [closure](super::closure)'s load takes in a fleet.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::pin::pin;
use std::time::Duration;

use super::access::{Access, Reports};
use super::call::{Keep, Load};
use super::rounds::{Missing, Rounds};
use super::tier::{Leasing, Tier, TierRequest};
use super::{Answer, Borrowed, Loaded, Ticket};
use crate::monitor::Purpose;

/// What came of asking the tier.
pub(super) enum Asked<'c, K, V, E> {
    Answered(Loaded<V, E>),
    /// The closure is to run, and what it finds goes to the tier by these rounds.
    Missing(Ticket<'c, K, V>, Box<Rounds<'c, K, V>>),
    /// Another process is reloading the key.
    Busy,
}

impl<'c, K, V, S, Q> Access<'c, K, V, S, Q>
where
    K: Borrow<Q> + Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: BuildHasher,
    Q: Borrowed<K> + ?Sized,
{
    /// How old the key's entry is, which a tier's value must be under to be of use to its reload.
    pub(super) fn age(self) -> Option<Duration> {
        self.loads.core.entry_info(self.key)?.age
    }

    /// Asks `tier` for the key. A miss waits for another process's load until `deadline`.
    pub(super) async fn ask_tier<E: Send + Sync + 'static>(
        self,
        tier: &'c dyn Tier<K, V>,
        ticket: Ticket<'c, K, V>,
        purpose: Purpose,
        reports: Reports,
        deadline: Duration,
    ) -> Asked<'c, K, V, E> {
        let request = TierRequest {
            younger_than: (purpose == Purpose::Refresh).then(|| self.age()).flatten(),
            takes_absence: reports == Reports::Anything,
            leasing: if reports == Reports::OwnValueOrError {
                Leasing::IfFree
            } else {
                Leasing::Wait
            },
        };
        let (mut rounds, mut load) = (Box::new(Rounds::new(tier, request, 1)), [Load::new(ticket)]);
        let ask = async {
            while let Some(mut missing) = rounds.next(&mut load, Keep::Insert).await {
                if !missing.loads.is_empty() || purpose == Purpose::Refresh {
                    return missing.loads.pop()?.ticket;
                }
            }
            None
        };
        let asked = self.loads.before::<_, E>(deadline, pin!(ask)).await;
        let [Load { ticket, answer, .. }] = load;
        match (asked, ticket, answer) {
            (Ok(Some(mut ticket)), ..) => {
                ticket.restart_timing();
                Asked::Missing(ticket, rounds)
            }
            (_, _, Some(Answer::Own(loaded))) => Asked::Answered(loaded),
            (Err(timed_out), Some(ticket), _) => {
                self.report(&timed_out);
                if reports != Reports::Value {
                    return Asked::Answered(Err(timed_out));
                }
                if let Some((value, _)) = self.fallback(None) {
                    return Asked::Answered(Ok(Some(value)));
                }
                // It loads beside the lease's holder, and its copy is still judged as any other.
                Asked::Missing(ticket, rounds)
            }
            _ => Asked::Busy,
        }
    }
}

impl<'c, K, V> Rounds<'c, K, V>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    /// Shares and ends the single load that these rounds are for.
    pub(super) async fn finish_one(
        &mut self,
        ticket: Ticket<'c, K, V>,
        value: Option<V>,
        keep: Keep,
    ) -> Option<V> {
        let missing = Missing::<_, _, ()>::found(ticket, value);
        let mut ended =
            [Load { ticket: None, answer: None, after_batch: missing.loads[0].after_batch }];
        self.finish(missing, &mut ended, keep).await;
        ended[0].answer.take()?.own()?.ok()?
    }
}
