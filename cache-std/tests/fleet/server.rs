//! A Redis of a test's own, with typed commands.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use cache_std::RedisTier;
use redis::{Client, Connection, FromRedisValue, RedisResult};
use test_support::eventually;

/// Longer than any test takes, so that none depends on the machine's speed.
pub const AGES: Duration = Duration::from_secs(600);
pub const BRIEF: Duration = Duration::from_millis(100);

pub struct Server(test_support::redis::Server);

pub fn patient(url: String) -> RedisTier {
    with_patience(RedisTier::new(url, "t"))
}

pub fn with_patience(tier: RedisTier) -> RedisTier {
    tier.timeout(AGES).lease(AGES).heartbeat(AGES)
}

impl Server {
    pub fn start() -> Self {
        let options = || Ok("--repl-diskless-sync-delay 0".to_owned());
        Self(test_support::redis::Server::start("", options).unwrap())
    }

    /// A node of a cluster, as yet with no slots and no others.
    pub fn start_in_cluster() -> Self {
        let options = || {
            let bus = test_support::redis::free_port()?;
            Ok(format!(
                "--repl-diskless-sync-delay 0 --repl-ping-replica-period 1 --cluster-enabled yes \
                 --cluster-port {bus}"
            ))
        };
        Self(test_support::redis::Server::start("", options).unwrap())
    }

    pub fn stopped() -> Self {
        Self(test_support::redis::Server::stopped().unwrap())
    }

    pub fn restart(&mut self, options: &str) {
        self.0.restart(options).unwrap();
    }

    pub fn signal(&self, signal: &str) {
        self.0.signal(signal).unwrap();
    }

    pub fn tier(&self) -> RedisTier {
        patient(self.url())
    }

    /// Through the socket, which can only be this server's.
    pub fn connect(&self) -> RedisResult<Connection> {
        Client::open(format!("redis+unix://{}", self.socket().display()))?.get_connection()
    }

    pub fn ask<T: FromRedisValue>(&self, words: &[&[u8]]) -> T {
        let mut command = redis::Cmd::new();
        words.iter().for_each(|word| _ = command.arg(*word));
        command.query(&mut self.connect().unwrap()).unwrap()
    }

    /// For a command whose words have no spaces.
    pub fn run<T: FromRedisValue>(&self, command: &str) -> T {
        self.ask(&command.split(' ').map(str::as_bytes).collect::<Vec<_>>())
    }

    pub fn count(&self, kind: &str) -> usize {
        self.run::<Vec<Vec<u8>>>(&format!("KEYS {{t}}:{kind}:*")).len()
    }

    /// How often scripts have run.
    pub fn scripts(&self) -> u64 {
        self.calls("evalsha")
    }

    /// How often `command` has run.
    pub fn calls(&self, command: &str) -> u64 {
        let stats: String = self.run("INFO commandstats");
        let calls = stats
            .split_once(&format!("cmdstat_{command}:calls="))
            .and_then(|(_, rest)| rest.split_once(','));
        calls.map_or(0, |(calls, _)| calls.parse().unwrap())
    }

    /// Starts `load`, and returns once it has found a lease taken and asked again.
    pub fn until_it_waits<T>(&self, load: impl FnOnce() -> T) -> T {
        let (before, started) = (self.scripts(), load());
        eventually(|| self.scripts() >= before + 2);
        started
    }
}

impl Deref for Server {
    type Target = test_support::redis::Server;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Server {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// The key in Redis of a cache's key under 24, which CBOR writes as one byte.
pub fn key_of(kind: &str, key: u8) -> Vec<u8> {
    [format!("{{t}}:{kind}:").as_bytes(), &[key]].concat()
}
