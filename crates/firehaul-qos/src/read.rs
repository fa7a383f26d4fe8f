//! Pacing and retries for read streams.

use std::time::{Duration, Instant};

use crate::backoff::Backoff;
use crate::control::{Breaker, Throttle};
use crate::{Pacer, Qos};

/// Why a read request ended early, where another try may help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadFailure {
    /// Overload. Slows every stream, and spends no attempt.
    Refused,
    /// The service was not reached, the stream was cut, or its deadline passed. Spends no attempt.
    Unanswered,
    /// The service aborted or broke. Spends an attempt.
    Errored,
}

/// One stream's failures since it last made progress.
#[derive(Clone, Debug, Default)]
pub struct Retry {
    /// The number and start of the present request, until it makes progress.
    pending: Option<(u64, Instant)>,
    attempts: u8,
    setbacks: u32,
    failing_since: Option<Instant>,
}

/// Shared by a job's read streams, so that they slow down and wait out an outage together.
///
/// Each stream keeps a [`Retry`], and for each request calls [`try_start`](Self::try_start), then
/// [`on_progress`](Self::on_progress) as results come, and [`on_failure`](Self::on_failure) if it
/// breaks.
#[derive(Debug)]
pub struct ReadThrottle {
    qos: Qos,
    rng: fastrand::Rng,
    throttle: Throttle,
    breaker: Breaker,
    requests: Pacer,
    records: Pacer,
}

impl ReadThrottle {
    /// Ramp-up and the batch options do not apply to reads.
    pub fn new(qos: Qos, seed: u64, now: Instant) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(seed),
            throttle: Throttle::new(qos.overload_ratio(), now),
            breaker: Breaker::default(),
            requests: Pacer::new(0.0),
            records: Pacer::new(qos.rate().unwrap_or(0.0)),
            qos,
        }
    }

    /// Lets a request start now, or says when to ask again.
    pub fn try_start(&mut self, now: Instant, retry: &mut Retry) -> Result<(), Instant> {
        if let Some(until) = self.breaker.paused_until(now) {
            return Err(until);
        }
        if let Some(until) = self.requests.busy_until(now) {
            self.throttle.on_binding(until);
            return Err(until);
        }
        if self.breaker.is_open() {
            // This request is the probe; the other streams wait.
            self.breaker.pause(now, Backoff::draw(&self.qos, &mut self.rng, None));
        }
        self.requests.set_rate(self.throttle.rate());
        self.requests.reserve(now, 1);
        retry.pending = Some((self.breaker.on_start(), now));
        Ok(())
    }

    /// The request moved its stream forward, or ended well. Forgets the stream's failures.
    pub fn on_progress(&mut self, now: Instant, retry: &mut Retry) {
        if let Some((number, sent)) = std::mem::take(retry).pending {
            self.on_answer(number);
            self.throttle.on_answer(now, sent, 1, 0);
        }
    }

    /// Says when the stream may ask to start again, or `None` to give up.
    pub fn on_failure(
        &mut self,
        now: Instant,
        retry: &mut Retry,
        failure: ReadFailure,
        retry_after: Option<Duration>,
    ) -> Option<Instant> {
        let backoff = Backoff::draw(&self.qos, &mut self.rng, retry_after);
        match (retry.pending.take(), failure) {
            (Some((number, _)), ReadFailure::Unanswered) => {
                self.breaker.on_silence(now, number, backoff)
            }
            (Some((number, _)), ReadFailure::Errored) => self.on_answer(number),
            (Some((number, sent)), ReadFailure::Refused) => {
                self.on_answer(number);
                self.throttle.on_answer(now, sent, 0, 1);
            }
            (None, ReadFailure::Refused) => self.throttle.on_answer(now, now, 0, 1),
            // Services cut long streams as a matter of course.
            (None, _) => return Some(now + backoff.asked_for()),
        }
        if failure == ReadFailure::Errored {
            retry.attempts = retry.attempts.saturating_add(1);
            return (retry.attempts < self.qos.max_attempts())
                .then(|| now + backoff.after_attempt(retry.attempts));
        }
        retry.setbacks = retry.setbacks.saturating_add(1);
        let since = *retry.failing_since.get_or_insert(now);
        (now < since + self.qos.give_up_after())
            .then(|| now + backoff.after_setback(retry.setbacks))
    }

    /// Counts `records` against the `rate` option, and says when they may be handed on.
    pub fn deliver(&mut self, now: Instant, records: u64) -> Instant {
        self.records.reserve(now, records)
    }

    fn on_answer(&mut self, request: u64) {
        self.breaker.on_answer(request);
        self.breaker.on_work_done();
    }
}
