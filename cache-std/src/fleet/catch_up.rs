//! Makes sure that a loader whose result will be shared finds no copy here that was invalidated before
//! its lease, in its own cache or in another of this process on the same Redis.
//!
//! Redis answers a subscription's ping after all that it has published before. So the load sends one
//! once it has its lease, and then waits for what is in the inbox.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::backlog::Serial;
use super::inbox::Inbox;
use super::link::{Health, Link};
use crate::load::tier::Boxed;
use crate::sync::{fork, global};

/// How long a load leaves notices to their own thread, before it applies them itself.
const PATIENCE: Duration = Duration::from_millis(50);

struct Listed {
    /// Those that a child of a `fork` inherits have no threads.
    generation: u32,
    addresses: String,
    link: Weak<Link>,
}

global! { static LINKS: Vec<Listed> = Vec::new(); }

impl Link {
    /// Has the loads of other caches catch up with this one too.
    pub(super) fn enlist(self: &Arc<Self>) {
        let (generation, addresses) = (fork::generation(), self.connector.settings.addresses());
        LINKS.with(|links| {
            links.retain(|it| it.generation == generation && it.link.strong_count() > 0);
            links.push(Listed { generation, addresses, link: Arc::downgrade(self) });
        });
    }

    /// The links of other namespaces on the same Redis.
    fn siblings(self: &Arc<Self>) -> Vec<Arc<Self>> {
        let mut links = LINKS.with(|links| {
            let own = links.iter().find(|it| it.link.as_ptr() == Arc::as_ptr(self));
            let alike =
                links.iter().filter(|it| own.is_some_and(|own| it.addresses == own.addresses));
            Vec::from_iter(alike.filter_map(|it| it.link.upgrade()))
        });
        links.retain(|it| {
            it.connector.settings.namespace != self.connector.settings.namespace
                && it.may_have_copies()
        });
        links
    }

    /// Says whether all that was published before this call has been applied.
    pub(super) async fn catch_up(self: &Arc<Self>) -> bool {
        let own = self.hear_all();
        let siblings = Vec::from_iter(self.siblings().into_iter().map(|it| (it.hear_all(), it)));
        let mut is_caught_up = own.await.flatten().is_some_and(|last| self.apply_up_to(last));
        for (heard, link) in siblings {
            is_caught_up &= heard.await.flatten().is_some_and(|last| link.apply_up_to(last));
        }
        is_caught_up
    }

    fn may_have_copies(&self) -> bool {
        let has_begun = self.state.with(|state| !matches!(state.health, Health::Starting));
        has_begun && self.inbox.as_ref().is_some_and(Inbox::is_open)
    }

    fn apply_up_to(&self, last: Serial) -> bool {
        self.inbox.as_ref().is_some_and(|inbox| inbox.apply_up_to(last))
    }

    /// The last notice that was published before now, once that is applied or has had its time.
    fn hear_all(self: &Arc<Self>) -> Boxed<'static, Option<Option<Serial>>> {
        let patience = if Inbox::is_applying() { Duration::ZERO } else { PATIENCE };
        self.start(|link| async move {
            let ((pong, answered), inbox) = (oneshot::channel(), link.inbox.as_ref()?);
            link.state.with(|state| state.pings.as_ref()?.send(pong).ok())?;
            let limit = link.protocol.timeout.max(link.connector.settings.heartbeat);
            timeout(limit, answered).await.ok()?.ok()?;
            let last = inbox.last();
            _ = timeout(patience, inbox.applied(last)).await;
            Some(last)
        })
    }
}
