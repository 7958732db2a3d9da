//! Random calls on random configurations, checked against a plain map.
//!
//! The model does not predict victims. It learns of removals from the listener and checks that each
//! was allowed, so it knows the contents exactly, and with them the result of every call.

use std::collections::HashMap;
use std::time::Duration;

use cache_std::{Cache, Inserted, ManualClock, Refusal, RemovalCause};
use test_support::{Census, Colliding, Counted, Notices, Rng};

const SEEDS: u64 = 150;
const STEPS: u64 = 600;
const NEVER: u64 = u64::MAX;

#[derive(Clone, Copy, Debug)]
struct Settings {
    budget: u64,
    /// `None` for a bound by entries.
    heaviest: Option<u64>,
    keys: u64,
    hashes: u64,
    /// In nanoseconds, as are all times here.
    time_scale: u64,
    after_write: Option<u64>,
    after_access: Option<u64>,
}

impl Settings {
    fn draw(rng: &mut Rng) -> Self {
        let (budget, heaviest) = match rng.below(2) {
            0 => (rng.pick(&[0, 1, 2, 7, 30, 100, 520]), None),
            _ => {
                let budget = rng.pick(&[10, 600, 5_000, 1 << 40]);
                (budget, Some(budget / rng.pick(&[1, 4, 20, 100]) + 2))
            }
        };
        let time_scale = rng.pick(&[200, 1 << 20, 1 << 30, 1 << 42, 1 << 52]);
        let mut span = || (rng.below(2) == 0).then(|| time_scale / 2 + rng.below(time_scale));
        let (after_write, after_access) = (span(), span());
        let (keys, hashes) = (rng.pick(&[3, 20, 200, 2_000]), rng.pick(&[1, 5, NEVER, NEVER]));
        Self { budget, heaviest, keys, hashes, time_scale, after_write, after_access }
    }
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    id: u64,
    weight: u64,
    written: u64,
    read: u64,
    seen_expired: bool,
}

struct Model {
    settings: Settings,
    cache: Cache<u64, Counted, Colliding>,
    clock: ManualClock,
    notices: Notices<u64, u64>,
    census: Census,
    rng: Rng,
    entries: HashMap<u64, Entry>,
    now: u64,
    next_id: u64,
}

/// What a call was entitled to remove, besides expired entries.
#[derive(Clone, Copy, PartialEq)]
enum Removes {
    Nothing,
    Key(u64, RemovalCause),
    Everything,
}

impl Model {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        let (settings, clock, notices) =
            (Settings::draw(&mut rng), ManualClock::new(), Notices::new());
        let log = notices.clone();
        let mut builder = Cache::<u64, Counted>::builder()
            .hasher(Colliding(settings.hashes))
            .clock(clock.clone())
            .on_removal(move |key, value, cause| log.push((*key, value.id, cause)));
        builder = match settings.heaviest {
            Some(_) => builder.max_weight(settings.budget, |_, value| value.weight),
            None => builder.max_entries(settings.budget),
        };
        if let Some(span) = settings.after_write {
            builder = builder.expire_after_write(Duration::from_nanos(span));
        }
        if let Some(span) = settings.after_access {
            builder = builder.expire_after_access(Duration::from_nanos(span));
        }
        let (cache, census, entries) =
            (builder.build().unwrap(), Census::default(), HashMap::new());
        Self { settings, cache, clock, notices, census, rng, entries, now: 0, next_id: 0 }
    }

    /// Whether `entry` has expired, if an idle deadline is `slack` percent late.
    fn has_expired(&self, entry: &Entry, slack: u64) -> bool {
        let Settings { after_write, after_access, .. } = self.settings;
        entry.seen_expired
            || after_write.is_some_and(|span| self.now >= entry.written + span)
            || after_access.is_some_and(|span| self.now >= entry.read + span + span * slack / 100)
    }

    fn may_be_expired(&self, entry: &Entry) -> bool {
        self.has_expired(entry, 0)
    }

    fn must_be_expired(&self, entry: &Entry) -> bool {
        self.has_expired(entry, 1)
    }

    fn weight(&self) -> u64 {
        self.entries.values().map(|entry| entry.weight).sum()
    }

    fn value(&mut self) -> Counted {
        self.next_id += 1;
        let weight = self.settings.heaviest.map_or(1, |heaviest| self.rng.below(heaviest + 1));
        self.census.weighing(self.next_id, weight)
    }

    fn check_read(&mut self, key: u64, found: Option<u64>) {
        let Some(mut entry) = self.entries.get(&key).copied() else {
            return assert_eq!(found, None, "key {key} came from nowhere");
        };
        if let Some(id) = found {
            assert!(id == entry.id && !self.must_be_expired(&entry), "read {id} for {entry:?}");
            entry.read = self.now;
        } else {
            assert!(self.may_be_expired(&entry), "missed {entry:?}");
            entry.seen_expired = true;
        }
        self.entries.insert(key, entry);
    }

    /// Applies the notices of a call that also stored `incoming` weight. Says whether it removed
    /// a live value of the key that it was about.
    fn check_removals(&mut self, removes: Removes, incoming: u64) -> bool {
        let (mut was_live, mut heaviest_victim) = (false, None);
        let weight_before = self.weight();
        for (key, id, cause) in self.notices.take() {
            let entry = self.entries.remove(&key).expect("a notice for a key that was not there");
            assert_eq!(id, entry.id);
            match cause {
                RemovalCause::Expired => assert!(self.may_be_expired(&entry), "{entry:?} is live"),
                _ if self.must_be_expired(&entry) => panic!("{entry:?} expired, not {cause:?}"),
                RemovalCause::Evicted => heaviest_victim = heaviest_victim.max(Some(entry.weight)),
                RemovalCause::Explicit if removes == Removes::Everything => {}
                _ => {
                    assert!(removes == Removes::Key(key, cause), "key {key} was not {cause:?}");
                    was_live = true;
                }
            }
        }
        if let Some(victim) = heaviest_victim {
            let budget = self.settings.budget;
            assert!(incoming > 0 && weight_before + incoming > budget, "a needless eviction");
            assert!(self.weight() + incoming + victim > budget, "one eviction too many");
        }
        match removes {
            Removes::Nothing => {}
            Removes::Key(key, _) => assert!(!self.entries.contains_key(&key), "no notice"),
            Removes::Everything => assert!(self.entries.is_empty(), "no notice"),
        }
        was_live
    }

    /// Applies a write of a value, and returns what an insert should have said.
    fn check_write(&mut self, key: u64, id: u64, weight: u64) -> Inserted {
        let weight = weight.max(1);
        let fits = weight <= self.settings.budget;
        let removes = Removes::Key(key, RemovalCause::Replaced);
        let (own, others): (Vec<_>, _) = self.notices.take().into_iter().partition(|it| it.1 == id);
        others.into_iter().for_each(|notice| self.notices.push(notice));
        let is_rejected = !own.is_empty();
        let replaced = self.check_removals(removes, if fits && !is_rejected { weight } else { 0 });
        if !fits {
            return Inserted::Refused(Refusal::TooHeavy);
        }
        let (now, budget) = (self.now, self.settings.budget);
        if is_rejected {
            assert_eq!(own, [(key, id, RemovalCause::Evicted)]);
            assert!(weight > (budget / 8).max(1), "a light entry was evicted by its own write");
            assert!(self.weight() + weight > budget, "a needless eviction");
        } else {
            let entry = Entry { id, weight, written: now, read: now, seen_expired: false };
            self.entries.insert(key, entry);
        }
        if replaced { Inserted::Replaced } else { Inserted::Added }
    }

    fn insert(&mut self, key: u64) {
        let value = self.value();
        let (id, weight) = (value.id, value.weight);
        let inserted = self.cache.insert(key, value);
        assert_eq!(inserted, self.check_write(key, id, weight));
    }

    fn invalidate(&mut self, key: u64) {
        let was_live = self.cache.invalidate(&key);
        assert_eq!(was_live, self.check_removals(Removes::Key(key, RemovalCause::Explicit), 0));
    }

    fn clear(&mut self) {
        self.cache.invalidate_all();
        self.check_removals(Removes::Everything, 0);
    }

    fn advance(&mut self) {
        let longest = self.settings.time_scale >> self.rng.pick(&[0, 3, 6, 6, 6, 7]);
        let by = self.rng.below(longest + 1);
        self.now += by;
        self.clock.advance(Duration::from_nanos(by));
    }

    fn load(&mut self, key: u64) {
        let (cache, mut led, mut revoked) = (self.cache.clone(), None, false);
        let result = cache.get_or_load(&key, || {
            self.check_read(key, None);
            self.check_removals(Removes::Nothing, 0);
            let meanwhile = self.rng.below(30);
            revoked = meanwhile < 5;
            match meanwhile {
                0 => self.clear(),
                1 | 2 => self.insert(key),
                3 | 4 => self.invalidate(key),
                5..10 => self.insert(key + 1),
                10..15 => self.advance(),
                _ => {}
            }
            let value = (self.rng.below(5) > 0).then(|| self.value());
            led = Some(value.as_ref().map(|value| (value.id, value.weight)));
            value.ok_or(())
        });
        let result = result.ok().map(|value| value.id);
        let Some(loaded) = led else { return self.check_read(key, Some(result.unwrap())) };
        assert_eq!(result, loaded.map(|(id, _)| id));
        let Some((id, weight)) = loaded else { return };
        let (not_stored, others): (Vec<_>, _) =
            self.notices.take().into_iter().partition(|notice| notice.2 == RemovalCause::NotStored);
        others.into_iter().for_each(|notice| self.notices.push(notice));
        let is_lost = revoked || matches!(self.check_write(key, id, weight), Inserted::Refused(_));
        assert_eq!(not_stored, is_lost.then_some((key, id, RemovalCause::NotStored)).as_slice());
    }

    fn maintain(&mut self) {
        self.cache.run_maintenance();
        self.check_removals(Removes::Nothing, 0);
        assert!(!self.entries.values().any(|entry| self.must_be_expired(entry)));
        assert_eq!(self.census.live(), self.entries.len() as u64);
    }

    fn step(&mut self) {
        let key = self.rng.below(self.settings.keys) >> self.rng.pick(&[0, 0, 3]);
        match self.rng.below(400) {
            0 => self.clear(),
            1..8 => self.maintain(),
            8..40 => self.advance(),
            40..65 => self.invalidate(key),
            65..145 => self.load(key),
            145..280 => self.insert(key),
            _ => self.check_read(key, self.cache.get(&key).map(|value| value.id)),
        }
        self.check_removals(Removes::Nothing, 0);
        assert_eq!((self.cache.len(), self.cache.weight()), (self.entries.len(), self.weight()));
        assert!(self.cache.weight() <= self.settings.budget);
    }
}

#[test]
fn the_cache_agrees_with_a_plain_map() {
    let seeds = std::env::var("MODEL_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut model = Model::new(seed);
        // The harness shows this only on a failure.
        println!("seed {seed}: {:?}", model.settings);
        if model.settings.heaviest.is_none() && model.settings.keys > model.settings.budget {
            (0..model.settings.budget).for_each(|key| model.insert(key));
        }
        for step in 0..STEPS {
            model.step();
            if step % 16 == 0 {
                assert_eq!(model.cache.__validate(), 0);
            }
        }
        let Model { cache, census, notices, .. } = model;
        drop(cache);
        assert_eq!((census.live(), notices.take()), (0, vec![]));
    }
}
