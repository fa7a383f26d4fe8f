//! The encodings of a Bigtable cell. They are those of HBase's class `Bytes`, which Spark and Flink use too.

use std::fmt;
use std::str::FromStr;

use super::json::write_value;
use super::{Field, Fields, Record, Span, Value};
use crate::message::Quoted;

/// What the bytes of a cell or a row key mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CellType {
    /// Themselves.
    #[default]
    Bytes,
    /// UTF-8.
    String,
    /// Eight bytes, big-endian.
    Int64,
    /// Four bytes, big-endian.
    Int32,
    /// IEEE 754 in eight bytes, big-endian.
    Float64,
    /// IEEE 754 in four bytes, big-endian. A double is rounded.
    Float32,
    /// One byte. It is written as `FF` or `00`, and anything but zero is true.
    Bool,
    /// The JSON of one value, with the tags of a [`Record`].
    Json,
}

const NAMES: [(CellType, &str); 8] = [
    (CellType::Bytes, "bytes"),
    (CellType::String, "string"),
    (CellType::Int64, "int64"),
    (CellType::Int32, "int32"),
    (CellType::Float64, "float64"),
    (CellType::Float32, "float32"),
    (CellType::Bool, "bool"),
    (CellType::Json, "json"),
];

impl FromStr for CellType {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        NAMES.iter().find(|(_, known)| *known == name).map(|&(kind, _)| kind).ok_or_else(|| {
            let names = NAMES.map(|(_, name)| name).join(", ");
            format!("{} is no type of cell; there are {names}", Quoted(name))
        })
    }
}

impl fmt::Display for CellType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES[*self as usize].1)
    }
}

impl CellType {
    /// Adds the value that a cell holds, or says why it holds none of this type.
    #[inline]
    pub(super) fn decode(self, cell: &[u8], key: Span, out: &mut Record) -> Result<(), String> {
        let value = match self {
            Self::Bytes => cell.into(),
            Self::String => text(cell)?.into(),
            Self::Int64 => i64::from_be_bytes(sized(cell)?).into(),
            Self::Int32 => i64::from(i32::from_be_bytes(sized(cell)?)).into(),
            Self::Float64 => f64::from_be_bytes(sized(cell)?).into(),
            Self::Float32 => f64::from(f32::from_be_bytes(sized(cell)?)).into(),
            Self::Bool => (sized(cell)? != [0]).into(),
            Self::Json => return decode_json(text(cell)?, key, out),
        };
        out.push_value(key, value);
        Ok(())
    }

    /// The bytes of the cell for a value. None means that a record stores the value rightly as it is.
    #[inline]
    pub(super) fn encode(self, field: Field<'_>) -> Result<Option<Vec<u8>>, String> {
        let value = field.value();
        let bytes = match (self, &value) {
            (Self::Bytes, _) => return Ok(None),
            // Such as those of a failure's record, which were encoded before.
            (_, Value::Bytes(cell)) => {
                return self.decode(cell, Span::default(), &mut Record::new()).map(|()| None);
            }
            (Self::String, _) => return Ok(None),
            (_, value) if is_instruction(value) => return Ok(None),
            (Self::Int64, _) => integer(&value).map(|number| number.to_be_bytes().into()),
            (Self::Int32, _) => integer(&value)
                .and_then(|number| i32::try_from(number).ok())
                .map(|number| number.to_be_bytes().into()),
            (Self::Float64, _) => double(&value).map(|number| number.to_be_bytes().into()),
            (Self::Float32, _) => double(&value)
                .filter(|&number| (number as f32).is_finite() == number.is_finite())
                .map(|number| (number as f32).to_be_bytes().into()),
            (Self::Bool, &Value::Bool(flag)) => Some(vec![if flag { 0xff } else { 0 }]),
            (Self::Bool, _) => None,
            (Self::Json, _) => Some(json(field)),
        };
        bytes.map(Some).ok_or_else(|| {
            let json = String::from_utf8_lossy(&json(field)).into_owned();
            format!("it is {}", &json[..json.floor_char_boundary(120)])
        })
    }
}

fn text(cell: &[u8]) -> Result<&str, String> {
    simdutf8::basic::from_utf8(cell).map_err(|_| "it is not UTF-8".into())
}

fn sized<const LEN: usize>(cell: &[u8]) -> Result<[u8; LEN], String> {
    cell.try_into().map_err(|_| format!("its length is {}, and not {LEN}", cell.len()))
}

/// A frame with gaps may hold its integers as doubles. From 2⁵³ on, those may have been rounded.
fn integer(value: &Value<'_>) -> Option<i64> {
    match *value {
        Value::Int(number) => Some(number),
        Value::Double(number) if number.fract() == 0.0 && number.abs() < (1u64 << 53) as f64 => {
            Some(number as i64)
        }
        _ => None,
    }
}

fn double(value: &Value<'_>) -> Option<f64> {
    match *value {
        Value::Int(number) if number as f64 as i128 != number.into() => None,
        _ => value.as_f64(),
    }
}

fn json(field: Field<'_>) -> Vec<u8> {
    let mut json = Vec::new();
    write_value(field, &mut json);
    json
}

fn decode_json(text: &str, key: Span, out: &mut Record) -> Result<(), String> {
    let parsed = format!(r#"{{"":{text}}}"#).parse::<Record>().ok();
    let parsed = parsed.filter(|record| record.check().is_ok());
    let field = parsed.as_ref().and_then(|record| record.fields().only());
    match field.ok_or("it is not JSON that a record can hold")?.value() {
        value if is_instruction(&value) || matches!(value, Value::Bytes(_)) => {
            Err(AMBIGUOUS.into())
        }
        Value::Array(items) if are_versions(&items) => Err(AMBIGUOUS.into()),
        value => {
            out.push_value(key, value);
            Ok(())
        }
    }
}

const AMBIGUOUS: &str = "a write would take its value for no cell, a tag or a list of versions";

/// Whether a value is no content for a cell, but says what to do with it.
fn is_instruction(value: &Value<'_>) -> bool {
    match value {
        Value::Null => true,
        Value::Map(fields) => fields
            .only()
            .is_some_and(|tag| matches!(tag.key(), "__delete__" | "__increment__" | "__int64__")),
        _ => false,
    }
}

/// Whether an array in a JSON column is the column's versions, and not the content of one cell.
pub(super) fn are_versions(items: &Fields<'_>) -> bool {
    let is_version = |item: Field<'_>| match item.value() {
        Value::Map(parts) => {
            parts.clone().count() == 2 && parts.get("value").and(parts.get("timestamp")).is_some()
        }
        _ => false,
    };
    !items.is_empty() && items.clone().all(is_version)
}
