//! Records as rows. The first walk finds the columns, and the second fills them.

use std::borrow::Cow;
use std::io::{self, Write};

use foldhash::HashMap;

use super::number::Number;
use super::{CsvOptions, Decimal, REST};
use crate::format::{Spool, misused};
use crate::message::{message, option};
use crate::record::json::write_value;
use crate::record::{Field, Record, Value};

/// Fields past these go in one last column, so that keys such as user ids cannot widen the table without end.
const MAX_COLUMNS: usize = 1000;
const MAX_NAME_BYTES: usize = 1500;

/// `usual` is the delimiter that the format's name implies.
pub(in crate::format) fn write(
    spool: &Spool,
    output: &mut (dyn Write + Send),
    usual: u8,
) -> io::Result<()> {
    let options = &spool.options.csv;
    let delimiter = options.delimiter().map_err(misused)?.unwrap_or(usual);
    let columns = Columns::of(spool)?;
    let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(output);
    let mut cells = Cells { options, guarded: 0 };
    let mut row = vec![Vec::new(); columns.names.len()];
    if row.is_empty() {
        return Ok(());
    }
    row.iter_mut().zip(&columns.names).for_each(|(cell, name)| cells.text(name, cell));
    writer.write_record(&row).map_err(cause)?;
    let mut rest = Record::new();
    spool.for_each(|record| {
        row.iter_mut().for_each(Vec::clear);
        rest.clear();
        flatten(record, |name, field| match columns.places.get(name) {
            Some(&place) if row[place].is_empty() => cells.value(field, &mut row[place]),
            Some(_) => {}
            None => rest.push(name, field.value()),
        });
        if let Some(last) = row.last_mut().filter(|_| !rest.fields().is_empty()) {
            rest.write_json(last);
        }
        writer.write_record(&row).map_err(cause)
    })?;
    writer.flush()?;
    if columns.has_rest {
        spool.note(format!("The fields that got no column are in {REST}, as JSON"));
    }
    if cells.guarded > 0 {
        spool.note(message!(
            "Cells that a spreadsheet would run as formulas now start with ' ({} in all); {} leaves them as they are",
            cells.guarded,
            option("raw").on()
        ));
    }
    Ok(())
}

/// The library's own conversion would hide a closed pipe.
fn cause(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

/// The key, and then the names in the order in which they first appear.
#[derive(Default)]
struct Columns {
    names: Vec<String>,
    places: HashMap<String, usize>,
    has_rest: bool,
}

impl Columns {
    fn of(spool: &Spool) -> io::Result<Self> {
        let mut columns = Self::default();
        spool.for_each(|record| {
            flatten(record, |name, _| columns.add(name));
            Ok(())
        })?;
        columns.names.extend(columns.has_rest.then(|| REST.into()));
        Ok(columns)
    }

    fn add(&mut self, name: &str) {
        if self.places.contains_key(name) {
            return;
        }
        // A header is read back without the spaces around it.
        let is_fit = (1..=MAX_NAME_BYTES).contains(&name.len()) && name.trim() == name;
        if is_fit && name != REST && self.names.len() < MAX_COLUMNS {
            self.places.insert(name.into(), self.names.len());
            self.names.push(name.into());
        } else {
            self.has_rest = true;
        }
    }
}

/// Gives a document's top-level fields, or the newest value in each `family:qualifier` of a row.
fn flatten<'r>(record: &'r Record, mut each: impl FnMut(&str, Field<'r>)) {
    let is_row = record.fields().named("__key__").is_some();
    let mut name = String::new();
    for field in record.fields() {
        match field.value() {
            Value::Map(columns) if is_row && !field.key().starts_with("__") => {
                for column in columns {
                    name.clear();
                    name.extend([field.key(), ":", column.key()]);
                    each(&name, newest(column).unwrap_or(column));
                }
            }
            _ => each(field.key(), field),
        }
    }
}

fn newest(column: Field<'_>) -> Option<Field<'_>> {
    let Value::Array(mut versions) = column.value() else { return None };
    let Value::Map(version) = versions.next()?.value() else { return None };
    version.named("value")
}

struct Cells<'a> {
    options: &'a CsvOptions,
    guarded: u64,
}

impl Cells<'_> {
    fn value(&mut self, field: Field<'_>, cell: &mut Vec<u8>) {
        let text: Cow<'_, str> = match field.value() {
            Value::Str(text) | Value::Reference(text) => return self.text(text, cell),
            Value::Null => self.options.null.first().map_or("", String::as_str).into(),
            Value::Bool(flag) => if flag { "true" } else { "false" }.into(),
            Value::Int(number) => return cell.extend(itoa::Buffer::new().format(number).bytes()),
            Value::Double(number) => return self.double(number, cell),
            Value::Timestamp(time) => time.to_string().into(),
            _ => return write_value(field, cell),
        };
        cell.extend_from_slice(text.as_bytes());
    }

    /// Spelled so that it reads back as a double.
    fn double(&self, number: f64, cell: &mut Vec<u8>) {
        let mut buffer = zmij::Buffer::new();
        let text = match buffer.format(number) {
            "inf" => "Infinity",
            "-inf" => "-Infinity",
            text => text,
        };
        let mark = self.options.decimal.unwrap_or(Decimal::Point).char() as u8;
        let (digits, exponent) = text.split_at(text.find('e').unwrap_or(text.len()));
        cell.extend(digits.bytes().map(|byte| if byte == b'.' { mark } else { byte }));
        if !exponent.is_empty() && !digits.contains('.') {
            cell.extend([mark, b'0']);
        }
        cell.extend(exponent.bytes().filter(|&byte| byte != b'+'));
    }

    fn text(&mut self, text: &str, cell: &mut Vec<u8>) {
        if !self.options.raw && is_formula(text) {
            self.guarded += 1;
            cell.push(b'\'');
        }
        cell.extend_from_slice(text.as_bytes());
    }
}

fn is_formula(text: &str) -> bool {
    let is_negative_number =
        || text.starts_with('-') && Number::read(text, Decimal::Point).is_some();
    let starts_one = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    text.starts_with(['\t', '\r'])
        || text.trim_start().starts_with(starts_one) && !is_negative_number()
}
