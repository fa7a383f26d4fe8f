//! A file's records as sorted entries that can be compared.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::TryStreamExt;

use super::{Side, documents, rows};
use crate::format::malformed;
use crate::job::reading::{Cut, Inputs};
use crate::job::sorter::{Entries, Entry, Sorter};
use crate::job::{Input, Monitor, Options};
use crate::writer::{Head, Key, Stamp};
use crate::{Database, Error, Invalid, Op, Record, Rules, Selection, Value};

/// How a record becomes a key and a value that can be compared.
#[derive(Clone)]
pub(super) struct Reading {
    /// Unknown when both sides are files.
    is_table: Option<bool>,
    /// A file is read as an import into this would read it.
    store: Option<Database>,
    /// What relative references are relative to. They follow the data, so it is the second side's, if it has one.
    root: String,
    rules: Rules,
    /// For rows that name no family.
    flat_rules: Rules,
}

/// The first byte of a row's value. A document's is its operation.
pub(super) const ROW: u8 = u8::MAX;
/// In its place for a record that only sets cells.
pub(super) const CELLS: u8 = ROW - 1;

impl Reading {
    pub(super) fn new(
        sides: &[Side; 2],
        selection: &Selection,
        rules: &Rules,
    ) -> Result<Self, Error> {
        let (mut is_table, mut store, mut root) = (None, None, String::new());
        for side in sides {
            let Side::Store(database) = side else { continue };
            if let Database::Firestore(store) = database {
                root = store.root().into();
            }
            store = Some(database.clone());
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
            store,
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
                let kind = if head.op == Op::Delete || record.has_tags() { ROW } else { CELLS };
                [&[kind], &crate::bigtable::encode::encode_record(record, &head)?.bytes[..]]
                    .concat()
            }
            false => documents::value(record, &head, &self.root)?,
        };
        Ok((key.into(), value))
    }
}

/// Adds the records to `count` as it goes.
pub(super) async fn sort(
    input: Input,
    reading: Reading,
    options: &Options,
    count: &AtomicU64,
) -> Result<Entries, Error> {
    let options = Options { rules: reading.flat_rules.clone(), ..options.clone() };
    let store = reading.store.clone();
    let inputs = Inputs::find(&[input], &options, &Monitor::default()).await?;
    let mut chunks = inputs.read(store.as_ref(), move |cut| {
        let reading = reading.clone();
        Some(move || entries(&cut, &reading))
    });
    let mut sorter = Sorter::default();
    while let Some(chunk) = chunks.try_next().await? {
        let chunk = chunk?;
        count.fetch_add(chunk.len() as u64, Relaxed);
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

pub(super) fn no_room(cause: io::Error) -> Error {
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
