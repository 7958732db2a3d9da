//! Tags, by which one call invalidates a group of entries.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::hash::Hasher;
use core::ops::Bound;

use crate::raw::directory::Handle;

/// Invalidations that a load may overlap before it is distrusted whatever its tags.
const LOG_LEN: usize = 4096;

/// A tag's hash. Two tags that collide only invalidate each other's entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tag(pub(crate) u64);

impl Tag {
    /// SipHash-2-4 with a key of zero. Snapshots store it, so it is the same in every cache and build.
    #[expect(deprecated, reason = "its successor does not promise an algorithm, and needs std")]
    pub(crate) fn of(name: &str) -> Self {
        let mut hasher = core::hash::SipHasher::new();
        hasher.write(name.as_bytes());
        Self(hasher.finish())
    }
}

/// An entry's tags. Most have none, and then this is one empty word.
#[derive(Default)]
pub(crate) struct Tags(Option<Box<TagLists>>);

#[derive(Default)]
struct TagLists {
    /// From the cache's rule, which is asked again for each new value.
    derived: Vec<Tag>,
    /// From an insert. A reload has no other way to know them, so it inherits them.
    given: Vec<Tag>,
    /// That of the entry that this one is built on.
    lineage: Option<Lineage>,
}

impl Tags {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn derive(&mut self, tag: Tag) {
        self.0.get_or_insert_default().derived.push(tag);
    }

    #[inline]
    pub(crate) fn give(&mut self, tags: &[Tag]) {
        if !tags.is_empty() {
            self.0.get_or_insert_default().given.extend(tags);
        }
    }

    /// Takes over a lineage, once all the tags are there.
    #[inline]
    pub(crate) fn descend_from(&mut self, lineage: Option<Lineage>) {
        if let Some(lists) = &mut self.0 {
            lists.lineage = lineage;
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Tag> {
        self.0.iter().flat_map(|lists| lists.derived.iter().chain(&lists.given)).copied()
    }
}

/// When a tagged entry was first stored. A value that is built on another takes over its lineage,
/// so it cannot slip behind a sweep that is in progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lineage(u64);

/// Which of a shard's resident entries have which tags. Untagged entries are not in it.
#[derive(Default)]
pub(crate) struct TagIndex {
    /// `None` while no entry has a tag.
    maps: Option<Box<TagMaps>>,
    newest: Lineage,
}

#[derive(Default)]
struct TagMaps {
    by_entry: BTreeMap<Handle, (Lineage, Tags)>,
    by_tag: BTreeMap<(Tag, Lineage), Handle>,
}

impl TagMaps {
    fn insert(&mut self, handle: Handle, lineage: Lineage, tags: Tags) {
        self.by_tag.extend(tags.iter().map(|tag| ((tag, lineage), handle)));
        self.by_entry.insert(handle, (lineage, tags));
    }
}

impl TagIndex {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.maps.is_none()
    }

    pub(crate) fn newest(&self) -> Lineage {
        self.newest
    }

    #[inline(never)]
    pub(crate) fn insert(&mut self, handle: Handle, tags: Tags) {
        self.newest.0 += 1;
        let lineage = tags.0.as_ref().and_then(|lists| lists.lineage).unwrap_or(self.newest);
        self.maps.get_or_insert_default().insert(handle, lineage, tags);
    }

    #[inline(never)]
    pub(crate) fn remove(&mut self, handle: Handle) {
        if let Some(maps) = &mut self.maps
            && let Some((lineage, tags)) = maps.by_entry.remove(&handle)
        {
            tags.iter().for_each(|tag| _ = maps.by_tag.remove(&(tag, lineage)));
            self.maps.take_if(|maps| maps.by_entry.is_empty());
        }
    }

    /// Follows an entry to another slot.
    pub(crate) fn rename(&mut self, old: Handle, new: Handle) {
        if let Some(maps) = &mut self.maps
            && let Some((lineage, tags)) = maps.by_entry.remove(&old)
        {
            maps.insert(new, lineage, tags);
        }
    }

    fn get(&self, handle: Handle) -> Option<&(Lineage, Tags)> {
        self.maps.as_ref()?.by_entry.get(&handle)
    }

    pub(crate) fn derived(&self, handle: Handle) -> &[Tag] {
        let lists = self.get(handle).and_then(|(_, tags)| tags.0.as_ref());
        lists.map_or(&[], |lists| &lists.derived)
    }

    pub(crate) fn given(&self, handle: Handle) -> &[Tag] {
        let lists = self.get(handle).and_then(|(_, tags)| tags.0.as_ref());
        lists.map_or(&[], |lists| &lists.given)
    }

    pub(crate) fn lineage(&self, handle: Handle) -> Option<Lineage> {
        self.get(handle).map(|&(lineage, _)| lineage)
    }

    /// Any entry with `tag` whose lineage is no later than `until`.
    pub(crate) fn any(&self, tag: Tag, until: Lineage) -> Option<Handle> {
        let mut tagged = self.maps.as_ref()?.by_tag.range((tag, Lineage::default())..=(tag, until));
        tagged.next().map(|(_, &handle)| handle)
    }

    /// The entries with `tag` whose lineage is later than `after` and no later than `until`, in that order.
    pub(crate) fn between(
        &self,
        tag: Tag,
        after: Lineage,
        until: Lineage,
    ) -> impl Iterator<Item = (Lineage, Handle)> {
        let range = (Bound::Excluded((tag, after)), Bound::Included((tag, until)));
        let tagged = self.maps.iter().flat_map(move |maps| maps.by_tag.range(range));
        tagged.map(|(&(_, lineage), &handle)| (lineage, handle))
    }

    /// Checks that the two directions agree, and returns the tagged entries.
    pub(crate) fn validate(&self) -> impl Iterator<Item = Handle> {
        self.maps.iter().flat_map(|maps| {
            let pairs = maps.by_entry.iter().flat_map(|(&handle, (lineage, tags))| {
                tags.iter().map(move |tag| ((tag, *lineage), handle))
            });
            let pairs: BTreeSet<_> = pairs.collect();
            assert!(pairs.into_iter().eq(maps.by_tag.clone()), "the tag index agrees with itself");
            maps.by_entry.keys().copied()
        })
    }
}

/// A count of a shard's tag invalidations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp(u64);

impl Stamp {
    pub(crate) const MAX: Self = Self(u64::MAX);
}

/// The tags invalidated while a shard has had loads in flight. A load's tags are known only when it
/// ends, so it is judged then, against all that came after its stamp.
#[derive(Default)]
pub(crate) struct TagLog {
    recent: VecDeque<Tag>,
    now: Stamp,
}

impl TagLog {
    #[inline]
    pub(crate) fn now(&self) -> Stamp {
        self.now
    }

    pub(crate) fn push(&mut self, tag: Tag) {
        if self.recent.len() == LOG_LEN {
            self.recent.pop_front();
        }
        self.recent.push_back(tag);
        self.now.0 += 1;
    }

    /// For when no stamp is held any more.
    #[inline]
    pub(crate) fn clear(&mut self) {
        if !self.recent.is_empty() {
            self.recent = VecDeque::new();
        }
    }

    /// The last stamp before any of `tags` was invalidated after `since`, if one may have been.
    #[inline]
    pub(crate) fn overtaken(&self, since: Stamp, tags: &Tags) -> Option<Stamp> {
        if tags.is_empty() {
            return None;
        }
        let missed = usize::try_from(self.now.0 - since.0).ok();
        let Some(first) = missed.and_then(|missed| self.recent.len().checked_sub(missed)) else {
            return Some(since);
        };
        let hit =
            self.recent.range(first..).position(|&gone| tags.iter().any(|tag| tag == gone))?;
        Some(Stamp(since.0 + hit as u64))
    }
}
