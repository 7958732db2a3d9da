//! Lists threaded through entries' headers. An entry is on one of them at a time.

use crate::raw::directory::{Handle, Slots};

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
    pub(crate) fn weight(&self) -> u64 {
        self.weight
    }

    #[inline]
    pub(crate) fn push(&mut self, handle: Handle, slots: Slots<'_>) {
        let slot = slots.get(handle);
        slot.header().prev.set(self.tail);
        slot.header().next.set(None);
        match self.tail.replace(handle) {
            Some(tail) => slots.get(tail).header().next.set(Some(handle)),
            None => self.head = Some(handle),
        }
        self.weight += slot.weight();
    }

    #[inline]
    fn neighbours(&self, handle: Handle, slots: Slots<'_>) -> (Option<Handle>, Option<Handle>) {
        let header = slots.get(handle).header();
        (header.prev.get().filter(|_| self.head != Some(handle)), header.next.get())
    }

    #[inline]
    pub(crate) fn remove(&mut self, handle: Handle, slots: Slots<'_>) {
        let (prev, next) = self.neighbours(handle, slots);
        match prev {
            Some(prev) => slots.get(prev).header().next.set(next),
            None => self.head = next,
        }
        match next {
            Some(next) if prev.is_some() => slots.get(next).header().prev.set(prev),
            Some(_) => {}
            None => self.tail = prev,
        }
        self.weight -= slots.get(handle).weight();
    }

    /// Puts `new` where `old` is.
    #[inline]
    pub(crate) fn replace(&mut self, old: Handle, new: Handle, slots: Slots<'_>) {
        let (prev, next) = self.neighbours(old, slots);
        let slot = slots.get(new);
        slot.header().prev.set(prev);
        slot.header().next.set(next);
        match prev {
            Some(prev) => slots.get(prev).header().next.set(Some(new)),
            None => self.head = Some(new),
        }
        match next {
            Some(next) => slots.get(next).header().prev.set(Some(new)),
            None => self.tail = Some(new),
        }
        let old_weight = slots.get(old).weight();
        // A needless store would take this line from the other cores.
        if old_weight != slot.weight() {
            self.weight = self.weight - old_weight + slot.weight();
        }
    }

    pub(crate) fn iter(&self, slots: Slots<'_>) -> impl Iterator<Item = Handle> {
        walk(self.head, slots)
    }

    pub(crate) fn validate(&self, slots: Slots<'_>) {
        let (mut last, mut weight) = (None, 0);
        for handle in self.iter(slots) {
            assert_eq!(self.neighbours(handle, slots).0, last, "a queue's links agree");
            weight += slots.get(handle).weight();
            last = Some(handle);
        }
        assert_eq!((self.tail, self.weight), (last, weight), "a queue's tail and weight");
    }
}

/// A singly linked stack of entries that have left the table.
#[derive(Default)]
pub(crate) struct Chain {
    /// The top and the bottom.
    ends: Option<(Handle, Handle)>,
    len: u32,
}

impl Chain {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.ends.is_none()
    }

    #[inline]
    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    #[inline]
    pub(crate) fn top(&self) -> Option<Handle> {
        self.ends.map(|(top, _)| top)
    }

    #[inline]
    pub(crate) fn push(&mut self, handle: Handle, slots: Slots<'_>) {
        self.append(Self { ends: Some((handle, handle)), len: 1 }, slots);
    }

    #[inline]
    pub(crate) fn pop(&mut self, slots: Slots<'_>) -> Option<Handle> {
        let (top, bottom) = self.ends?;
        self.ends = slots.get(top).header().next.get().map(|next| (next, bottom));
        self.len -= 1;
        Some(top)
    }

    /// Puts `other` on top, in constant time.
    #[inline]
    pub(crate) fn append(&mut self, other: Self, slots: Slots<'_>) {
        let Some((top, bottom)) = other.ends else { return };
        slots.get(bottom).header().next.set(self.top());
        self.ends = Some((top, self.ends.map_or(bottom, |(_, bottom)| bottom)));
        self.len += other.len;
    }

    pub(crate) fn iter(&self, slots: Slots<'_>) -> impl Iterator<Item = Handle> {
        walk(self.top(), slots)
    }

    pub(crate) fn validate(&self, slots: Slots<'_>) {
        let len = self.len as usize;
        assert_eq!(self.iter(slots).take(len + 1).count(), len, "a chain's length");
        assert_eq!(self.iter(slots).last(), self.ends.map(|(_, bottom)| bottom));
    }
}
