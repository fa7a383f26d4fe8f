//! The sandbox's data as an application sees and changes it, with none of firehaul in between.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use firehaul::bigtable::proto as bigtable;
use firehaul::bigtable::proto::mutation::{DeleteFromRow, Mutation, SetCell};
use firehaul::firestore::proto as firestore;
use firehaul::firestore::proto::value::ValueType;
use firehaul::firestore::proto::write::Operation;
use firehaul_sandbox::{Cell, Config, Document, Message, Sandbox};
use serde_json::{Value, json};

use crate::support::Scene;

/// The time of the cells that [`Store::fill`] writes, so that two tables can be equal.
pub(crate) const LONG_AGO: i64 = 1000;

/// A collection or a table, whose records are flat objects. A row has its fields as text in the family `cf`.
///
/// Its methods work inside the sandbox's script too.
#[derive(Clone)]
pub(crate) struct Store {
    sandbox: Weak<Sandbox>,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Collection { database: String, prefix: String },
    Table(String),
}

impl Scene {
    pub(crate) fn store(&self, address: &str) -> Store {
        let place = match Vec::from_iter(address.split('/'))[..] {
            ["firestore:", "", project, collection] => {
                let database = format!("projects/{project}/databases/(default)");
                Place::Collection {
                    prefix: format!("{database}/documents/{collection}/"),
                    database,
                }
            }
            ["bigtable:", "", project, instance, table] => {
                Place::Table(format!("projects/{project}/instances/{instance}/tables/{table}"))
            }
            _ => panic!("{address} is neither a collection nor a table"),
        };
        Store { sandbox: Arc::downgrade(&self.sandbox), place }
    }
}

/// The key of the record with this number. Keys sort as their numbers do.
pub(crate) fn key(number: usize) -> String {
    format!("k{number:05}")
}

impl Store {
    fn sandbox(&self) -> Arc<Sandbox> {
        self.sandbox.upgrade().expect("the scene is still there")
    }

    /// Writes the records numbered from 0 to before `count`.
    pub(crate) fn fill(&self, count: usize, mut fields: impl FnMut(usize) -> Value) {
        (0..count).for_each(|number| self.merge_at(&key(number), &fields(number), LONG_AGO));
    }

    /// Sets these fields and keeps the others. A row's new cells lie on top of all that it has.
    pub(crate) fn merge(&self, key: &str, fields: Value) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 * 1000;
        let above = self.cells(key).into_iter().map(|cell| cell.timestamp + 1000);
        self.merge_at(key, &fields, above.fold(now, i64::max));
    }

    pub(crate) fn merge_at(&self, key: &str, fields: &Value, timestamp_micros: i64) {
        let fields = fields.as_object().unwrap();
        match &self.place {
            Place::Collection { database, prefix } => {
                let document = Document {
                    name: format!("{prefix}{key}"),
                    fields: fields
                        .iter()
                        .map(|(name, value)| (name.clone(), to_proto(value)))
                        .collect(),
                    ..Default::default()
                };
                let mask =
                    firestore::DocumentMask { field_paths: fields.keys().cloned().collect() };
                self.write_document(database, Operation::Update(document), Some(mask));
            }
            Place::Table(table) => {
                let cell = |(name, value): (&String, &Value)| {
                    Mutation::SetCell(SetCell {
                        family_name: "cf".into(),
                        column_qualifier: name.clone().into(),
                        timestamp_micros,
                        value: value
                            .as_str()
                            .map_or_else(|| value.to_string(), String::from)
                            .into(),
                    })
                };
                self.write_row(table, key, fields.iter().map(cell).collect());
            }
        }
    }

    pub(crate) fn remove(&self, key: &str) {
        match &self.place {
            Place::Collection { database, prefix } => {
                self.write_document(database, Operation::Delete(format!("{prefix}{key}")), None);
            }
            Place::Table(table) => {
                self.write_row(table, key, vec![Mutation::DeleteFromRow(DeleteFromRow {})]);
            }
        }
    }

    fn write_document(
        &self,
        database: &str,
        operation: Operation,
        update_mask: Option<firestore::DocumentMask>,
    ) {
        let writes = vec![firestore::Write {
            operation: Some(operation),
            update_mask,
            ..Default::default()
        }];
        let request = firestore::BatchWriteRequest {
            database: database.into(),
            writes,
            ..Default::default()
        };
        self.sandbox().write(Message::BatchWrite(request)).unwrap();
    }

    fn write_row(&self, table: &str, key: &str, mutations: Vec<Mutation>) {
        let entry = bigtable::mutate_rows_request::Entry {
            row_key: key.into(),
            mutations: mutations
                .into_iter()
                .map(|kind| bigtable::Mutation { mutation: Some(kind) })
                .collect(),
            idempotency: None,
        };
        let request = bigtable::MutateRowsRequest {
            table_name: table.into(),
            entries: vec![entry],
            ..Default::default()
        };
        self.sandbox().write(Message::MutateRows(request)).unwrap();
    }

    /// A document's fields, or the newest value of each of a row's columns.
    pub(crate) fn get(&self, key: &str) -> Option<Value> {
        match &self.place {
            Place::Collection { prefix, .. } => {
                self.sandbox().document(&format!("{prefix}{key}")).map(fields_of)
            }
            Place::Table(table) => self.sandbox().row(table, key).map(newest),
        }
    }

    pub(crate) fn records(&self) -> BTreeMap<String, Value> {
        match &self.place {
            Place::Collection { prefix, .. } => {
                let own = |document: Document| {
                    Some((document.name.strip_prefix(prefix)?.into(), fields_of(document)))
                };
                self.sandbox().documents().into_iter().filter_map(own).collect()
            }
            Place::Table(table) => {
                let rows = self.sandbox().rows(table).into_iter();
                rows.map(|(key, cells)| (String::from_utf8(key).unwrap(), newest(cells))).collect()
            }
        }
    }

    /// Every version of a row's columns. A document has none.
    pub(crate) fn cells(&self, key: &str) -> Vec<Cell> {
        let Place::Table(table) = &self.place else { return Vec::new() };
        self.sandbox().row(table, key).unwrap_or_default()
    }

    /// As if an hour had passed.
    pub(crate) fn expire_snapshots(&self) {
        self.sandbox().configure(|config| config.history = Duration::ZERO);
        self.sandbox().configure(|config| config.history = Config::default().history);
    }
}

/// The last id of a document's name, or a row key.
pub(crate) fn last_id(name: &str) -> &str {
    name.rsplit('/').next().unwrap()
}

/// The key of a line that firehaul wrote, and its fields as [`Store::get`] gives them.
pub(crate) fn flatten(line: &str) -> (String, Value) {
    let Ok(Value::Object(mut record)) = serde_json::from_str(line) else {
        panic!("{line:?} is no record")
    };
    let key = record.remove("__name__").or_else(|| record.remove("__key__")).expect("it has a key");
    if let Some(Value::Object(columns)) = record.remove("cf") {
        record.extend(columns);
    }
    let plain = |(name, value): (String, Value)| {
        let value = value.get(0).map_or(&value, |version| &version["value"]);
        (
            name.trim_start_matches("cf:").to_owned(),
            value.as_str().map_or_else(|| value.clone(), from_text),
        )
    };
    let fields = record.into_iter().filter(|(name, _)| !name.starts_with("__")).map(plain);
    (key.as_str().unwrap().into(), Value::Object(fields.collect()))
}

fn from_text(text: &str) -> Value {
    text.parse::<i64>().map_or_else(|_| text.into(), Value::from)
}

/// The family `sums` holds aggregates.
fn newest(cells: Vec<Cell>) -> Value {
    let column = |cell: Cell| {
        let value = match &*cell.family {
            "sums" => json!(i64::from_be_bytes(cell.value.try_into().unwrap())),
            _ => from_text(str::from_utf8(&cell.value).unwrap()),
        };
        (String::from_utf8(cell.qualifier).unwrap(), value)
    };
    Value::Object(cells.into_iter().rev().map(column).collect())
}

fn fields_of(document: Document) -> Value {
    let plain = |(name, value): (String, firestore::Value)| match value.value_type {
        Some(ValueType::NullValue(_)) => (name, Value::Null),
        Some(ValueType::BooleanValue(flag)) => (name, flag.into()),
        Some(ValueType::IntegerValue(number)) => (name, number.into()),
        Some(ValueType::StringValue(text)) => (name, text.into()),
        other => panic!("{name} is not flat: {other:?}"),
    };
    Value::Object(document.fields.into_iter().map(plain).collect())
}

fn to_proto(value: &Value) -> firestore::Value {
    let value_type = match value {
        Value::Bool(flag) => ValueType::BooleanValue(*flag),
        Value::String(text) => ValueType::StringValue(text.clone()),
        number => ValueType::IntegerValue(number.as_i64().expect("the record is flat")),
    };
    firestore::Value { value_type: Some(value_type) }
}
