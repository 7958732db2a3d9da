//! What a loading cache knows of a tier that it shares with other processes.

use std::any::Any;
use std::pin::Pin;

use super::call::Load;
use super::origin::{Origin, Request};
use crate::error::WriteError;

/// Marks a loading cache that shares nothing with other processes.
#[derive(Debug)]
pub enum NoFleet {}

pub(crate) type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

pub(crate) trait Tier<K, V, E>: Any + Send + Sync {
    /// Starts to hear invalidations, unless this process has. The child of a `fork` must.
    fn join(&self);

    /// Ends the open `loads` with what the tier has, or else with what [`Origin::call`] finds.
    fn load<'a>(
        &'a self,
        origin: &'a Origin<K, V, E>,
        loads: &'a mut [Load<'_, K, V, E>],
        request: Request<K, V, E>,
    ) -> Boxed<'a, ()>;

    /// Invalidates `keys` in the tier and in the other processes, starting now. The caller must then
    /// invalidate them here, unless it drops the future.
    fn announce(&self, keys: &[&K]) -> Boxed<'static, Result<(), WriteError<E>>>;
}
