//! The three atomic steps, each a script: claim, fill and invalidate.
//!
//! A key is invalidated by deleting its value and its lease. Tags and "all" cannot list their keys,
//! so they leave a *mark* in the ledger, one sorted set whose scores only grow. A lease is stamped
//! with the newest mark as it is taken, and its value inherits the stamp. A value with a later mark
//! against it is neither stored nor read. Since the ledger is one key, Redis can only lose it whole,
//! and that invalidates everything.

use std::sync::LazyLock;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{RedisResult, Script, ScriptInvocation};

use super::format::{Layout, Name, Notice, Token};

/// The most keys in one script, since Redis serves nobody else meanwhile.
pub(super) const KEYS_PER_CALL: usize = 256;
/// The most marks in the ledger, which is some 10 MB with short tags.
const MOST_MARKS: usize = 100_000;

macro_rules! script {
    ($file:literal) => {
        LazyLock::new(|| Script::new(concat!(include_str!("lua/prelude.lua"), include_str!($file))))
    };
}

static CLAIM: LazyLock<Script> = script!("lua/claim.lua");
static FILL: LazyLock<Script> = script!("lua/fill.lua");
static INVALIDATE: LazyLock<Script> = script!("lua/invalidate.lua");

/// Which values will do, by when they were written.
#[derive(Clone, Copy)]
pub(super) enum Recency {
    Whenever,
    Within(Duration),
    /// In microseconds, by the server's clock.
    After(u64),
}

impl Recency {
    /// The same, for asking again after the server's time was `now`.
    pub(super) fn fixed_at(self, now: u64) -> Self {
        match self {
            Self::Within(_) => Self::After(now.saturating_add_signed(self.argument())),
            fixed => fixed,
        }
    }

    fn argument(self) -> i64 {
        match self {
            Self::Whenever => 0,
            Self::Within(age) => -i64::try_from(age.as_micros()).unwrap_or(i64::MAX).max(1),
            Self::After(time) => i64::try_from(time).unwrap_or(i64::MAX),
        }
    }
}

pub(super) enum Found<L> {
    /// A record, and how long it has to live.
    Record(Vec<u8>, Duration),
    Leased(L),
    /// Another instance has the lease.
    Busy,
    /// There is no value, and no lease was asked for.
    Missing,
}

/// What a claim learned of one key.
pub(super) struct Claimed<L> {
    pub(super) found: Found<L>,
    /// Something is there that is no record of this version.
    pub(super) unreadable: bool,
    /// In microseconds, by the server's clock.
    pub(super) now: u64,
}

/// What becomes of the shared value as its lease is released.
pub(super) enum Filling {
    Keep,
    Remove,
    Set { body: Vec<u8>, ttl_ms: u64 },
}

#[derive(Clone)]
pub(super) struct Session {
    pub(super) connection: MultiplexedConnection,
    /// The server's `run_id`, which tells of a restart or a failover. Empty if it will not say.
    pub(super) server: String,
    /// Tells it from this instance's other sessions.
    pub(super) serial: u64,
}

pub(super) struct Protocol {
    pub(super) layout: Layout,
    pub(super) instance: Token,
    pub(super) lease: Duration,
    /// How long a mark can matter.
    pub(super) horizon: Duration,
}

fn whole_ms(time: Duration) -> u64 {
    u64::try_from(time.as_micros().div_ceil(1000)).unwrap_or(u64::MAX)
}

impl Protocol {
    fn begin(&self, script: &'static Script, session: &Session) -> ScriptInvocation<'static> {
        let mut call = script.key(&self.layout.ledger);
        call.arg(&session.server).arg(whole_ms(self.horizon));
        call
    }

    fn add_keys(&self, call: &mut ScriptInvocation<'_>, name: &[u8]) {
        let [value, lease] = self.layout.keys(name);
        call.key(value).key(lease);
    }

    /// Reads `keys`, and with a `token` leases the missing ones. `hold` wraps each lease.
    pub(super) async fn claim<L>(
        &self,
        mut session: Session,
        keys: &[(Name, Recency)],
        token: Option<Token>,
        hold: impl Fn(&Name) -> L,
    ) -> RedisResult<Vec<Claimed<L>>> {
        const UNREADABLE: i64 = 8;
        let mut call = self.begin(&CLAIM, &session);
        call.arg(&token.unwrap_or_default()[..]).arg(token.map_or(0, |_| whole_ms(self.lease)));
        for (name, written) in keys {
            self.add_keys(&mut call, name);
            call.arg(written.argument());
        }
        let (now, replies): (u64, Vec<(i64, u64, Vec<u8>)>) =
            call.invoke_async(&mut session.connection).await?;
        let claimed = |((name, _), (what, ttl, record)): (&(Name, _), _)| {
            let found = match what & !UNREADABLE {
                1 => Found::Record(record, Duration::from_millis(ttl)),
                2 => Found::Leased(hold(name)),
                3 => Found::Busy,
                _ => Found::Missing,
            };
            Claimed { found, unreadable: what & UNREADABLE != 0, now }
        };
        Ok(keys.iter().zip(replies).map(claimed).collect())
    }

    /// Releases `leases` with their fillings, and says for each whether it still held.
    pub(super) async fn fill(
        &self,
        mut session: Session,
        leases: &[(Name, Token, Filling)],
    ) -> RedisResult<Vec<bool>> {
        let mut call = self.begin(&FILL, &session);
        for (name, token, filling) in leases {
            self.add_keys(&mut call, name);
            call.arg(&token[..]);
            match filling {
                Filling::Keep => call.arg(-1).arg(""),
                Filling::Remove => call.arg(0).arg(""),
                Filling::Set { body, ttl_ms } => call.arg(ttl_ms).arg(body),
            };
        }
        call.invoke_async(&mut session.connection).await
    }

    pub(super) async fn invalidate(
        &self,
        mut session: Session,
        notices: &[Notice],
    ) -> RedisResult<()> {
        let mut call = self.begin(&INVALIDATE, &session);
        call.arg(&self.layout.channel).arg(MOST_MARKS);
        for notice in notices {
            if let Notice::Key(name) = notice {
                self.add_keys(&mut call, name);
            }
            call.arg(notice.message(&self.instance));
        }
        call.invoke_async(&mut session.connection).await
    }
}
