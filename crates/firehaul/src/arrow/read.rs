//! The rows of a record batch as records.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int16Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Field as ArrowField};
use foldhash::HashMap;

use super::extents::{Extents, between, list_views, lists, runs};
use super::kinds::{GEO_FIELDS, Meaning};
use super::marks::{self, Marks, MarksByName};
use super::members::{Members, members};
use super::patches::{Patches, stands_for};
use super::scalars::{Scalar, scalar};
use super::{REST, TYPES};
use crate::Error;
use crate::message::Quoted;
use crate::record::json::MAX_VALUES;
use crate::record::{Field, Fields, Invalid, Kind, Record, Span, Value};

/// Calls `each` with every row of `batch`, in order, or with why that row is no record.
///
/// Fails before the first row if some column cannot be read at all.
pub fn for_each_record(
    batch: &RecordBatch,
    mut each: impl FnMut(Result<&Record, Invalid>),
) -> Result<(), Error> {
    let mut rows = Rows::new(batch).map_err(Error::usage)?;
    for row in 0..batch.num_rows() {
        each(rows.get(row).and_then(|record| record.check().map(|()| record)));
    }
    Ok(())
}

/// A batch, ready to be read.
pub(crate) struct Rows<'a> {
    batch: &'a RecordBatch,
    plain: Layout<'a>,
    types_column: Option<Column<'a>>,
    /// By the text in that column. Frames that were joined end to end have several.
    typed: HashMap<String, Layout<'a>>,
    rest_column: Option<Column<'a>>,
    rest: Record,
    record: Record,
}

/// The columns that are fields.
struct Layout<'a> {
    /// Every name in the schema. Each record's text starts with them.
    names: String,
    columns: Members<'a>,
}

impl<'a> Layout<'a> {
    /// Also gives the columns [`TYPES`] and [`REST`].
    fn new(
        batch: &'a RecordBatch,
        marks: &MarksByName,
    ) -> Result<(Self, [Option<Column<'a>>; 2]), String> {
        let (fields, mut names) = (batch.schema_ref().fields(), String::new());
        let mut columns = members(fields, batch.columns(), marks, "", &mut names)?;
        let special = [TYPES, REST].map(|name| {
            let at = columns.iter().position(|member| member.name == name)?;
            Some(columns.remove(at).column)
        });
        columns.retain(|member| !is_row_number(member.name, batch));
        Ok((Self { names, columns: columns.into() }, special))
    }
}

impl<'a> Rows<'a> {
    pub(crate) fn new(batch: &'a RecordBatch) -> Result<Self, String> {
        let (plain, [types_column, rest_column]) = Layout::new(batch, &MarksByName::new())?;
        let (typed, rest, record) = (HashMap::default(), Record::new(), Record::new());
        Ok(Self { batch, plain, types_column, typed, rest_column, rest, record })
    }

    /// A row with a bad value is kept whole and marked invalid, so that its dead letter can be mended.
    pub(crate) fn get(&mut self, row: usize) -> Result<&Record, Invalid> {
        let Self { batch, plain, types_column, typed, rest_column, rest, record } = self;
        let [types_column, rest_column] = [types_column, rest_column]
            .map(|column| column.as_ref().filter(|column| !column.is_null(row)));
        let Layout { names, columns } = match types_column {
            None => &*plain,
            Some(column) => {
                record.clear();
                let text = column.json(row, TYPES, record)?;
                if !typed.contains_key(text) {
                    let marks = serde_json::from_str(text).map_err(|cause| {
                        Invalid::new(format!("the column {TYPES} is damaged: {cause}"))
                    })?;
                    let (layout, _) = Layout::new(batch, &marks).map_err(Invalid::new)?;
                    typed.insert(text.to_owned(), layout);
                }
                &typed[text]
            }
        };
        let mut patches = None;
        record.clear();
        record.intern(names);
        if let Some(column) = rest_column {
            let json = column.json(row, REST, record)?;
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

/// pandas saves the row numbers of a filtered frame under a name that neither store takes.
fn is_row_number(name: &str, batch: &RecordBatch) -> bool {
    name == "__index_level_0__" && batch[name].data_type().is_integer()
}

pub(super) struct Column<'a> {
    nulls: Option<NullBuffer>,
    content: Content<'a>,
}

enum Content<'a> {
    Scalar(Scalar<'a>),
    Struct(Members<'a>),
    Geo(Members<'a>),
    List(Extents<'a>, Box<Column<'a>>),
    Vector(Extents<'a>, Box<Column<'a>>),
    /// With the keys and the values.
    Map(Extents<'a>, Box<[Column<'a>; 2]>),
    /// A dictionary or runs: where each row's value is, and the values.
    Indirect(Box<dyn Fn(usize) -> usize + 'a>, Box<Column<'a>>),
}

impl<'a> Column<'a> {
    pub(super) fn new(
        array: &'a dyn Array,
        field: &ArrowField,
        marks: &Marks,
        path: &str,
        names: &mut String,
    ) -> Result<Self, String> {
        let field = &*marks.restore(field);
        let mut child = |array: &'a ArrayRef, field, marks| {
            Self::new(array.as_ref(), field, marks, path, names)
        };
        let mut list = |(extents, items), item| {
            let is_vector = Meaning::Array.narrowed(field) == Meaning::Vector;
            let content = if is_vector { Content::Vector } else { Content::List };
            child(items, item, marks.items()).map(|items| content(extents, items.into()))
        };
        let content = match array.data_type() {
            DataType::List(item) => list(lists::<i32>(array), item)?,
            DataType::LargeList(item) => list(lists::<i64>(array), item)?,
            DataType::ListView(item) => list(list_views::<i32>(array), item)?,
            DataType::LargeListView(item) => list(list_views::<i64>(array), item)?,
            &DataType::FixedSizeList(ref item, len) => {
                let extents = move |row| row * len as usize..(row + 1) * len as usize;
                list((Box::new(extents), array.as_fixed_size_list().values()), item)?
            }
            DataType::Map(..) if is_name(array.as_map().key_type()) => {
                let map = array.as_map();
                let (key, value) = map.entries_fields();
                let entries = [child(map.keys(), key, &marks::NONE)?, child(map.values(), value, marks.items())?];
                Content::Map(between(map.value_offsets()), entries.into())
            }
            DataType::Struct(fields) => {
                let is_geo = Meaning::Map.narrowed(field) == Meaning::Geo
                    && fields.iter().map(|field| field.name()).eq(GEO_FIELDS);
                let members =
                    members(fields, array.as_struct().columns(), marks.fields(), &format!("{path}."), names)?;
                if is_geo { Content::Geo(members.into()) } else { Content::Struct(members.into()) }
            }
            DataType::Dictionary(..) => {
                let dictionary = array.as_any_dictionary();
                // With no values every row is null, and has no key to give.
                let keys = if dictionary.values().is_empty() {
                    vec![]
                } else {
                    dictionary.normalized_keys()
                };
                Content::Indirect(
                    Box::new(move |row| keys[row]),
                    child(dictionary.values(), field, marks)?.into(),
                )
            }
            DataType::RunEndEncoded(ends, _) => {
                let (position, values) = match ends.data_type() {
                    DataType::Int16 => runs::<Int16Type>(array),
                    DataType::Int32 => runs::<Int32Type>(array),
                    _ => runs::<Int64Type>(array),
                };
                Content::Indirect(position, child(values, field, marks)?.into())
            }
            other => Content::Scalar(scalar(array, field).ok_or_else(|| {
                format!(
                    "column {} has the type {other}, which firehaul cannot read; cast it or drop it",
                    Quoted(path)
                )
            })?),
        };
        Ok(Self { nulls: array.logical_nulls(), content })
    }

    #[inline]
    pub(super) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Adds this row's text to the record, and gives it.
    fn json<'r>(&self, row: usize, name: &str, record: &'r mut Record) -> Result<&'r str, Invalid> {
        self.push(row, record.intern(name), None, record)?;
        match record.get(name) {
            Some(Value::Str(json)) => Ok(json),
            _ => Err(Invalid::new(format!("the column {name} must hold JSON text"))),
        }
    }

    /// `patch` is what the row's rest says of this value.
    #[inline(always)]
    pub(super) fn push(
        &self,
        row: usize,
        key: Span,
        patch: Option<Field<'_>>,
        record: &mut Record,
    ) -> Result<(), Invalid> {
        match (&self.content, patch) {
            _ if self.is_null(row) => {
                record.push_value(key, patch.map_or(Value::Null, Field::value))
            }
            (Content::Scalar(scalar), None) => scalar(row, key, record),
            _ => return self.push_other(row, key, patch, record),
        }
        Ok(())
    }

    fn push_other(
        &self,
        row: usize,
        key: Span,
        patch: Option<Field<'_>>,
        record: &mut Record,
    ) -> Result<(), Invalid> {
        let patches = match patch.map(Field::value) {
            Some(Value::Map(patches)) => Some(patches),
            _ => None,
        };
        match (&self.content, patch.map(Field::value)) {
            (Content::Indirect(position, values), _) => {
                return values.push(position(row), key, patch, record);
            }
            (Content::Scalar(scalar), exact) => {
                scalar(row, key, record);
                if let Some(exact) = exact.filter(|exact| stands_for(&record.last().value(), exact))
                {
                    record.pop();
                    record.push_value(key, exact);
                }
                return Ok(());
            }
            // Columns that had no metadata to say that they hold a geo point or a vector.
            (Content::Struct(_), Some(geo @ Value::Geo { .. })) => {
                record.push_value(key, geo);
                return Ok(());
            }
            (Content::List(..) | Content::Vector(..), Some(Value::Map(vector)))
                if vector.named("__type__").is_some() =>
            {
                record.push_value(key, Value::Map(vector));
                return Ok(());
            }
            (Content::Struct(members), _) => {
                record.begin(key, Kind::OPEN_MAP)?;
                members.push(row, patches, record)?;
            }
            (Content::Geo(degrees), _) => {
                record.begin(key, Kind::OPEN_MAP)?;
                record.begin_array("__geo__")?;
                degrees.push(row, None, record)?;
                record.end();
            }
            (Content::List(extents, items), _) => {
                record.begin(key, Kind::OPEN_ARRAY)?;
                items.push_items(extents(row), patches, record)?;
            }
            (Content::Vector(extents, items), _) => {
                record.begin(key, Kind::OPEN_MAP)?;
                record.push("__type__", "__vector__");
                record.begin_array("value")?;
                items.push_items(extents(row), None, record)?;
                record.end();
            }
            (Content::Map(extents, entries), _) => {
                record.begin(key, Kind::OPEN_MAP)?;
                push_entries(entries, extents(row), patches, record)?;
            }
        }
        record.end();
        Ok(())
    }

    fn push_items(
        &self,
        rows: Range<usize>,
        patches: Option<Fields<'_>>,
        record: &mut Record,
    ) -> Result<(), Invalid> {
        check_room(&rows, record)?;
        let mut patches = patches.map(Patches::new);
        for (index, row) in rows.enumerate() {
            let patch = patches
                .as_mut()
                .and_then(|patches| patches.take(itoa::Buffer::new().format(index)));
            self.push(row, Span::default(), patch, record)?;
        }
        Ok(())
    }
}

fn push_entries(
    [keys, values]: &[Column<'_>; 2],
    rows: Range<usize>,
    patches: Option<Fields<'_>>,
    record: &mut Record,
) -> Result<(), Invalid> {
    check_room(&rows, record)?;
    let (mut patches, mut digits) = (patches.map(Patches::new), itoa::Buffer::new());
    for row in rows {
        keys.push(row, Span::default(), None, record)?;
        let patch = match (&mut patches, record.last().value()) {
            (Some(patches), Value::Str(name)) => patches.take(name),
            _ => None,
        };
        let key = match record.pop() {
            Kind::Str(name) => name,
            Kind::Int(number) => record.intern(digits.format(number)),
            _ => return Err(Invalid::new("a map has a null key")),
        };
        values.push(row, key, patch, record)?;
    }
    if let Some(flaw) =
        record.open_fields().repeated().map(|field| field.invalid("is given twice; keep one"))
    {
        record.mark_invalid(|_| flaw);
    }
    Ok(())
}

fn check_room(rows: &Range<usize>, record: &Record) -> Result<(), Invalid> {
    if record.value_count() + rows.len() > MAX_VALUES {
        return Err(Invalid::new(format!("the record has over {MAX_VALUES} values; split it")));
    }
    Ok(())
}

fn is_name(key: &DataType) -> bool {
    match key {
        DataType::Dictionary(_, values) => is_name(values),
        _ => {
            key.is_integer()
                || matches!(key, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
        }
    }
}
