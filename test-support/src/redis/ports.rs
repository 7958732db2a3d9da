//! Loopback ports, each given out once in a process. The system would reuse that of a server that is
//! down, whose clients are still trying it, and they would then reach another test's.

use std::collections::BTreeSet;
use std::io;
use std::net::TcpListener;
use std::sync::Mutex;

pub fn listener() -> io::Result<TcpListener> {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    loop {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        if GIVEN.lock().unwrap().insert(listener.local_addr()?.port()) {
            return Ok(listener);
        }
    }
}

pub fn free_port() -> io::Result<u16> {
    Ok(listener()?.local_addr()?.port())
}
