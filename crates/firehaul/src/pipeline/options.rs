//! How a job is run, as opposed to what it does.

use std::path::PathBuf;

use firehaul_qos::QosBuilder;
use serde::{Deserialize, Serialize};

use super::MaxFailures;

/// How a job is run. All of this may differ between a run and the one that resumes it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Options {
    /// Pacing, batching, retries and order, for each store that the job reads or writes.
    pub qos: QosBuilder,
    /// Where records that failed or are in doubt go. With neither this nor
    /// [`Monitor::on_failure`](crate::job::Monitor::on_failure), the first stops the job.
    pub dead_letter: Option<PathBuf>,
    /// Stops the job when this run has had more failures. It needs somewhere for them to go.
    pub max_failures: Option<MaxFailures>,
    /// Stops the job before Firestore would bill this run for more reads.
    pub max_reads: Option<u64>,
    /// Replaces an existing output file, or a dead-letter file that holds something.
    pub overwrite: bool,
    /// Where to keep the checkpoint, which is removed when the job finishes.
    pub checkpoint: Checkpointing,
    /// Goes on from the checkpoint.
    pub resume: bool,
}

/// Where a job keeps its checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Checkpointing {
    /// Nowhere, so it cannot be resumed.
    #[default]
    Off,
    /// In the user's state folder, under a name that the same job finds again.
    StateFolder,
    /// In this file.
    File(PathBuf),
}
