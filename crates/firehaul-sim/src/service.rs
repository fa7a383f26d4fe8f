//! A database with a capacity that it does not tell.

use std::time::Duration;

use firehaul_qos::RateHint;

use crate::Scenario;
use crate::scenario::{Overload, within};

const HINT_PERIOD: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EntryResult {
    Applied,
    Refused,
    Aborted,
}

/// Why a whole request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    Refused,
    Unavailable,
    Deadline,
}

pub(crate) struct Answer {
    pub(crate) latency: f64,
    pub(crate) fates: Result<Vec<EntryResult>, Failure>,
    pub(crate) hint: Option<RateHint>,
}

pub(crate) struct Service<'a> {
    scenario: &'a Scenario,
    rng: fastrand::Rng,
    tokens: f64,
    updated: f64,
    front_end_free: f64,
    queue_ends: f64,
    hot_keys_busy_until: Vec<f64>,
    /// Writes offered in about the last second.
    offered: f64,
    live_next: f64,
    live_sent: u64,
    live_refused: u64,
}

impl<'a> Service<'a> {
    pub(crate) fn new(scenario: &'a Scenario, seed: u64) -> Self {
        Self {
            scenario,
            rng: fastrand::Rng::with_seed(seed),
            tokens: scenario.capacity * scenario.burst,
            updated: 0.0,
            front_end_free: 0.0,
            queue_ends: 0.0,
            hot_keys_busy_until: vec![0.0; scenario.hot_keys.map_or(0, |hot| hot.keys)],
            offered: 0.0,
            live_next: 0.0,
            live_sent: 0,
            live_refused: 0,
        }
    }

    /// The share of the live application's writes that was refused, if there is one.
    pub(crate) fn live_refused(&self) -> Option<f64> {
        (self.live_sent > 0).then(|| self.live_refused as f64 / self.live_sent as f64)
    }

    /// Serves a request. Each entry is the number of the hot key that it writes, if any.
    pub(crate) fn call(&mut self, now: f64, entries: &[Option<usize>]) -> Answer {
        let admitted = self.front_end_free.max(now);
        self.front_end_free = admitted + entries.len() as f64 / self.scenario.front_end;
        let answer = self.admit(admitted, entries);
        Answer { latency: admitted - now + answer.latency, ..answer }
    }

    fn admit(&mut self, now: f64, entries: &[Option<usize>]) -> Answer {
        let scenario = self.scenario;
        self.serve_live_until(now);
        self.refill(now);
        self.offered += entries.len() as f64;
        let noise = (scenario.noise * self.normal()).exp();
        let fail = |latency, failure| Answer { latency, fates: Err(failure), hint: None };
        if within(scenario.outage, now) {
            return fail(scenario.latency * noise, Failure::Unavailable);
        }
        let is_too_large =
            scenario.overload == Overload::RefuseRequests && self.tokens < entries.len() as f64;
        if is_too_large || self.refuses_at_random(now, scenario.refused_requests) {
            return fail(scenario.latency * noise, Failure::Refused);
        }

        let fates: Vec<_> = entries.iter().map(|&hot_key| self.fate(now, hot_key)).collect();
        let applied = fates.iter().filter(|&&fate| fate == EntryResult::Applied).count() as f64;
        let mut latency = (scenario.latency + scenario.latency_per_write * applied) * noise;
        if scenario.overload == Overload::Queue {
            let start = self.queue_ends.max(now);
            self.queue_ends =
                start + applied / scenario.capacity_at(start).max(scenario.capacity / 10.0);
            latency = (start - now + latency).max(self.queue_ends - now);
        }
        if latency > scenario.deadline {
            return fail(scenario.deadline, Failure::Deadline);
        }
        let hint = scenario
            .advised
            .map(|rate| RateHint { period: HINT_PERIOD, factor: rate / self.offered });
        Answer { latency, fates: Ok(fates), hint }
    }

    fn fate(&mut self, now: f64, hot_key: Option<usize>) -> EntryResult {
        if self.chance(self.scenario.aborted) {
            return EntryResult::Aborted;
        }
        let is_key_busy = hot_key.is_some_and(|key| now < self.hot_keys_busy_until[key]);
        if is_key_busy || self.refuses_at_random(now, self.scenario.refused) || !self.take_token() {
            return EntryResult::Refused;
        }
        if let (Some(key), Some(hot)) = (hot_key, self.scenario.hot_keys) {
            self.hot_keys_busy_until[key] = now + 1.0 / hot.capacity;
        }
        EntryResult::Applied
    }

    fn take_token(&mut self) -> bool {
        let has_token = self.tokens >= 1.0;
        self.tokens -= f64::from(has_token);
        has_token || self.scenario.overload == Overload::Queue
    }

    fn refill(&mut self, now: f64) {
        let (capacity, elapsed) = (self.scenario.capacity_at(now), now - self.updated);
        self.tokens = (self.tokens + elapsed * capacity).min(capacity * self.scenario.burst);
        self.offered *= (-elapsed).exp();
        self.updated = now;
    }

    /// The live application's writes arrive singly, as a Poisson process.
    fn serve_live_until(&mut self, now: f64) {
        while self.scenario.live_rate > 0.0 && self.live_next < now {
            self.refill(self.live_next);
            self.live_sent += 1;
            self.live_refused += u64::from(!self.take_token());
            self.live_next -= (1.0 - self.rng.f64()).ln() / self.scenario.live_rate;
        }
    }

    fn refuses_at_random(&mut self, now: f64, share: f64) -> bool {
        now < self.scenario.refused_until && self.chance(share)
    }

    fn chance(&mut self, share: f64) -> bool {
        share > 0.0 && self.rng.f64() < share
    }

    /// By the Box-Muller transform.
    fn normal(&mut self) -> f64 {
        let radius = (-2.0 * (1.0 - self.rng.f64()).ln()).sqrt();
        radius * (std::f64::consts::TAU * self.rng.f64()).cos()
    }
}
