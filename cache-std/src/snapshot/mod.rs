//! Saves a running cache, and fills another from what was saved. `docs/snapshots.md` has the format.
//!
//! ```text
//! save, restore   the two runs, a block of entries at a time
//!   plan          which entries a smaller cache takes, and when each is reloaded
//!   downtime      how long ago a snapshot was saved
//!   codec         keys and values as bytes, and `digest`, which checks that they come back the same
//!   format        the header and the entries as bytes
//!   frame         lengths and checksums
//!   file          replaces a file atomically
//! ```

mod codec;
mod downtime;
mod error;
mod file;
mod format;
mod frame;
mod options;
mod plan;
mod restore;
mod save;

use std::marker::PhantomData;

pub(crate) use self::codec::{Codec, RawBytes, Serde};
pub use self::error::SnapshotError;
pub use self::options::SnapshotOptions;
pub use self::restore::RestoreReport;
pub use self::save::SaveReport;
use crate::load::Core;
use crate::load::shield::Shield;

/// A cache whose keys and values `C` encodes, and the options of one save or restore.
pub(crate) struct Snapshots<'a, K, V, S, C> {
    core: &'a Core<K, V, S>,
    shield: Option<&'a Shield<K, V>>,
    options: &'a SnapshotOptions,
    codec: PhantomData<C>,
}

impl<'a, K, V, S, C> Snapshots<'a, K, V, S, C> {
    pub(crate) fn new(
        core: &'a Core<K, V, S>,
        shield: Option<&'a Shield<K, V>>,
        options: &'a SnapshotOptions,
    ) -> Self {
        Self { core, shield, options, codec: PhantomData }
    }
}
