//! What a front needs to keep a loaded value somewhere else as well, on the cache's own terms.

use core::time::Duration;

use super::Ticket;
use crate::platform::Platform;
use crate::time::Lifetime;
use crate::time::Span;

/// `None` if it never ends.
fn finite(span: Span) -> Option<Duration> {
    (span.0 != u64::MAX).then(|| Duration::from_nanos(span.0))
}

impl<K, V, P: Platform> Ticket<'_, K, V, P> {
    /// Draws the time to expiry and the time to refresh for `value`, with any jitter, as storing it
    /// would. `None` means never, or that the cache is gone.
    pub fn draw_times(&self, value: &V) -> (Option<Duration>, Option<Duration>) {
        let Some(engine) = self.engine() else { return (None, None) };
        let rule = engine.config.rule.as_ref();
        let computed = rule.map_or(Lifetime::new(), |rule| rule(self.key(), value));
        let (lifetime, jitter) = (computed.or(engine.config.lifetime), engine.jitter());
        let draw = |span: Option<Span>| finite(jitter(span?));
        (draw(lifetime.expire), draw(lifetime.refresh))
    }

    /// Draws the time for which an absence would be remembered, if it would be.
    pub fn draw_absence(&self) -> Option<Duration> {
        let engine = self.engine()?;
        Some(Duration::from_nanos(engine.jitter()(engine.config.negative_ttl?).0))
    }

    /// Shows `each` the tags that the cache's [rule](crate::Config::tags) gives `value`.
    pub fn list_tags(&self, value: &V, mut each: impl FnMut(&str)) {
        if let Some(rule) =
            self.engine().as_ref().and_then(|engine| engine.config.tag_rule.as_ref())
        {
            rule(self.key(), value, &mut each);
        }
    }
}
