//! A cache of bytes in a small region, against a [`Model`] of its contents, and its memory report
//! against its budget and its entries.

mod model;
mod region;

use std::cell::RefCell;
use std::slice;
use std::time::Duration;

use arbitrary::Arbitrary;
use cache_core::{
    BytesCache, Config, DefaultHashBuilder, Lifetime, Platform, Refusal, SpinPlatform, Tick,
};

use self::model::{Aim, Entry, Model, key, noise, number};
use self::region::Space;
use crate::pick::{Pick, Script};

const LEAST_PER_SHARD: usize = 32 << 10;
const MAX_OPS: usize = 60;
const TAG: &str = "tag";

#[derive(Arbitrary, Debug)]
pub struct Input {
    settings: Settings,
    ops: Script<Op>,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
struct Settings {
    extra_bytes: u16,
    shard_bits: u8,
    /// Whether the region gives pages back, and their size.
    page_bits: Option<u8>,
    /// Whether the region is twice the budget.
    spacious: bool,
    coarse: bool,
}

/// A size of any magnitude, as a part of the largest entry. The last is one byte too many.
#[derive(Arbitrary, Clone, Copy, Debug)]
struct Size(u8);

impl Size {
    fn within(self, largest: usize) -> usize {
        match usize::from(self.0) {
            255 => largest + 1,
            size => (largest * (32 - size % 16) / 32) >> (size / 16 % 12),
        }
    }
}

#[derive(Arbitrary, Clone, Copy, Debug)]
struct Write {
    size: Size,
    life: Option<u8>,
    tagged: bool,
}

#[derive(Arbitrary, Debug)]
enum Op {
    Insert(Write),
    Update(Pick, Write),
    Flood(Write, u8),
    Invalidate(Pick),
    /// Removes all but one in so many.
    Thin(u8),
    InvalidateTag,
    InvalidateAll,
    Pin(Pick),
    Unpin(Pick),
    Maintain,
    SetCapacity(u8),
    Advance(u8),
    /// Runs the next few operations inside a read.
    Stall(Pick, u8),
}

thread_local! {
    static MODEL: RefCell<Model> = RefCell::default();
}

fn model<R>(act: impl FnOnce(&mut Model) -> R) -> R {
    MODEL.with_borrow_mut(act)
}

type Spin = SpinPlatform<fn() -> Tick>;

/// With one thread, no wait can help.
struct Impatient(Spin);

// SAFETY: the pins are those of one `SpinPlatform`.
unsafe impl Platform for Impatient {
    type Lock = <Spin as Platform>::Lock;
    type Pin<'a> = <Spin as Platform>::Pin<'a>;

    fn pin(&self) -> Self::Pin<'_> {
        self.0.pin()
    }

    fn now(&self) -> Tick {
        self.0.now()
    }

    fn pause(&self, _: u32) -> bool {
        false
    }
}

struct Run {
    cache: BytesCache<Impatient>,
    space: Space,
    built: usize,
    least: usize,
    /// What the report counts that is not in the region.
    outside: usize,
    /// The budget, or a larger one that a reader has kept the cache from leaving.
    bound: usize,
    writes: u16,
    readers: usize,
}

pub fn run(Input { settings, ops }: Input) {
    MODEL.take();
    let shards = 1 << (settings.shard_bits % 3);
    let page = settings.page_bits.map(|bits| 64 << (bits % 4));
    // Each shard of several needs room for all its tables beside a large entry.
    let least = if shards == 1 { LEAST_PER_SHARD } else { 2 * shards * LEAST_PER_SHARD };
    let built = least + usize::from(settings.extra_bytes);
    let space = Space::new(built << u8::from(settings.spacious), page);
    let config = Config::new()
        .region(space.clone())
        .max_bytes(built as u64)
        .shards(shards)
        .class_step(if settings.coarse { 0.125 } else { 0.0625 })
        .on_removal(|key, value, cause| model(|model| model.reported(number(key), value, cause)));
    let platform = Impatient(SpinPlatform::new(|| Tick::from_nanos(model(|model| model.now))));
    let cache = BytesCache::new(config, platform, DefaultHashBuilder::with_seed(1)).unwrap();
    // An empty cache has only its map of frames in the region.
    let outside = cache.memory().total_bytes();
    let mut run = Run { cache, space, built, least, outside, bound: built, writes: 0, readers: 0 };
    run.play(&mut ops.0[..ops.0.len().min(MAX_OPS)].iter(), MAX_OPS);

    run.apply(&Op::InvalidateAll, &mut [].iter());
    assert_eq!((run.cache.memory().classes, run.space.resident()), (vec![], 0));
}

impl Run {
    fn play(&mut self, ops: &mut slice::Iter<'_, Op>, count: usize) {
        for _ in 0..count {
            let Some(op) = ops.next() else { return };
            self.apply(op, ops);
            model(|model| model.aim = Aim::Nothing);
            self.audit();
        }
    }

    fn apply(&mut self, op: &Op, rest: &mut slice::Iter<'_, Op>) {
        let numbers: Vec<u16> = model(|model| model.entries.keys().copied().collect());
        let pick = |pick: Pick| pick.of(&numbers).copied().unwrap_or(0);
        let cache = self.cache.clone();
        match *op {
            Op::Insert(write) => self.write(self.writes, write),
            Op::Update(which, write) => self.write(pick(which), write),
            Op::Flood(write, count) => {
                // Twice the budget at most.
                let most = 16 * self.largest() / (write.size.within(self.largest()) + 1);
                (0..most.min(count.into())).for_each(|_| self.write(self.writes, write));
            }
            Op::Invalidate(which) => self.invalidate(pick(which)),
            Op::Thin(step) => {
                let doomed =
                    numbers.iter().filter(|&number| number % (2 + u16::from(step % 4)) > 0);
                doomed.for_each(|&number| self.invalidate(number));
            }
            Op::InvalidateTag => {
                model(|model| model.aim = Aim::RemoveTagged);
                cache.invalidate_tag(TAG);
                assert!(model(|model| model.entries.values().all(|entry| !entry.tagged)));
            }
            Op::InvalidateAll => {
                model(|model| model.aim = Aim::RemoveAll);
                cache.invalidate_all();
                assert!(cache.is_empty());
            }
            Op::Pin(which) => {
                if cache.pin(&key(pick(which))[..]) {
                    model(|model| model.live(pick(which)).unwrap().pinned = true);
                }
            }
            Op::Unpin(which) => {
                let unpin = |entry: &mut Entry| std::mem::take(&mut entry.pinned);
                let pinned = model(|model| model.live(pick(which)).is_some_and(unpin));
                assert_eq!(cache.unpin(&key(pick(which))[..]), pinned);
            }
            Op::Maintain => {
                cache.run_maintenance();
                if self.readers == 0 {
                    let slots = cache.memory().classes.into_iter().map(|class| class.slots_used);
                    assert_eq!(slots.sum::<usize>(), cache.len(), "a retired slot stayed");
                }
            }
            Op::SetCapacity(part) => {
                let bytes = self.least + (self.built - self.least) * usize::from(part) / 255;
                if cache.set_capacity(bytes as u64).is_ok() {
                    let is_held = self.readers > 0 || model(|model| model.has_pins());
                    self.bound = if is_held { self.bound.max(bytes) } else { bytes };
                }
            }
            Op::Advance(nanos) => model(|model| model.now += u64::from(nanos / 4)),
            Op::Stall(which, count) => {
                let expected = model(|model| model.live(pick(which)).map(|entry| entry.value));
                cache.read(&key(pick(which))[..], |value| {
                    self.readers += 1;
                    self.play(rest, usize::from(count % 4));
                    self.readers -= 1;
                    assert!(Some(&**value) == expected, "a reader's bytes changed");
                });
            }
        }
    }

    fn largest(&self) -> usize {
        self.cache.capacity() as usize / 8
    }

    fn write(&mut self, number: u16, Write { size, life, tagged }: Write) {
        self.writes += 1;
        let (key, size) = (key(number), size.within(self.largest()));
        let value = noise(usize::from(self.writes) * 7, size.saturating_sub(key.len()));
        let lifetime =
            life.map_or(Lifetime::new(), |life| Duration::from_nanos(life.into()).into());
        let (pinned, has_pins) = model(|model| {
            model.aim = Aim::Replace(number);
            (model.live(number).is_some_and(|old| old.pinned), model.has_pins())
        });
        let stored = if tagged {
            let (key, value) = (key.clone().into(), value.to_vec().into());
            self.cache
                .insert_tagged_for(key, value, lifetime, [TAG])
                .map_err(|refused| refused.reason)
        } else {
            self.cache.insert_bytes(&key, value, lifetime)
        };
        assert!(model(|model| !model.entries.contains_key(&number)), "the older value stayed");
        assert_eq!(stored == Err(Refusal::TooLarge), size > self.largest());
        match stored {
            Ok(_) => {
                self.cache
                    .peek_with(&key[..], |value| self.space.touch(value))
                    .expect("it was stored");
                model(|model| {
                    let deadline = life.map_or(u64::MAX, |life| model.now + u64::from(life));
                    model.entries.insert(number, Entry { value, deadline, pinned, tagged });
                });
            }
            Err(Refusal::TooLarge) => {}
            Err(Refusal::Expired) => assert_eq!(life, Some(0)),
            Err(Refusal::StalledReader) => assert!(self.readers > 0, "no reader has stalled"),
            Err(refusal) => assert!(has_pins, "an entry of {size} bytes was refused: {refusal}"),
        }
    }

    fn invalidate(&self, number: u16) {
        let live = model(|model| {
            model.aim = Aim::Remove(number);
            model.live(number).is_some()
        });
        assert_eq!(self.cache.invalidate(&key(number)[..]), live);
    }

    fn audit(&self) {
        self.cache.__validate();
        let (entries, now) = model(|model| (model.entries.clone(), model.now));
        assert_eq!(self.cache.len(), entries.len());
        for (&number, entry) in &entries {
            let is_whole = self.cache.peek_with(&key(number)[..], |value| {
                self.space.touch(value);
                **value == *entry.value
            });
            assert_eq!(is_whole, (now < entry.deadline).then_some(true), "the value of {number}");
        }

        let memory = self.cache.memory();
        assert!(memory.total_bytes() <= self.bound + self.outside, "over the budget: {memory:?}");
        assert!(self.space.resident() <= self.bound, "more is resident than the budget");
        let (mut slots, mut lost) = (0, 0);
        for class in &memory.classes {
            assert_eq!(class.bytes, class.slots_used * class.slot_bytes + class.lost_in_pages);
            (slots, lost) =
                (slots + class.slots_used * class.slot_bytes, lost + class.lost_in_slots);
        }
        let weight = self.cache.weight() as usize;
        assert!(weight <= slots, "entries weigh more than their slots");
        let size = |(&number, entry): (&u16, &Entry)| {
            let metadata = if entry.deadline == u64::MAX { 32 } else { 48 };
            metadata + key(number).len() + entry.value.len()
        };
        assert_eq!(
            entries.iter().map(size).sum::<usize>() + lost,
            weight,
            "the bytes lost in slots"
        );
    }
}
