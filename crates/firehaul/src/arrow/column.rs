//! The values of one column, with what the rest adds to them.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int16Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Field as ArrowField};

use super::extents::{Extents, Position, between, list_views, lists, pairs, runs};
use super::kinds::{GEO_FIELDS, Meaning};
use super::marks::{self, Marks};
use super::members::Members;
use super::patches::{Patches, stands_for};
use super::scalars::{Scalar, scalar};
use crate::message::Quoted;
use crate::record::json::MAX_VALUES;
use crate::record::{Field, Fields, Invalid, Kind, Record, Span, Value};

pub(super) struct Column<'a> {
    nulls: Option<NullBuffer>,
    content: Content<'a>,
    /// What it meant when the rest was made, if that is known.
    first_meaning: Option<Meaning>,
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
    Indirect(Position<'a>, Box<Column<'a>>),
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
        let mut list = |(extents, items): (_, &'a ArrayRef), item| match Meaning::marked(field) {
            Some(Meaning::Map) if let Some([keys, values]) = pairs(items) => {
                let keys = Self::indirect(keys.0, child(keys.1, item, &marks::NONE)?);
                let values = Self::indirect(values.0, child(values.1, item, marks.items())?);
                Ok(Content::Map(extents, [keys, values].into()))
            }
            Some(Meaning::Vector) => child(items, item, marks.items())
                .map(|items| Content::Vector(extents, items.into())),
            _ => {
                child(items, item, marks.items()).map(|items| Content::List(extents, items.into()))
            }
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
                let columns = fields.iter().zip(array.as_struct().columns());
                let members = Members::new(columns, marks.fields(), &format!("{path}."), names)?;
                if is_geo { Content::Geo(members) } else { Content::Struct(members) }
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
        Ok(Self { nulls: array.logical_nulls(), content, first_meaning: marks.first_meaning() })
    }

    fn indirect(position: Position<'a>, values: Self) -> Self {
        Self {
            nulls: None,
            content: Content::Indirect(position, values.into()),
            first_meaning: None,
        }
    }

    #[inline]
    pub(super) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Whether this row is null, where it once showed the value that `patch` belongs to.
    pub(super) fn was_set_to_null(&self, row: usize, patch: Field<'_>) -> bool {
        self.is_null(row) && self.first_meaning.is_some_and(|meaning| meaning.showed(patch))
    }

    /// Adds this row's text to the record, and gives it.
    pub(super) fn json<'r>(
        &self,
        row: usize,
        name: &str,
        record: &'r mut Record,
    ) -> Result<&'r str, Invalid> {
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
                let patch = patch.filter(|&patch| !self.was_set_to_null(row, patch));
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
