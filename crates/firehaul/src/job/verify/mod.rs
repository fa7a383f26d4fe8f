//! Whether two files or stores hold the same records.

mod documents;
mod entries;
mod merge;
mod rows;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;
use std::{fs, io};

use futures::future::join_all;
use serde::Serialize;

use self::entries::{Reading, sort};
use super::checkpoint::{Checkpoint, Identity};
use super::{Checkpointing, Input, Monitor, Options, Output, Progress, export};
use crate::{Database, Error, Selection, Summary};

/// One of the two things that are compared.
#[derive(Clone, Debug)]
pub enum Side {
    /// A file, which stands for what importing it would leave.
    File(Input),
    /// What the selection picks at an address.
    Store(Database),
}

/// A key on which the two sides disagree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Difference {
    /// Only the first side has it.
    Missing(String),
    /// Only the second side has it.
    Extra(String),
    /// Both have it, with different content.
    Differs {
        /// The document's path below the address, or the row key.
        key: String,
        /// The first field or column that differs.
        field: String,
        /// What the first side has there, cut short if long.
        first: String,
        /// What the second side has there.
        second: String,
    },
}

/// How many keys came out each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Verified {
    /// Distinct keys on either side: the sum of the next four.
    pub read: u64,
    /// Equal on both sides.
    pub same: u64,
    /// On the first side alone.
    pub missing: u64,
    /// On the second side alone.
    pub extra: u64,
    /// On both, with different content.
    pub different: u64,
    /// The time taken.
    pub seconds: f64,
}

/// Compares two sides, in any order of records and in bounded memory, and gives `each` the differences in key order.
///
/// Stores are read at the same time, each into a compressed file beside the checkpoint, which is what lets the job resume. Both sides
/// are then sorted in the system's temporary folder.
pub async fn verify(
    sides: [Side; 2],
    selection: &Selection,
    options: &Options,
    monitor: &Monitor,
    each: impl FnMut(Difference) -> Result<(), Error> + Send + 'static,
) -> Result<Verified, Error> {
    let started = Instant::now();
    let reading = Reading::new(&sides, selection, &options.rules)?;
    let name = |side: &Side| match side {
        Side::File(input) => input.to_string(),
        Side::Store(database) => database.to_string(),
    };
    let identity = Identity::new("verify")
        .naming("two sides", sides.each_ref().map(name))
        .naming("selection", selection);
    let checkpoint = Checkpoint::open::<()>(identity, options)?.map(|(checkpoint, _)| checkpoint);
    let scratch = tempfile::tempdir().map_err(Error::file(std::env::temp_dir()))?;
    let folder = checkpoint.as_ref().map_or(scratch.path().join("reads"), |checkpoint| {
        checkpoint.path().with_added_extension("firehaul-reads")
    });
    if !options.resume {
        let _ = fs::remove_dir_all(&folder);
    }
    let (mut files, mut stores) = (Vec::new(), Vec::new());
    for (index, side) in sides.into_iter().enumerate() {
        match side {
            Side::File(input) => files.push((index, input)),
            Side::Store(database) => stores.push((index, database, monitor.child())),
        }
    }
    let count = watch(monitor, stores.iter().map(|(.., reader)| reader.clone()).collect());
    let sorted = async |input, options: &Options| {
        let sorting = monitor.unless_interrupted(sort(input, reading.clone(), options, &count));
        sorting.await.unwrap_or(Err(Error::Interrupted))
    };
    let work = async {
        let mut sides = Vec::new();
        // Files come first, so that a fault in one does not wait for hours of reading.
        let given = Options { checkpoint: Checkpointing::Off, resume: false, ..options.clone() };
        for (index, input) in files {
            sides.push((index, sorted(input, &given).await?));
        }
        let plain = Options { qos: options.qos.clone(), ..Options::default() };
        if let Some(checkpoint) = checkpoint.as_ref().filter(|_| !stores.is_empty()) {
            checkpoint.save(&(), None)?;
        }
        let reads = stores.iter().map(async |(index, database, reader)| {
            let read =
                read_store(database.clone(), selection, &folder, *index, plain.clone(), reader);
            let stop_all = |_: &_| stores.iter().for_each(|(.., reader)| reader.interrupt());
            read.await.map(|file| (*index, file)).inspect_err(stop_all)
        });
        let mut reads = join_all(reads).await;
        // The error to tell is the one that stopped the other side.
        reads.sort_by_key(|read| matches!(read, Err(Error::Interrupted)));
        for (index, file) in reads.into_iter().collect::<Result<Vec<_>, _>>()? {
            sides.push((index, sorted(Input::File(file), &plain).await?));
        }
        sides.sort_by_key(|&(index, _)| index);
        let (sides, watched) = (sides.into_iter().map(|(_, side)| side).collect(), monitor.clone());
        tokio::task::spawn_blocking(move || merge::compare(sides, &watched, each))
            .await
            .expect("comparing does not panic")
    };
    let result = work.await;
    // A copy of the data is kept only for a run that has a reason to resume.
    let is_resumable = folder.exists()
        && match &result {
            Ok(_) => false,
            Err(Error::Usage(_)) => options.resume,
            Err(Error::File { cause, .. }) => cause.kind() != io::ErrorKind::BrokenPipe,
            Err(_) => true,
        };
    monitor.set_checkpoint(checkpoint.as_ref().map(Checkpoint::path).filter(|_| is_resumable));
    if !is_resumable {
        let _ = fs::remove_dir_all(&folder);
        checkpoint.iter().try_for_each(Checkpoint::remove)?;
    }
    result.map(|counts| Verified { seconds: started.elapsed().as_secs_f64(), ..counts })
}

/// Shows as written each record that `readers` have read, and each that is added to the count.
fn watch(monitor: &Monitor, readers: Vec<Monitor>) -> Arc<AtomicU64> {
    let (started, count) = (Instant::now(), Arc::new(AtomicU64::new(0)));
    let sorted = count.clone();
    monitor.watch(move || {
        let sides = Vec::from_iter(readers.iter().map(Monitor::progress));
        let read =
            sorted.load(Relaxed) + sides.iter().map(|side| side.summary.written).sum::<u64>();
        let seconds = started.elapsed().as_secs_f64();
        Progress {
            summary: Summary { read, written: read, seconds, ..Summary::default() },
            ..sides.last().copied().unwrap_or_default()
        }
    });
    count
}

async fn read_store(
    database: Database,
    selection: &Selection,
    folder: &Path,
    index: usize,
    mut options: Options,
    monitor: &Monitor,
) -> Result<PathBuf, Error> {
    let mut private = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut private, 0o700);
    private.recursive(true).create(folder).map_err(Error::file(folder))?;
    let (file, checkpoint) =
        (folder.join(format!("{index}.jsonl.zst")), folder.join(format!("{index}.json")));
    if !file.exists() {
        (options.resume, options.checkpoint) =
            (checkpoint.exists(), Checkpointing::File(checkpoint));
        export(database, selection, Output::File(file.clone()), &options, monitor).await?;
    }
    Ok(file)
}
