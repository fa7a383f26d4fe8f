//! Follows Bigtable's advice on the rate.

use std::time::Instant;

use crate::RateHint;
use crate::pacer::FOREVER;

/// A ceiling that exists only once the service has asked for less.
#[derive(Debug, Default)]
pub(super) struct FlowControl {
    ceiling: Option<f64>,
    settled_until: Option<Instant>,
}

impl FlowControl {
    pub(super) fn ceiling(&self) -> Option<f64> {
        self.ceiling
    }

    /// `offered` is the rate that the hint's factor refers to.
    pub(super) fn on_answer(&mut self, now: Instant, hint: Option<RateHint>, offered: f64) {
        if self.settled_until.is_some_and(|until| now < until) {
            return;
        }
        let Some(hint) = hint.filter(|hint| hint.factor > 0.0 && !hint.period.is_zero()) else {
            self.ceiling = None;
            return;
        };
        let factor = hint.factor.clamp(0.7, 1.3);
        let base = match self.ceiling {
            // A ceiling far above the real rate would take many periods to bite.
            Some(ceiling) if factor < 1.0 => offered.clamp(ceiling / 2.0, ceiling),
            Some(ceiling) => ceiling.min((2.0 * offered).max(ceiling / factor)),
            None if factor < 1.0 => offered,
            None => return,
        };
        self.ceiling = Some((base * factor).max(1.0));
        self.settled_until = Some(now + hint.period.min(FOREVER));
    }
}
