//! One process.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{env, fs, process};

use super::{free_port, until};

pub struct Server {
    pub port: u16,
    pub folder: PathBuf,
    options: Vec<String>,
    process: Option<Child>,
}

impl Server {
    /// Starts one with the words of `options`, and `config` as its file of settings.
    pub fn start(config: &str, options: impl Fn() -> io::Result<String>) -> io::Result<Self> {
        let mut server = Self::stopped()?;
        fs::write(server.folder.join("redis.conf"), config)?;
        // Another process may have taken a port since it was free.
        for _ in 0..10 {
            server.options = options()?.split_whitespace().map(str::to_owned).collect();
            if server.launch()? {
                return Ok(server);
            }
            server.port = free_port()?;
        }
        Err(io::Error::other("Redis ended as it started"))
    }

    pub fn stopped() -> io::Result<Self> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("cache-fleet-{}-{}", process::id(), COUNT.fetch_add(1, Relaxed));
        let folder = env::temp_dir().join(name);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("redis.conf"), "")?;
        Ok(Self { port: free_port()?, folder, options: Vec::new(), process: None })
    }

    /// On the same port, with what it last saved, and the words of `more` among its options from now on.
    pub fn restart(&mut self, more: &str) -> io::Result<()> {
        self.kill();
        self.options.extend(more.split_whitespace().map(str::to_owned));
        until("Redis restarts", || self.launch())
    }

    /// Says whether it is running.
    fn launch(&mut self) -> io::Result<bool> {
        let program = env::var("REDIS_SERVER").unwrap_or("redis-server".to_owned());
        let spawned = Command::new(&program)
            .arg(self.folder.join("redis.conf"))
            .args(["--bind", "127.0.0.1", "--save", "", "--port", &self.port.to_string()])
            .args(["--dir".as_ref(), self.folder.as_os_str()])
            .args(["--unixsocket".as_ref(), self.socket().as_os_str()])
            .args(&self.options)
            .stdout(Stdio::null())
            .spawn();
        let missing =
            |error| format!("cannot start `{program}`, which `scripts/fleet` gets: {error}");
        self.process = Some(spawned.map_err(|error| io::Error::other(missing(error)))?);
        until("Redis answers", || {
            self.process.take_if(|process| !matches!(process.try_wait(), Ok(None)));
            Ok(!self.is_running() || self.call("PING").is_ok())
        })?;
        Ok(self.is_running())
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = (process.kill(), process.wait());
        }
    }

    /// `STOP` freezes it, and `CONT` lets it go on.
    pub fn signal(&self, signal: &str) -> io::Result<()> {
        let id = self.process.as_ref().map(|process| process.id().to_string()).unwrap_or_default();
        let kill = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, signal, &id]).status()?;
        kill.success().then_some(()).ok_or_else(|| io::Error::other("cannot signal Redis"))
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.join("socket")
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Runs a command whose words have no spaces, and gives the parts of its answer as lines.
    pub fn call(&self, command: &str) -> io::Result<String> {
        let parts = self.call_with(command, &[])?;
        Ok(String::from_utf8_lossy(&parts.join(&b'\n')).into_owned())
    }

    /// The same with `more` words of any bytes. It goes through the socket, which can only be this server's.
    pub fn call_with(&self, command: &str, more: &[Vec<u8>]) -> io::Result<Vec<Vec<u8>>> {
        let words = command.split(' ').map(str::as_bytes).chain(more.iter().map(Vec::as_slice));
        let mut request = format!("*{}\r\n", words.clone().count()).into_bytes();
        for word in words {
            request.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
        }
        let (mut stream, mut parts) = (UnixStream::connect(self.socket())?, Vec::new());
        stream.write_all(&request)?;
        read_answer(&mut BufReader::new(stream), &mut parts).map(|()| parts)
    }

    /// A field of `INFO`, or nothing.
    pub fn info(&self, field: &str) -> io::Result<String> {
        let info = self.call("INFO")?;
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        Ok(value.unwrap_or_default().to_owned())
    }
}

/// Flattens one answer. The `redis` crate would have to be built for every other test too.
fn read_answer(stream: &mut impl BufRead, parts: &mut Vec<Vec<u8>>) -> io::Result<()> {
    let mut line = String::new();
    stream.read_line(&mut line)?;
    let (kind, rest) = line.trim_end().split_at_checked(1).ok_or(io::ErrorKind::UnexpectedEof)?;
    match (kind, rest.parse::<usize>()) {
        ("-", _) => return Err(io::Error::other(rest.to_owned())),
        ("*", count) => (0..count.unwrap_or(0)).try_for_each(|_| read_answer(stream, parts))?,
        ("$", Ok(length)) => {
            let mut bytes = vec![0; length + 2];
            stream.read_exact(&mut bytes)?;
            parts.push(bytes[..length].to_vec());
        }
        _ => parts.push(rest.into()),
    }
    Ok(())
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        _ = fs::remove_dir_all(&self.folder);
    }
}
