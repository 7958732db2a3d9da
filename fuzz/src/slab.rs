//! The slab against a list of the slots in use. Each is filled with a byte of its own, so slots
//! that overlap, move or are handed out twice show up as a wrong byte.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::slice;

use arbitrary::Arbitrary;
use cache_core::fuzzing::{Geometry, Lease, SlabRig};

use crate::pick::{Pick, Script};
use crate::poison::assert_poisoned;
use crate::source::Source;

const CLASSES: usize = 4;
/// Enough for the smallest slots to fill a page of the largest size.
const MAX_SLOTS: usize = 8400;
const MAX_BYTES: usize = 1 << 20;
/// A free slot keeps its link to the next in the first granule of its body.
const LINK_BYTES: usize = 8;

#[derive(Arbitrary, Debug)]
pub struct Input {
    classes: [Class; CLASSES],
    ops: Script<Op>,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
struct Class {
    lead: u8,
    size: u8,
    size_shift: u8,
    align_shift: u8,
}

impl Class {
    /// From empty to twice the largest page, aligned to as much as 4 KiB.
    fn geometry(self) -> Geometry {
        let size = usize::from(self.size) << (self.size_shift % 9);
        let body = Layout::from_size_align(size, 1 << (self.align_shift % 13)).unwrap();
        Geometry { lead: self.lead.into(), body }
    }
}

#[derive(Arbitrary, Debug)]
enum Op {
    Allocate { class: Pick },
    AllocateMany { class: Pick, count: u16 },
    Free(Pick),
    FreeMany { each: Pick, count: u8 },
    FailAllocations(u8),
}

struct Slot {
    lease: Lease,
    geometry: Geometry,
    body: NonNull<u8>,
    filler: u8,
}

impl Slot {
    fn start(&self) -> NonNull<u8> {
        // SAFETY: the slab promises `lead` bytes before the body.
        unsafe { self.body.sub(self.geometry.lead) }
    }

    fn len(&self) -> usize {
        self.geometry.lead + self.geometry.body.size()
    }
}

struct Run {
    slab: SlabRig,
    source: Source,
    classes: [Class; CLASSES],
    slots: Vec<Slot>,
    allocations: usize,
}

pub fn run(Input { classes, ops }: Input) {
    let source = Source::default();
    let slab = SlabRig::new(source.clone());
    let mut run = Run { slab, source: source.clone(), classes, slots: vec![], allocations: 0 };
    for op in ops.0 {
        run.apply(op);
        run.validate();
    }
    while let Some(slot) = run.slots.pop() {
        run.free(slot);
    }
    run.validate();
    assert_eq!(run.slab.report(), [], "every page goes back");
    drop(run);
    assert_eq!(source.bytes(), 0, "a page or a directory leaked");
}

impl Run {
    fn apply(&mut self, op: Op) {
        match op {
            Op::Allocate { class } => self.allocate(class),
            Op::AllocateMany { class, count } => {
                // Mostly a few, since thousands make every later step slow.
                let count = if count < 0xFF00 { count % 64 } else { (count & 0xFF) * 33 };
                (0..count).for_each(|_| self.allocate(class));
            }
            Op::Free(pick) => self.free_one(pick),
            Op::FreeMany { each, count } => (0..count).for_each(|_| self.free_one(each)),
            Op::FailAllocations(plan) => self.source.fail(plan),
        }
    }

    fn allocate(&mut self, class: Pick) {
        if self.slots.len() == MAX_SLOTS || self.source.bytes() > MAX_BYTES {
            return;
        }
        let class = class.index(&self.classes).unwrap();
        let (geometry, refusals) = (self.classes[class].geometry(), self.source.refusals());
        let lease = self.slab.allocate(class as u8, geometry);
        assert!(
            lease.is_some() || self.source.refusals() > refusals,
            "it fails only with its source"
        );
        let Some(lease) = lease else { return };
        // SAFETY: there is one rig.
        let body = unsafe { self.slab.body(&lease) };
        assert!(body.addr().get().is_multiple_of(geometry.body.align()), "a slot is misaligned");
        self.allocations += 1;
        let slot = Slot { lease, geometry, body, filler: self.allocations as u8 };
        // SAFETY: the slot is ours, and that long.
        unsafe { slot.start().write_bytes(slot.filler, slot.len()) };
        self.slots.push(slot);
    }

    fn free_one(&mut self, pick: Pick) {
        if let Some(slot) = pick.take(&mut self.slots) {
            self.free(slot);
        }
    }

    fn free(&mut self, slot: Slot) {
        // SAFETY: there is one rig.
        assert_eq!(unsafe { self.slab.body(&slot.lease) }, slot.body, "a slot moved");
        // SAFETY: `allocate` filled these bytes.
        let bytes = unsafe { slice::from_raw_parts(slot.start().as_ptr(), slot.len()) };
        // One `memcmp`, which is far quicker than an instrumented loop.
        if let Some((&first, rest)) = bytes.split_first() {
            assert!(first == slot.filler && bytes.starts_with(rest), "a slot was overwritten");
        }
        let ends = [
            (slot.geometry.lead > 0).then(|| slot.start()),
            (slot.geometry.body.size() > LINK_BYTES).then(|| NonNull::from(&bytes[slot.len() - 1])),
        ];
        // SAFETY: there is one rig.
        unsafe { self.slab.free(slot.lease) };
        ends.into_iter().flatten().for_each(assert_poisoned);
    }

    fn validate(&self) {
        self.slab.validate(self.slots.iter().map(|slot| &slot.lease));
        let report = self.slab.report();
        assert_eq!(report.iter().map(|class| class.slots_used).sum::<usize>(), self.slots.len());
        assert!(report.iter().map(|class| class.bytes).sum::<usize>() <= self.source.bytes());
    }
}
