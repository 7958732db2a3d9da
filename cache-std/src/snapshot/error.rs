//! Why a save or a restore failed.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

/// Why a save or a restore failed.
///
/// A failed save leaves the old file whole. A failed restore leaves the cache usable: it has the entries
/// of the blocks before the fault, each of which passed its checksum.
#[derive(Debug)]
#[non_exhaustive]
pub enum SnapshotError {
    /// There is no file at this path, as at a first start.
    Missing(PathBuf),
    /// Reading or writing failed.
    Io {
        /// The snapshot's, unless it is a stream.
        path: Option<PathBuf>,
        /// What the system reported.
        error: io::Error,
    },
    /// It does not start as a snapshot does.
    Foreign,
    /// It is in a later version of the format than this library knows.
    NewerFormat(u32),
    /// It ends too early.
    Truncated,
    /// A checksum is wrong, or the contents break the format.
    Damaged(&'static str),
    /// A typed cache was given the snapshot of a cache of bytes, or the other way round.
    OtherKind,
    /// It was saved with another [`version`](crate::SnapshotOptions::version).
    OtherVersion {
        /// The snapshot's.
        saved: u64,
        /// The restore's.
        expected: u64,
    },
    /// It is older than the [`max_age`](crate::SnapshotOptions::max_age).
    TooOld {
        /// `None` if that is unknown, since the system's time is now before the save.
        age: Option<Duration>,
        /// The restore's.
        max_age: Duration,
    },
    /// A key or value cannot be encoded, or would not come back the same. The text says why.
    Unencodable(String),
    /// A key or value is not of this cache's type. The text says why.
    Undecodable(String),
}

impl SnapshotError {
    /// Names the file in an error of input or output.
    pub(super) fn at(self, path: impl Into<PathBuf>) -> Self {
        match self {
            Self::Io { path: None, error } => Self::Io { path: Some(path.into()), error },
            other => other,
        }
    }
}

impl From<io::Error> for SnapshotError {
    fn from(error: io::Error) -> Self {
        Self::Io { path: None, error }
    }
}

impl fmt::Display for SnapshotError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(path) => write!(f, "there is no snapshot at {}", path.display()),
            Self::Io { path: Some(path), error } => {
                write!(f, "cannot use the snapshot at {}: {error}", path.display())
            }
            Self::Io { path: None, error } => write!(f, "the snapshot's stream failed: {error}"),
            Self::Foreign => f.write_str("this is not a snapshot of a cache"),
            Self::NewerFormat(version) => write!(
                f,
                "the snapshot has format version {version}, which is newer than this library's {}",
                super::frame::FORMAT_VERSION
            ),
            Self::Truncated => f.write_str("the snapshot is truncated"),
            Self::Damaged(fault) => write!(f, "the snapshot is damaged: {fault}"),
            Self::OtherKind => {
                f.write_str("a typed cache and a cache of bytes cannot read each other's snapshots")
            }
            Self::OtherVersion { saved, expected } => {
                write!(f, "the snapshot has version {saved} of its values, and not {expected}")
            }
            Self::TooOld { age: Some(age), max_age } => {
                write!(f, "the snapshot is {age:.1?} old, and `max_age` is {max_age:?}")
            }
            Self::TooOld { age: None, .. } => f.write_str(
                "the snapshot may be older than `max_age`: the system's time is before its save",
            ),
            Self::Unencodable(cause) => {
                write!(f, "cannot save {cause} (`skip_unencodable` leaves such entries out)")
            }
            Self::Undecodable(cause) => write!(f, "cannot restore {cause}"),
        }
    }
}

impl Error for SnapshotError {}
