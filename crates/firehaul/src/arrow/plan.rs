//! The columns for what has been seen of some records, and their metadata.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow_schema::{
    DataType, Field as ArrowField, Fields as ArrowFields, Metadata, Schema, SchemaRef, TimeUnit,
};
use serde_json::json;

use super::REST;
use super::infer::{Members, Shape};
use super::kinds::{
    Class, Fit, GAPS_KEY, GEO_FIELDS, MIXED, Meaning, REST_KEY, TYPE_KEY, is_control,
    mark_null_as_missing,
};
use super::marks::{self, MARKS_KEY};

/// In which columns a null stands for a missing field.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Missing {
    Always,
    UnlessOnlyNull,
    IfSeen,
}

#[derive(Clone, Copy)]
pub(super) struct Plan {
    missing: Missing,
    /// Whether a column may get values that its shape does not count.
    is_open: bool,
    /// How many of the columns so far need the rest for a value that was seen.
    inexact: usize,
}

/// Where a column is, and how many values or nulls it has for the records that were seen.
#[derive(Clone, Copy)]
struct Place {
    len: u64,
    /// Whether it is in a list or a map, and so has no value for each row.
    is_repeated: bool,
    is_nested: bool,
}

impl Plan {
    pub(super) fn new(missing: Missing, is_open: bool) -> Self {
        Self { missing, is_open, inexact: 0 }
    }

    /// `lacks_columns` says that some field that was seen is not among `columns`.
    pub(super) fn schema(
        mut self,
        columns: &Members,
        records: u64,
        lacks_columns: bool,
    ) -> SchemaRef {
        let top = Place { len: records, is_repeated: false, is_nested: false };
        let fields = self.members(columns, records, top);
        // Parquet cannot count rows without a column.
        let needs_rest = self.inexact > 0 || self.is_open || lacks_columns || fields.is_empty();
        let mut rest = ArrowField::new(REST, DataType::Utf8, true);
        if let Some(text) = marks::text_of(&fields) {
            rest.metadata_mut().insert(MARKS_KEY, text);
        }
        let integers = fields.iter().zip(columns.shapes()).filter(|(field, shape)| {
            *field.data_type() == DataType::Int64 && has_nulls(shape, Meaning::Int, top)
        });
        let metadata = nullable_in_pandas(integers.map(|(field, _)| field.name()));
        let fields = fields.iter().cloned().chain(needs_rest.then(|| rest.into()));
        Arc::new(Schema::new(ArrowFields::from_iter(fields)).with_metadata(metadata))
    }

    fn members(&mut self, members: &Members, maps: u64, place: Place) -> ArrowFields {
        let member = |(name, shape): &(Arc<str>, Shape)| {
            let null_is_missing = match self.missing {
                Missing::Always => true,
                Missing::UnlessOnlyNull => shape.count_of(Class::Null) == 0 || shape.count() < maps,
                Missing::IfSeen => shape.count() < maps,
            };
            let mut field = self.field(name, shape, place, null_is_missing || is_control(name));
            if null_is_missing && !is_control(name) {
                mark_null_as_missing(&mut field);
            }
            field
        };
        members.list.iter().map(member).collect()
    }

    /// Of the kind that shows most values, and then of the one that holds most of them exactly.
    fn field(
        &mut self,
        name: &str,
        shape: &Shape,
        place: Place,
        null_is_missing: bool,
    ) -> ArrowField {
        let score = |meaning| [Fit::Retyped, Fit::Exact].map(|fit| shape.fitting(meaning, fit));
        let meaning = Meaning::ALL.into_iter().min_by_key(|&meaning| Reverse(score(meaning)));
        let meaning = meaning.expect("there are meanings");
        let plain_nulls = if null_is_missing { 0 } else { shape.count_of(Class::Null) };
        let is_exact = shape.fitting(meaning, Fit::Exact) + plain_nulls == shape.count()
            && shape.count_of(Class::FineTime) == 0;
        let inexact_before = self.inexact;
        self.inexact += usize::from(!is_exact);
        let mut field = ArrowField::new(name, self.data_type(meaning, shape, place), true);
        // Left to itself, pandas makes doubles of such integers, and lists of pairs of maps.
        let pandas_changes_it = matches!(field.data_type(), DataType::Map(..))
            || meaning == Meaning::Int && place.is_nested && has_nulls(shape, meaning, place);
        if meaning != meaning.plain() || pandas_changes_it {
            field.metadata_mut().insert(TYPE_KEY, meaning.name());
        }
        if self.is_open || self.inexact > inexact_before {
            let may_have_maps = self.is_open || shape.count_of(Class::Map) > 0;
            let is_mixed = meaning == Meaning::Array && may_have_maps;
            field.metadata_mut().insert(REST_KEY, if is_mixed { MIXED } else { meaning.name() });
            if self.missing != Missing::Always && !place.is_repeated {
                let gaps = place.len.saturating_sub(shape.count()) + plain_nulls;
                field.metadata_mut().insert(GAPS_KEY, gaps.to_string());
            }
        }
        field
    }

    /// The column of a list's items, or of a map's values.
    fn inner_field(&mut self, name: &str, shape: &Shape) -> ArrowField {
        let place = Place { len: shape.count(), is_repeated: true, is_nested: true };
        self.field(name, shape, place, false)
    }

    fn data_type(&mut self, meaning: Meaning, shape: &Shape, place: Place) -> DataType {
        let double = |name| ArrowField::new(name, DataType::Float64, true);
        match meaning {
            Meaning::Bool => DataType::Boolean,
            Meaning::Int => DataType::Int64,
            Meaning::Double | Meaning::Number => DataType::Float64,
            Meaning::Text | Meaning::Reference => DataType::Utf8,
            Meaning::Bytes | Meaning::TextOrBytes => DataType::Binary,
            Meaning::Time => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Meaning::Geo => DataType::Struct(GEO_FIELDS.into_iter().map(double).collect()),
            Meaning::Vector => DataType::List(double("element").into()),
            Meaning::Array => {
                let items = shape.items.as_ref().expect("there were arrays");
                DataType::List(self.inner_field("element", items).into())
            }
            Meaning::Map => self.map(shape, place),
        }
    }

    fn map(&mut self, shape: &Shape, place: Place) -> DataType {
        let (maps, members) = (shape.count_of(Class::Map), &shape.members);
        let names = members.list.len() as u64;
        let can_be_struct = names > 0 && members.have_distinct_names();
        // Many names, of which each map has few, are data too, if their values are alike.
        let is_sparse =
            names > 32 && 20 * members.shapes().map(Shape::count).sum::<u64>() < names * maps;
        if !can_be_struct || is_sparse {
            let (mut shape, mut plan) = (shape.clone(), *self);
            shape.forget_names();
            let value = plan.inner_field("value", &shape.values.expect("they were just made"));
            if !can_be_struct || plan.inexact == self.inexact {
                *self = plan;
                let entry = vec![ArrowField::new("key", DataType::Utf8, false), value];
                return DataType::Map(
                    ArrowField::new_struct("key_value", entry, false).into(),
                    false,
                );
            }
        }
        DataType::Struct(self.members(members, maps, Place { is_nested: true, ..place }))
    }
}

fn has_nulls(shape: &Shape, meaning: Meaning, place: Place) -> bool {
    shape.fitting(meaning, Fit::Retyped) < place.len
}

/// The schema's metadata by which pandas keeps these columns as integers. It would round them to doubles.
fn nullable_in_pandas<'a>(names: impl Iterator<Item = &'a String>) -> Metadata {
    let column = |name| json!({"name": name, "pandas_type": "int64", "numpy_type": "Int64", "metadata": null});
    let columns = Vec::from_iter(names.map(column));
    let mut metadata = Metadata::default();
    if !columns.is_empty() {
        metadata.insert("pandas", json!({"index_columns": [], "columns": columns}).to_string());
    }
    metadata
}
