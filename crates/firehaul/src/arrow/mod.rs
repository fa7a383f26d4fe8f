//! Records from Arrow's record batches, and back.
//!
//! [`for_each_record`] reads any batch. For the other direction, [`Columns`] infers a schema and a
//! [`BatchBuilder`] fills it.
//!
//! Documents have no schema, so two things carry what plain columns cannot. A field's metadata tells a reference
//! from a string, and a missing field from a null. The column [`REST`] holds all else as JSON, and is there only if
//! some record needs it. For a program that drops metadata, [`with_types`] repeats it in a column.
//!
//! Whoever edits a table has the last word: the rest does not bring back what was dropped or set to null.
//!
//! ```
//! use firehaul::Record;
//! use firehaul::arrow::{BatchBuilder, Columns, for_each_record};
//!
//! let lines = [r#"{"__name__":"ada","age":36}"#, r#"{"__name__":"bob","age":"unknown"}"#];
//! let records = lines.map(|line| line.parse::<Record>().unwrap());
//!
//! let mut columns = Columns::new();
//! records.iter().for_each(|record| columns.observe(record));
//! let mut builder = BatchBuilder::new(columns.schema())?;
//! records.iter().try_for_each(|record| builder.push(record))?;
//!
//! let mut back = Vec::new();
//! for_each_record(&builder.finish()?, |record| back.push(record.unwrap().to_string()))?;
//! assert_eq!(back, lines);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod build;
mod cleared;
mod column;
mod extents;
mod flatten;
mod infer;
mod kinds;
mod marks;
mod members;
mod misfits;
mod patches;
mod plan;
mod read;
mod scalars;
mod storage;

pub use arrow_array::RecordBatch;
pub use arrow_schema::{Schema, SchemaRef};

pub use self::build::{BatchBuilder, Mode};
pub use self::cleared::ClearedColumns;
pub use self::infer::Columns;
pub use self::marks::with_types;
pub use self::read::for_each_record;
#[cfg(feature = "parquet")]
pub(crate) use self::{marks::MARKS_KEY, read::Rows};

/// The text column that holds, as a JSON object, whatever a row's other columns do not say exactly.
///
/// The object has the shape of the record. Where a map or an array is in its column, the object holds only the
/// members that need it, an array's by their index.
pub const REST: &str = "__rest__";

/// The text column that holds, as a JSON object, the metadata of the fields that its row was made with.
pub const TYPES: &str = "__types__";
