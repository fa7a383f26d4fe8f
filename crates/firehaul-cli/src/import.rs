//! `firehaul import`.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use firehaul::job::{
    self, Billable, FailureListener, Forecast, Input, Monitor, Options, Rehearsal,
};
use firehaul::{Address, Database, Error, QosBuilder, Rules};

use crate::console::{Console, counted, rounded};
use crate::flags::ConnectionFlags;
use crate::run::{self, Exit};

/// Beyond these, failures go only to the dead-letter file.
const FAILURES_SHOWN: u64 = 10;

const EXAMPLES: &str = "\
Examples:
  firehaul import users.jsonl firestore://my-project/users --id email --rehearse
  firehaul import rows.jsonl bigtable://my-project/main/events --create-table --dead-letter failed.jsonl
  producer | firehaul import - firestore://my-project/events --auto-id --rate 200";

/// Write the records of JSON Lines files to Firestore or Bigtable
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Import {
    /// Files to read, in order; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// firestore://PROJECT[@DATABASE][/PATH] or bigtable://PROJECT/INSTANCE/TABLE
    address: String,
    /// Check every record against the service's limits in the embedded sandbox, and write nothing
    #[arg(long)]
    rehearse: bool,
    /// Put records that fail or are in doubt here, and go on. Without it, the first one stops the job
    #[arg(long, value_name = "FILE")]
    dead_letter: Option<PathBuf>,
    /// Replace a dead-letter file that holds something
    #[arg(long)]
    overwrite: bool,
    /// Bigtable: create a missing table and missing families
    #[arg(long)]
    create_table: bool,
    /// Print the summary as JSON on standard output
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    rules: Rules,
    #[command(flatten)]
    connection: ConnectionFlags,
    #[command(flatten)]
    qos: QosBuilder,
}

impl Import {
    pub(crate) async fn run(self) -> Exit {
        let (console, monitor) = (Console::new(), Monitor::default());
        let result = run::watch(&console, &monitor, self.import(&console, &monitor)).await;
        let advice = match (&result, &self.dead_letter) {
            (Err(Error::FailedWrites { cause: None, .. }), _) => {
                Some("To set such records aside and go on, give --dead-letter FILE.".into())
            }
            (_, Some(path)) if run::has_failures(&monitor) => {
                Some(format!("The records that were not written are in {}.", path.display()))
            }
            _ => None,
        };
        run::conclude(&console, &monitor, result, advice, self.json)
    }

    async fn import(&self, console: &Console, monitor: &Monitor) -> Result<(), Error> {
        let address = self.address()?;
        let settings = self.connection.settings().create_table(self.create_table);
        let inputs = self.files.iter().cloned().map(Input::from).collect();
        let mut options = Options::default();
        options.qos = self.qos.clone();
        options.rules = self.rules.clone();
        options.dead_letter = self.dead_letter.clone();
        options.overwrite = self.overwrite;
        if self.rehearse || self.dead_letter.is_some() {
            options.on_failure =
                Some(show_failures(console, if self.rehearse { u64::MAX } else { FAILURES_SHOWN }));
        }
        if !self.rehearse {
            let target = Database::open_with(address, &settings)?;
            console.say(format_args!("Importing into {target}"));
            return job::import(inputs, target, &options, monitor).await.map(drop);
        }
        let rehearsal = Rehearsal::start(address, &settings, &self.qos).await?;
        options.qos = rehearsal.qos();
        console.say(format_args!(
            "Rehearsing an import into {} on the embedded sandbox",
            rehearsal.target().address()
        ));
        let summary = job::import(inputs, rehearsal.target(), &options, monitor).await?;
        show_forecast(console, rehearsal.forecast(summary.written));
        Ok(())
    }

    fn address(&self) -> Result<Address, Error> {
        let swapped =
            self.files.iter().any(|file| file.to_string_lossy().parse::<Address>().is_ok());
        if swapped {
            return Err(Error::Usage(
                "the files come first, and one address last: firehaul import FILE... ADDRESS"
                    .into(),
            ));
        }
        self.address.parse()
    }
}

fn show_failures(console: &Console, most: u64) -> FailureListener {
    let (console, seen) = (console.clone(), AtomicU64::new(0));
    Arc::new(move |failure| match seen.fetch_add(1, Relaxed) {
        seen if seen < most => console.say(failure),
        seen if seen == most => console.say("Further failures go only to the dead-letter file."),
        _ => {}
    })
}

fn show_forecast(console: &Console, Forecast { billable, least_duration, .. }: Forecast) {
    console.say("This was a rehearsal: limits were checked, preconditions and tables taken as met, and the writes discarded.");
    if let Some(Billable { writes, deletes, .. }) = billable {
        let (writes, deletes) = (counted(writes, "write"), counted(deletes, "delete"));
        console.say(format_args!("Firestore would bill {writes} and {deletes}."));
    }
    match least_duration.is_zero() {
        true => console.say("No ramp-up or rate limit holds the real job back."),
        false => console.say(format_args!(
            "Under ramp-up and --rate, the real job takes at least {}.",
            rounded(least_duration)
        )),
    }
}
