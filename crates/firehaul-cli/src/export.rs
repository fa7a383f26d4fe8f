//! `firehaul export`.

use std::path::PathBuf;

use firehaul::job::{self, Options, Output};
use firehaul::{Address, Error, Filter, Format, FormatOptions, Selection};

use crate::flags::JobFlags;
use crate::run::{Exit, Run};

const EXAMPLES: &str = "\
Examples:
  firehaul export firestore://my-project backup.jsonl.zst --at now
  firehaul export firestore://my-project/users --where 'age >= 21' --select name,age
  firehaul export bigtable://my-project/main/events rows.jsonl --prefix 'sensor#' --latest
  firehaul export backup.jsonl.zst backup.json";

/// Read documents or rows into a file, or convert files to another format
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Export {
    /// firestore://PROJECT[@DATABASE][/PATH] or bigtable://PROJECT/INSTANCE/TABLE; or a file, folder or gs:// URL to convert
    address: String,
    /// The file or gs:// URL to write, compressed if its name ends in .gz or .zst; - is standard output
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Reshape or drop each record with this jq filter
    #[arg(long, value_name = "FILTER")]
    jq: Option<Filter>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    formats: FormatOptions,
    /// When converting: the format of the input, in place of the one that its extension gives
    #[arg(long, value_name = "FORMAT", help_heading = "Files", hide_possible_values = true)]
    from_format: Option<Format>,
}

impl Export {
    pub(crate) async fn run(self) -> Exit {
        Run::new().job(&self.job, None, |run| self.export(run)).await
    }

    async fn export(&self, run: Run) -> Result<(), Error> {
        let Run { console, monitor } = &run;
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
        let mut options = self.job.options(console);
        options.jq = self.jq.clone();
        options.formats = self.formats.clone();
        // A mistyped address gets the error of an address, and not of a missing file.
        if self.address.starts_with("gs://") || !self.address.contains("://") {
            return self.convert(output, &options, &run).await;
        }
        if self.from_format.is_some() {
            return Err(Error::Usage(
                "--from-format is for converting a file; give --format".into(),
            ));
        }
        let source = self.job.connection.open(&self.address)?;
        console.announce(format_args!("Exporting from {source}"));
        let address = source.address().clone();
        if job::export(source, &self.selection, output, &options, monitor).await?.read == 0 {
            console.say_nothing_at(
                &address,
                self.selection != Selection::default() || self.jq.is_some(),
            );
        }
        Ok(())
    }

    async fn convert(&self, output: Output, options: &Options, run: &Run) -> Result<(), Error> {
        if self.selection != Selection::default() || self.jq.is_some() {
            return Err(Error::Usage(format!(
                "{} is not an address, and a file is converted whole; leave out --jq and the flags that select",
                self.address
            )));
        }
        run.console.announce(format_args!("Converting {} to {output}", self.address));
        let inputs = vec![PathBuf::from(&self.address).into()];
        job::convert(inputs, self.from_format, output, options, &run.monitor).await.map(drop)
    }
}
