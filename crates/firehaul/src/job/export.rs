//! A store into a file.

use serde::{Deserialize, Serialize};

use super::{End, FileTarget, Monitor, Options, Report, StoreSource, describe};
use crate::Error;
use crate::pipeline::{SharedTransform, Stages};

/// Writes what a selection picks to a file. Ranges of keys are read side by side and interleaved, unless the
/// selection has an order or a limit, or `max_parallelism` is 1.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Export {
    /// The store, and what to read of it.
    pub from: StoreSource,
    /// Reshapes, drops or multiplies each record.
    #[serde(default, rename = "jq")]
    pub transform: Option<SharedTransform>,
    /// The file.
    pub to: FileTarget,
}

impl Export {
    /// One with no transform.
    pub fn new(from: StoreSource, to: FileTarget) -> Self {
        Self { from, transform: None, to }
    }

    pub(super) fn ends(&mut self) -> [End<'_>; 2] {
        [End::Source(&mut self.from), (&mut self.to).into()]
    }

    pub(super) async fn run(self, options: &Options, monitor: &Monitor) -> Result<Report, Error> {
        let description = describe(&self);
        let source = self.from.open(options, monitor)?;
        let target = self.to.check(monitor)?;
        Stages::new(description, source, self.transform, target)
            .run(options, monitor)
            .await
            .map(Report::of_file)
    }
}
