//! What a loading cache knows of a tier that it shares with other processes.

#![cfg_attr(not(feature = "redis"), allow(dead_code, reason = "only a tier reads an errand"))]

use std::any::Any;
use std::pin::Pin;
use std::time::Duration;

use super::origin::Origin;
use crate::load::limit::Permit;
use crate::load::{Keep, Loaded, Ticket};
use crate::monitor::Purpose;
use crate::store::Written;

/// Marks a loading cache that shares nothing with other processes.
#[derive(Debug)]
pub enum NoFleet {}

pub(crate) type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

pub(crate) trait Tier<K, V, E>: Any + Send + Sync {
    /// Ends `tickets` with what the tier has, or else with what it gets through `source`.
    fn load<'a>(
        &'a self,
        source: &'a Origin<K, V, E>,
        tickets: Vec<Ticket<'a, K, V>>,
        errand: Errand,
    ) -> Boxed<'a, Vec<Loaded<V, E>>>;

    /// Invalidates `keys` in the tier and in the other processes, starting now. The caller must then
    /// invalidate them here, unless it drops the future.
    fn announce(&self, keys: &[&K]) -> Boxed<'static, Written<E>>;
}

/// Why tickets are being loaded. Only a batch has more than one.
pub(crate) enum Errand {
    Miss {
        keep: Keep,
    },
    Batch,
    /// Only a value that is younger than `age` will do.
    Refresh {
        age: Option<Duration>,
        permit: Option<Permit>,
    },
}

impl Errand {
    pub(crate) fn keep(&self) -> Keep {
        if let Self::Miss { keep, .. } = self { *keep } else { Keep::Store }
    }

    pub(crate) fn purpose(&self) -> Purpose {
        if let Self::Refresh { .. } = self { Purpose::Refresh } else { Purpose::Miss }
    }

    pub(crate) fn take_permit(&mut self) -> Option<Permit> {
        if let Self::Refresh { permit, .. } = self { permit.take() } else { None }
    }
}
