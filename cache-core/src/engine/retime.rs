//! Changes the lifetimes of a running cache, for the values to come and for those that it holds.
//!
//! An entry does not know whether its times are the cache's or its own. So one that is within the
//! jitter of the old setting follows it, a longer one stays, and a shorter one is cut to the new.

use super::{Engine, Needs, Writer};
use crate::config::{ConfigError, Timeout};
use crate::platform::Platform;
use crate::raw::table::Position;
use crate::sync::Ordering;
use crate::time::{Span, Tick};

#[derive(Clone, Copy)]
struct Retiming {
    old: Span,
    new: Span,
    jitter: f64,
}

impl Retiming {
    /// What becomes of the time `at` of an entry that was `written` then. Twice is as good as once.
    fn apply(self, written: Tick, at: Tick) -> Tick {
        let Self { old, new, jitter } = self;
        let span = if at == Tick::NEVER { Span::FOREVER } else { at.since(written).into() };
        if span == old {
            return written.after(new);
        } else if span > old {
            return at;
        }
        let part = span.0 as f64 / old.0 as f64;
        let span = if part < 1.0 - jitter { span } else { Span((new.0 as f64 * part) as u64) };
        written.after(span.min(new))
    }
}

impl<K, V, P: Platform> Engine<K, V, P> {
    pub(crate) fn retime(&self, which: Timeout, new: Span) -> Result<(), ConfigError> {
        let old = self.config.retime(which, new)?;
        // From now on, the usual draft is out of date.
        self.has_rules.store(true, Ordering::Relaxed);
        self.enable(Needs::CHECKS);
        let retiming = Retiming { old, new, jitter: self.config.jitter.unwrap_or(0.0) };
        let forget_absences = |writer: &mut Writer<'_, K, V, P>| {
            if self.config.is_off() {
                writer.state.claims.absences.void_all();
            }
        };
        self.for_each_position(
            || self.read_clock(),
            forget_absences,
            |writer, position| writer.retime(position, which, retiming),
        );
        self.pulse();
        Ok(())
    }
}

impl<K, V, P: Platform> Writer<'_, K, V, P> {
    fn retime(&mut self, position: Position, which: Timeout, retiming: Retiming) {
        let (config, state, now) = (&self.engine.config, &mut *self.state, self.now);
        let slot = state.slab.slots().get(position.handle);
        // First, since a reader may mark the deadline dead at any moment.
        let written = state.written(slot, config);
        let Some(written) = written.filter(|_| slot.is_live(now)) else { return };
        let moved = match which {
            Timeout::ExpireAfterWrite => slot.deadline().and_then(|deadline| {
                state
                    .retimed
                    .extend(slot.written().is_none().then_some((position.handle, written)));
                deadline.update(now, |at| retiming.apply(written, at))
            }),
            Timeout::ExpireAfterAccess => {
                slot.idle().and_then(|idle| idle.update(now, |at| at.min(now.after(retiming.new))))
            }
            Timeout::RefreshAfterWrite => {
                slot.refresh().inspect(|refresh| refresh.retime(|at| retiming.apply(written, at)));
                None
            }
        };
        if moved.is_some() {
            if let Some((stale_until, window)) = slot.stale_until().zip(config.stale_window) {
                stale_until.set(slot.earlier_deadline().after(window));
            }
            state.timers.lower(position.bucket(), slot.removal_time());
        }
    }
}
