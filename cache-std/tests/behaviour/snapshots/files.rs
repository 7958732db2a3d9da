//! Snapshots on a disk.

use std::fs::{self, File};
use std::path::Path;

use cache_std::SnapshotError;
use tempfile::TempDir;

use super::*;

fn names(folder: &Path) -> Vec<String> {
    let name = |entry: io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
    let mut names: Vec<_> = fs::read_dir(folder).unwrap().map(name).collect();
    names.sort();
    names
}

#[test]
fn a_save_replaces_the_file_and_leaves_no_other() {
    let folder = TempDir::new().unwrap();
    let (path, new) = (folder.path().join("naïve cache"), empty(10));
    assert!(matches!(new.restore(&path), Err(SnapshotError::Missing(missing)) if missing == path));
    filled(2).save(&path).unwrap();
    let report = filled(5).save(&path).unwrap();
    assert_eq!(report.bytes, fs::metadata(&path).unwrap().len());
    assert_eq!(new.restore(&path).unwrap().restored, 5);
    assert_eq!(names(folder.path()), ["naïve cache"]);
}

#[test]
fn a_path_that_cannot_be_used_is_named() {
    let (folder, cache) = (TempDir::new().unwrap(), filled(1));
    let errors = [
        cache.save(folder.path().join("no folder/file")).unwrap_err(),
        cache.save(folder.path()).unwrap_err(),
        cache.restore(folder.path()).unwrap_err(),
    ];
    for error in errors {
        assert!(matches!(error, SnapshotError::Io { .. }), "{error}");
        assert!(error.to_string().contains(folder.path().to_str().unwrap()), "{error}");
    }
    assert_eq!(names(folder.path()), [""; 0]);
}

#[test]
fn bytes_after_the_end_are_a_fault_in_a_file_and_the_next_snapshot_in_a_stream() {
    let (folder, both) = (TempDir::new().unwrap(), [save(&filled(1)), save(&filled(2))].concat());
    let path = folder.path().join("both");
    fs::write(&path, &both).unwrap();
    assert!(matches!(empty(5).restore(&path), Err(SnapshotError::Damaged(_))));
    let mut stream = &both[..];
    let mut next = || empty(5).restore_from(&mut stream, &at_once()).unwrap().restored;
    assert_eq!((next(), next()), (1, 2));
}

#[test]
fn what_a_killed_save_left_is_removed_and_a_running_ones_file_is_not() {
    let folder = TempDir::new().unwrap();
    let others = [".cache.keep.tmp", ".cache.running0.tmp", ".other.killed00.tmp"];
    for name in others.iter().chain(&[".cache.killed00.tmp"]) {
        fs::write(folder.path().join(name), "x").unwrap();
    }
    let running = File::open(folder.path().join(others[1])).unwrap();
    running.lock().unwrap();
    filled(1).save(folder.path().join("cache")).unwrap();
    assert_eq!(names(folder.path()), [&others[..], &["cache"]].concat());
}

#[test]
fn a_writer_that_fills_up_gets_a_truncated_snapshot() {
    let (old, mut disk) = (filled(2000), [0; 16_000]);
    let error = old.save_to(&mut disk[..], &at_once()).unwrap_err();
    assert!(matches!(error, SnapshotError::Io { path: None, .. }), "{error}");
    let new = empty(2000);
    assert!(matches!(new.restore_from(&disk[..], &at_once()), Err(SnapshotError::Truncated)));
    assert_eq!((new.len(), new.iter().all(|(key, value)| key == value)), (1024, true));
}

#[cfg(unix)]
#[test]
fn only_its_owner_can_read_the_file_and_a_link_to_it_stays() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = TempDir::new().unwrap();
    let [file, link] = ["file", "link"].map(|name| folder.path().join(name));
    fs::write(&file, "").and(fs::set_permissions(&file, PermissionsExt::from_mode(0o644))).unwrap();
    symlink(&file, &link).unwrap();
    filled(1).save(&link).unwrap();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(link.is_symlink() && empty(1).restore(&file).is_ok());
}

/// Runs itself again under a limit on the size of files. The limit's signal kills that process in the
/// middle of a save, or if it is ignored, the write fails as on a full disk.
#[cfg(unix)]
#[test]
fn a_full_disk_or_a_kill_leaves_the_old_file_whole() {
    use std::process::Command;
    use std::{env, thread};

    const PATH: &str = "CACHE_TEST_SNAPSHOT";
    if let Some(path) = env::var_os(PATH) {
        let error = filled(2000).save(path).unwrap_err();
        return assert!(matches!(error, SnapshotError::Io { path: Some(_), .. }), "{error}");
    }
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("cache");
    filled(3).save(&path).unwrap();
    for (trap, is_killed) in [("", true), ("trap '' XFSZ;", false)] {
        let mut child = Command::new("sh");
        child.args(["-c", &format!("{trap} ulimit -c 0; ulimit -f 4; exec \"$0\" \"$1\" --exact")]);
        child.arg(env::current_exe().unwrap()).arg(thread::current().name().unwrap());
        let output = child.env(PATH, &path).output().unwrap();
        assert_eq!(output.status.code(), (!is_killed).then_some(0), "{output:?}");
        assert_eq!(empty(10).restore(&path).unwrap().restored, 3);
        assert_eq!(names(folder.path()).len(), 1 + usize::from(is_killed));
    }
}
