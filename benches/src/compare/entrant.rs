//! The caches that `compare` knows, and what each can take part in.

use clap::ValueEnum;
use serde::Serialize;

use crate::contender::{Contender, Moka, Ours, Papaya, QuickCache};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Entrant {
    Ours,
    QuickCache,
    Moka,
    Papaya,
}

/// Work that is compiled once for each cache, so that no operation pays for dispatch.
pub trait Trial {
    type Outcome;

    fn run<C: Contender>(&self) -> Self::Outcome;
}

impl Entrant {
    /// The cache that ratios are taken over.
    pub const BASELINE: Self = Self::QuickCache;

    pub fn enter<T: Trial>(self, trial: &T) -> T::Outcome {
        match self {
            Self::Ours => trial.run::<Ours>(),
            Self::QuickCache => trial.run::<QuickCache>(),
            Self::Moka => trial.run::<Moka>(),
            Self::Papaya => trial.run::<Papaya>(),
        }
    }

    pub fn is_bounded(self) -> bool {
        self != Self::Papaya
    }

    pub fn has_expiry(self) -> bool {
        !matches!(self, Self::QuickCache | Self::Papaya)
    }
}
