//! The options: one definition for Rust, flags and Python.

mod builder;
mod parse;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use builder::QosBuilder;

use crate::control::RampUp;

/// Whether writes to one key must land in the order given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OrderingMode {
    /// Writes to one key may be in flight together, in different requests, and land in any order.
    None,
    /// A key's write is sent only once the one before it has ended. Other keys do not wait.
    #[default]
    PerKey,
}

impl fmt::Display for OrderingMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::PerKey => "per-key",
        })
    }
}

impl FromStr for OrderingMode {
    type Err = QosError;

    fn from_str(text: &str) -> Result<Self, QosError> {
        match text {
            "none" => Ok(Self::None),
            "per-key" => Ok(Self::PerKey),
            _ => Err(QosError::new("ordering", "per-key or none", text)),
        }
    }
}

/// An option is out of its range.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{option} must be {range}, not {value}")]
#[non_exhaustive]
pub struct QosError {
    /// The option's name, as in Rust and Python.
    pub option: &'static str,
    /// What it may be, in words.
    pub range: String,
    /// What it was.
    pub value: String,
}

impl QosError {
    fn new(option: &'static str, range: impl Into<String>, value: impl Into<String>) -> Self {
        Self { option, range: range.into(), value: value.into() }
    }
}

/// The defaults and limits that differ by store. The default is Firestore's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    /// The default of `ramp_up`.
    pub ramp_up: bool,
    /// The default for `max_parallelism`.
    pub max_parallelism: usize,
    /// The default of `initial_backoff`.
    pub initial_backoff: Duration,
    /// The default of `batch_initial_count`.
    pub batch_initial_count: usize,
    /// The default of `batch_max_count`.
    pub batch_max_count: usize,
    /// The default of `batch_max_bytes`.
    pub batch_max_bytes: usize,
    /// The most that a batch count may be set to.
    pub batch_count_limit: usize,
    /// The most that `batch_max_bytes` may be set to.
    pub batch_bytes_limit: usize,
    /// The most [operations](crate::Write::operations) in one request.
    pub batch_operations_limit: usize,
}

impl Default for Profile {
    fn default() -> Self {
        let request_bytes = 19 << 19; // 9.5 MiB
        Self {
            ramp_up: true,
            max_parallelism: 64,
            initial_backoff: Duration::from_secs(5),
            batch_initial_count: 20,
            batch_max_count: 500,
            batch_max_bytes: request_bytes,
            batch_count_limit: 500,
            batch_bytes_limit: request_bytes,
            batch_operations_limit: usize::MAX,
        }
    }
}

macro_rules! validated {
    ($($name:ident: $type:ty,)*) => {
        /// Validated options, made by [`QosBuilder::build`].
        #[derive(Clone, Debug, PartialEq)]
        pub struct Qos {
            $($name: $type,)*
            pub(crate) batch_operations_limit: usize,
        }

        impl Qos {
            $(
                #[doc = concat!("See [`QosBuilder::", stringify!($name), "`].")]
                #[inline]
                pub fn $name(&self) -> $type {
                    self.$name
                }
            )*
        }
    };
}

validated! {
    ordering: OrderingMode,
    rate: Option<f64>,
    max_added_latency: Option<Duration>,
    max_parallelism: usize,
    ramp_up: bool,
    request_timeout: Duration,
    give_up_after: Duration,
    max_attempts: u8,
    initial_backoff: Duration,
    sample_period: Duration,
    sample_period_bucket_size: Duration,
    overload_ratio: f64,
    throttle_duration: Duration,
    batch_initial_count: usize,
    batch_max_count: usize,
    batch_max_bytes: usize,
    batch_target_latency: Duration,
    hint_max_num_workers: usize,
    report_diagnostic_metrics: bool,
    buffer_max_count: usize,
    buffer_max_bytes: usize,
}

impl Qos {
    /// How long that many writes take at least, under ramp-up and `rate`.
    pub fn least_duration(&self, writes: u64) -> Duration {
        let rate = self.rate.unwrap_or(f64::INFINITY);
        let seconds = match RampUp::new(self) {
            Some(ramp_up) => ramp_up.seconds_for(writes as f64, rate),
            None => writes as f64 / rate,
        };
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }
}
