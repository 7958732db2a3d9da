//! Time: the clock, lifetimes, an entry's deadlines, and back-off.

mod clock;
mod expiry;
mod lifetime;

pub(crate) use self::clock::Span;
pub use self::clock::{Clock, Tick};
pub(crate) use self::expiry::{Backoff, Deadline, Refresh, StaleUntil, Times};
pub use self::lifetime::Lifetime;
