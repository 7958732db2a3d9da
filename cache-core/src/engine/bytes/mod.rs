//! A cache whose keys and values are bytes inside its slots, and whose budget is real memory.
//!
//! It is the same engine with another [payload](crate::raw::payload). Every page and table comes
//! from one [arena](crate::raw::arena), which is what holds the bound. An entry weighs its slot,
//! and the engine [keeps the weight](pressure) at what the arena has room for.

mod allocate;
mod classes;
mod compact;
mod evictors;
mod heap;
mod pressure;

use self::evictors::Evictor;
pub(super) use self::heap::ByteHeap;
