//! Measures a rate.

use std::time::{Duration, Instant};

/// How fast the past fades.
const MEMORY: Duration = Duration::from_millis(500);

/// Counts events with weights that fade exponentially.
#[derive(Debug, Default)]
pub(super) struct Meter {
    count: f64,
    /// The time watched, faded alike, so that a young meter does not read low.
    seconds: f64,
    updated: Option<Instant>,
}

impl Meter {
    /// Counts `n` events that took from `since` until `now`.
    pub(super) fn add(&mut self, now: Instant, since: Instant, n: f64) {
        let memory = MEMORY.max(now.saturating_duration_since(since)).as_secs_f64();
        let elapsed = now.saturating_duration_since(self.updated.unwrap_or(since));
        let kept = (-elapsed.as_secs_f64() / memory).exp();
        self.count = self.count * kept + n;
        self.seconds = self.seconds * kept + memory * (1.0 - kept);
        self.updated = Some(now);
    }

    /// Events a second, as of the last one.
    pub(super) fn rate(&self) -> f64 {
        self.count / self.seconds.max(1e-3)
    }
}
