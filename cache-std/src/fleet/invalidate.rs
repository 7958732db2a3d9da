//! Invalidates in Redis first, and then in this instance.

use std::hash::Hash;

use super::format::Notice;
use super::{Member, Portable};
use crate::error::FleetError;

impl<K: Portable + Hash + Eq, V: Portable> Member<K, V> {
    /// Sends `notice` to the fleet, and then runs `here` whether that worked or not.
    async fn everywhere<R>(
        &self,
        notice: Result<Notice, FleetError>,
        here: impl FnOnce() -> R,
    ) -> Result<R, FleetError> {
        let sent = match notice {
            Ok(notice) => self.link().invalidate(vec![notice]).await,
            Err(error) => Err(error),
        };
        let result = here();
        sent.map(|()| result)
    }

    pub(crate) async fn key<R>(&self, key: K, here: impl FnOnce(&K) -> R) -> Result<R, FleetError> {
        // The others do so as they hear of it.
        self.local.may_exist(&key);
        self.everywhere(self.name_of(&key).map(Notice::Key), || here(&key)).await
    }

    pub(crate) async fn tag<R>(
        &self,
        tag: &str,
        here: impl FnOnce() -> R,
    ) -> Result<R, FleetError> {
        self.everywhere(Ok(Notice::Tag(tag.to_owned())), here).await
    }

    pub(crate) async fn all(&self, here: impl FnOnce()) -> Result<(), FleetError> {
        self.everywhere(Ok(Notice::All), here).await
    }

    pub(crate) async fn check(&self) -> Result<(), FleetError> {
        self.link().check().await
    }
}
