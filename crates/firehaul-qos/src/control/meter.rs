//! Measures rates.

use std::time::{Duration, Instant};

use super::counts::Counts;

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

/// Measures what a service accepts while it is refusing. It has nothing saved up then, so its
/// capacity is at least that.
#[derive(Debug, Default)]
pub(super) struct Saturation {
    /// The first and the latest refusal of the present stretch.
    stretch: Option<(Instant, Instant)>,
    accepted: Meter,
}

impl Saturation {
    pub(super) fn add(&mut self, now: Instant, reply: Counts) {
        match self.stretch.filter(|&(_, latest)| now < latest + MEMORY) {
            Some((first, latest)) => {
                self.accepted.add(now, self.accepted.updated.unwrap_or(first), reply.accepted);
                self.stretch = Some((first, if reply.refused > 0.0 { now } else { latest }));
            }
            None => {
                let stretch = (reply.refused > 0.0).then_some((now, now));
                *self = Self { stretch, accepted: Meter::default() };
            }
        }
    }

    /// Writes a second, once the stretch is long enough to tell.
    pub(super) fn rate(&self, now: Instant) -> Option<f64> {
        self.stretch.filter(|&(first, _)| now >= first + MEMORY / 10).map(|_| self.accepted.rate())
    }
}
