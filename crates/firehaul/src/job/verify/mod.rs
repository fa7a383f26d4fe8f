//! Whether two files or stores hold the same records.

mod merge;

use std::borrow::Cow;
use std::fmt;
use std::fs;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use futures::future::join_all;
use serde::{Deserialize, Serialize};

use self::merge::Listener;
pub use self::merge::{Difference, Verified};
use super::ends::unused;
use super::{
    Checkpointing, End, Export, FileSource, FileTarget, Monitor, Options, Progress, Report,
    StoreSource, describe,
};
use crate::database::model_for;
use crate::pipeline::files::{Files, check_csv};
use crate::pipeline::{Checkpoint, Entries, Identity, Saved, Sidecar, Sorting, Stages, blocking};
use crate::store::Model;
use crate::{Error, FormatOptions, Record, Rules, Selection, Summary};

/// Compares two sides, in any order of records and in bounded memory.
///
/// Stores are read at the same time, each into a compressed file beside the checkpoint, which is what lets the job
/// resume. Both sides are then sorted in the system's temporary folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Verify {
    /// What should be there.
    pub from: Side,
    /// What is there.
    pub to: Side,
    /// The field that holds the key of a file's records that have none of their own.
    #[serde(default)]
    pub id: Option<String>,
    /// The selection of each store, which keeps only its own snapshot time. If it names one Bigtable family, that
    /// is also the family of a file's records that name none.
    #[serde(default)]
    pub selection: Option<Selection>,
    /// How the files of both sides are read, in place of their own options.
    #[serde(default)]
    pub format: Option<FormatOptions>,
    #[serde(skip)]
    on_difference: Listener,
}

/// One of the two things that are compared.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Side {
    /// Files, which stand for what importing them would leave.
    File(FileSource),
    /// What a selection picks.
    Store(StoreSource),
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(files) => files.fmt(f),
            Self::Store(store) => store.fmt(f),
        }
    }
}

impl Verify {
    /// One that only counts the differences.
    pub fn new(from: Side, to: Side) -> Self {
        Self {
            from,
            to,
            id: None,
            selection: None,
            format: None,
            on_difference: Listener::default(),
        }
    }

    /// Gives `listener` each difference, in key order. Its error stops the job.
    #[must_use]
    pub fn on_difference(
        self,
        listener: impl Fn(Difference) -> Result<(), Error> + Send + Sync + 'static,
    ) -> Self {
        Self { on_difference: Listener(Some(Arc::new(listener))), ..self }
    }

    /// Gives each side the options that were given for both, and says which family is selected.
    fn share_options(&mut self) -> Result<Option<String>, Error> {
        let (selection, format) = (self.selection.take(), self.format.take());
        let family = selection.as_ref().and_then(Selection::only_family);
        let whole = Selection { family: family.iter().cloned().collect(), ..Default::default() };
        if self.stores().next().is_none() && selection.as_ref().is_some_and(|given| *given != whole)
        {
            return Err(Error::usage(
                "files are compared whole; leave out the options that select",
            ));
        }
        if self.stores().count() == 2 {
            let given = [
                ("id", self.id.is_some()),
                ("format", format.as_ref().is_some_and(|given| given.format.is_some())),
            ];
            if let Some((name, _)) = given.into_iter().find(|(_, is_given)| *is_given) {
                return Err(unused(name, "it compares no file"));
            }
            format.iter().try_for_each(|format| check_csv([], format))?;
            if selection.as_ref().is_some_and(|shared| shared.at.is_some())
                && self.stores().all(|(_, store)| store.selection.at.is_some())
            {
                return Err(unused("at", "each side has a time of its own"));
            }
        }
        for side in [&mut self.from, &mut self.to] {
            match (side, selection.clone(), format.clone()) {
                (Side::Store(store), Some(shared), _) => {
                    store.selection = Selection { at: store.selection.at.or(shared.at), ..shared }
                }
                (Side::File(files), _, Some(shared)) => files.format = shared,
                _ => {}
            }
        }
        Ok(family.or_else(|| self.stores().last()?.1.selection.only_family()))
    }

    pub(super) fn ends(&mut self) -> [End<'_>; 2] {
        [&mut self.from, &mut self.to].map(|side| match side {
            Side::File(files) => files.into(),
            Side::Store(store) => End::Source(store),
        })
    }

    fn stores(&self) -> impl Iterator<Item = (usize, &StoreSource)> {
        [&self.from, &self.to].into_iter().enumerate().filter_map(|(index, side)| match side {
            Side::Store(store) => Some((index, store)),
            Side::File(_) => None,
        })
    }

    pub(super) async fn run(
        mut self,
        options: &Options,
        monitor: &Monitor,
    ) -> Result<Report, Error> {
        let given = [
            ("overwrite", options.overwrite),
            ("dead_letter", options.dead_letter.is_some()),
            ("max_failures", options.max_failures.is_some()),
        ];
        if let Some((name, _)) = given.into_iter().find(|(_, is_given)| *is_given) {
            return Err(unused(name, "it compares every record, and writes no file"));
        }
        let rules =
            Rules { family: self.share_options()?, id: self.id.clone(), ..Rules::default() };
        let subjobs = Subjobs::new(&self, rules, options, monitor)?;
        let (mut checkpoint, earlier) =
            Checkpoint::open(Identity::of(describe(&self)), options, monitor)?;
        for side in [&mut self.from, &mut self.to] {
            if let Side::Store(store) = side {
                store.selection.now = Some(earlier.started());
            }
        }
        let scratch = tempfile::tempdir().map_err(Error::file(std::env::temp_dir()))?;
        let folder = checkpoint
            .as_ref()
            .map_or(scratch.path().join("reads"), |own| Sidecar::Reads.beside(own.path()));
        if !options.resume {
            let _ = fs::remove_dir_all(&folder);
        }
        let watch = monitor.watch(subjobs.progress());
        let result = subjobs.run(&self, checkpoint.as_mut(), &earlier, &folder).await;
        drop(watch);
        // A copy of the data is kept only for a run that has a reason to resume.
        let is_resumable = match &result {
            Ok(_) | Err(Error::OutputClosed | Error::NoRecords(_)) => false,
            Err(Error::Usage(_)) => options.resume,
            Err(_) => folder.exists(),
        };
        monitor.set_checkpoint(checkpoint.as_ref().map(Checkpoint::path).filter(|_| is_resumable));
        checkpoint.filter(|_| !is_resumable).map_or(Ok(()), Checkpoint::remove)?;
        let summary = monitor.progress().summary;
        Ok(Report {
            summary,
            forecast: None,
            verified: Some(Verified { seconds: summary.seconds, ..result? }),
        })
    }
}

/// The jobs that a verify is made of: for each side a sort and, if it is a store, an export before that.
struct Subjobs {
    /// If both sides are files, the first record decides.
    model: Arc<OnceLock<Arc<dyn Model>>>,
    rules: Rules,
    options: Options,
    monitor: Monitor,
    exports: [Monitor; 2],
    sorts: [Monitor; 2],
}

impl Subjobs {
    fn new(
        job: &Verify,
        rules: Rules,
        options: &Options,
        monitor: &Monitor,
    ) -> Result<Self, Error> {
        let stores = Vec::from_iter(job.stores().map(|(_, store)| store));
        if matches!(stores[..], [one, other] if one.address.scheme() != other.address.scheme()) {
            return Err(Error::usage("documents cannot be compared with rows"));
        }
        // Relative references follow the data, so they are relative to the second side if that is a store.
        let model = stores.last().map(|store| store.model());
        Ok(Self {
            model: Arc::new(model.transpose()?.map_or_else(OnceLock::new, OnceLock::from)),
            rules,
            options: Options { qos: options.qos.clone(), ..Options::default() },
            monitor: monitor.clone(),
            exports: [monitor.child(), monitor.child()],
            sorts: [monitor.child(), monitor.child()],
        })
    }

    /// Shows as written each record that has been read or sorted.
    fn progress(&self) -> impl Fn() -> Progress + use<> {
        let (exports, sorts) = (self.exports.clone(), self.sorts.clone());
        move || {
            let read = exports.iter().chain(&sorts).map(|job| job.progress().summary.written).sum();
            let busiest =
                exports.iter().map(Monitor::progress).max_by_key(|export| export.metrics.records);
            Progress {
                summary: Summary { read, written: read, ..Summary::default() },
                ..busiest.unwrap_or_default()
            }
        }
    }

    async fn run(
        &self,
        job: &Verify,
        checkpoint: Option<&mut Checkpoint>,
        earlier: &Saved,
        folder: &Path,
    ) -> Result<Verified, Error> {
        let mut sorted = [None, None];
        // Files come first, so that a fault in one does not wait for hours of reading.
        let mut located = Vec::new();
        for (index, side) in [&job.from, &job.to].into_iter().enumerate() {
            if let Side::File(files) = side {
                located.push((index, self.locate(index, files).await?));
            }
        }
        if let Some((_, last)) = located.last()
            && located.iter().all(|(_, files)| files.format == last.format)
        {
            check_csv(located.iter().flat_map(|(_, files)| files.names()), &last.format)?;
        }
        for (index, files) in located {
            sorted[index] = Some(self.sort(index, files).await?);
        }
        if let Some(checkpoint) = checkpoint.filter(|_| job.stores().next().is_some()) {
            checkpoint.rewrite(earlier)?;
        }
        let exports = job.stores().map(async |(index, store)| {
            let stop_both = |_: &_| self.exports.iter().for_each(Monitor::interrupt);
            self.export(index, store, folder).await.map(|file| (index, file)).inspect_err(stop_both)
        });
        let mut exports = join_all(exports).await;
        // The error to tell is the one that stopped the other side.
        exports.sort_by_key(|export| matches!(export, Err(Error::Interrupted)));
        for (index, file) in exports.into_iter().collect::<Result<Vec<_>, _>>()? {
            sorted[index] = Some(self.sort(index, self.locate(index, &file).await?).await?);
        }
        let has_records = self.sorts.iter().any(|sort| sort.progress().summary.written > 0);
        let Some(model) = self.model.get().filter(|_| has_records).cloned() else {
            let cause =
                "both sides are empty, which shows nothing; check the addresses and the filters";
            return Err(Error::NoRecords(cause.into()));
        };
        let sides = sorted.map(|side| side.expect("each side is sorted"));
        let listener = job.on_difference.clone();
        let stop = self.monitor.interrupt.child_token();
        let _stop_if_dropped = stop.clone().drop_guard();
        blocking(move || merge::compare(sides, &*model, &listener, &stop)).await
    }

    async fn export(
        &self,
        index: usize,
        store: &StoreSource,
        folder: &Path,
    ) -> Result<FileSource, Error> {
        let mut private = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut private, 0o700);
        private.recursive(true).create(folder).map_err(Error::file(folder))?;
        let file = folder.join(format!("{index}.jsonl.zst"));
        let checkpoint = folder.join(format!("{index}.json"));
        if !file.exists() {
            let resume = checkpoint.exists();
            let checkpoint = Checkpointing::File(checkpoint);
            let export = Export::new(
                store.clone(),
                FileTarget { format: FormatOptions::spool(), ..FileTarget::new(&file) },
            );
            export
                .run(&Options { resume, checkpoint, ..self.options.clone() }, &self.exports[index])
                .await?;
        }
        Ok(FileSource { format: FormatOptions::spool(), ..FileSource::new([file]) })
    }

    async fn locate(&self, index: usize, files: &FileSource) -> Result<Files, Error> {
        let files = files.locate(None, &self.options, &self.sorts[index]).await?;
        files.bound_for(self.model.get().map(|model| model.destination()), self.rules.clone())
    }

    async fn sort(&self, index: usize, files: Files) -> Result<Entries, Error> {
        let (model, rules, is_store) =
            (self.model.clone(), self.rules.clone(), files.format.is_spool);
        let entry = move |record: &Record| {
            // A selected field that a store's record lacks is missing, where a merge would leave that open.
            let record = if is_store { record.unmarked() } else { Cow::Borrowed(record) };
            model.get_or_init(|| model_for(&record, &rules)).comparable(&record, &rules)
        };
        let parts = Stages::new(serde_json::Value::Null, files, None, Sorting(Arc::new(entry)));
        Ok(parts.run(&self.options, &self.sorts[index]).await?.1)
    }
}
