//! Stands between one instance and its server, to cut that instance off alone.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use crate::server::Server;

pub struct Proxy {
    port: u16,
    silent: Arc<AtomicBool>,
}

impl Proxy {
    pub fn to(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), silent: Arc::default() };
        let (silent, port) = (Arc::downgrade(&proxy.silent), server.port);
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Some(silent) = silent.upgrade() else { return };
                let Ok(far) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    let silent = Arc::clone(&silent);
                    thread::spawn(move || pass(from, to, &silent));
                }
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// While it is silent it swallows everything, and closes nothing.
    pub fn set_silent(&self, silent: bool) {
        self.silent.store(silent, SeqCst);
    }
}

/// A connection that has lost bytes passes no more.
fn pass(mut from: TcpStream, mut to: TcpStream, silent: &AtomicBool) {
    let (mut buffer, mut broken) = ([0; 4096], false);
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        broken |= silent.load(SeqCst);
        if !broken && to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    _ = to.shutdown(Shutdown::Both);
}
