//! `firehaul export`.

use std::path::PathBuf;

use firehaul::job::{self, Output};
use firehaul::{Address, Error, Selection};

use crate::flags::JobFlags;
use crate::run::{Exit, Run};

const EXAMPLES: &str = "\
Examples:
  firehaul export firestore://my-project backup.jsonl.zst --at now
  firehaul export firestore://my-project/users --where 'age >= 21' --select name,age
  firehaul export bigtable://my-project/main/events rows.jsonl --prefix 'sensor#' --latest";

/// Read documents or rows into a JSON Lines file, which import takes back exactly
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Export {
    /// firestore://PROJECT[@DATABASE][/PATH] or bigtable://PROJECT/INSTANCE/TABLE
    address: String,
    /// The file to write, compressed if its name ends in .gz or .zst; - is standard output
    #[arg(default_value = "-")]
    file: PathBuf,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    job: JobFlags,
}

impl Export {
    pub(crate) async fn run(self) -> Exit {
        Run::new().job(&self.job, None, |run| self.export(run)).await
    }

    async fn export(&self, Run { console, monitor }: Run) -> Result<(), Error> {
        let output = Output::from(self.file.clone());
        if self.file.to_string_lossy().parse::<Address>().is_ok() {
            return Err(Error::Usage(
                "one address comes first, and then a file: firehaul export ADDRESS [FILE]".into(),
            ));
        }
        if self.job.json && output == Output::Stdout {
            return Err(Error::Usage(
                "--json would mix the summary with the records; name an output file".into(),
            ));
        }
        let source = self.job.connection.open(&self.address)?;
        console.say(format_args!("Exporting from {source}"));
        let address = source.address().clone();
        if job::export(source, &self.selection, output, &self.job.options(), &monitor).await?.read
            == 0
        {
            console.say_nothing_at(&address, self.selection != Selection::default());
        }
        Ok(())
    }
}
