//! Seeded operations against a multiset.

use std::collections::BTreeSet;

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use crate::support::{Filter, add_all, false_positive_rate, seeded};

#[derive(Default)]
struct Model {
    added: Vec<u64>,
    ensured: BTreeSet<u64>,
}

impl Model {
    fn check(&self, filter: &Filter, seed: u64) {
        let denied = self.added.iter().chain(&self.ensured).find(|key| !filter.may_contain(key));
        assert_eq!(denied, None, "seed {seed}");
    }
}

#[test]
fn no_sequence_of_operations_denies_a_key() {
    let mut saturated = BTreeSet::new();
    for seed in 0..60 {
        let mut random = SplitMix64::seed_from_u64(seed);
        let mut below = |bound: u64| random.next_u64() % bound;
        // Few keys make duplicates, and many fill the table.
        let keys = [10, 100, 100_000][seed as usize % 3];
        let filter = seeded(100 + below(100), seed);
        let mut model = Model::default();
        let mut rebuild = None;
        for step in 0..1_500 {
            let key = below(keys);
            match below(200) {
                0..100 => {
                    filter.add(&key);
                    model.added.push(key);
                }
                100..120 => {
                    filter.ensure(&key);
                    model.ensured.insert(key);
                    if let Some((_, ensured)) = &mut rebuild {
                        BTreeSet::insert(ensured, key);
                    }
                }
                120..198 if !model.added.is_empty() => {
                    let index = below(model.added.len() as u64) as usize;
                    filter.remove(&model.added.swap_remove(index));
                }
                198 => match rebuild.take() {
                    None => {
                        let new = filter.rebuild(100 + below(400)).unwrap();
                        model.added.iter().for_each(|key| new.add(key));
                        rebuild = Some((new, BTreeSet::new()));
                    }
                    Some((new, ensured)) => {
                        new.commit();
                        model.ensured = ensured;
                    }
                },
                199 => rebuild = None,
                _ => {}
            }
            if step % 25 == 0 {
                model.check(&filter, seed);
            }
        }
        model.check(&filter, seed);
        saturated.insert(filter.is_saturated());
    }
    assert_eq!(saturated.len(), 2, "some runs end saturated, and some do not");
}

#[test]
fn removing_every_key_leaves_nothing() {
    for seed in 0..10 {
        let size = 500 + 37 * seed;
        let filter = seeded(size, seed);
        add_all(&filter, 0..size - 50);
        add_all(&filter, 0..50);
        (0..size - 50).chain(0..50).for_each(|key| filter.remove(&key));
        assert_eq!((0..size).find(|key| filter.may_contain(key)), None, "seed {seed}");
        assert_eq!(false_positive_rate(&filter), 0.0);
    }
}
