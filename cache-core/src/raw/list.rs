//! Lists threaded through entries' headers. An entry is in one [`Queue`] or [`Chain`] at a time.

use core::mem::replace;

use crate::outcome::RemovalCause;
use crate::raw::directory::{Handle, Slots};
use crate::raw::slot::Slot;

fn walk(first: Option<Handle>, slots: Slots<'_>) -> impl Iterator<Item = Handle> {
    core::iter::successors(first, move |&handle| slots.get(handle).header().next.get())
}

/// A doubly linked queue of resident entries.
///
/// The head's `prev` is not maintained, so that taking the head leaves the next entry's cache line
/// with its readers.
#[derive(Default)]
pub(crate) struct Queue {
    head: Option<Handle>,
    tail: Option<Handle>,
    weight: u64,
}

impl Queue {
    #[inline]
    pub(crate) fn head(&self) -> Option<Handle> {
        self.head
    }

    #[inline]
    pub(crate) fn tail(&self) -> Option<Handle> {
        self.tail
    }

    #[inline]
    pub(crate) fn weight(&self) -> u64 {
        self.weight
    }

    /// Prepares for a push, and for a look at the head.
    #[inline]
    pub(crate) fn prefetch(&self, slots: Slots<'_>) {
        slots.prefetch(self.head);
        slots.prefetch(self.tail);
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, slot: Slot<'_>, slots: Slots<'_>) {
        let handle = Some(slot.handle());
        self.weight += slot.weight();
        slot.header().prev.set(self.tail);
        slot.header().next.set(None);
        match replace(&mut self.tail, handle) {
            Some(tail) => slots.get(tail).header().next.set(handle),
            None => self.head = handle,
        }
    }

    #[inline(always)]
    fn neighbours(&self, slot: Slot<'_>) -> (Option<Handle>, Option<Handle>) {
        let header = slot.header();
        let is_head = self.head.map_or(0, Handle::bits) == slot.handle().bits();
        (if is_head { None } else { header.prev.get() }, header.next.get())
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, slot: Slot<'_>, slots: Slots<'_>) {
        self.weight -= slot.weight();
        let (prev, next) = self.neighbours(slot);
        match prev {
            Some(prev) => slots.get(prev).header().next.set(next),
            None => self.head = next,
        }
        match next {
            Some(next) if prev.is_some() => slots.get(next).header().prev.set(prev),
            Some(_) => {}
            None => self.tail = prev,
        }
    }

    #[inline]
    pub(crate) fn reweigh(&mut self, old: u64, new: u64) {
        self.weight = self.weight - old + new;
    }

    /// Puts `new` where `old` is. Any difference in weight has been [counted](Self::reweigh).
    #[inline(always)]
    pub(crate) fn replace(&mut self, old: Slot<'_>, new: Slot<'_>, slots: Slots<'_>) {
        let ((prev, next), handle) = (self.neighbours(old), Some(new.handle()));
        new.header().prev.set(prev);
        new.header().next.set(next);
        match prev {
            Some(prev) => slots.get(prev).header().next.set(handle),
            None => self.head = handle,
        }
        match next {
            Some(next) => slots.get(next).header().prev.set(handle),
            None => self.tail = handle,
        }
    }

    pub(crate) fn iter(&self, slots: Slots<'_>) -> impl Iterator<Item = Handle> {
        walk(self.head, slots)
    }

    pub(crate) fn validate(&self, slots: Slots<'_>) {
        let (mut last, mut weight) = (None, 0);
        for handle in self.iter(slots) {
            assert_eq!(self.neighbours(slots.get(handle)).0, last, "a queue's links agree");
            weight += slots.get(handle).weight();
            last = Some(handle);
        }
        assert_eq!((self.tail, self.weight), (last, weight), "a queue's tail and weight");
    }
}

/// A singly linked stack of entries that have left the table.
#[derive(Default)]
pub(crate) struct Chain {
    top: Option<Handle>,
    /// Of no meaning while it is empty.
    bottom: Option<Handle>,
    len: u32,
}

impl Chain {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.top.is_none()
    }

    #[inline]
    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    #[inline]
    pub(crate) fn top(&self) -> Option<Handle> {
        self.top
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, slot: Slot<'_>) {
        let under = self.top.replace(slot.handle());
        slot.header().next.set(under);
        if under.is_none() {
            self.bottom = self.top;
        }
        self.len += 1;
    }

    #[inline(always)]
    pub(crate) fn pop<'a>(&mut self, slots: Slots<'a>) -> Option<Slot<'a>> {
        let top = slots.get(self.top?);
        self.top = top.header().next.get();
        self.len -= 1;
        Some(top)
    }

    /// Puts `other` on top, in constant time.
    #[inline]
    pub(crate) fn append(&mut self, other: Self, slots: Slots<'_>) {
        let Some(bottom) = other.top.and(other.bottom) else { return };
        slots.get(bottom).header().next.set(self.top);
        self.bottom = self.top.and(self.bottom).or(other.bottom);
        (self.top, self.len) = (other.top, self.len + other.len);
    }

    pub(crate) fn iter(&self, slots: Slots<'_>) -> impl Iterator<Item = Handle> {
        walk(self.top, slots)
    }

    pub(crate) fn validate(&self, slots: Slots<'_>) {
        let len = self.len as usize;
        assert_eq!(self.iter(slots).take(len + 1).count(), len, "a chain's length");
        assert_eq!(self.iter(slots).last(), self.top.and(self.bottom));
    }
}

/// Removed entries that the listener has yet to hear of, oldest first. They are linked by `prev`, since
/// they are in a [`Chain`] as well. This is the newest, which links to the oldest.
#[derive(Default)]
pub(crate) struct Notices(Option<Handle>);

impl Notices {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub(crate) fn push(&mut self, slot: Slot<'_>, cause: RemovalCause, slots: Slots<'_>) {
        slot.header().fate.set_unreported(cause);
        let (own, mut oldest) = (Some(slot.handle()), Some(slot.handle()));
        if let Some(last) = self.0.replace(slot.handle()) {
            let link = &slots.get(last).header().prev;
            oldest = link.get();
            link.set(own);
        }
        slot.header().prev.set(oldest);
    }

    /// Takes an entry, which stays unreported until the caller says otherwise.
    #[inline]
    pub(crate) fn pop<'a>(&mut self, slots: Slots<'a>) -> Option<(Slot<'a>, RemovalCause)> {
        let newest = slots.get(self.0?);
        let mut slot = newest;
        match newest.header().prev.get().filter(|&oldest| oldest != newest.handle()) {
            Some(oldest) => {
                slot = slots.get(oldest);
                newest.header().prev.set(slot.header().prev.get());
            }
            None => self.0 = None,
        }
        Some((slot, slot.header().fate.unreported().expect("a notice has its cause")))
    }
}
