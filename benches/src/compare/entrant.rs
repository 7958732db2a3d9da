//! The caches that `compare` knows, and what each can take part in.

use clap::ValueEnum;
use serde::Serialize;

use crate::contender::configured::{
    Configured, Loading, OursWithLoader, TimedQuickCache, WeighingQuickCache, Weighted,
};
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

/// How the caches of a row are built.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Settings {
    Plain,
    /// A TTL in the caches that have expiry, and nothing in the others.
    Ttl,
    Strings,
    Configured,
    Loading,
    Weighted,
}

impl Settings {
    pub fn caption(self) -> &'static str {
        match self {
            Self::Plain | Self::Strings => "no settings",
            Self::Ttl => "TTL (* has no expiry)",
            Self::Configured => "TTL, statistics, listener",
            Self::Loading => "TTL, refresh, statistics",
            Self::Weighted => "weigher",
        }
    }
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

    /// Runs `trial` on this cache as built with `settings`, unless it cannot have them.
    pub fn enter_with<T: Trial>(self, settings: Settings, trial: &T) -> Option<T::Outcome> {
        Some(match (settings, self) {
            (Settings::Plain | Settings::Ttl, _) => self.enter(trial),
            (Settings::Strings, _) => self.enter_with_strings(trial),
            (Settings::Configured, Self::Ours) => trial.run::<Configured<Ours>>(),
            (Settings::Configured, Self::QuickCache) => trial.run::<TimedQuickCache>(),
            (Settings::Configured, Self::Moka) => trial.run::<Configured<Moka>>(),
            (Settings::Loading, Self::Ours) => trial.run::<Loading<OursWithLoader>>(),
            (Settings::Loading, Self::QuickCache) => trial.run::<Loading<TimedQuickCache>>(),
            (Settings::Loading, Self::Moka) => trial.run::<Loading<Moka>>(),
            (Settings::Weighted, Self::Ours) => trial.run::<Weighted<Ours>>(),
            (Settings::Weighted, Self::QuickCache) => trial.run::<WeighingQuickCache>(),
            (Settings::Weighted, Self::Moka) => trial.run::<Weighted<Moka>>(),
            _ => return None,
        })
    }

    fn enter_with_strings<T: Trial>(self, trial: &T) -> T::Outcome {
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
