//! Misses that go to the origin, one key or many, on threads and tasks.

mod async_closures;
mod async_listener;
mod async_loader;
mod batches;
mod bulk;
mod closures;
mod errors;
mod executors;
mod notice_order;
mod notices;
mod send;
mod stale_notices;
mod stalled_listener;
mod unstored;
mod warm_up;
