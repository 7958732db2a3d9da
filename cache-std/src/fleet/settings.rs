//! Where the shared tier is, and how long to wait for it.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cache_core::ConfigError;
use redis::io::tcp::TcpSettings;
use redis::{Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo};

/// Keeps the sums of these times far from overflowing, here and in Redis.
pub(super) const LONGEST: Duration = Duration::from_secs(24 * 3600);

/// Gives a user's name and password.
type Credentials = dyn Fn() -> Result<(String, String), Box<dyn Error + Send + Sync>> + Send + Sync;

/// What the URLs lead to.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Deployment {
    /// A primary, or any node of a cluster.
    Node,
    Cluster,
    /// Sentinels that know the primary of this name.
    Sentinel(String),
}

/// The Redis that a cache shares with its other instances. Give it to
/// [`Builder::fleet`](crate::Builder::fleet).
///
/// Its times are by the system's clock, longer than zero, and at most a day.
#[derive(Clone)]
#[must_use]
pub struct RedisTier {
    urls: Vec<String>,
    pub(super) deployment: Deployment,
    pub(super) namespace: String,
    pub(super) value_version: Option<u32>,
    pub(super) timeout: Duration,
    pub(super) lease: Duration,
    pub(super) heartbeat: Duration,
    pub(super) outage_ttl: Duration,
    pub(super) credentials: Option<Arc<Credentials>>,
    #[cfg(feature = "redis-tls")]
    pub(super) certificates: Option<redis::TlsCertificates>,
}

impl RedisTier {
    /// `url` is `redis://[[user]:password@]host[:port][/database]`, the same with `rediss://` for
    /// TLS, or `redis+unix:///path`. It leads to a primary, or to any node of a cluster.
    ///
    /// Caches with one `namespace` are instances of the same cache, and need the same type of key. It
    /// must not be empty, or contain braces.
    pub fn new(url: impl Into<String>, namespace: impl Into<String>) -> Self {
        Self { deployment: Deployment::Node, ..Self::cluster([url], namespace) }
    }

    /// A Redis Cluster, which is found through any of `urls` that answers.
    ///
    /// ```
    /// let nodes = ["redis://10.0.0.1:6379", "redis://10.0.0.2:6379"];
    /// let tier = cache_std::RedisTier::cluster(nodes, "products");
    /// ```
    pub fn cluster(
        urls: impl IntoIterator<Item: Into<String>>,
        namespace: impl Into<String>,
    ) -> Self {
        Self {
            urls: urls.into_iter().map(Into::into).collect(),
            deployment: Deployment::Cluster,
            namespace: namespace.into(),
            value_version: None,
            timeout: Duration::from_millis(250),
            lease: Duration::from_secs(3),
            heartbeat: Duration::from_secs(1),
            outage_ttl: Duration::from_secs(1),
            credentials: None,
            #[cfg(feature = "redis-tls")]
            certificates: None,
        }
    }

    /// The primary that the sentinels at `urls` know as `primary`, whichever server that is.
    ///
    /// The first URL's scheme and database hold for the primary too. So do its user and password, unless
    /// there are [`credentials`](Self::credentials).
    ///
    /// ```
    /// let sentinels = ["redis://10.0.0.1:26379", "redis://10.0.0.2:26379", "redis://10.0.0.3:26379"];
    /// let tier = cache_std::RedisTier::sentinel(sentinels, "mymaster", "products");
    /// ```
    pub fn sentinel(
        urls: impl IntoIterator<Item: Into<String>>,
        primary: impl Into<String>,
        namespace: impl Into<String>,
    ) -> Self {
        Self { deployment: Deployment::Sentinel(primary.into()), ..Self::cluster(urls, namespace) }
    }

    /// Names the shape of the values. Change it whenever the type of the values, or their meaning,
    /// changes. Instances read only the values of their own version, and all hear each invalidation.
    pub fn value_version(self, version: u32) -> Self {
        Self { value_version: Some(version), ..self }
    }

    /// How long to wait for Redis to answer, 250 ms by default. Waiting behind this instance's other
    /// calls does not count. After a failure, calls do without Redis until it answers again.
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

    /// Asks `fetch` for a user's name and password before each attempt to connect, in place of the URL's.
    /// It runs on a thread of its own, and may block. Redis's name for no user is `default`.
    ///
    /// ```
    /// let tier = cache_std::RedisTier::new("redis://10.0.0.1", "products").credentials(|| {
    ///     let password = std::fs::read_to_string("/run/secrets/redis")?;
    ///     Ok(("cache".to_owned(), password.trim().to_owned()))
    /// });
    /// ```
    pub fn credentials(
        self,
        fetch: impl Fn() -> Result<(String, String), Box<dyn Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self { credentials: Some(Arc::new(fetch)), ..self }
    }

    /// Trusts the certificates in `pem` for a `rediss://` URL, in place of the system's.
    #[cfg(feature = "redis-tls")]
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates_mut().root_cert = Some(pem.into());
        self
    }

    /// Shows a `rediss://` server this chain of certificates, whose private `key` it has. Both are in PEM.
    #[cfg(feature = "redis-tls")]
    pub fn client_certificate(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        let own = redis::ClientTlsConfig { client_cert: chain.into(), client_key: key.into() };
        self.certificates_mut().client_tls = Some(own);
        self
    }

    #[cfg(feature = "redis-tls")]
    fn certificates_mut(&mut self) -> &mut redis::TlsCertificates {
        self.certificates
            .get_or_insert(redis::TlsCertificates { client_tls: None, root_cert: None })
    }

    /// Checks the settings, and gives what each URL says. Nothing is connected yet.
    pub(super) fn seeds(&self) -> Result<Vec<ConnectionInfo>, ConfigError> {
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
        if self.urls.is_empty() {
            return Err(ConfigError::new("url", "is missing: the list is empty"));
        }
        self.urls.iter().map(|url| self.seed(url)).collect()
    }

    fn seed(&self, url: &str) -> Result<ConnectionInfo, ConfigError> {
        if url.starts_with("rediss:") && !cfg!(feature = "redis-tls") {
            return Err(ConfigError::new(
                "url",
                "asks for TLS, which needs the `redis-tls` feature",
            ));
        }
        let bad_url = |_| ConfigError::new("url", "must be a URL such as `redis://host:6379/0`");
        // Commands share a connection, and would wait for each other's acknowledgements.
        let prompt = TcpSettings::default().set_nodelay(true);
        let info = url.into_connection_info().map_err(bad_url)?.set_tcp_settings(prompt);
        if self.deployment == Deployment::Cluster && matches!(info.addr(), ConnectionAddr::Unix(_))
        {
            return Err(ConfigError::new("url", "of a cluster cannot be a Unix socket"));
        }
        #[cfg(feature = "redis-tls")]
        if let Some(certificates) = self.certificates.clone() {
            return with_certificates(info, certificates);
        }
        Ok(Client::open(info).map_err(bad_url)?.get_connection_info().clone())
    }

    /// The servers' addresses, and nothing else of the URLs.
    pub(super) fn addresses(&self) -> String {
        let known = self.urls.iter().filter_map(|url| url.as_str().into_connection_info().ok());
        Vec::from_iter(known.map(|info| info.addr().to_string())).join(", ")
    }
}

#[cfg(feature = "redis-tls")]
fn with_certificates(
    info: ConnectionInfo,
    certificates: redis::TlsCertificates,
) -> Result<ConnectionInfo, ConfigError> {
    // The `redis` crate takes a text with no certificate for an empty list.
    let is_pem = |pem: &[u8]| String::from_utf8_lossy(pem).contains("-----BEGIN CERTIFICATE-----");
    let roots =
        ConfigError::new("root_certificates", "needs a `rediss://` URL, and certificates in PEM");
    let own = ConfigError::new(
        "client_certificate",
        "needs a `rediss://` URL, and certificates and a private key in PEM",
    );
    if certificates.root_cert.as_ref().is_some_and(|pem| !is_pem(pem)) {
        return Err(roots);
    }
    let error = match &certificates.client_tls {
        Some(client) if !is_pem(&client.client_cert) => return Err(own),
        Some(_) => own,
        None => roots,
    };
    let client = Client::build_with_tls(info, certificates).map_err(|_| error)?;
    Ok(client.get_connection_info().clone())
}

impl fmt::Debug for RedisTier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisTier")
            .field("addresses", &self.addresses())
            .field("deployment", &self.deployment)
            .field("namespace", &self.namespace)
            .field("value_version", &self.value_version)
            .field("timeout", &self.timeout)
            .field("lease", &self.lease)
            .field("heartbeat", &self.heartbeat)
            .field("outage_ttl", &self.outage_ttl)
            .finish_non_exhaustive()
    }
}
