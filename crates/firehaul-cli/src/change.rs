//! `firehaul copy`, `update` and `delete`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use firehaul::job::{self, Options};
use firehaul::{Address, Database, Error, Filter, Selection, Settings, Summary};

use crate::run::{Exit, Run};
use crate::writing::WriteFlags;

/// Copy documents or rows to another project, database, path or table
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  firehaul copy firestore://prod/users firestore://staging/users --jq 'del(.email)'
  firehaul copy firestore://prod firestore://demo --to-emulator 127.0.0.1:8080
  firehaul copy bigtable://prod/main/events bigtable://staging/main/events --create-table")]
pub(crate) struct Copy {
    /// The address to read
    source: String,
    /// The address to write
    target: String,
    /// Reshape or drop each record with this jq filter
    #[arg(long, value_name = "FILTER")]
    jq: Option<Filter>,
    /// Firestore: references still point into the source's database
    #[arg(long)]
    keep_references: bool,
    /// Bigtable: create a missing table and missing families
    #[arg(long)]
    create_table: bool,
    #[command(flatten)]
    emulators: Emulators,
    #[command(flatten)]
    flags: WriteFlags,
    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Args)]
pub(crate) struct Emulators {
    /// The first address is on the emulator at this host and port
    #[arg(long, value_name = "HOST")]
    from_emulator: Option<String>,
    /// The second address is on the emulator at this host and port
    #[arg(long, value_name = "HOST")]
    to_emulator: Option<String>,
}

impl Emulators {
    /// The settings of the first address, and of the second.
    pub(crate) fn settings(&self, both: &Settings) -> [Settings; 2] {
        [&self.from_emulator, &self.to_emulator]
            .map(|host| host.iter().fold(both.clone(), Settings::emulator))
    }
}

impl Copy {
    pub(crate) async fn run(self) -> Exit {
        self.flags.run(|run| self.copy(run)).await
    }

    async fn copy(&self, run: Run) -> Result<(), Error> {
        let [reading, writing] = self.emulators.settings(&self.flags.job.connection.settings());
        let source = Database::open_with(self.source.parse()?, &reading)?;
        let (address, settings) =
            (self.target.parse::<Address>()?, writing.create_table(self.create_table));
        let target = Database::open_with(address.clone(), &settings)?;
        let mut selection = self.selection.clone();
        selection.keep_references = self.keep_references;
        let copy = async |_, mut options: Options| {
            options.jq = self.jq.clone();
            job::copy(source.clone(), target.clone(), &selection, &options, &run.monitor).await
        };
        let summary = self
            .flags
            .write(&run, &format!("Copying {source} to"), (address, settings), copy)
            .await?;
        say_if_empty(&run, &summary, &source, &self.selection);
        Ok(())
    }
}

/// Apply a jq filter to each document or row in place, writing only what it changes
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  firehaul update firestore://my-project/users --shallow --jq '.plan //= \"free\"' --rehearse
  firehaul update firestore://my-project/orders --where 'total > 100' --jq 'del(.legacy)' --yes")]
pub(crate) struct Update {
    /// firestore://PROJECT[@DATABASE][/PATH] or bigtable://PROJECT/INSTANCE/TABLE
    address: String,
    /// Gives the record as it should be
    #[arg(long, value_name = "FILTER")]
    jq: Filter,
    /// Do not ask first
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    flags: WriteFlags,
    #[command(flatten)]
    selection: Selection,
}

impl Update {
    pub(crate) async fn run(self) -> Exit {
        let place = InPlace {
            address: &self.address,
            selection: &self.selection,
            flags: &self.flags,
            yes: self.yes,
        };
        place.run("Update", "Updating", |database, options, run: Run| {
            let (selection, filter) = (&self.selection, self.jq.clone());
            async move { job::update(database, selection, filter, &options, &run.monitor).await }
        })
        .await
    }
}

/// Delete exactly what export would write with the same flags
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  firehaul delete firestore://my-project/sessions --backup sessions.jsonl.zst
  firehaul delete bigtable://my-project/main/events --prefix 'test#' --yes")]
pub(crate) struct Delete {
    /// firestore://PROJECT[@DATABASE][/PATH] or bigtable://PROJECT/INSTANCE/TABLE
    address: String,
    /// Save each record in this JSON Lines file before deleting it; it may end in .gz or .zst
    #[arg(long, value_name = "FILE")]
    backup: Option<PathBuf>,
    /// Do not ask first
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    flags: WriteFlags,
    #[command(flatten)]
    selection: Selection,
}

impl Delete {
    pub(crate) async fn run(self) -> Exit {
        let place = InPlace {
            address: &self.address,
            selection: &self.selection,
            flags: &self.flags,
            yes: self.yes,
        };
        place.run("Delete", "Deleting from", |database, options, run: Run| {
            let (selection, backup) = (&self.selection, self.backup.clone());
            async move { job::delete(database, selection, backup, &options, &run.monitor).await }
        })
        .await
    }
}

/// A job that changes what it reads, and so asks first.
struct InPlace<'a> {
    address: &'a str,
    selection: &'a Selection,
    flags: &'a WriteFlags,
    yes: bool,
}

impl InPlace<'_> {
    async fn run<Job>(
        &self,
        verb: &str,
        doing: &str,
        job: impl FnOnce(Database, Options, Run) -> Job,
    ) -> Exit
    where
        Job: Future<Output = Result<Summary, Error>>,
    {
        let connection = &self.flags.job.connection;
        // Asked before the job starts, so that Ctrl-C at the prompt just ends the process.
        let database =
            match connection.open(self.address).and_then(|database| self.confirm(verb, database)) {
                Ok(Some(database)) => database,
                Ok(None) => return Exit::Stopped,
                Err(error) => return Run::new().explain(&error),
            };
        let change = async |run: Run| {
            let job = |_, options| job(database.clone(), options, run.clone());
            let summary = self
                .flags
                .write(&run, doing, (database.address().clone(), connection.settings()), job)
                .await?;
            say_if_empty(&run, &summary, &database, self.selection);
            Ok(())
        };
        self.flags.run(change).await
    }

    fn confirm(&self, verb: &str, database: Database) -> Result<Option<Database>, Error> {
        // It is what a shell makes of `users/$ID` if the variable is not set.
        if self.address.ends_with('/') {
            return Err(Error::Usage(format!(
                "{} ends with /, as if an id were missing; to mean all of it, leave the / out",
                self.address
            )));
        }
        if self.yes || self.flags.rehearse {
            return Ok(Some(database));
        }
        let scope = match (*self.selection == Selection::default(), database.address()) {
            (false, _) => "what the flags select in",
            (true, Address::Bigtable { .. }) => "EVERY row of",
            (true, Address::Firestore { path, .. }) if path.is_empty() => {
                "EVERY document of the database"
            }
            (true, Address::Firestore { .. }) => "every document, subcollections included, at",
        };
        if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
            let verb = verb.to_lowercase();
            return Err(Error::Usage(format!(
                "this would {verb} {scope} {database}; there is no terminal to ask on, so give --yes"
            )));
        }
        let mut answer = String::new();
        let question =
            format!("{verb} {scope} {database}? [y/N] ").replace(char::is_control, "\u{fffd}");
        let asked = io::stderr()
            .write_all(question.as_bytes())
            .and_then(|()| io::stdin().read_line(&mut answer));
        asked.map_err(Error::file("the terminal"))?;
        let agreed = matches!(&*answer.trim().to_lowercase(), "y" | "yes");
        if !agreed {
            Run::new().console.say("Nothing was changed.");
        }
        Ok(agreed.then_some(database))
    }
}

fn say_if_empty(run: &Run, summary: &Summary, source: &Database, selection: &Selection) {
    if summary.read + summary.skipped == 0 {
        run.console.say_nothing_at(source.address(), *selection != Selection::default());
    }
}
