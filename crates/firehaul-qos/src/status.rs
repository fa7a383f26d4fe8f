//! What an engine shows of itself.

use std::fmt;
use std::time::Duration;

/// A snapshot of an [`Engine`](crate::Engine), for progress bars and metrics.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct EngineStatus {
    /// Writes sent again, in total.
    pub retries: u64,
    /// Writes refused for overload, in total.
    pub refused: u64,
    /// Requests that await a reply.
    pub requests_in_flight: usize,
    /// Writes submitted whose outcome has not been collected.
    pub buffered_count: usize,
    /// Their size, with the engine's own overhead.
    pub buffered_bytes: usize,
    /// The pace in writes a second, if anything sets one.
    pub rate: Option<f64>,
    /// How many entries may be in flight.
    pub window: usize,
    /// How many entries the next request may hold.
    pub batch_size: usize,
    /// How long writes have waited for a pace or an outage, in total.
    pub throttled: Duration,
    /// The writes a second that ramp-up allows, if it is on.
    pub ramp_up_budget: Option<f64>,
    /// The smoothed time from request to reply.
    pub latency: Duration,
    /// How much of that is spent in a queue, unless `max_added_latency` is off.
    pub added_latency: Option<Duration>,
    /// What holds the job back right now.
    pub limit: Limit,
    /// Present only with `report_diagnostic_metrics`.
    pub diagnostics: Option<Diagnostics>,
}

/// The controller's inner figures.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Diagnostics {
    /// Request time per entry, over the sample period.
    pub latency_per_write: Duration,
    /// The batch size that would meet `batch_target_latency`, before any other bound.
    pub batch_target_count: usize,
    /// Writes applied or refused in the sample period.
    pub sampled_writes: u64,
    /// Writes applied in the sample period.
    pub sampled_successes: u64,
    /// The pace set by refusals, if there have been any.
    pub throttle_rate: Option<f64>,
    /// The share of writes that is refused whatever the load.
    pub background_refusals: f64,
    /// The part of [`EngineStatus::throttled`] owed to ramp-up.
    pub ramp_up_throttled: Duration,
    /// The part of [`EngineStatus::throttled`] owed to refusals.
    pub overload_throttled: Duration,
}

/// What keeps a job from going faster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Limit {
    /// Everything submitted has been sent.
    #[default]
    Source,
    /// The 500/50/5 rule.
    RampUp,
    /// The `rate` option.
    Rate,
    /// The pace learnt from refusals.
    Throttle,
    /// The service's [`RateHint`](crate::RateHint)s.
    FlowControl,
    /// The window, or the whole buffer, is in flight.
    Latency,
    /// The `max_parallelism` option.
    Parallelism,
    /// The service does not answer.
    Outage,
    /// Writes wait to be retried.
    Backoff,
    /// Writes wait for earlier ones to the same key.
    Ordering,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Source => "the input",
            Self::RampUp => "ramp-up",
            Self::Rate => "the rate limit",
            Self::Throttle => "database capacity",
            Self::FlowControl => "server flow control",
            Self::Latency => "database latency",
            Self::Parallelism => "max parallelism",
            Self::Outage => "an outage",
            Self::Backoff => "retry backoff",
            Self::Ordering => "per-key order",
        })
    }
}
