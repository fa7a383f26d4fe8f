//! `firehaul import`.

use std::path::PathBuf;

use firehaul::job::{self, Input};
use firehaul::{Address, Error, Filter, FormatOptions, Rules};

use crate::run::{Exit, Run};
use crate::writing::WriteFlags;

const EXAMPLES: &str = "\
Examples:
  firehaul import users.jsonl firestore://my-project/users --id email --rehearse
  firehaul import rows.jsonl bigtable://my-project/main/events --create-table --dead-letter failed.jsonl
  producer | firehaul import - firestore://my-project/events --auto-id --rate 200";

/// Write the records of files to Firestore or Bigtable
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Import {
    /// Files, folders or gs:// URLs to read, in order; files may be .gz or .zst; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// firestore://PROJECT[@DATABASE][/PATH] or bigtable://PROJECT/INSTANCE/TABLE
    address: String,
    /// Reshape or drop each record with this jq filter
    #[arg(long, value_name = "FILTER")]
    jq: Option<Filter>,
    /// Bigtable: create a missing table and missing families
    #[arg(long)]
    create_table: bool,
    #[command(flatten)]
    flags: WriteFlags,
    #[command(flatten)]
    rules: Rules,
    #[command(flatten)]
    formats: FormatOptions,
}

impl Import {
    pub(crate) async fn run(self) -> Exit {
        self.flags.run(|run| self.import(run)).await
    }

    async fn import(&self, run: Run) -> Result<(), Error> {
        let target =
            (self.address()?, self.flags.job.connection.settings().create_table(self.create_table));
        let inputs = self.files.iter().cloned().map(Input::from).collect();
        let import = async |target, mut options: job::Options| {
            options.jq = self.jq.clone();
            options.rules = self.rules.clone();
            options.formats = self.formats.clone();
            job::import(inputs, target, &options, &run.monitor).await
        };
        self.flags.write(&run, "Importing into", target, import).await.map(drop)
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
