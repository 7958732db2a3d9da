//! Runs and waits, for threads and tasks alike. Nothing here knows of keys or values.

mod block_on;
pub(crate) mod callbacks;
pub(crate) mod executor;
pub(crate) mod maintenance;
pub(crate) mod platform;
pub(crate) mod pool;
pub(crate) mod refreshes;
pub(crate) mod rejoin;
pub(crate) mod running;
pub(crate) mod spawner;
pub(crate) mod timer;
pub(crate) mod wait_graph;
mod watched;

pub(crate) use self::block_on::{block_on, is_blocked};
pub(crate) use self::running::{HandOff, Running, end_load, inside, is_inside, running, wait_on};
pub(crate) use self::watched::{End, Receiver, Sender, Watched, either, oneshot};
