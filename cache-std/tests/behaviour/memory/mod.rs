//! What entries cost, and when removed values are dropped.

mod footprint;
mod lanes;
mod misses;
mod reclamation;
mod shrinking;
