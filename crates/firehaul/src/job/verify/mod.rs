//! Whether two files or stores hold the same records.

mod documents;
mod rows;

use std::iter::Peekable;
use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{fs, io};

use futures::TryStreamExt;
use serde::Serialize;

use super::checkpoint::{Checkpoint, Identity};
use super::reading::{Cut, Inputs};
use super::sorter::{Entries, Entry, Sorter};
use super::{Checkpointing, Input, Monitor, Options, Output, export};
use crate::format::malformed;
use crate::read::row_key_text;
use crate::writer::{Head, Key, Stamp};
use crate::{Database, Error, Invalid, Record, Rules, Selection, Value};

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
/// A store is first read into a compressed file beside the checkpoint, which is what lets the job resume. Both sides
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
    let work = async {
        let mut sorted = Vec::new();
        for (index, side) in sides.into_iter().enumerate() {
            let mut plain = Options { qos: options.qos.clone(), ..Options::default() };
            let input = match side {
                Side::File(input) => {
                    plain = Options {
                        checkpoint: Checkpointing::Off,
                        resume: false,
                        ..options.clone()
                    };
                    input
                }
                Side::Store(database) => {
                    checkpoint.iter().try_for_each(|checkpoint| checkpoint.save(&(), None))?;
                    Input::File(
                        read_store(database, selection, &folder, index, plain.clone(), monitor)
                            .await?,
                    )
                }
            };
            let sorting = monitor.unless_interrupted(sort(input, reading.clone(), &plain));
            sorted.push(sorting.await.unwrap_or(Err(Error::Interrupted))?);
        }
        let watched = monitor.clone();
        tokio::task::spawn_blocking(move || compare(sorted, &watched, each))
            .await
            .expect("comparing does not panic")
    };
    let result = work.await;
    // A copy of the data is kept only for a run that has a reason to resume.
    let is_resumable = folder.exists()
        && matches!(result, Err(Error::Interrupted | Error::Service(_) | Error::GaveUp(_)));
    monitor.set_checkpoint(checkpoint.as_ref().map(Checkpoint::path).filter(|_| is_resumable));
    if !is_resumable {
        let _ = fs::remove_dir_all(&folder);
        checkpoint.iter().try_for_each(Checkpoint::remove)?;
    }
    result.map(|counts| Verified { seconds: started.elapsed().as_secs_f64(), ..counts })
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

/// How a record becomes a key and a value that can be compared.
#[derive(Clone)]
struct Reading {
    /// Unknown when both sides are files.
    is_table: Option<bool>,
    /// What relative references are relative to. They follow the data, so it is the second side's, if it has one.
    root: String,
    rules: Rules,
    /// For rows that name no family.
    flat_rules: Rules,
}

/// The first byte of a row's value. A document's is its operation.
const ROW: u8 = u8::MAX;

impl Reading {
    fn new(sides: &[Side; 2], selection: &Selection, rules: &Rules) -> Result<Self, Error> {
        let (mut is_table, mut root) = (None, String::new());
        for side in sides {
            let Side::Store(database) = side else { continue };
            if let Database::Firestore(store) = database {
                root = store.root().into();
            }
            let is_one = matches!(database, Database::Bigtable(_));
            if is_table.replace(is_one) == Some(!is_one) {
                return Err(Error::Usage("documents cannot be compared with rows".into()));
            }
        }
        let family = match &selection.family[..] {
            [only] => Some(only.clone()),
            _ => None,
        };
        if is_table.is_none()
            && *selection
                != (Selection { family: family.iter().cloned().collect(), ..Selection::default() })
        {
            return Err(Error::Usage(
                "files are compared whole; leave out the flags that select".into(),
            ));
        }
        Ok(Self {
            is_table,
            root,
            rules: rules.clone(),
            flat_rules: Rules { family, ..rules.clone() },
        })
    }

    fn entry(&self, record: &Record) -> Result<Entry, Invalid> {
        let is_table = self
            .is_table
            .unwrap_or_else(|| record.get("__key__").is_some() || self.flat_rules.family.is_some());
        let is_flat = !record
            .fields()
            .any(|field| field.key().contains(':') || matches!(field.value(), Value::Map(_)));
        let stamp = Stamp { micros: rows::ANY_TIME, id_seed: [0; 16], serial: 0 };
        let rules = if is_flat { &self.flat_rules } else { &self.rules };
        let head =
            Head::read(record, if is_table { "__key__" } else { "__name__" }, rules, &stamp)?;
        let key = match &head.key {
            Key::Path(text) => text.as_bytes(),
            Key::Id(text) => text.as_bytes(),
            Key::Bytes(bytes) => bytes,
        };
        let value = match is_table {
            true => {
                [&[ROW], &crate::bigtable::encode::encode_record(record, &head)?.bytes[..]].concat()
            }
            false => documents::value(record, &head, &self.root)?,
        };
        Ok((key.into(), value))
    }
}

async fn sort(input: Input, reading: Reading, options: &Options) -> Result<Entries, Error> {
    let inputs = Inputs::find(&[input], options, &Monitor::default()).await?;
    let mut chunks = inputs.read(None, move |cut| {
        let reading = reading.clone();
        Some(move || entries(&cut, &reading))
    });
    let mut sorter = Sorter::default();
    while let Some(chunk) = chunks.try_next().await? {
        let chunk = chunk?;
        let add = move || {
            chunk.iter().try_for_each(|(key, value)| sorter.push(key, value)).map(|()| sorter)
        };
        sorter = tokio::task::spawn_blocking(add)
            .await
            .expect("sorting does not panic")
            .map_err(no_room)?;
    }
    tokio::task::spawn_blocking(|| sorter.finish())
        .await
        .expect("sorting does not panic")
        .map_err(no_room)
}

fn no_room(cause: io::Error) -> Error {
    Error::file(format!("{} (TMPDIR names another folder)", std::env::temp_dir().display()))(cause)
}

fn entries(cut: &Cut, reading: &Reading) -> Result<Vec<Entry>, Error> {
    let mut entries = Vec::with_capacity(cut.block.count() as usize);
    cut.block.decode(&mut |line, record| {
        let entry =
            record.map_err(|unparsed| unparsed.cause).and_then(|record| reading.entry(record));
        entries.push(
            entry.map_err(|cause| Error::file(format!("{}:{line}", cut.name))(malformed(cause))),
        );
    });
    entries.into_iter().collect()
}

/// All that one side has for a key.
enum Content {
    Document(Vec<u8>),
    Row(rows::Row),
}

/// Takes the entries with this key, and gives what they leave.
fn take(entries: &mut Peekable<Entries>, key: &[u8]) -> io::Result<Option<Content>> {
    let mut content = None;
    while let Some(entry) =
        entries.next_if(|entry| entry.as_ref().map_or(true, |(next, _)| next == key))
    {
        let (_, value) = entry?;
        content = match (value[0], content) {
            (ROW, Some(Content::Row(row))) => row.after(&value[1..]).map(Content::Row),
            (ROW, _) => rows::Row::default().after(&value[1..]).map(Content::Row),
            _ => documents::exists(&value).then_some(Content::Document(value)),
        };
    }
    Ok(content)
}

fn compare(
    sorted: Vec<Entries>,
    monitor: &Monitor,
    mut each: impl FnMut(Difference) -> Result<(), Error>,
) -> Result<Verified, Error> {
    let (mut sides, mut counts) =
        (Vec::from_iter(sorted.into_iter().map(Iterator::peekable)), Verified::default());
    // An error takes the least key, and so is met at once.
    let next_key = |side: &mut Peekable<Entries>| {
        side.peek().map(|entry| entry.as_ref().map_or(Vec::new(), |(key, _)| key.clone()))
    };
    while let Some(key) = sides.iter_mut().filter_map(next_key).min() {
        if counts.read % 1024 == 0 && monitor.interrupt.is_cancelled() {
            return Err(Error::Interrupted);
        }
        let [first, second] = [0, 1].map(|side| take(&mut sides[side], &key));
        let key = || row_key_text(&key);
        let differs = |found: Option<_>| {
            found.map(|(field, first, second)| Difference::Differs {
                key: key(),
                field,
                first,
                second,
            })
        };
        let difference = match (first.map_err(no_room)?, second.map_err(no_room)?) {
            (None, None) => continue,
            (Some(_), None) => Some(Difference::Missing(key())),
            (None, Some(_)) => Some(Difference::Extra(key())),
            (Some(Content::Document(first)), Some(Content::Document(second))) => {
                differs(documents::difference(&first, &second))
            }
            (Some(Content::Row(first)), Some(Content::Row(second))) => {
                differs(first.difference(&second))
            }
            _ => return Err(Error::Usage("documents cannot be compared with rows".into())),
        };
        counts.read += 1;
        *match difference {
            None => &mut counts.same,
            Some(Difference::Missing(_)) => &mut counts.missing,
            Some(Difference::Extra(_)) => &mut counts.extra,
            Some(Difference::Differs { .. }) => &mut counts.different,
        } += 1;
        difference.map_or(Ok(()), &mut each)?;
    }
    Ok(counts)
}
