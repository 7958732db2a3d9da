//! A Redis of a test's own, on a free loopback port.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs, process};

use cache_std::RedisTier;
use redis::{Client, Connection, FromRedisValue, RedisResult};
use test_support::eventually;

/// Longer than any test takes, so that none depends on the machine's speed.
pub const AGES: Duration = Duration::from_secs(600);

pub struct Server {
    pub port: u16,
    pub folder: PathBuf,
    options: Vec<String>,
    process: Option<Child>,
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn patient(url: String) -> RedisTier {
    RedisTier::new(url, "t").timeout(AGES).lease(AGES).heartbeat(AGES)
}

impl Server {
    pub fn start() -> Self {
        let mut server = Self::stopped();
        // Another test may have taken the port since it was free.
        let started = (0..10).any(|_| {
            server.launch() || {
                server.port = free_port();
                false
            }
        });
        assert!(started, "the server would not start");
        server
    }

    pub fn stopped() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("cache-fleet-{}-{}", process::id(), COUNT.fetch_add(1, Relaxed));
        let folder = env::temp_dir().join(name);
        fs::create_dir_all(&folder).unwrap();
        Self { port: free_port(), folder, options: Vec::new(), process: None }
    }

    /// On the same port, with what it last saved, and `options` from now on.
    pub fn restart(&mut self, options: &[&str]) {
        self.kill();
        self.options = options.iter().map(|&option| option.to_owned()).collect();
        eventually(|| self.launch());
    }

    fn launch(&mut self) -> bool {
        let program = env::var("REDIS_SERVER").unwrap_or("redis-server".to_owned());
        let spawned = Command::new(&program)
            .args(["--bind", "127.0.0.1", "--save", "", "--port", &self.port.to_string()])
            .args(["--dir".as_ref(), self.folder.as_os_str()])
            .args(["--unixsocket".as_ref(), self.socket().as_os_str()])
            .args(&self.options)
            .stdout(Stdio::null())
            .spawn();
        let mut process = spawned.unwrap_or_else(|error| {
            panic!(
                "these tests need `{program}` on the PATH, which `scripts/fleet` sees to: {error}"
            )
        });
        let mut running = true;
        eventually(|| {
            std::thread::sleep(Duration::from_millis(2));
            running = process.try_wait().unwrap().is_none();
            let ping = |mut connection| redis::cmd("PING").exec(&mut connection);
            !running || self.connect().and_then(ping).is_ok()
        });
        self.process = Some(process);
        running
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            process.wait().unwrap();
        }
    }

    /// `STOP` freezes it, and `CONT` lets it go on.
    pub fn signal(&self, signal: &str) {
        let id = self.process.as_ref().unwrap().id().to_string();
        let kill = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, signal, &id]).status();
        assert!(kill.unwrap().success());
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.join("socket")
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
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
        let stats: String = self.run("INFO commandstats");
        let calls =
            stats.split_once("cmdstat_evalsha:calls=").and_then(|(_, rest)| rest.split_once(','));
        calls.map_or(0, |(calls, _)| calls.parse().unwrap())
    }

    /// Starts `load`, and returns once it has found a lease taken and asked again.
    pub fn until_it_waits<T>(&self, load: impl FnOnce() -> T) -> T {
        let (before, started) = (self.scripts(), load());
        eventually(|| self.scripts() >= before + 2);
        started
    }
}

/// The key in Redis of a cache's key under 24, which CBOR writes as one byte.
pub fn key_of(kind: &str, key: u8) -> Vec<u8> {
    [format!("{{t}}:{kind}:").as_bytes(), &[key]].concat()
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        _ = fs::remove_dir_all(&self.folder);
    }
}
