//! Write-through and write-behind.

mod behind;
mod cancellation;
mod dropping;
mod failures;
mod isolation;
mod model;
mod through;
mod waiters;
