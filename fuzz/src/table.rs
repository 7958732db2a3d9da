//! The hash table against a list. The input chooses the hashes, so it can overflow buckets, wrap
//! round the array and saturate an overflow count.

use arbitrary::Arbitrary;
use cache_core::fuzzing::{Item, TableRig};

use crate::pick::{Pick, Script};
use crate::source::Source;

/// Enough to saturate an overflow count twice over.
const MAX_ITEMS: usize = 640;

pub type Input = Script<Op>;

#[derive(Arbitrary, Debug)]
pub enum Op {
    Insert(u32),
    InsertMany {
        first: u32,
        step: u32,
        count: u8,
    },
    Replace(Pick),
    Remove(Pick),
    RemoveMany {
        each: Pick,
        count: u8,
    },
    Sweep {
        bucket: u8,
    },
    Grow,
    /// Goes on with a walk, across whatever has changed since its last step.
    Walk {
        steps: u8,
    },
    FailAllocations(u8),
}

struct Run {
    table: TableRig,
    source: Source,
    present: Vec<Item>,
    /// What was present when the table last grew.
    before_growth: Vec<Item>,
    walk: Option<Walk>,
}

struct Walk {
    next: u32,
    at_start: Vec<Item>,
    met: Vec<Item>,
}

pub fn run(input: Input) {
    let source = Source::default();
    let table = TableRig::new(source.clone());
    let mut run =
        Run { table, source: source.clone(), present: vec![], before_growth: vec![], walk: None };
    for op in input.0 {
        run.apply(op);
        run.present.sort_unstable();
        assert_eq!(run.table.validate(), run.present, "the table holds what was put in it");
        assert_eq!(run.table.bytes(), source.bytes(), "the table knows its size");
    }
    run.look_up_all();
    drop(run);
    assert_eq!(source.bytes(), 0, "an array leaked");
}

impl Run {
    fn apply(&mut self, op: Op) {
        match op {
            Op::Insert(hash) => self.insert(hash),
            Op::InsertMany { first, step, count } => {
                for index in 0..u32::from(count) {
                    self.insert(first.wrapping_add(step.wrapping_mul(index)));
                }
            }
            Op::Replace(pick) => {
                let Some(old) = pick.take(&mut self.present) else { return };
                let new = self.table.replace(old);
                assert!(self.table.finds(new) && !self.table.finds(old), "a replacement is seen");
                self.present.push(new);
            }
            Op::Remove(pick) => self.remove(pick),
            Op::RemoveMany { each, count } => (0..count).for_each(|_| self.remove(each)),
            Op::Sweep { bucket } => {
                for item in self.table.sweep(bucket.into()) {
                    self.present.remove(self.present.binary_search(&item).expect("a stray item"));
                }
            }
            Op::Grow if self.table.capacity() < MAX_ITEMS => drop(self.grow()),
            Op::Grow => {}
            Op::Walk { steps } => self.walk(steps),
            Op::FailAllocations(plan) => self.source.fail(plan),
        }
    }

    fn insert(&mut self, hash: u32) {
        let len = self.present.len();
        if len < MAX_ITEMS && (len < self.table.capacity() || self.grow()) {
            let item = self.table.insert(hash);
            assert!(self.table.finds(item), "a new item is found");
            self.present.push(item);
        }
    }

    fn remove(&mut self, pick: Pick) {
        let Some(item) = pick.take(&mut self.present) else { return };
        self.table.remove(item);
        assert!(!self.table.finds(item), "a removed item is still found");
    }

    fn grow(&mut self) -> bool {
        self.look_up_all();
        let (capacity, refusals) = (self.table.capacity(), self.source.refusals());
        let grown = self.table.grow();
        assert_eq!(grown, self.source.refusals() == refusals, "growth fails only with its source");
        assert_eq!(grown, self.table.capacity() > capacity, "only growth adds room");
        if grown {
            self.before_growth.clone_from(&self.present);
        }
        grown
    }

    fn walk(&mut self, steps: u8) {
        let start = || Walk { next: 0, at_start: self.present.clone(), met: Vec::new() };
        let mut walk = self.walk.take().unwrap_or_else(start);
        for _ in 0..steps {
            let (items, next) = self.table.scan(walk.next);
            walk.met.extend(items);
            let Some(next) = next else {
                walk.met.sort_unstable();
                assert!(walk.met.is_sorted_by(|a, b| a < b), "a walk met an item twice");
                walk.at_start.retain(|item| self.present.binary_search(item).is_ok());
                let met = |item| walk.met.binary_search(item).is_ok();
                return assert!(walk.at_start.iter().all(met), "a walk missed an item");
            };
            walk.next = next;
        }
        self.walk = Some(walk);
    }

    fn look_up_all(&self) {
        assert!(self.present.iter().all(|&item| self.table.finds(item)), "an item is out of reach");
        let stalled = |&item| self.table.found_before_growth(item);
        assert!(self.before_growth.iter().all(stalled), "an outgrown array was written");
    }
}
