//! A write that failed or is in doubt, and its dead letter.

use std::fmt;
use std::sync::Arc;

use prost::Message;

use super::prepare::{Encoder, Subject};
use super::rules::{Op, is_in_doubt};
use super::write::Write;
use crate::bigtable::proto::mutate_rows_request::Entry;
use crate::format::json::write_object;
use crate::record::{Invalid, Quoted, Record, Value};
use crate::{Status, firestore};

/// A write that failed for good, or that may or may not have been applied.
#[derive(Clone)]
pub struct Failure {
    pub(super) index: u64,
    pub(super) place: Option<(Arc<str>, u64)>,
    pub(super) status: Status,
    pub(super) in_doubt: bool,
    pub(super) subject: Subject,
    /// The key's field and the operation, as the writer had them.
    pub(super) defaults: (&'static str, Op),
}

impl Failure {
    pub(super) fn defaults(encoder: &Encoder) -> (&'static str, Op) {
        (encoder.key_field(), encoder.rules.op)
    }

    /// How many writes the writer took before this one.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// The file and line that it came from, in a job.
    pub fn place(&self) -> Option<(&str, u64)> {
        self.place.as_ref().map(|(file, line)| (&**file, *line))
    }

    /// The last status.
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// Whether it may have been applied. Check before sending it again.
    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt
    }

    /// The status's code by name, or `IN_DOUBT`.
    pub fn code_name(&self) -> &'static str {
        if self.in_doubt { "IN_DOUBT" } else { self.status.code_name() }
    }

    /// The document's path from the root, or the row key as text, if it got as far as having one.
    pub fn key(&self) -> Option<String> {
        self.write().map(Write::key_text)
    }

    /// The table, if it was sent [to another](crate::bigtable::InTable) than the writer's own.
    pub fn table(&self) -> Option<&str> {
        self.write()?.table.as_deref()
    }

    /// The record that was given, if it was a record.
    pub fn record(&self) -> Option<Record> {
        let json = match &self.subject {
            Subject::Write(write) => write.json(),
            Subject::Json(json) => json,
            Subject::Text(_) => return None,
        };
        str::from_utf8(json).ok()?.parse().ok()
    }

    /// The write as Firestore was sent it.
    pub fn firestore_write(&self) -> Option<firestore::proto::Write> {
        Message::decode(self.write().filter(|write| !write.is_row)?.encoded()).ok()
    }

    /// The write as Bigtable was sent it.
    pub fn bigtable_entry(&self) -> Option<Entry> {
        Message::decode(self.write().filter(|write| write.is_row)?.encoded()).ok()
    }

    /// One line of JSON: the record plus `__error__`, which can be imported once it is mended. What was not a
    /// record is kept under `__text__`.
    pub fn dead_letter(&self) -> String {
        let record = self.record();
        let mut extra = Record::new();
        self.explain(record.as_ref(), &mut extra).expect("the explanation is two levels deep");
        let record = record.unwrap_or_default();
        let kept = record.fields().filter(|field| extra.get(field.key()).is_none());
        let mut json = Vec::new();
        write_object(kept.chain(extra.fields()), &mut json);
        String::from_utf8(json).expect("JSON is text")
    }

    /// The fields that make a record mean the same when it is imported again, and that say why it is here.
    fn explain(&self, record: Option<&Record>, extra: &mut Record) -> Result<(), Invalid> {
        let (key_field, op) = self.defaults;
        match (record, &self.subject) {
            // It was refused for being in doubt, and still is.
            (Some(record), _) if is_in_doubt(record) => return Ok(()),
            (Some(record), _)
                if op != Op::Set && matches!(record.get("__op__"), None | Some(Value::Null)) =>
            {
                extra.push("__op__", op.name());
            }
            (Some(_), _) => {}
            (None, Subject::Write(write)) => extra.push("__text__", write.encoded()),
            (None, Subject::Json(text) | Subject::Text(text)) => {
                extra.push("__text__", str::from_utf8(text).map_or(Value::Bytes(text), Value::Str));
            }
        }
        if let Some(write) = self.write().filter(|write| write.has_generated_id) {
            extra.push(key_field, write.key_text().rsplit('/').next().unwrap_or_default());
        }
        extra.begin_map("__error__")?;
        extra.push("code", self.code_name());
        extra.push("message", self.status.message());
        if let Some(table) = self.table() {
            extra.push("table", table);
        }
        if let Some((file, line)) = self.place() {
            extra.push("file", file);
            extra.push("line", line as i64);
        }
        extra.end();
        Ok(())
    }

    fn write(&self) -> Option<&Write> {
        match &self.subject {
            Subject::Write(write) => Some(write),
            _ => None,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((file, line)) = self.place() {
            write!(f, "{file}:{line}: ")?;
        }
        match self.key() {
            Some(key) if self.in_doubt => write!(
                f,
                "{} may or may not have been applied ({}); check it before sending it again",
                Quoted(&key),
                self.status
            ),
            Some(key) => write!(f, "{} failed with {}", Quoted(&key), self.status),
            None => f.write_str(self.status.message()),
        }
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
