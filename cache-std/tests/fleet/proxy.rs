//! Stands between one instance and its server, to cut that instance off alone, or to count what it sends.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use crate::server::Server;

pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    silent: AtomicBool,
    sent: AtomicUsize,
}

impl Proxy {
    pub fn to(server: &Server) -> Self {
        let listener = test_support::redis::listener().unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        let (shared, port) = (Arc::downgrade(&proxy.shared), server.port);
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Some(shared) = shared.upgrade() else { return };
                let Ok(far) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                let (from, to) = (near.try_clone().unwrap(), far.try_clone().unwrap());
                let outward = Arc::clone(&shared);
                thread::spawn(move || {
                    pass(from, to, &outward.silent, |bytes| {
                        _ = outward.sent.fetch_add(bytes, SeqCst)
                    })
                });
                thread::spawn(move || pass(far, near, &shared.silent, |_| ()));
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// While it is silent it swallows everything, and closes nothing.
    pub fn set_silent(&self, silent: bool) {
        self.shared.silent.store(silent, SeqCst);
    }

    /// The bytes that the instance has sent.
    pub fn sent(&self) -> usize {
        self.shared.sent.load(SeqCst)
    }
}

/// A connection that has lost bytes passes no more.
fn pass(mut from: TcpStream, mut to: TcpStream, silent: &AtomicBool, note: impl Fn(usize)) {
    let (mut buffer, mut broken) = ([0; 4096], false);
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        note(count);
        broken |= silent.load(SeqCst);
        if !broken && to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    _ = to.shutdown(Shutdown::Both);
}
