//! Redis servers of a test's or a lab's own, on free loopback ports. `REDIS_SERVER` names another program
//! than `redis-server`.

mod deployment;
mod ports;
mod server;

use std::io;
use std::thread;
use std::time::{Duration, Instant};

pub use self::deployment::{Deployment, Failover, Kind, PRIMARY, SlotMove};
pub use self::ports::{free_port, listener};
pub use self::server::Server;

/// Waits for the servers to reach a state, through any errors on the way.
fn until(what: &str, mut is_reached: impl FnMut() -> io::Result<bool>) -> io::Result<()> {
    let start = Instant::now();
    loop {
        match is_reached() {
            Ok(true) => return Ok(()),
            last if start.elapsed() > Duration::from_secs(90) => {
                return Err(io::Error::other(format!("waited in vain until {what}: {last:?}")));
            }
            _ => thread::sleep(
                (start.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(50)),
            ),
        }
    }
}
