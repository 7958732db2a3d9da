//! Decides when an unlinked entry or table is out of every reader's reach.
//!
//! A reader announces the one entry that it reads, in a [`record`], and then checks that the entry
//! cannot have been reclaimed before that. So a reader that is preempted or stalls holds back that
//! entry, and no other.
//!
//! A shard gathers what it has [`retired`] in batches, and gives each the next [`Epoch`]. Usually every
//! reader has reported that epoch by the time the batch is wanted back, and it is freed with no look
//! at any announcement. Readers that are overdue are passed by: the writer makes sure that it can see
//! their announcements, and frees all the rest ([`readers`], [`lane`]).
//!
//! An outgrown table is not announced. It waits until the searches that may be in it have ended
//! ([`tables`]), and no code of the user's runs in a search but the comparison of keys.

mod lane;
mod readers;
mod record;
mod retired;
mod tables;

pub(super) use self::readers::{Announced, Epoch, Readers};
pub(super) use self::record::{Announcement, ShardId};
pub(super) use self::retired::{Amount, Collection, Goal, Retired};
pub(super) use self::tables::{Outgrown, Pins};
