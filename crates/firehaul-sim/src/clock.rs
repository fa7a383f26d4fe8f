//! Virtual time, in seconds.

use std::collections::BTreeMap;
use std::time::Duration;

/// Events in the order of their time, and then of their scheduling.
pub(crate) struct Clock<E> {
    now: Duration,
    scheduled: u64,
    events: BTreeMap<(Duration, u64), E>,
}

impl<E> Clock<E> {
    pub(crate) fn new() -> Self {
        Self { now: Duration::ZERO, scheduled: 0, events: BTreeMap::new() }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.now
    }

    pub(crate) fn now(&self) -> f64 {
        self.now.as_secs_f64()
    }

    pub(crate) fn at(&mut self, time: Duration, event: E) {
        self.scheduled += 1;
        self.events.insert((time.max(self.now), self.scheduled), event);
    }

    pub(crate) fn after(&mut self, seconds: f64, event: E) {
        self.at(self.now + Duration::from_secs_f64(seconds), event);
    }

    /// Moves to the next event, unless it comes at `end` or later.
    pub(crate) fn advance(&mut self, end: f64) -> Option<E> {
        let ((time, _), event) = self.events.pop_first()?;
        self.now = time;
        (self.now() < end).then_some(event)
    }
}
