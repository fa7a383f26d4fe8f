//! Rows as records.

use std::io;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use jiff::tz::TimeZone;

use super::columns::Column;
use super::number::{Number, boolean, non_finite, plain_int};
use super::rows::{Row, Rows};
use super::time::{Local, instant};
use super::{CsvOptions, Decimal, REST, Sheet, Type};
use crate::format::{Block, Destination, Unparsed, misused};
use crate::message::Quoted;
use crate::message::{Message, message, option};
use crate::record::{Invalid, Record, Value};

pub(super) struct Table {
    columns: Vec<Column>,
    options: CsvOptions,
    zone: TimeZone,
    destination: Destination,
}

/// A row's cells, or why it is no record.
pub(super) fn cells<'a>(
    row: &Row<'a>,
    width: usize,
) -> Result<impl Iterator<Item = &'a str> + use<'a>, Message> {
    if row.has_stray_quote {
        return Err(message!(
            "a quote is out of place; put the whole cell in quotes and double those inside it, \
             or give {} if quotes are plain text in this file",
            option("no_quotes").on()
        ));
    }
    if row.width() != width {
        return Err(message!(
            "the row has {} cells where the header has {width}; put quotes around a cell that holds the \
             delimiter. If every row is so, give {} or {}",
            row.width(),
            option("skip_rows"),
            option("delimiter")
        ));
    }
    row.cells().ok_or_else(|| {
        message!(
            "not valid UTF-8; save the file as UTF-8, or give its {}, such as windows-1252",
            option("encoding")
        )
    })
}

impl Table {
    pub(super) fn new(sheet: &Sheet, columns: Vec<Column>, zone: TimeZone) -> Self {
        Self {
            columns,
            options: sheet.options().clone(),
            zone,
            destination: sheet.destination().clone(),
        }
    }

    pub(super) fn zone(options: &CsvOptions) -> io::Result<TimeZone> {
        options.time_zone.as_ref().map_or(Ok(TimeZone::UTC), |name| {
            TimeZone::get(name).map_err(|_| {
                misused(message!(
                    "{} knows no {name:?}; give a name like Europe/Berlin",
                    option("time_zone")
                ))
            })
        })
    }

    fn fill(&self, row: &Row<'_>, record: &mut Record, json: &mut Record) -> Result<(), Message> {
        record.clear();
        for (cell, column) in cells(row, self.columns.len())?.zip(&self.columns) {
            let name = column.name.as_str();
            let text = if column.kind == Type::String { cell } else { cell.trim_ascii() };
            if self.options.is_null(text) || name.is_empty() {
                if self.destination.has_types && !name.is_empty() && name != REST {
                    record.push(name, Value::Null);
                }
                continue;
            }
            if column.needs_key {
                if cell.contains('/') && self.destination.path.is_some() {
                    return Err(message!("the key {} holds a `/`, which no id can", Quoted(cell)));
                }
                record.push(self.destination.key_field, cell);
            }
            if column.kind == Type::String {
                record.push(name, cell);
            } else if let Err(expected) = self.push(column, text, record, json) {
                record.push(name, cell);
                let cause = message!("holds {}, which is not {}", Quoted(cell), expected);
                record.mark_invalid(|record| record.last().invalid(cause));
            }
        }
        Ok(())
    }

    /// Adds the cell's value, or tells what the cell should have been.
    #[inline]
    fn push(
        &self,
        column: &Column,
        cell: &str,
        record: &mut Record,
        json: &mut Record,
    ) -> Result<(), Message> {
        let (name, number) = (column.name.as_str(), || Number::read(cell, column.decimal));
        match column.kind {
            Type::String => record.push(name, cell),
            Type::Int => {
                let value = plain_int(cell).or_else(|| number()?.int());
                let value = value.ok_or_else(|| expected("an integer within int64"))?;
                if !self.destination.has_types {
                    record.begin_map(name).expect("a row is two levels deep");
                    record.push("__int64__", value);
                    record.end();
                } else {
                    record.push(name, value);
                }
            }
            Type::Double => {
                let value = number().map_or_else(|| non_finite(cell), |number| number.double());
                let example = if column.decimal == Decimal::Point { "1,234.5" } else { "1.234,5" };
                record.push(
                    name,
                    value.ok_or_else(|| expected(&format!("a number like {example}")))?,
                );
            }
            Type::Bool => {
                let value = boolean(cell).or_else(|| match cell.to_ascii_lowercase().as_str() {
                    "true" | "t" | "yes" | "y" | "1" => Some(true),
                    "false" | "f" | "no" | "n" | "0" => Some(false),
                    _ => None,
                });
                record.push(name, value.ok_or_else(|| expected("true or false"))?);
            }
            Type::Timestamp => {
                let local = || Local::read(cell)?.resolve(column.order, &self.zone);
                let time = instant(cell).or_else(local).ok_or_else(|| {
                    expected("one instant, like 2024-01-31T12:00:00Z or 31.01.2024 12:00")
                })?;
                record.push(name, time);
            }
            Type::Bytes => {
                let bytes =
                    STANDARD_PAD_INDIFFERENT.decode(cell).map_err(|_| expected("base64"))?;
                record.push(name, &bytes[..]);
            }
            Type::Ref => record.push(name, Value::Reference(cell)),
            Type::Json => push_json(name, cell, record, json)?,
        }
        Ok(())
    }
}

fn expected(what: &str) -> Message {
    message!("{what}; mend the cell, or see {} and {}", option("types"), option("null"))
}

fn push_json(
    name: &str,
    cell: &str,
    record: &mut Record,
    json: &mut Record,
) -> Result<(), Message> {
    json.parse_json(&format!("{{\"\":{cell}}}")).map_err(|_| expected("valid JSON"))?;
    json.check().map_err(|flaw| format!("a value ({flaw})"))?;
    match json.fields().only().ok_or_else(|| expected("one JSON value"))?.value() {
        Value::Map(fields) if name == REST => {
            fields.for_each(|field| record.push(field.key(), field.value()));
        }
        value => record.push(name, value),
    }
    Ok(())
}

impl Block for (Arc<Table>, Rows) {
    fn count(&self) -> u64 {
        self.1.iter().len() as u64
    }

    fn size(&self) -> Option<usize> {
        Some(self.1.size())
    }

    fn decode(&self, each: &mut dyn FnMut(u64, Result<&Record, Unparsed>)) {
        let ((table, rows), mut record, mut json) = (self, Record::new(), Record::new());
        let may_repeat = table.columns.iter().any(|column| column.name == REST);
        for row in rows.iter() {
            let filled = table.fill(&row, &mut record, &mut json).map_err(Invalid::new);
            let filled = filled.and_then(|()| {
                let repeated = may_repeat.then(|| record.fields().repeated()).flatten();
                repeated.map_or(Ok(&record), |field| Err(field.invalid("is given twice; keep one")))
            });
            each(row.lines.start, filled.map_err(|cause| Unparsed { text: row.raw.into(), cause }));
        }
    }
}
