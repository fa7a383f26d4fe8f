//! The rows of a record batch as records.

use arrow_array::RecordBatch;
use foldhash::HashMap;

use super::column::Column;
use super::marks::{self, MARKS_KEY, MarksByName};
use super::members::Members;
use super::{ClearedColumns, REST, TYPES};
use crate::Error;
use crate::record::{Invalid, Record};

/// Calls `each` with every row of `batch`, in order, or with why that row is no record.
///
/// Fails before the first row if some column cannot be read at all. For a table of several batches that someone may
/// have edited, use [`ClearedColumns`].
pub fn for_each_record(
    batch: &RecordBatch,
    each: impl FnMut(Result<&Record, Invalid>),
) -> Result<(), Error> {
    let mut cleared = ClearedColumns::default();
    cleared.observe(batch);
    cleared.for_each_record(batch, each)
}

/// A batch, ready to be read.
pub(crate) struct Rows<'a> {
    batch: &'a RecordBatch,
    cleared: &'a ClearedColumns,
    special: SpecialColumns<'a>,
    /// For rows with nothing in the column [`TYPES`].
    plain: Layout<'a>,
    /// By the text in that column. Frames that were joined end to end have several.
    typed: HashMap<String, Layout<'a>>,
    rest: Record,
    record: Record,
}

impl<'a> Rows<'a> {
    pub(crate) fn new(batch: &'a RecordBatch, cleared: &'a ClearedColumns) -> Result<Self, String> {
        let special = SpecialColumns::new(batch)?;
        let plain = Layout::new(batch, special.marks("")?, cleared)?;
        let (typed, rest, record) = (HashMap::default(), Record::new(), Record::new());
        Ok(Self { batch, cleared, special, plain, typed, rest, record })
    }

    /// A row with a bad value is kept whole and marked invalid, so that its dead letter can be mended.
    pub(crate) fn get(&mut self, row: usize) -> Result<&Record, Invalid> {
        let Self { batch, cleared, special, plain, typed, rest, record } = self;
        let Layout { names, columns } = match special.types(row, record)? {
            "" => &*plain,
            text => match typed.get(text) {
                Some(layout) => layout,
                None => {
                    let layout =
                        special.marks(text).and_then(|marks| Layout::new(batch, marks, cleared));
                    typed.entry(text.into()).or_insert(layout.map_err(Invalid::new)?)
                }
            },
        };
        let mut patches = None;
        record.clear();
        record.intern(names);
        if let Some(json) = special.rest(row, record)? {
            match rest.parse_json(json).and_then(|()| rest.check()) {
                Ok(()) => (_, patches) = (record.pop(), Some(rest.fields())),
                Err(cause) => record
                    .mark_invalid(|record| record.last().invalid(format!("is damaged: {cause}"))),
            }
        }
        columns.push(row, patches, record)?;
        Ok(record)
    }
}

/// The columns that are fields.
struct Layout<'a> {
    /// Every name in the schema. Each record's text starts with them.
    names: String,
    columns: Members<'a>,
}

impl<'a> Layout<'a> {
    fn new(
        batch: &'a RecordBatch,
        mut marks: MarksByName,
        cleared: &ClearedColumns,
    ) -> Result<Self, String> {
        cleared.mark(batch, &mut marks);
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let fields = columns.filter(|(field, _)| match field.name().as_str() {
            TYPES | REST => false,
            // pandas saves the row numbers of a filtered frame under a name that neither store takes.
            "__index_level_0__" => !field.data_type().is_integer(),
            _ => true,
        });
        let mut names = String::new();
        let columns = Members::new(fields, &marks, "", &mut names)?;
        Ok(Self { names, columns })
    }
}

/// The columns [`TYPES`] and [`REST`], which are no fields.
pub(super) struct SpecialColumns<'a> {
    types: Option<Column<'a>>,
    rest: Option<Column<'a>>,
    /// The text of the marks in the rest's metadata.
    default_marks: &'a str,
}

impl<'a> SpecialColumns<'a> {
    pub(super) fn new(batch: &'a RecordBatch) -> Result<Self, String> {
        let schema = batch.schema_ref();
        let [types, rest] = [TYPES, REST].map(|name| {
            let (at, field) = schema.column_with_name(name)?;
            Some(Column::new(batch.column(at), field, &marks::NONE, name, &mut String::new()))
        });
        let marks =
            schema.column_with_name(REST).and_then(|(_, rest)| rest.metadata().get(MARKS_KEY));
        let default_marks = marks.map_or("{}", String::as_str);
        Ok(Self { types: types.transpose()?, rest: rest.transpose()?, default_marks })
    }

    /// A row's text in the column [`TYPES`], or none at all. It takes the place of what `scratch` held.
    #[inline]
    pub(super) fn types<'r>(
        &self,
        row: usize,
        scratch: &'r mut Record,
    ) -> Result<&'r str, Invalid> {
        scratch.clear();
        let column = self.types.as_ref().filter(|column| !column.is_null(row));
        column.map_or(Ok(""), |column| column.json(row, TYPES, scratch))
    }

    /// The marks of the rows that have this text.
    pub(super) fn marks(&self, text: &str) -> Result<MarksByName, String> {
        serde_json::from_str(if text.is_empty() { self.default_marks } else { text })
            .map_err(|cause| format!("the column {TYPES} is damaged: {cause}"))
    }

    /// Adds a row's text in the column [`REST`] to the record, and gives it.
    #[inline]
    pub(super) fn rest<'r>(
        &self,
        row: usize,
        record: &'r mut Record,
    ) -> Result<Option<&'r str>, Invalid> {
        let column = self.rest.as_ref().filter(|column| !column.is_null(row));
        column.map(|column| column.json(row, REST, record)).transpose()
    }
}
