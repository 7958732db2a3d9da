//! The rules for what a caller may be given.

use std::time::Duration;

use cache_std::{Freshness, LoadError};

use super::history::{Barrier, Fault, Finding, Found, History, Moment, Value};
use super::input::Span;

/// One key's answer, with its freshness if the call tells it.
pub type Given = Option<(Value, Option<Freshness>)>;

fn window(span: Option<Span>) -> Duration {
    span.map_or(Duration::ZERO, Span::get)
}

impl History {
    /// A barrier that came after `finding` began and before `step`, and applies to it.
    fn beaten(&self, finding: &Finding, step: u64) -> Option<(u64, Barrier)> {
        let group = match finding.what {
            Found::Value(value) => Some(value.group),
            _ => None,
        };
        let applies = |&(at, barrier): &(u64, Barrier)| match barrier {
            Barrier::Key(key) => key == finding.key,
            Barrier::ValuesOf(key) => key == finding.key && group.is_some(),
            Barrier::All => true,
            Barrier::Tag(tag) => {
                finding.given_tag == Some(tag) || self.settings.tag_rule && group == Some(tag)
            }
            Barrier::Group(doomed) => group == Some(doomed) || at < finding.landed.step,
        };
        let since = self.barriers.iter().rev().take_while(|(at, _)| finding.began < *at);
        since.copied().filter(|&(at, _)| at < step).find(applies)
    }

    /// Checks a value for a caller that began at `start`, and may have it `grace` after its expiry.
    fn check_value(&self, key: u8, value: Value, start: Moment, grace: Duration) {
        let finding = &self.findings[value.id];
        assert_eq!(finding.key, key, "a value of another key");
        let is_own = finding.private_to.is_none_or(|caller| caller == start.step);
        assert!(is_own, "a private value reached another caller: {finding:?}");
        if let Some(barrier) = self.beaten(finding, start.step) {
            panic!("an invalidated value was served: {finding:?} after {barrier:?}, at {start:?}");
        }
        if finding.landed.step < start.step {
            assert!(!finding.bypassed, "a bypassing load was stored: {finding:?}");
            let end = finding.latest_expiry.saturating_add(grace);
            assert!(start.time < end, "a value was served too late: {finding:?} at {start:?}");
        }
    }

    /// Checks a value that is in the cache now.
    pub fn check_live(&self, key: u8, value: Value) {
        let after = Moment { step: self.now.step + 1, ..self.now };
        self.check_value(key, value, after, Duration::ZERO);
    }

    /// Checks the value that a `compute` was shown, before its own write is noted.
    pub fn check_seen(&self, key: u8, seen: Option<Value>) {
        assert_eq!(seen, self.keys[usize::from(key)].resident, "compute sees the live value");
    }

    /// Whether the origin said `what` of `key` during a caller's wait, or at most `memory` before.
    fn was_found(&self, key: u8, what: Found, start: Moment, memory: Duration) -> bool {
        self.findings.iter().rev().any(|finding| {
            (finding.key, finding.what) == (key, what)
                && (start.step < finding.landed.step || start.time < finding.landed.time + memory)
                && self.beaten(finding, start.step).is_none()
        })
    }

    pub fn check_given(&self, key: u8, given: Given, start: Moment, denied: bool) {
        let set = &self.settings;
        let (revalidating, failing) = (window(set.while_revalidate), window(set.if_error));
        match given {
            None => assert!(
                denied || self.was_found(key, Found::Absent, start, window(set.negative_ttl)),
                "key {key} was called absent without grounds, at {start:?}"
            ),
            Some((value, None)) => self.check_value(key, value, start, revalidating.max(failing)),
            Some((value, Some(Freshness::Fresh))) => {
                self.check_value(key, value, start, Duration::ZERO);
            }
            Some((value, Some(_stale))) => {
                // Without a wait, the only error is a remembered one.
                let grace = match (start.step == self.now.step, set.backoff) {
                    (true, None) => revalidating,
                    (true, Some(_)) => revalidating.max(failing),
                    (false, _) => failing,
                };
                // A fallback is judged when it is served, however long its caller waited.
                self.check_value(key, value, self.now, grace);
                let finding = &self.findings[value.id];
                assert!(finding.earliest_expiry <= self.now.time, "stale too soon: {finding:?}");
            }
        }
    }

    pub fn check_error(&self, keys: &[u8], error: &LoadError<Fault>, start: Moment) {
        let set = &self.settings;
        let grounded = match error {
            LoadError::Failed(fault) => {
                let longest = set.backoff.map(|(first, times)| first.get() * times.get().into());
                let (what, memory) = (Found::Failed(**fault), longest.unwrap_or_default());
                keys.iter().any(|&key| self.was_found(key, what, start, memory))
            }
            LoadError::TimedOut => {
                set.load_timeout.is_some() || self.has_outlasted(start, set.wait_timeout)
            }
            LoadError::Overloaded => matches!(set.limit, Some((_, Some(_)))),
            _ => false,
        };
        assert!(grounded, "{error:?} for {keys:?} has no grounds, at {start:?}");
    }

    pub fn has_outlasted(&self, start: Moment, limit: Option<Span>) -> bool {
        limit.is_some_and(|limit| start.time + limit.get() <= self.now.time)
    }
}
