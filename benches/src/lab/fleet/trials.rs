//! What the lab puts the fleet through, one trial after another.

use std::ops::RangeFrom;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use test_support::redis::Kind;

use super::instance::{Answer, Instance, Order, Scope, TTL, Tier};
use super::origin::{HOT_KEYS, Origin};
use super::servers::{Fault, Servers};
use crate::lab::Deployment;

pub const INSTANCES: usize = 4;
pub const RACES: usize = 1000;
pub const INVALIDATIONS: usize = 60;
const SCOPES: [Scope; 3] = [Scope::Key, Scope::Tag, Scope::All];
const HOT_LENGTH: Duration = Duration::from_secs(5);
/// Readers run for this long before a fault, and for at least as long after it.
const CALM: Duration = Duration::from_secs(1);
const RECOVERY_TRIES: usize = 400;
const SPREAD_KEYS: u64 = 2000;
/// Each race that leaves an old value with the tier on takes long to tell, so this many are enough.
const MOST_STALE: usize = 5;

/// The reads of one trial, and the times of its queries.
#[derive(Default)]
pub struct Traffic {
    pub reads: Answer,
    pub queries: Vec<Duration>,
}

pub struct Lab {
    instances: Vec<Instance>,
    origin: Origin,
    deployment: Deployment,
    /// Shared with the thread that brings faults about.
    servers: Arc<Mutex<Servers>>,
    fresh_keys: RangeFrom<u64>,
    /// Every read with the tier on.
    pub reads: Answer,
    /// Redis's count of them, from time to time while it is well.
    pub connections: Vec<usize>,
}

impl Lab {
    pub fn start(deployment: Deployment) -> Result<Self> {
        let kind = match deployment {
            Deployment::Single => Kind::Single,
            Deployment::Sentinel => Kind::Sentinel,
            Deployment::Cluster => Kind::Cluster,
        };
        let (servers, origin) = (Servers::start(kind)?, Origin::start()?);
        let instances =
            (0..INSTANCES).map(|_| Instance::start(deployment, &servers.urls(), origin.port));
        let mut lab = Self {
            instances: instances.collect::<Result<_>>()?,
            origin,
            deployment,
            servers: Arc::new(Mutex::new(servers)),
            fresh_keys: HOT_KEYS.end..,
            reads: Answer::default(),
            connections: Vec::new(),
        };
        ensure!(lab.is_sharing()?, "the instances do not come to share values through Redis");
        Ok(lab)
    }

    pub fn servers(&self) -> MutexGuard<'_, Servers> {
        self.servers.lock().expect("nothing panics under the lock")
    }

    fn count_connections(&mut self) -> Result<()> {
        let connections = self.servers().connections()?;
        self.connections.push(connections);
        Ok(())
    }

    /// Brings `faults` about in the background, with a calm before and after.
    fn begin_faults(&self, faults: Vec<Fault>) -> JoinHandle<Result<()>> {
        let servers = Arc::clone(&self.servers);
        thread::spawn(move || {
            let mut servers = servers.lock().expect("nothing panics under the lock");
            thread::sleep(CALM);
            faults.into_iter().try_for_each(|fault| servers.suffer(fault))?;
            thread::sleep(CALM);
            Ok(())
        })
    }

    fn fresh_key(&mut self) -> u64 {
        self.fresh_keys.next().expect("the range has no end")
    }

    fn send_all(&mut self, order: &Order) -> Result<()> {
        self.instances.iter_mut().try_for_each(|instance| instance.send(order))
    }

    fn receive_all(&mut self, tier: Tier) -> Result<Vec<Answer>> {
        let answers: Vec<_> =
            self.instances.iter_mut().map(Instance::receive).collect::<Result<_>>()?;
        answers.iter().filter(|_| tier == Tier::On).for_each(|answer| self.reads.add(answer));
        Ok(answers)
    }

    fn ask_all(&mut self, tier: Tier, order: &Order) -> Result<Vec<Answer>> {
        self.send_all(order)?;
        self.receive_all(tier)
    }

    fn traffic_since(&mut self, tier: Tier, start: Instant) -> Result<Traffic> {
        let mut reads = Answer::default();
        self.receive_all(tier)?.iter().for_each(|answer| reads.add(answer));
        Ok(Traffic { reads, queries: self.origin.queries_since(start) })
    }

    /// Waits until all are connected, and a new key costs them one query. Counts the connections then.
    pub fn is_sharing(&mut self) -> Result<bool> {
        for _ in 0..RECOVERY_TRIES {
            thread::sleep(Duration::from_millis(50));
            let (key, start) = (self.fresh_key(), Instant::now());
            let connected =
                self.ask_all(Tier::On, &Order::Check)?.iter().all(|check| check.succeeded);
            self.ask_all(Tier::On, &Order::Load(Tier::On, key))?;
            if connected && self.origin.queries_since(start).len() == 1 {
                self.count_connections()?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn hot_key(&mut self, tier: Tier) -> Result<Traffic> {
        let start = Instant::now();
        self.send_all(&Order::Read(tier, 0..1, HOT_LENGTH))?;
        while start.elapsed() < HOT_LENGTH {
            self.count_connections()?;
            thread::sleep(TTL);
        }
        self.traffic_since(tier, start)
    }

    /// For each invalidation, the time from its start until the last instance had dropped its copy.
    pub fn invalidation_delays(&mut self) -> Result<Vec<Duration>> {
        let mut delays = Vec::new();
        for round in 0..INVALIDATIONS {
            let (key, scope) = (self.fresh_key(), SCOPES[round % SCOPES.len()]);
            self.ask_all(Tier::On, &Order::Load(Tier::On, key))?;
            let sent =
                self.instances[round % INSTANCES].ask(&Order::Invalidate(Tier::On, scope, key))?;
            let began = sent.time.filter(|_| sent.succeeded).context("an invalidation failed")?;
            let delay = |removal: &Answer| {
                removal
                    .time
                    .map_or(Duration::MAX, |time| time.duration_since(began).unwrap_or_default())
            };
            delays.extend(self.ask_all(Tier::On, &Order::Removal(key))?.iter().map(delay).max());
            // A sweep of everything revokes loads until its end, so the next round's must come after.
            thread::sleep(Duration::from_millis(20));
        }
        Ok(delays)
    }

    /// In each race one instance has read a row when another changes and invalidates it. With the
    /// tier on, they go on through faults. Returns how many there were, and how many left an old value.
    pub fn races(&mut self, tier: Tier) -> Result<(usize, usize)> {
        let faults = self.servers().faults_in_races().to_vec();
        let faults = (tier == Tier::On).then(|| self.begin_faults(faults));
        let (mut races, mut stale) = (0, 0);
        while races < RACES || faults.as_ref().is_some_and(|faults| !faults.is_finished()) {
            let round = races;
            races += 1;
            let (key, hold) = (self.fresh_key(), self.origin.hold_next());
            let (reader, writer) = (round % INSTANCES, (round + 1) % INSTANCES);
            self.instances[reader].send(&Order::Load(tier, key))?;
            hold.wait()?;
            let row = self.origin.change(key);
            self.instances[writer].send(&Order::Invalidate(
                tier,
                SCOPES[round % SCOPES.len()],
                key,
            ))?;
            // Half the loads end after the invalidation, and the others race it to Redis.
            let hold = (round / INSTANCES).is_multiple_of(2).then_some(hold);
            // One that fails is owed, and must still arrive.
            self.instances[writer].receive()?;
            drop(hold);
            let read = self.instances[reader].receive()?;
            if tier == Tier::On {
                self.reads.add(&read);
            }
            let after = self.ask_all(tier, &Order::Expect(tier, key, row))?;
            stale += usize::from(!after.iter().all(|answer| answer.succeeded));
            if tier == Tier::On && stale == MOST_STALE {
                break;
            }
        }
        faults.map(end_faults).transpose()?;
        Ok((races, stale))
    }

    /// Kills an instance that holds a lease, while the others want its key.
    pub fn kill_holder(&mut self) -> Result<Traffic> {
        let (order, start) = (Order::Load(Tier::On, self.fresh_key()), Instant::now());
        let (mut holder, hold) = (self.instances.remove(0), self.origin.hold_next());
        holder.send(&order)?;
        hold.wait()?;
        self.send_all(&order)?;
        drop(holder);
        let traffic = self.traffic_since(Tier::On, start)?;
        let urls = self.servers().urls();
        self.instances.push(Instance::start(self.deployment, &urls, self.origin.port)?);
        Ok(traffic)
    }

    pub fn fault(&mut self, fault: Fault) -> Result<Traffic> {
        let (start, faults) = (Instant::now(), self.begin_faults(vec![fault]));
        let mut reads = Answer::default();
        while !faults.is_finished() {
            let answers = self.ask_all(Tier::On, &Order::Read(Tier::On, HOT_KEYS, CALM))?;
            answers.iter().for_each(|answer| reads.add(answer));
        }
        end_faults(faults)?;
        Ok(Traffic { reads, queries: self.origin.queries_since(start) })
    }

    /// Loads many keys, and gives the part that the fullest of several primaries then has.
    pub fn spread(&mut self) -> Result<Option<f64>> {
        let first = self.fresh_key();
        self.fresh_keys = first + SPREAD_KEYS..;
        let loaded = self.instances[0].ask(&Order::LoadAll(first..first + SPREAD_KEYS))?;
        self.reads.add(&loaded);
        self.servers().largest_share()
    }
}

fn end_faults(faults: JoinHandle<Result<()>>) -> Result<()> {
    faults.join().ok().context("a fault could not be brought about")?
}
