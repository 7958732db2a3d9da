//! Invalidations that wait their turn: to be applied here, or to be sent once Redis is back.

use std::mem::take;

use super::format::Notice;
use crate::runtime::Watched;

/// Beyond this many, it is cheaper to invalidate everything.
const MOST_WAITING: usize = 10_000;

/// A bounded list that loses nothing: it covers at least what was added to it.
#[derive(Default)]
pub(super) struct Backlog(Vec<Notice>);

impl Backlog {
    pub(super) fn add(&mut self, notices: impl IntoIterator<Item = Notice>) {
        for notice in notices {
            if notice == Notice::All || self.0.len() == MOST_WAITING {
                self.0 = vec![Notice::All];
            } else if self.0.first() != Some(&Notice::All) {
                self.0.push(notice);
            }
        }
    }

    pub(super) fn take(&mut self) -> Vec<Notice> {
        take(&mut self.0)
    }
}

/// Takes notices to the thread that applies them. That runs listeners, which may wait for Redis, so
/// it cannot be the connections' own.
pub(super) struct Inbox {
    state: Watched<InboxState>,
    /// Sees each key as it is posted, since the backlog may then merge it into "all".
    on_key: OnKey,
}

type OnKey = Box<dyn Fn(&[u8]) + Send + Sync>;

#[derive(Default)]
struct InboxState {
    waiting: Backlog,
    closed: bool,
}

impl Inbox {
    pub(super) fn new(on_key: OnKey) -> Self {
        Self { state: Watched::default(), on_key }
    }

    pub(super) fn post(&self, notices: impl IntoIterator<Item = Notice>) {
        for notice in notices {
            if let Notice::Key(name) = &notice {
                (self.on_key)(name);
            }
            self.state.change(|state| state.waiting.add([notice]));
        }
    }

    pub(super) fn close(&self) {
        self.state.change(|state| state.closed = true);
    }

    /// Waits for notices. `None` once the inbox is closed.
    pub(super) async fn next(&self) -> Option<Vec<Notice>> {
        let collect = |state: &mut InboxState| match state.waiting.take() {
            _ if state.closed => Some(None),
            notices => (!notices.is_empty()).then_some(Some(notices)),
        };
        self.state.until(collect).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_that_overflows_covers_everything() {
        let mut backlog = Backlog::default();
        let tags = |count| (0..count).map(|tag: usize| Notice::Tag(tag.to_string()));
        backlog.add(tags(MOST_WAITING));
        assert_eq!(backlog.take().len(), MOST_WAITING);
        backlog.add(tags(MOST_WAITING + 5));
        assert_eq!(backlog.take(), [Notice::All]);
    }
}
