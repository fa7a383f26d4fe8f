//! Learns the service's capacity from its refusals.

use std::time::{Duration, Instant};

const ROUND: Duration = Duration::from_millis(100);
const CUT: f64 = 0.9;
const FLOOR: f64 = 1.0;

/// Unpaced until the first refusals; then cuts to just under what was delivered, and regrows.
#[derive(Debug)]
pub(crate) struct Throttle {
    overload_ratio: f64,
    rate: Option<f64>,
    peak: f64,
    cut_at: Instant,
    grown: f64,
    round_start: Instant,
    accepted: f64,
    refused: f64,
    delivered: f64,
    was_binding: bool,
    background: f64,
    /// The rate before a run of cuts, the refused share at the last of them, and their number.
    run: Option<(f64, f64, u32)>,
}

impl Throttle {
    pub(crate) fn new(overload_ratio: f64, now: Instant) -> Self {
        Self {
            overload_ratio,
            rate: None,
            peak: 0.0,
            cut_at: now,
            grown: 0.0,
            round_start: now,
            accepted: 0.0,
            refused: 0.0,
            delivered: 0.0,
            was_binding: false,
            background: 0.0,
            run: None,
        }
    }

    pub(crate) fn rate(&self) -> Option<f64> {
        self.rate
    }

    pub(crate) fn delivered(&self) -> f64 {
        self.delivered
    }

    pub(crate) fn background(&self) -> f64 {
        self.background
    }

    /// Work had to wait for this pace.
    pub(crate) fn on_binding(&mut self) {
        self.was_binding = true;
    }

    pub(crate) fn on_answer(
        &mut self,
        now: Instant,
        sent: Instant,
        accepted: usize,
        refused: usize,
    ) {
        if sent < self.cut_at {
            self.round_start = now;
            return;
        }
        self.accepted += accepted as f64;
        self.refused += refused as f64;
        let elapsed = now - self.round_start;
        let total = self.accepted + self.refused;
        if elapsed < ROUND || (self.refused > 0.0 && self.refused < 3.0 && total < 60.0) {
            return;
        }
        self.delivered = self.accepted / elapsed.as_secs_f64();
        let share = self.refused / total.max(1.0);
        if self.refused >= 3.0
            && total * (1.0 - self.background) > self.overload_ratio * self.accepted
        {
            let rate = self.rate.unwrap_or(self.delivered.max(100.0));
            self.peak =
                (self.delivered / (1.0 - self.background)).clamp(rate / 2.0, rate).max(FLOOR);
            self.rate = Some((CUT * self.peak).max(FLOOR));
            (self.cut_at, self.grown) = (now, 0.0);
            self.run = match self.run {
                Some((before, last, 3)) if share < 0.5 && share > 0.7 * last => {
                    (self.background, self.peak, self.rate) = (share, before, Some(before));
                    None
                }
                Some((before, last, cuts)) if share < 0.5 && share > 0.7 * last => {
                    Some((before, share, cuts + 1))
                }
                _ => Some((self.peak, share, 1)),
            };
        } else {
            self.run = None;
            self.background =
                self.background.min(self.background + (share - self.background) / 50.0);
            if self.was_binding
                && let Some(rate) = self.rate
            {
                self.grown += elapsed.as_secs_f64().min(1.0);
                let curve = 1.0 + (1.0 - CUT) * (self.grown / 2.0 - 1.0).powi(3);
                self.rate = Some((self.peak * curve).clamp(rate, 1.5 * rate));
            }
        }
        (self.round_start, self.accepted, self.refused, self.was_binding) = (now, 0.0, 0.0, false);
    }
}
