//! Why a call to Redis, or a connection, came to nothing.

use std::fmt;
use std::time::Duration;

use redis::{ErrorKind, RedisError, ServerErrorKind};
use tokio::time::timeout;

pub(super) enum Fault {
    /// No answer came in this time. The server may only be busy.
    Late(Duration),
    Redis(RedisError),
    Other(String),
}

impl Fault {
    pub(super) fn other(cause: impl fmt::Display) -> Self {
        Self::Other(cause.to_string())
    }

    /// Whether a cluster is moving the call's slot, which says nothing of its health.
    pub(super) fn is_resharding(&self) -> bool {
        use ServerErrorKind::{Ask, TryAgain};
        matches!(self, Self::Redis(error)
            if matches!(error.kind(), ErrorKind::Server(TryAgain | Ask)))
    }
}

impl From<RedisError> for Fault {
    fn from(error: RedisError) -> Self {
        Self::Redis(error)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Late(limit) => write!(f, "no answer within {limit:?}"),
            // The cluster's client gives up with the last redirection, and not with why it could not follow it.
            Self::Redis(error) if error.kind() == ErrorKind::Server(ServerErrorKind::Moved) => {
                write!(f, "cannot reach the primary of a slot ({error})")
            }
            Self::Redis(error) => error.fmt(f),
            Self::Other(cause) => f.write_str(cause),
        }
    }
}

pub(super) async fn in_time<T, E: Into<Fault>>(
    limit: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, Fault> {
    timeout(limit, call).await.map_err(|_| Fault::Late(limit))?.map_err(Into::into)
}
