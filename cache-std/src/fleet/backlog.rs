//! Invalidations that wait their turn: to be applied here, or to be sent to Redis.

use std::collections::VecDeque;

use super::format::Notice;

/// Beyond this many, it is cheaper to invalidate everything.
pub(super) const MOST_WAITING: usize = 10_000;

/// Counts the items that a backlog has been given.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) struct Serial(u64);

/// A bounded queue that loses nothing: it covers at least what was added to it. An item stays until it
/// is done, so work on it may be given up, or repeated by another.
pub(super) struct Backlog<T> {
    waiting: VecDeque<(Serial, T)>,
    last: Serial,
    done: Serial,
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self { waiting: VecDeque::new(), last: Serial::default(), done: Serial::default() }
    }
}

impl<T: From<Notice> + Clone> Backlog<T> {
    pub(super) fn add(&mut self, mut item: T) {
        if self.waiting.len() == MOST_WAITING {
            (self.waiting, item) = (VecDeque::new(), Notice::All.into());
        }
        self.last.0 += 1;
        self.waiting.push_back((self.last, item));
    }

    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn last(&self) -> Serial {
        self.last
    }

    /// Copies of the first items, at most `count`, and the serial of the last of them.
    pub(super) fn front(&self, count: usize) -> Option<(Vec<T>, Serial)> {
        let front = self.waiting.iter().take(count);
        let (last, _) = front.clone().next_back()?;
        Some((front.map(|(_, item)| item.clone()).collect(), *last))
    }

    /// Records that all items up to `serial` are done.
    pub(super) fn finish(&mut self, serial: Serial) {
        while self.waiting.pop_front_if(|(own, _)| *own <= serial).is_some() {}
        self.done.0 = self.done.0.max(serial.0);
    }

    pub(super) fn is_done(&self, serial: Serial) -> bool {
        serial <= self.done
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_that_overflows_covers_everything_and_is_done_only_with_that() {
        let mut backlog = Backlog::default();
        (0..MOST_WAITING).for_each(|tag| backlog.add(Notice::Tag(tag.to_string())));
        let ((_, first), full) = (backlog.front(1).unwrap(), backlog.last());
        backlog.add(Notice::Tag(String::new()));
        backlog.finish(first);

        let (rest, last) = backlog.front(2).unwrap();
        assert_eq!((rest, backlog.is_done(full)), (vec![Notice::All], false));
        backlog.finish(last);
        assert_eq!((backlog.len(), backlog.is_done(full)), (0, true));
    }
}
