//! Whole jobs, as the command runs them.

mod dead_letter;
mod import;
mod input;
#[cfg(feature = "rehearse")]
mod rehearsal;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use firehaul_qos::{EngineStatus, QosBuilder};
use tokio_util::sync::CancellationToken;

use self::dead_letter::DeadLetters;
pub use self::import::import;
pub use self::input::Input;
use self::input::Meter;
#[cfg(feature = "rehearse")]
pub use self::rehearsal::{Billable, Forecast, Rehearsal};
use crate::{Database, Error, Failure, Rules, Summary, Writer, WriterBuilder};

/// Hears of a record that failed or is in doubt.
pub type FailureListener = Arc<dyn Fn(&Failure) + Send + Sync>;

/// What every job that writes can be told.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// Pacing, batching, retries and order.
    pub qos: QosBuilder,
    /// Where keys, operations and timestamps come from when a record has none.
    pub rules: Rules,
    /// Where records that failed or are in doubt go. With neither this nor `on_failure`, the first stops the job.
    pub dead_letter: Option<PathBuf>,
    /// Hears of each record that failed or is in doubt.
    pub on_failure: Option<FailureListener>,
    /// Replaces a dead-letter file that holds something.
    pub overwrite: bool,
}

impl Options {
    fn writer(&self, target: Database, inputs: &[Input]) -> Result<WriterBuilder, Error> {
        let mut builder = Writer::builder(target).qos(self.qos.clone()).rules(self.rules.clone());
        builder.check()?;
        let open = |path: &PathBuf| DeadLetters::create(path, self.overwrite, inputs);
        let (mut file, listener) =
            (self.dead_letter.as_ref().map(open).transpose()?, self.on_failure.clone());
        builder.inputs = inputs.iter().map(|input| input.to_string().into()).collect();
        builder.keeps_records = file.is_some() || listener.is_some();
        if builder.keeps_records {
            builder.on_failure = Some(Box::new(move |failure| {
                listener.iter().for_each(|listener| listener(failure));
                file.as_mut().map_or(Ok(()), |file| file.add(failure))
            }));
        }
        Ok(builder)
    }
}

/// Watches a job, and can stop it. Clones watch the same job; use a new one for each job.
#[derive(Clone, Default)]
pub struct Monitor {
    writer: Arc<OnceLock<Writer>>,
    meter: Arc<Meter>,
    interrupt: CancellationToken,
}

/// How far a job has come.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// The counts so far. They are final once the job has returned, with or without an error.
    pub summary: Summary,
    /// About how many records there are in all, if that can be told.
    pub expected: Option<u64>,
    /// The pace, and what limits the job right now.
    pub status: EngineStatus,
}

impl Monitor {
    /// The state of the job now.
    pub fn progress(&self) -> Progress {
        let (summary, status) =
            self.writer.get().map(|writer| (writer.summary(), writer.status())).unwrap_or_default();
        Progress { summary, expected: self.meter.expected(), status }
    }

    /// Makes the job send nothing more, wait for what is in flight, and return [`Error::Interrupted`].
    pub fn interrupt(&self) {
        self.interrupt.cancel();
    }
}
