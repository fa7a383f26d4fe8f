//! Removing exactly what an export would write.

use std::path::PathBuf;
use std::sync::Arc;

use super::disk::resolve;
use super::transfer::{Step, Transfer};
use super::{Monitor, Options};
use crate::writer::{Encoder, Stamp};
use crate::{Database, Error, Format, FormatOptions, Prepared, Record, Selection, Summary, Value};

/// Deletes what `selection` picks: whole documents or rows or, if it names families, those families of each row.
/// It reads keys only, unless each record is first to be saved durably in `backup`, as JSON Lines.
pub async fn delete(
    database: Database,
    selection: &Selection,
    backup: Option<PathBuf>,
    options: &Options,
    monitor: &Monitor,
) -> Result<Summary, Error> {
    if !selection.select.is_empty() || selection.latest {
        return Err(Error::Usage("delete does not take --select or --latest; to remove fields, use update --jq 'del(.FIELD)'".into()));
    }
    if backup.is_some() && selection.at.is_some() {
        return Err(Error::Usage(
            "--at would back up an older version than the one that is deleted; leave one out"
                .into(),
        ));
    }
    if let Some(path) = &backup {
        if FormatOptions::default().format_of(path) != Format::Jsonl {
            return Err(Error::Usage(
                "a backup is JSON Lines; name it .jsonl, .jsonl.gz or .jsonl.zst".into(),
            ));
        }
        if options.dead_letter.as_deref().is_some_and(|dead| resolve(dead) == resolve(path)) {
            return Err(Error::Usage("the backup and the dead letters need a file each".into()));
        }
    }
    // It is what a shell makes of a variable that is not set, and it would select the whole table.
    if [&selection.prefix, &selection.start].iter().any(|key| key.as_deref() == Some("")) {
        return Err(Error::Usage(
            "an empty --prefix or --start selects every row; to mean that, leave it out".into(),
        ));
    }
    let backup = backup.filter(|_| options.rehearsal.is_none());
    let transfer = Transfer {
        command: "delete",
        source: database.clone(),
        target: database,
        selection: selection.clone(),
        reading: Selection { keys_only: backup.is_none(), ..selection.clone() },
        step: Arc::new(Remove { families: selection.family.clone() }),
        is_computed: false,
        backup,
    };
    transfer.run(options, monitor).await
}

struct Remove {
    families: Vec<String>,
}

impl Remove {
    fn key(&self, key: Value<'_>, encoder: &Encoder, stamp: &Stamp) -> Prepared {
        let mut removal = Record::new();
        removal.push(encoder.key_field(), key);
        if self.families.is_empty() {
            removal.push("__op__", "delete");
        }
        for family in &self.families {
            removal.push_removal(family);
        }
        encoder.record(&removal, stamp)
    }
}

impl Step for Remove {
    fn write(&self, record: &Record, encoder: &Encoder, stamp: &Stamp) -> Prepared {
        self.key(record.get(encoder.key_field()).expect("what is read has a key"), encoder, stamp)
    }

    /// The earlier run deleted it, and did not get to count it.
    fn write_missing(&self, key: &[u8], encoder: &Encoder, stamp: &Stamp) -> Prepared {
        self.key(str::from_utf8(key).map_or(Value::Bytes(key), Value::Str), encoder, stamp)
    }
}
