//! The database that the instances share: a socket of the lab's process, which logs each query.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// These expire soon, and their queries take [`QUERY_TIME`].
pub const HOT_KEYS: Range<u64> = 0..10;
pub const QUERY_TIME: Duration = Duration::from_millis(20);

#[cfg(feature = "redis")]
pub fn query(port: u16, key: u64) -> io::Result<u64> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.write_all(&key.to_be_bytes())?;
    read_number(&mut stream)
}

fn read_number(stream: &mut TcpStream) -> io::Result<u64> {
    let mut bytes = [0; 8];
    stream.read_exact(&mut bytes).map(|()| u64::from_be_bytes(bytes))
}

#[derive(Default)]
struct State {
    /// A row that was never changed equals its key.
    changed: HashMap<u64, u64>,
    log: Vec<Instant>,
    hold: Option<(Sender<()>, Receiver<()>)>,
}

#[derive(Clone)]
pub struct Origin {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

/// Keeps a query, which has read its row, from answering until this is dropped.
pub struct Hold {
    arrived: Receiver<()>,
    _release: Sender<()>,
}

impl Hold {
    pub fn wait(&self) -> Result<()> {
        self.arrived
            .recv_timeout(Duration::from_secs(60))
            .context("a load never reached the origin")
    }
}

impl Origin {
    pub fn start() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let origin = Self { port: listener.local_addr()?.port(), state: Arc::default() };
        let served = origin.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let origin = served.clone();
                // It fails only if the instance was killed.
                thread::spawn(move || origin.answer(stream));
            }
        });
        Ok(origin)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under the lock")
    }

    fn answer(&self, mut stream: TcpStream) -> io::Result<()> {
        let key = read_number(&mut stream)?;
        let mut state = self.lock();
        state.log.push(Instant::now());
        let (row, hold) = (state.changed.get(&key).copied().unwrap_or(key), state.hold.take());
        drop(state);
        if let Some((arrived, release)) = hold {
            _ = (arrived.send(()), release.recv());
        }
        if HOT_KEYS.contains(&key) {
            thread::sleep(QUERY_TIME);
        }
        stream.write_all(&row.to_be_bytes())
    }

    /// Returns the new value.
    pub fn change(&self, key: u64) -> u64 {
        *self.lock().changed.entry(key).and_modify(|row| *row += 1).or_insert(key + 1)
    }

    pub fn hold_next(&self) -> Hold {
        let ((arrive, arrived), (release, released)) = (channel(), channel());
        self.lock().hold = Some((arrive, released));
        Hold { arrived, _release: release }
    }

    /// When each query from `start` on came, counted from then.
    pub fn queries_since(&self, start: Instant) -> Vec<Duration> {
        self.lock().log.iter().filter_map(|time| time.checked_duration_since(start)).collect()
    }
}
