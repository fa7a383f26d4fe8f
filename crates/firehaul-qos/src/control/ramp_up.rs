//! Firestore's 500/50/5 rule.

use crate::Qos;

const FIRST_BUDGET: f64 = 500.0;
const GROWTH: f64 = 1.5;
const STAGE_SECONDS: f64 = 300.0;

/// A budget that grows by half once five minutes' worth of it has been used.
///
/// The rule gives the service time to split under load, so the stages count writes and not the
/// clock: a busy job steps up at minute 5, and an idle one does not step up at all.
#[derive(Clone, Debug)]
pub(crate) struct RampUp {
    budget: f64,
    used: f64,
    earned: u64,
}

impl RampUp {
    pub(crate) fn new(qos: &Qos) -> Option<Self> {
        let budget = FIRST_BUDGET / qos.hint_max_num_workers() as f64;
        qos.ramp_up().then_some(Self { budget, used: 0.0, earned: 0 })
    }

    /// Writes a second.
    pub(crate) fn budget(&self) -> f64 {
        self.budget
    }

    /// The writes of all stages so far.
    pub(crate) fn earned(&self) -> u64 {
        self.earned
    }

    pub(crate) fn on_sent(&mut self, writes: u64) {
        self.earned += writes;
        self.used += writes as f64;
        while self.used >= self.budget * STAGE_SECONDS {
            self.used -= self.budget * STAGE_SECONDS;
            self.budget *= GROWTH;
        }
    }

    /// How long `writes` take from the start, going no faster than `rate`.
    pub(crate) fn seconds_for(mut self, mut writes: f64, rate: f64) -> f64 {
        let mut seconds = 0.0;
        while writes > 0.0 {
            let stage = writes.min(self.budget * STAGE_SECONDS);
            seconds += stage / self.budget.min(rate);
            writes -= stage;
            self.budget *= GROWTH;
        }
        seconds
    }
}
