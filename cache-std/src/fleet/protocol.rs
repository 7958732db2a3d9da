//! The atomic steps, each a script: claim, fill, invalidate and probe.
//!
//! A key is invalidated by deleting its value and its lease. Tags and "all" cannot list their keys,
//! so they leave a *mark* in the ledger, one sorted set whose scores only grow. A lease is stamped
//! with the newest mark as it is taken, and its value inherits the stamp. A value with a later mark
//! against it is neither stored nor read. Since the ledger is one key, Redis can only lose it whole,
//! and that invalidates everything in its partition.
//!
//! A value with a version, and its lease, count only while they start with their key's *anchor*. That
//! lies where a lease with no version would, so an invalidation deletes it, and need know no version.

use std::sync::LazyLock;
use std::time::Duration;

use futures_util::future::try_join_all;
use redis::{Cmd, cmd};

use super::fault::Fault;
use super::format::{Body, Name, Named, Notice, Token, mark_of};
use super::layout::Partition;
use super::session::{Commands, Script, Session};

/// The most keys in one script, since Redis serves nobody else meanwhile.
pub(super) const KEYS_PER_CALL: usize = 256;
/// A script takes no more values once it has this many bytes, which cost Redis about 2 ms.
const BYTES_PER_CALL: usize = 1 << 20;
/// A call gets a further time-out for each time that it carries this many bytes.
const BYTES_PER_TIMEOUT: usize = 8 << 20;
/// The most marks in a ledger, which is some 10 MB with short tags.
const MOST_MARKS: usize = 100_000;
/// Each of a cluster's many ledgers has every mark.
const MOST_MARKS_IN_CLUSTER: usize = 10_000;

macro_rules! script {
    ($file:literal) => {
        LazyLock::new(|| Script::new(concat!(include_str!("lua/prelude.lua"), include_str!($file))))
    };
}

static CLAIM: LazyLock<Script> = script!("lua/claim.lua");
static FILL: LazyLock<Script> = script!("lua/fill.lua");
static INVALIDATE: LazyLock<Script> = script!("lua/invalidate.lua");
static PROBE: LazyLock<Script> = script!("lua/probe.lua");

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

/// What is asked of one key.
pub(super) struct Claim {
    pub(super) key: Named,
    pub(super) written: Recency,
    /// Whether a record that has expired is of use, as a fallback.
    pub(super) takes_stale: bool,
}

pub(super) enum Found<L> {
    /// A record, and how long it has to live.
    Record(Vec<u8>, Duration),
    Leased(L),
    /// Another instance has the lease.
    Busy,
    /// There is no value, and no lease was asked for, or Redis has no room for one.
    Missing,
}

/// What a claim learned of one key.
pub(super) struct Claimed<L> {
    pub(super) found: Found<L>,
    /// A record that has expired, and how long ago.
    pub(super) stale: Option<(Vec<u8>, Duration)>,
    /// Something is there that is no record of a known format.
    pub(super) unreadable: bool,
    /// In microseconds, by the server's clock.
    pub(super) now: u64,
}

/// What becomes of the shared value as its lease is released.
#[derive(Clone)]
pub(super) enum Filling {
    Keep,
    Remove,
    Set { body: Body, keep_ms: u64 },
}

/// A lease, and what is to become of its key's value.
#[derive(Clone)]
pub(super) struct Release {
    pub(super) name: Name,
    pub(super) token: Token,
    pub(super) filling: Filling,
}

/// What a probe found.
pub(super) struct Probed {
    /// Whether this instance's subscription is on the server that carries the notices.
    pub(super) is_heard: bool,
    /// For how long that server has been keeping its ledger.
    pub(super) ledger_age: Duration,
}

/// How a script knows which process keeps the ledger.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Roles {
    /// It is the one that the session reached.
    Fixed,
    /// Servers are promoted and demoted, so it asks each time.
    Changing,
}

pub(super) struct Protocol {
    pub(super) instance: u128,
    pub(super) value_version: Option<u32>,
    pub(super) roles: Roles,
    pub(super) timeout: Duration,
    pub(super) lease: Duration,
    /// How long a mark can matter.
    pub(super) horizon: Duration,
}

pub(super) fn whole_ms(time: Duration) -> u64 {
    u64::try_from(time.as_micros().div_ceil(1000)).unwrap_or(u64::MAX)
}

impl Protocol {
    /// Appends the ledger and `keys`, and the arguments that every script has.
    fn begin(&self, call: &mut Cmd, session: &Session, partition: &Partition, keys: &[Vec<u8>]) {
        let asks = self.roles == Roles::Changing || session.is_cluster();
        call.arg(1 + keys.len()).arg(partition.ledger());
        keys.iter().for_each(|key| _ = call.arg(key));
        call.arg(if asks { "?" } else { &session.run_id }).arg(whole_ms(self.horizon));
    }

    /// The keys of `name`'s value and lease, and with a version, of its anchor.
    fn keys(&self, partition: &Partition, name: &[u8]) -> impl Iterator<Item = Vec<u8>> + use<> {
        let anchor = self.value_version.map(|_| partition.keys(name, None)).map(|[_, lease]| lease);
        partition.keys(name, self.value_version).into_iter().chain(anchor)
    }

    /// Reads as many of `claims`, from the first, as fit a call. With a `token` it leases the missing
    /// ones, and `hold` wraps each lease.
    pub(super) async fn claim<L>(
        &self,
        session: &Session,
        partition: &Partition,
        claims: &[&Claim],
        token: Option<Token>,
        hold: impl Fn(&Name) -> L,
    ) -> Result<Vec<Claimed<L>>, Fault> {
        const UNREADABLE: i64 = 8;
        let keys =
            Vec::from_iter(claims.iter().flat_map(|claim| self.keys(partition, &claim.key.name)));
        let complete = |call: &mut Cmd| {
            self.begin(call, session, partition, &keys);
            call.arg(&token.unwrap_or_default()[..]).arg(token.map_or(0, |_| whole_ms(self.lease)));
            call.arg(BYTES_PER_CALL);
            for Claim { key, written, takes_stale } in claims {
                // The first release's records do not list this tag.
                let own_mark = key.equals.as_ref().map(|equals| mark_of(&equals.tag()));
                call.arg(written.argument()).arg(takes_stale).arg(own_mark.unwrap_or_default());
            }
        };
        let (now, replies): (u64, Vec<(i64, u64, Vec<u8>)>) =
            session.run_script(&CLAIM, self.timeout, complete).await?;
        let claimed = |(claim, (what, ms, record)): (&&Claim, (i64, u64, Vec<u8>))| {
            let (time, unreadable) = (Duration::from_millis(ms), what & UNREADABLE != 0);
            let found = match what & !UNREADABLE {
                1 => {
                    return Claimed {
                        found: Found::Record(record, time),
                        stale: None,
                        unreadable,
                        now,
                    };
                }
                2 => Found::Leased(hold(&claim.key.name)),
                3 => Found::Busy,
                _ => Found::Missing,
            };
            Claimed {
                found,
                stale: (!record.is_empty()).then_some((record, time)),
                unreadable,
                now,
            }
        };
        Ok(claims.iter().zip(replies).map(claimed).collect())
    }

    /// Releases as many of `leases`, from the first, as fit a call, and says for each whether it still held.
    pub(super) async fn fill(
        &self,
        session: &Session,
        partition: &Partition,
        leases: &[&Release],
    ) -> Result<Vec<bool>, Fault> {
        let mut bytes = 0;
        let fits = |lease: &&&Release| {
            let fits = bytes < BYTES_PER_CALL;
            if let (true, Filling::Set { body, .. }) = (fits, &lease.filling) {
                bytes += body.bytes.len();
            }
            fits
        };
        let leases = &leases[..leases.iter().take_while(fits).count()];
        let keys =
            Vec::from_iter(leases.iter().flat_map(|lease| self.keys(partition, &lease.name)));
        let complete = |call: &mut Cmd| {
            self.begin(call, session, partition, &keys);
            for Release { token, filling, .. } in leases {
                call.arg(&token[..]);
                match filling {
                    Filling::Keep => call.arg(-1).arg(0).arg(""),
                    Filling::Remove => call.arg(0).arg(0).arg(""),
                    Filling::Set { body, keep_ms } => {
                        call.arg(keep_ms).arg(body.format).arg(&body.bytes)
                    }
                };
            }
        };
        let limit = self.timeout.mul_f64(1.0 + bytes as f64 / BYTES_PER_TIMEOUT as f64);
        session.run_script(&FILL, limit, complete).await
    }

    /// Invalidates in Redis, and then tells the instances. On one node that is one step.
    pub(super) async fn invalidate(
        &self,
        session: &Session,
        notices: &[Notice],
    ) -> Result<(), Fault> {
        let (layout, sender) = (&session.layout, self.instance.to_be_bytes());
        let names = Vec::from_iter(notices.iter().filter_map(Notice::name));
        let marks = Vec::from_iter(notices.iter().filter_map(Notice::mark));
        let messages = Vec::from_iter(notices.iter().map(|notice| notice.message(&sender)));
        if !session.is_cluster() {
            let keys = Vec::from_iter(names.iter().flat_map(|name| layout.home.keys(name, None)));
            return self.change(session, &layout.home, &keys, &marks, &messages).await;
        }

        // Between the steps, a loader may build one invalidated value on another that is still there.
        // A second pass removes what it made.
        for _ in 0..if names.len() == 1 && marks.is_empty() { 1 } else { 2 } {
            let groups = layout.group(names.iter().map(|name| &name[..]));
            let unlink = |(index, places): (usize, Vec<usize>)| {
                let partition = &layout.partitions[index];
                let keys = places.into_iter().map(|place| partition.keys(names[place], None));
                self.unlink(session, keys.collect())
            };
            try_join_all(Vec::from_iter(groups.into_iter().map(unlink))).await?;
            let marked = layout.partitions.iter().filter(|_| !marks.is_empty());
            let mark = |partition| self.change(session, partition, &[], &marks, &[]);
            try_join_all(Vec::from_iter(marked.map(mark))).await?;
            self.change(session, &layout.home, &[], &[], &messages).await?;
        }
        Ok(())
    }

    /// Deletes values and leases one by one, since a slot that is moving takes no command for several
    /// keys. A lease goes first, so that its holder cannot store after the value has gone.
    async fn unlink(&self, session: &Session, keys: Vec<[Vec<u8>; 2]>) -> Result<(), Fault> {
        for [value, lease] in keys {
            session.run::<()>(cmd("UNLINK").arg(lease), self.timeout).await?;
            session.run::<()>(cmd("UNLINK").arg(value), self.timeout).await?;
        }
        Ok(())
    }

    async fn change(
        &self,
        session: &Session,
        partition: &Partition,
        keys: &[Vec<u8>],
        marks: &[Vec<u8>],
        messages: &[Vec<u8>],
    ) -> Result<(), Fault> {
        let most_marks = if session.is_cluster() { MOST_MARKS_IN_CLUSTER } else { MOST_MARKS };
        let complete = |call: &mut Cmd| {
            self.begin(call, session, partition, keys);
            call.arg(&session.layout.channel).arg(most_marks).arg(marks.len());
            marks.iter().chain(messages).for_each(|bytes| _ = call.arg(bytes));
        };
        session.run_script(&INVALIDATE, self.timeout, complete).await
    }

    /// Tests within `limit` that every primary would take an invalidation.
    pub(super) async fn probe(&self, session: &Session, limit: Duration) -> Result<Probed, Fault> {
        let layout = &session.layout;
        let others = match &session.commands {
            Commands::Node(_) => &[][..],
            Commands::Cluster(_, one_each) => one_each,
        };
        let others = others.iter().map(|&index| (&layout.partitions[index], String::new()));
        let probe = |(partition, own_channel): (_, String)| {
            session.run_script(&PROBE, limit, move |call| {
                self.begin(call, session, partition, &[]);
                call.arg(&layout.channel).arg(&own_channel);
            })
        };
        let home = (&layout.home, layout.channel_of(self.instance));
        let probes = Vec::from_iter([home].into_iter().chain(others).map(probe));
        let (heard, age): (u64, u64) = try_join_all(probes).await?[0];
        Ok(Probed { is_heard: heard > 0, ledger_age: Duration::from_micros(age) })
    }
}
