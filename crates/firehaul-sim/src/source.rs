//! The input that all workers draw from.

use crate::Scenario;

/// How often a writer looks again at a source that has nothing yet.
pub(crate) const POLL_SECONDS: f64 = 0.01;

pub(crate) struct Source {
    rate: Option<f64>,
    total: u64,
    taken: u64,
}

impl Source {
    pub(crate) fn new(scenario: &Scenario) -> Self {
        Self { rate: scenario.source_rate, total: scenario.writes.unwrap_or(u64::MAX), taken: 0 }
    }

    /// Takes up to `wanted` writes.
    pub(crate) fn take(&mut self, now: f64, wanted: usize) -> usize {
        let produced = self.rate.map_or(self.total, |rate| self.total.min((rate * now) as u64));
        let taken = (produced - self.taken).min(wanted as u64);
        self.taken += taken;
        taken as usize
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.taken == self.total
    }
}
