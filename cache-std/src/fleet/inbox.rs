//! Other instances' invalidations, on their way to this one's entries.
//!
//! A thread of their own applies them, since that runs listeners, which may wait for Redis. A load that
//! cannot wait for a slow listener lends a hand. Both always work on the first that is not done, which
//! does no harm twice.

use std::cell::Cell;

use super::backlog::{Backlog, Serial};
use super::format::Notice;
use crate::runtime::{Watched, block_on};
use crate::sync::fork;

/// A listener that loads comes back here, and must not do so once for each notice that waits.
const MOST_NESTED: u8 = 4;

thread_local! {
    /// How many notices this thread is in the middle of.
    static NESTED: Cell<u8> = const { Cell::new(0) };
}

#[derive(Clone)]
pub(super) enum News {
    Notice(Notice),
    /// Any notice may have been missed.
    Gap,
}

impl From<Notice> for News {
    fn from(notice: Notice) -> Self {
        Self::Notice(notice)
    }
}

/// A cache, as notices reach it. Neither method panics.
pub(super) trait Hearer: Send + Sync {
    /// Sees each notice as it is posted, since the backlog may then merge it into "all".
    fn glimpse(&self, notice: &Notice);

    fn apply(&self, news: &News);
}

pub(super) struct Inbox {
    state: Watched<State>,
    hearer: Box<dyn Hearer>,
}

#[derive(Default)]
struct State {
    waiting: Backlog<News>,
    is_closed: bool,
}

impl Inbox {
    pub(super) fn new(hearer: Box<dyn Hearer>) -> Self {
        Self { state: Watched::default(), hearer }
    }

    pub(super) fn post(&self, news: News) {
        if let News::Notice(notice) = &news {
            self.hearer.glimpse(notice);
        }
        self.state.change(|state| state.waiting.add(news));
    }

    pub(super) fn last(&self) -> Serial {
        self.state.with(|state| state.waiting.last())
    }

    pub(super) async fn applied(&self, serial: Serial) {
        self.state.until(|it| (it.is_closed || it.waiting.is_done(serial)).then_some(())).await;
    }

    pub(super) fn is_open(&self) -> bool {
        self.state.with(|state| !state.is_closed)
    }

    pub(super) fn close(&self) {
        self.state.change(|state| state.is_closed = true);
    }

    /// Applies what is posted, until the inbox is closed.
    pub(super) fn run(&self) {
        let next = |state: &mut State| match state.is_closed {
            true => Some(None),
            false => (state.waiting.len() > 0).then(|| Some(state.waiting.last())),
        };
        while let Some(last) = block_on(self.state.until(next)) {
            self.apply_up_to(last);
        }
    }

    /// Whether this thread is applying a notice, which nobody else will finish for it.
    pub(super) fn is_applying() -> bool {
        NESTED.get() > 0
    }

    /// Applies what is not done up to `serial`, and says whether it could.
    pub(super) fn apply_up_to(&self, serial: Serial) -> bool {
        let next = |state: &mut State| {
            (!state.is_closed && !state.waiting.is_done(serial)).then(|| state.waiting.front(1))?
        };
        while let Some((news, own)) = self.state.with(next) {
            if NESTED.get() == MOST_NESTED {
                return false;
            }
            // It locks shards, though the cache may be idle to its user.
            let _delay = fork::delay();
            NESTED.set(NESTED.get() + 1);
            news.iter().for_each(|news| self.hearer.apply(news));
            NESTED.set(NESTED.get() - 1);
            self.state.change(|state| state.waiting.finish(own));
        }
        true
    }
}
