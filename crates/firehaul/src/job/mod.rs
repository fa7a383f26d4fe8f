//! Whole jobs, as the command and the Python package run them.
//!
//! A [`Job`] says what to do: its source, its filter and its target, each with its own options. [`Options`] say how
//! to run it, and a [`Monitor`] watches it and can stop it.
//!
//! ```no_run
//! use firehaul::job::{Checkpointing, Export, FileTarget, Job, Monitor, Options, StoreSource};
//!
//! # async fn example() -> Result<(), firehaul::Error> {
//! let mut adults = StoreSource::new("firestore://my-project/users".parse()?);
//! adults.selection.filters.push("age >= 21".into());
//! let job = Job::from(Export::new(adults, FileTarget::new("adults.jsonl.zst")));
//!
//! let mut options = Options::default();
//! options.checkpoint = Checkpointing::StateFolder;
//! let report = job.run(&options, &Monitor::default()).await?;
//! println!("{} documents", report.summary.written);
//! # Ok(()) }
//! ```

mod convert;
mod copy;
mod delete;
mod export;
mod import;
mod update;
mod verify;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::convert::Convert;
pub use self::copy::Copy;
pub use self::delete::Delete;
pub use self::export::Export;
pub use self::import::Import;
pub use self::update::Update;
pub use self::verify::{Difference, Side, Verified, Verify};
use crate::database::has_app_profiles;
pub use crate::pipeline::files::{FileSource, FileTarget, Location};
pub use crate::pipeline::monitor::{Monitor, Progress};
pub use crate::pipeline::options::{Checkpointing, Options};
#[cfg(feature = "rehearse")]
pub use crate::pipeline::stores::Rehearsal;
pub use crate::pipeline::stores::{Billable, Forecast, StoreSource, StoreTarget};
use crate::{Error, Settings, Summary};

macro_rules! jobs {
    ($($(#[$doc:meta])* $kind:ident,)+) => {
        /// What a job does. The command's flags and Python's keywords both come to one of these, and a checkpoint
        /// holds it as JSON.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum Job {
            $($(#[$doc])* $kind(Box<$kind>),)+
        }

        $(impl From<$kind> for Job {
            fn from(job: $kind) -> Self {
                Self::$kind(Box::new(job))
            }
        })+

        impl Job {
            /// Runs the job to its end. After an error, `monitor` has the counts. If the future is dropped, the job
            /// starts nothing more, as if its process had died.
            pub async fn run(self, options: &Options, monitor: &Monitor) -> Result<Report, Error> {
                match self.resolved()? {
                    $(Self::$kind(job) => Box::pin(job.run(options, monitor)).await,)+
                }
            }

            fn ends(&mut self) -> [End<'_>; 2] {
                match self {
                    $(Self::$kind(job) => job.ends(),)+
                }
            }
        }
    };
}

jobs! {
    /// Files into a store.
    Import,
    /// A store into a file.
    Export,
    /// Files into a file of another format.
    Convert,
    /// One store into another.
    Copy,
    /// A transform applied to each record in place.
    Update,
    /// Removing what an export would write.
    Delete,
    /// Comparing any two of file and store.
    Verify,
}

/// What a job's settings apply to.
enum End<'a> {
    Source(&'a mut StoreSource),
    Target(&'a mut StoreTarget),
    /// How its files reach Cloud Storage.
    Files(&'a mut Settings),
    None,
}

impl Job {
    /// Gives each end the settings that it can use and does not have of its own: the server to each store, the app
    /// profile to each table, and the credentials to all.
    #[must_use]
    pub fn connect_with(mut self, shared: &Settings) -> Self {
        let mut stores = Vec::new();
        for end in self.ends() {
            match end {
                End::Source(StoreSource { address, settings, .. })
                | End::Target(StoreTarget { address, settings, .. }) => {
                    stores.push((has_app_profiles(address), settings))
                }
                End::Files(storage) => {
                    storage.credentials = storage.credentials.take().or(shared.credentials.clone())
                }
                End::None => {}
            }
        }
        // If no store has app profiles, the first refuses the one that it is given.
        let any_has_profiles = stores.iter().any(|&(has_profiles, _)| has_profiles);
        for (has_profiles, settings) in stores {
            *settings = std::mem::take(settings).or_connection(shared);
            if settings.app_profile.is_none() && (has_profiles || !any_has_profiles) {
                settings.app_profile.clone_from(&shared.app_profile);
            }
        }
        self
    }

    /// The same job with nothing left to the environment: each address has its project, and each store its server.
    pub fn resolved(mut self) -> Result<Self, Error> {
        for end in self.ends() {
            match end {
                End::Source(source) => *source = source.clone().resolved()?,
                End::Target(target) => *target = target.clone().resolved()?,
                End::Files(_) | End::None => {}
            }
        }
        Ok(self)
    }
}

/// What the checkpoint knows a job by.
fn describe(job: &(impl Clone + Into<Job>)) -> Value {
    serde_json::to_value(job.clone().into()).expect("a job is plain data")
}

/// How a job came out.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Report {
    /// What became of its records.
    pub summary: Summary,
    /// After a rehearsal, what the real job would cost.
    pub forecast: Option<Forecast>,
    /// After a [`Verify`], how many keys came out each way.
    pub verified: Option<Verified>,
}

impl Report {
    fn of_store((summary, forecast): (Summary, Option<Forecast>)) -> Self {
        Self { summary, forecast, verified: None }
    }

    fn of_file((summary, ()): (Summary, ())) -> Self {
        Self::of_store((summary, None))
    }
}
