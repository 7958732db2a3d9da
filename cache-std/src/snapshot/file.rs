//! Replaces a file so that a kill, a full disk or a loss of power leaves the old one or the new.
//!
//! The new file is written beside the old under a temporary name, synced, and renamed. Its writer holds a
//! lock on it meanwhile, by which the next save can tell what a killed one has left.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use super::SnapshotError;

const RANDOM_CHARACTERS: usize = 8;
const SUFFIX: &str = ".tmp";

/// Has `write` make the file that takes the place of any at `path`. Only its owner can read it.
pub(super) fn replace<R>(
    path: &Path,
    write: impl FnOnce(&mut File) -> Result<R, SnapshotError>,
) -> Result<R, SnapshotError> {
    // A symbolic link stays, and the file behind it is replaced.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let is_other = fs::metadata(&path).is_ok_and(|found| !found.is_file());
    let Some((folder, name)) = path.parent().zip(path.file_name()).filter(|_| !is_other) else {
        return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file").into());
    };
    let prefix = OsString::from_iter([".".as_ref(), name, ".".as_ref()]);
    remove_leftovers(folder, &prefix);

    let mut builder = tempfile::Builder::new();
    builder.prefix(&prefix).rand_bytes(RANDOM_CHARACTERS).suffix(SUFFIX);
    let mut new = builder.tempfile_in(folder)?;
    // Where files cannot be locked, no leftover can be either, and so none is removed.
    _ = new.as_file().lock();
    let result = write(new.as_file_mut())?;
    new.as_file().sync_all()?;
    new.persist(&path).map_err(|failure| failure.error)?;
    if cfg!(unix) {
        File::open(folder)?.sync_all()?;
    }
    Ok(result)
}

/// Removes the temporary files of saves that were killed. An empty one may be about to be locked.
fn remove_leftovers(folder: &Path, prefix: &OsStr) {
    let is_temporary = |name: &OsStr| {
        let rest = name.as_encoded_bytes().strip_prefix(prefix.as_encoded_bytes());
        rest.and_then(|rest| rest.strip_suffix(SUFFIX.as_bytes())).is_some_and(|random| {
            random.len() == RANDOM_CHARACTERS && random.iter().all(u8::is_ascii_alphanumeric)
        })
    };
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if is_temporary(&entry.file_name())
            && entry.metadata().is_ok_and(|found| found.is_file() && found.len() > 0)
            && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
        {
            _ = fs::remove_file(entry.path());
        }
    }
}
