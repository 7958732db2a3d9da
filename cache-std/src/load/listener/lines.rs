//! The notices that wait for an async listener, in a line for each key.
//!
//! A place is reserved under the shard's lock as an entry is removed, and filled later by the thread
//! that removed it. A line is delivered from its head, one notice at a time, and stops at a place that
//! is not filled yet. So a key's notices are heard in the order of its removals.

use std::collections::{HashMap, VecDeque};

use cache_core::RemovalCause;
use cache_core::internal::{NoticeId, OwedNotice};

use crate::runtime::platform::StdPlatform;

/// Room for this many lines is kept.
const KEPT_CAPACITY: usize = 1024;

/// Keeps a key's loads waiting. It takes the shard's lock as it is dropped, so that must not be under
/// the lock of the lines.
pub(super) type Hold<K, V> = OwedNotice<K, V, StdPlatform>;

pub(super) struct Notice<K, V> {
    /// `None` if copying it panicked.
    pub(super) entry: Option<(K, V)>,
    pub(super) cause: RemovalCause,
    pub(super) hold: Option<Hold<K, V>>,
}

enum Place<K, V> {
    Reserved(NoticeId),
    Filled(Notice<K, V>),
}

impl<K, V> Place<K, V> {
    fn into_notice(self) -> Option<Notice<K, V>> {
        if let Self::Filled(notice) = self { Some(notice) } else { None }
    }
}

struct Line<K, V> {
    places: VecDeque<Place<K, V>>,
    /// How many places are filled before the first that is not.
    deliverable: usize,
    /// A task is delivering a notice that it took from here.
    is_busy: bool,
}

pub(super) struct Lines<K, V> {
    lines: HashMap<u64, Line<K, V>>,
    /// Those that have a notice to deliver, and are not busy.
    ready: VecDeque<u64>,
    busy: usize,
    /// Notices that have been filled in, and have not ended.
    len: usize,
}

impl<K, V> Lines<K, V> {
    pub(super) fn new() -> Self {
        Self { lines: HashMap::new(), ready: VecDeque::new(), busy: 0, len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// How many tasks there is work for.
    pub(super) fn active(&self) -> usize {
        self.ready.len() + self.busy
    }

    pub(super) fn reserve(&mut self, id: NoticeId) {
        let new = || Line { places: VecDeque::with_capacity(1), deliverable: 0, is_busy: false };
        self.lines.entry(id.line()).or_insert_with(new).places.push_back(Place::Reserved(id));
    }

    /// Fills the place of `id`. Behind an empty place it needs no hold, and returns that: loads wait for
    /// the thread that is to fill the place, whose own hold then goes to the last notice that it frees.
    pub(super) fn fill(&mut self, id: NoticeId, mut notice: Notice<K, V>) -> Option<Hold<K, V>> {
        let line = self.lines.get_mut(&id.line()).expect("a line stays while it has places");
        let is_own = |place: &_| matches!(place, Place::Reserved(reserved) if *reserved == id);
        let index = line.places.iter().rposition(is_own).expect("a notice has its place");
        let hold = notice.hold.take();
        line.places[index] = Place::Filled(notice);
        self.len += 1;
        if index > line.deliverable {
            return hold;
        }
        if index == 0 && !line.is_busy {
            self.ready.push_back(id.line());
        }
        let freed = line.places.range_mut(index..).map_while(|place| match place {
            Place::Filled(notice) => Some(notice),
            Place::Reserved(_) => None,
        });
        if let Some((before, last)) = freed.enumerate().last() {
            (line.deliverable, last.hold) = (index + before + 1, hold);
        }
        None
    }

    /// The next notice to deliver, and its line, which is busy until that [ends](Self::end).
    pub(super) fn take(&mut self) -> Option<(u64, Notice<K, V>)> {
        let name = self.ready.pop_front()?;
        let line = self.lines.get_mut(&name)?;
        (line.is_busy, line.deliverable, self.busy) = (true, line.deliverable - 1, self.busy + 1);
        Some((name, line.places.pop_front()?.into_notice()?))
    }

    pub(super) fn end(&mut self, name: u64) {
        (self.len, self.busy) = (self.len - 1, self.busy - 1);
        let line = self.lines.get_mut(&name).expect("a line stays while it is busy");
        line.is_busy = false;
        if line.deliverable > 0 {
            self.ready.push_back(name);
        } else if line.places.is_empty() {
            self.lines.remove(&name);
        }
        if self.lines.is_empty() {
            self.lines.shrink_to(KEPT_CAPACITY);
            self.ready.shrink_to(KEPT_CAPACITY);
        }
    }

    /// Takes every notice that could be delivered now or in turn. No line is busy.
    pub(super) fn take_all(&mut self) -> Vec<Notice<K, V>> {
        let mut all = Vec::new();
        while let Some((line, notice)) = self.take() {
            all.push(notice);
            self.end(line);
        }
        all
    }
}
