//! Time: the clock, lifetimes, an entry's deadlines, timers and back-off.

mod backoff;
mod clock;
mod expiry;
mod lifetime;
mod timers;

pub use self::backoff::Backoff;
pub(crate) use self::clock::Span;
pub use self::clock::{Clock, Tick};
pub(crate) use self::expiry::{Deadline, Provenance, Refresh, StaleUntil};
pub use self::lifetime::Lifetime;
pub(crate) use self::timers::Timers;
