//! A Redis of the lab's own, on a free loopback port.

use std::net::{Ipv4Addr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};

pub struct Server {
    port: u16,
    process: Option<Child>,
}

impl Server {
    pub fn start() -> Result<Self> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let mut server = Self { port, process: None };
        server.restart()?;
        Ok(server)
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// It comes back empty.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        let program = env::var("REDIS_SERVER").unwrap_or("redis-server".to_owned());
        let process = Command::new(&program)
            .args(["--bind", "127.0.0.1", "--save", "", "--port", &self.port.to_string()])
            // A name that no file has, so that it loads none.
            .args(["--dbfilename", &format!("cache-bench-{}.rdb", std::process::id())])
            .stdout(Stdio::null())
            .spawn()
            .with_context(|| format!("cannot start `{program}`, which `scripts/fleet` installs"))?;
        let id = self.process.insert(process).id().to_string();
        for _ in 0..3000 {
            if self.info("process_id").is_ok_and(|answering| answering == id) {
                return Ok(());
            }
            let status = self.process.as_mut().map(Child::try_wait).transpose()?.flatten();
            ensure!(status.is_none(), "`{program}` ended as it started");
            thread::sleep(Duration::from_millis(10));
        }
        bail!("`{program}` does not answer")
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = (process.kill(), process.wait());
        }
    }

    /// `STOP` freezes it, and `CONT` lets it go on.
    pub fn signal(&self, signal: &str) -> Result<()> {
        let id = self.process.as_ref().context("Redis is not running")?.id().to_string();
        let sent = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, signal, &id]).status()?;
        ensure!(sent.success(), "cannot send Redis the signal {signal}");
        Ok(())
    }

    /// Those of the instances, and not the one that asks.
    pub fn connections(&self) -> Result<usize> {
        Ok(self.info("connected_clients")?.parse::<usize>()? - 1)
    }

    pub fn version(&self) -> Result<String> {
        let valkey = self.info("valkey_version").map(|version| format!("Valkey {version}"));
        valkey.or_else(|_| Ok(format!("Redis {}", self.info("redis_version")?)))
    }

    fn info(&self, field: &str) -> Result<String> {
        let mut connection = redis::Client::open(self.url())?.get_connection()?;
        let info: String = redis::cmd("INFO").query(&mut connection)?;
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        Ok(value.with_context(|| format!("Redis does not report {field}"))?.to_owned())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
