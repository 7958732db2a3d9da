//! For tests that count what belongs to the whole process.

use std::process::Command;
use std::{env, thread};

/// Runs the calling test again in a process of its own, where no other test can move the counts.
pub fn alone(test: impl FnOnce()) {
    const MARK: &str = "CACHE_TEST_IS_ALONE";
    if env::var_os(MARK).is_some() {
        return test();
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([thread::current().name().unwrap(), "--exact", "--nocapture"]).env(MARK, "1");
    let output = child.output().unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && out.contains(" 1 passed"), "{out}{err}");
}
