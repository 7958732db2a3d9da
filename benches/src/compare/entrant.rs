//! The caches that `compare` knows, and what each can take part in.

use clap::ValueEnum;
use serde::Serialize;

#[cfg(feature = "more-peers")]
use crate::contender::more_peers;
use crate::contender::{Contender, Moka, Ours, Papaya, QuickCache, strings};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Entrant {
    Ours,
    QuickCache,
    Moka,
    #[cfg(feature = "more-peers")]
    Foyer,
    #[cfg(feature = "more-peers")]
    Tinyufo,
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
            #[cfg(feature = "more-peers")]
            Self::Foyer => trial.run::<more_peers::Foyer>(),
            #[cfg(feature = "more-peers")]
            Self::Tinyufo => trial.run::<more_peers::TinyUfo>(),
            Self::Papaya => trial.run::<Papaya>(),
        }
    }

    pub fn enter_with_strings<T: Trial>(self, trial: &T) -> T::Outcome {
        match self {
            Self::Ours => trial.run::<strings::Ours>(),
            Self::QuickCache => trial.run::<strings::QuickCache>(),
            Self::Moka => trial.run::<strings::Moka>(),
            #[cfg(feature = "more-peers")]
            Self::Foyer => trial.run::<more_peers::FoyerOfStrings>(),
            #[cfg(feature = "more-peers")]
            Self::Tinyufo => trial.run::<more_peers::TinyUfoOfStrings>(),
            Self::Papaya => trial.run::<strings::Papaya>(),
        }
    }

    pub fn is_bounded(self) -> bool {
        self != Self::Papaya
    }

    pub fn has_expiry(self) -> bool {
        matches!(self, Self::Ours | Self::Moka)
    }
}
