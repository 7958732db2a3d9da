//! What an instance's process does: it takes an order on each line of its input, answers each with a line,
//! and ends with its input.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use cache_std::{Cache, Fleet, LoadingCache, NoStore, RedisTier};
use test_support::redis::PRIMARY;

use super::instance::{Answer, LEASE, Order, READERS, Scope, TTL, Tier};
use super::origin::{self, HOT_KEYS};
use crate::lab::Deployment;
use crate::lab::callers::side_by_side;

const PAUSE: Duration = Duration::from_millis(1);
/// How long a notice may take, with a failover in its way, before the value that it should remove counts
/// as remaining. That value would otherwise stay for an hour.
const NOTICE_TIME: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    deployment: Deployment,
    origin: u16,
    redis: Vec<String>,
}

struct Caches {
    alone: LoadingCache<u64, u64, io::Error>,
    shared: LoadingCache<u64, u64, io::Error, NoStore, Fleet>,
    removals: Arc<Mutex<HashMap<u64, SystemTime>>>,
}

pub fn serve(args: &Args) -> Result<()> {
    let (port, removals) = (args.origin, Arc::<Mutex<HashMap<_, _>>>::default());
    let builder = || {
        let long = Duration::from_secs(3600);
        Cache::<u64, u64>::builder()
            .max_entries(10_000)
            .expire_after_write(long)
            .lifetime(move |key, _| if HOT_KEYS.contains(key) { TTL } else { long })
            .tags(|key, _| [tag_of(*key)])
            .loader(move |key| origin::query(port, *key).map(Some))
            .max_concurrent_loads(2)
    };
    let tier = match args.deployment {
        Deployment::Single => RedisTier::new(args.redis.concat(), "lab"),
        Deployment::Sentinel => RedisTier::sentinel(&args.redis, PRIMARY, "lab"),
        Deployment::Cluster => RedisTier::cluster(&args.redis, "lab"),
    };
    let noted = Arc::clone(&removals);
    let shared = builder()
        .on_removal(move |key, _, _| {
            _ = noted.lock().map(|mut noted| noted.insert(*key, SystemTime::now()))
        })
        .fleet(tier.lease(LEASE));
    let caches = Caches { alone: builder().build()?, shared: shared.build()?, removals };
    for line in io::stdin().lines() {
        let answer = caches.obey(serde_json::from_str(&line?)?);
        writeln!(io::stdout(), "{}", serde_json::to_string(&answer)?)?;
    }
    Ok(())
}

fn tag_of(key: u64) -> String {
    format!("row:{key}")
}

fn soon(mut done: impl FnMut() -> bool, patience: Duration) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() >= patience {
            return false;
        }
        thread::sleep(PAUSE);
    }
    true
}

impl Caches {
    fn obey(&self, order: Order) -> Answer {
        let mut answer = Answer::default();
        match order {
            Order::Load(tier, key) => _ = self.load(tier, key, &mut answer),
            Order::LoadAll(keys) => keys.for_each(|key| _ = self.load(Tier::On, key, &mut answer)),
            Order::Expect(tier, key, value) => {
                let patience = if tier == Tier::On { NOTICE_TIME } else { Duration::ZERO };
                answer.succeeded =
                    soon(|| self.load(tier, key, &mut answer) == Some(value), patience);
            }
            Order::Invalidate(tier, scope, key) => {
                answer.time = Some(SystemTime::now());
                answer.succeeded = self.invalidate(tier, scope, key);
            }
            Order::Removal(key) => {
                let removal = || self.removals.lock().ok()?.remove(&key);
                soon(
                    || {
                        answer.time = removal();
                        answer.time.is_some()
                    },
                    NOTICE_TIME,
                );
            }
            Order::Read(tier, keys, length) => {
                let end = Instant::now() + length;
                let read = |_| {
                    let mut own = Answer::default();
                    for key in keys.clone().cycle().take_while(|_| Instant::now() < end) {
                        let wrong =
                            self.load(tier, key, &mut own).is_some_and(|value| value != key);
                        own.failed_reads += usize::from(wrong);
                        thread::sleep(PAUSE);
                    }
                    own
                };
                side_by_side(0..READERS, read).iter().for_each(|own| answer.add(own));
            }
            Order::Check => answer.succeeded = self.shared.check_fleet().is_ok(),
        }
        answer
    }

    fn load(&self, tier: Tier, key: u64, answer: &mut Answer) -> Option<u64> {
        let start = Instant::now();
        let loaded = if tier == Tier::On { self.shared.load(&key) } else { self.alone.load(&key) };
        let value = loaded.ok().flatten();
        let (failed_reads, slowest_read) = (usize::from(value.is_none()), start.elapsed());
        answer.add(&Answer { reads: 1, failed_reads, slowest_read, ..Answer::default() });
        value
    }

    fn invalidate(&self, tier: Tier, scope: Scope, key: u64) -> bool {
        match (tier, scope) {
            (Tier::On, Scope::Key) => return self.shared.invalidate(&key).is_ok(),
            (Tier::On, Scope::Tag) => return self.shared.invalidate_tag(&tag_of(key)).is_ok(),
            (Tier::On, Scope::All) => return self.shared.invalidate_all().is_ok(),
            (Tier::Off, Scope::Key) => _ = self.alone.invalidate(&key),
            (Tier::Off, Scope::Tag) => _ = self.alone.invalidate_tag(&tag_of(key)),
            (Tier::Off, Scope::All) => self.alone.invalidate_all(),
        }
        true
    }
}
