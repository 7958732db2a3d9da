//! A tier on Redis that the instances of a cache share.
//!
//! ```text
//! member, visit, naming   on the caller's thread or task: tickets, serde and the origin
//!       |
//! link, leases, outbox    calls to Redis from anywhere, which run on the link's thread
//! supervisor, connector   on that thread: the connections, and whether they can be trusted
//! protocol, session       the scripts, and how they reach a node or a cluster
//!       |
//! inbox                   on a thread of its own: other instances' invalidations
//! ```
//!
//! An invalidation joins the outbox first, and is made in this instance's entries second. A load takes
//! its ticket first, and reads Redis only when what was then in the outbox has arrived there. So a load
//! either finds the old value gone, or is revoked: here by that second step, and elsewhere by the notice.

mod backlog;
mod catch_up;
mod connector;
mod fault;
mod format;
mod inbox;
mod invalidator;
mod layout;
mod leases;
mod link;
mod member;
mod naming;
mod outbox;
mod protocol;
mod session;
mod settings;
mod supervisor;
mod threads;
mod topology;
mod visit;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::invalidator::{Confirmation, Invalidator};
pub(crate) use self::member::Member;
pub use self::settings::RedisTier;

/// Marks a loading cache that was built with [`fleet`](crate::Builder::fleet), as in
/// `LoadingCache<u64, Product, DbError, NoStore, Fleet>`.
#[derive(Debug)]
pub enum Fleet {}

/// What can travel through Redis.
pub(crate) trait Portable:
    Serialize + DeserializeOwned + Clone + Send + Sync + 'static
{
}

impl<T: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> Portable for T {}
