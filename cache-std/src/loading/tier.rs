//! What a loading cache knows of a tier that it shares with other processes.

/// Marks a loading cache that shares nothing with other processes.
#[derive(Debug)]
pub enum NoFleet {}
