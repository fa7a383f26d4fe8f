//! Decides what to send to a database, and when.
//!
//! A bulk job has to find a capacity that nobody tells it, keep each key's writes in order through
//! retries, and account for every write when things go wrong. Those decisions are hard to test
//! behind a socket, so this crate has none: it does no I/O, reads no clock and knows no store. Time
//! is a `now` argument and randomness is seeded, so ten hours of faults replay exactly, in seconds.
//!
//! - [`QosBuilder`] defines the options, and validates them into a [`Qos`].
//! - [`Engine`] batches, paces, orders and retries writes.
//! - [`ReadThrottle`] does the same for a job's read streams.
//! - [`Pacer`] spaces anything evenly.

mod backoff;
mod control;
mod engine;
mod options;
mod pacer;
mod read;
mod status;
mod write;

pub use engine::{BatchId, Engine};
pub use options::{OrderingMode, Profile, Qos, QosBuilder, QosError};
pub use pacer::Pacer;
pub use read::{ReadFailure, ReadThrottle, ReadWait, Retry};
pub use status::{Diagnostics, EngineStatus, Limit};
pub use write::{Halt, Outcome, RateHint, Reply, Safety, Verdict, Verdicts, Write};
