//! Where the shared tier is, and how long to wait for it.

use std::fmt;
use std::time::Duration;

use cache_core::ConfigError;
use redis::io::tcp::TcpSettings;
use redis::{Client, ConnectionInfo, IntoConnectionInfo};

/// Keeps the sums of these times far from overflowing, here and in Redis.
const LONGEST: Duration = Duration::from_secs(24 * 3600);

/// The Redis that a cache shares with its other instances. Give it to
/// [`Builder::fleet`](crate::Builder::fleet).
///
/// Its times are by the system's clock, longer than zero, and at most a day.
#[derive(Clone)]
#[must_use]
pub struct RedisTier {
    url: String,
    pub(super) namespace: String,
    pub(super) timeout: Duration,
    pub(super) lease: Duration,
    pub(super) heartbeat: Duration,
    pub(super) outage_ttl: Duration,
    #[cfg(feature = "redis-tls")]
    roots: Option<Vec<u8>>,
}

impl RedisTier {
    /// `url` is `redis://[[user]:password@]host[:port][/database]`, the same with `rediss://` for
    /// TLS, or `redis+unix:///path`.
    ///
    /// Caches with one `namespace` are instances of the same cache, and need the same types of key
    /// and value. It must not be empty, or contain braces.
    pub fn new(url: impl Into<String>, namespace: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            namespace: namespace.into(),
            timeout: Duration::from_millis(250),
            lease: Duration::from_secs(3),
            heartbeat: Duration::from_secs(1),
            outage_ttl: Duration::from_secs(1),
            #[cfg(feature = "redis-tls")]
            roots: None,
        }
    }

    /// How long to wait for Redis to answer, 250 ms by default. After a failure, calls do without it
    /// until it answers again.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: limit, ..self }
    }

    /// How long one instance has a key's load to itself, 3 s by default. Make it longer than the
    /// slowest load. It is also how long others wait for an instance that has died.
    pub fn lease(self, length: Duration) -> Self {
        Self { lease: length, ..self }
    }

    /// How often the connections are tested, and how long each test may take: a second by default.
    /// A subscription that has gone silent is noticed within twice this.
    pub fn heartbeat(self, interval: Duration) -> Self {
        Self { heartbeat: interval, ..self }
    }

    /// The longest that a value is kept if it was loaded while invalidations could not be heard, a
    /// second by default. A longer time spares the origin, and allows older values.
    pub fn outage_ttl(self, lifetime: Duration) -> Self {
        Self { outage_ttl: lifetime, ..self }
    }

    /// Trusts the certificates in `pem` for a `rediss://` URL, in place of the system's.
    #[cfg(feature = "redis-tls")]
    pub fn root_certificates(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { roots: Some(pem.into()), ..self }
    }

    /// Checks the settings. Nothing is connected yet.
    pub(super) fn client(&self) -> Result<Client, ConfigError> {
        if self.namespace.is_empty() || self.namespace.contains(['{', '}']) {
            return Err(ConfigError::new("namespace", "must not be empty, or contain braces"));
        }
        for (setting, time) in [
            ("timeout", self.timeout),
            ("lease", self.lease),
            ("heartbeat", self.heartbeat),
            ("outage_ttl", self.outage_ttl),
        ] {
            if time.is_zero() || time > LONGEST {
                return Err(ConfigError::new(
                    setting,
                    "must be longer than zero, and at most a day",
                ));
            }
        }
        if self.url.starts_with("rediss:") && !cfg!(feature = "redis-tls") {
            return Err(ConfigError::new(
                "url",
                "asks for TLS, which needs the `redis-tls` feature",
            ));
        }
        let bad_url = || ConfigError::new("url", "must be a URL such as `redis://host:6379/0`");
        // Commands share a connection, and would wait for each other's acknowledgements.
        let prompt = TcpSettings::default().set_nodelay(true);
        let info = self.connection_info().ok_or_else(bad_url)?.set_tcp_settings(prompt);
        #[cfg(feature = "redis-tls")]
        if let Some(pem) = self.roots.clone() {
            let problem = "needs a `rediss://` URL, and certificates in PEM";
            let is_pem = String::from_utf8_lossy(&pem).contains("-----BEGIN CERTIFICATE-----");
            let certificates = redis::TlsCertificates { client_tls: None, root_cert: Some(pem) };
            let client = Client::build_with_tls(info, certificates).ok().filter(|_| is_pem);
            return client.ok_or(ConfigError::new("root_certificates", problem));
        }
        Client::open(info).map_err(|_| bad_url())
    }

    fn connection_info(&self) -> Option<ConnectionInfo> {
        self.url.as_str().into_connection_info().ok()
    }
}

/// Shows the server's address, and nothing else of the URL.
impl fmt::Debug for RedisTier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisTier")
            .field("address", &self.connection_info().map(|info| info.addr().to_string()))
            .field("namespace", &self.namespace)
            .field("timeout", &self.timeout)
            .field("lease", &self.lease)
            .field("heartbeat", &self.heartbeat)
            .field("outage_ttl", &self.outage_ttl)
            .finish_non_exhaustive()
    }
}
