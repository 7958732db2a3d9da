//! Runs the service on a free loopback port, and talks to it as a client would.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

struct Service {
    process: Process,
    address: SocketAddr,
}

impl Service {
    fn start() -> Self {
        Self::start_with(None)
    }

    fn start_with(snapshot: Option<&Path>) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cache-service"));
        command.arg("127.0.0.1:0").args(snapshot).stdout(Stdio::piped());
        let mut process = Process(command.spawn().unwrap());
        let mut line = String::new();
        BufReader::new(process.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let address = line.trim().strip_prefix("listening on http://").expect("the service starts");
        Self { process, address: address.parse().unwrap() }
    }

    /// Sends a signal, and waits for a clean exit.
    #[cfg(unix)]
    fn stop(mut self, signal: &str) {
        let kill = format!("kill -{signal} {}", self.process.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        assert!(self.process.0.wait().unwrap().success());
    }

    /// Returns the status and the body.
    fn request(&self, method: &str, path: &str, body: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
        let request = format!("{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n{body}");
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }

    fn get(&self, path: &str) -> (u16, String) {
        self.request("GET", path, "")
    }

    fn set_price(&self, id: &str, cents: &str) -> u16 {
        self.request("PUT", &format!("/products/{id}/price"), cents).0
    }

    fn metric(&self, name: &str) -> u64 {
        let (_, page) = self.get("/metrics");
        let series = format!(r#"{name}{{cache="products"}} "#);
        page.lines().find_map(|line| line.strip_prefix(&series)).expect(name).parse().unwrap()
    }
}

fn first_product(cents: u32) -> (u16, String) {
    (200, format!(r#"{{"name":"Product 1","cents":{cents}}}"#))
}

#[test]
fn many_requests_for_a_product_cost_one_query() {
    let service = Service::start();
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(service.get("/products/1"), first_product(999)));
        }
    });
    let hits = service.metric("cache_hits_total");
    assert_eq!(hits + service.metric("cache_misses_total"), 8);

    assert_eq!(service.get("/products/1"), first_product(999));
    assert_eq!(service.metric("cache_hits_total"), hits + 1);
    assert_eq!(service.metric("cache_loads_total"), 1);
    assert_eq!(service.metric("cache_load_duration_seconds_count"), 1);
}

#[test]
fn a_new_price_is_served_at_once_though_others_keep_reading() {
    let service = Service::start();
    thread::scope(|scope| {
        scope.spawn(|| (0..200).for_each(|_| assert_eq!(service.get("/products/1").0, 200)));
        for cents in 0..50 {
            assert_eq!(service.set_price("1", &cents.to_string()), 204);
            assert_eq!(service.get("/products/1"), first_product(cents));
        }
    });
}

#[test]
fn unknown_products_and_malformed_requests_are_refused() {
    let service = Service::start();
    assert_eq!(service.get("/products/1001").0, 404);
    assert_eq!(service.set_price("1001", "5"), 404);
    assert_eq!(service.get("/products/one").0, 400);
    assert_eq!(service.set_price("1%20OR%201=1", "5"), 400);
    assert_eq!(service.set_price("1", "-5"), 422);
    assert_eq!(service.get("/products/1"), first_product(999));
}

#[cfg(unix)]
#[test]
fn a_start_is_warm_after_a_graceful_stop_and_cold_after_a_crash() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("products.snapshot");
    let start = |hits| {
        let service = Service::start_with(Some(&path));
        assert_eq!(service.get("/products/1"), first_product(999));
        assert_eq!(service.metric("cache_hits_total"), hits);
        service
    };
    start(0).stop("TERM");
    start(1).stop("INT");
    drop(start(1));
    drop(start(0));
    std::fs::write(&path, "not a snapshot").unwrap();
    start(0).stop("TERM");
    start(1);
}
