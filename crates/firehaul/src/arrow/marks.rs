//! The metadata of all fields as one text, which outlasts a field's own.
//!
//! DuckDB, pandas and Polars keep columns and drop metadata, so for them the text is a column. Spark and pyarrow
//! lose a field's metadata only with its column, so for them the text is in the metadata of the rest.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{Int8DictionaryArray, RecordBatch, StringArray};
use arrow_schema::{DataType, Field as ArrowField, Fields as ArrowFields, Schema};
use serde::{Deserialize, Serialize};

use super::TYPES;
use super::kinds::{GAPS_KEY, Meaning, NULL_KEY, REST_KEY, TYPE_KEY};

/// In the metadata of the rest.
pub(crate) const MARKS_KEY: &str = "firehaul.types";

/// Adds the column [`TYPES`], if some field has metadata that says how to read it.
pub fn with_types(batch: RecordBatch) -> RecordBatch {
    let Some(text) = text_of(batch.schema_ref().fields()) else { return batch };
    let keys = vec![0; batch.num_rows()].into();
    let types = Int8DictionaryArray::new(keys, Arc::new(StringArray::from(vec![text])));
    let (schema, mut columns, _) = batch.into_parts();
    columns.push(Arc::new(types));
    let field = ArrowField::new_dictionary(TYPES, DataType::Int8, DataType::Utf8, true);
    let fields: ArrowFields = schema.fields().iter().cloned().chain([field.into()]).collect();
    let schema = Schema::new(fields).with_metadata(schema.metadata().clone());
    RecordBatch::try_new(schema.into(), columns).expect("the new column is as long")
}

/// The marks of these fields as JSON, if they have any.
pub(super) fn text_of(fields: &ArrowFields) -> Option<String> {
    let marks = Marks::of_members(fields);
    (!marks.is_empty()).then(|| serde_json::to_string(&marks).expect("its keys are text"))
}

/// The marks of a column, or of a member of a struct.
pub(super) fn find<'m>(marks: &'m mut MarksByName, path: &[String]) -> Option<&'m mut Marks> {
    let (first, others) = path.split_first()?;
    others.iter().try_fold(marks.get_mut(first)?, |outer, name| outer.fields.get_mut(name))
}

/// The metadata of a field, and of those within it.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Marks {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    meaning: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    null: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) gaps: Option<u64>,
    #[serde(skip)]
    pub(super) is_cleared: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    fields: MarksByName,
    /// Of a list's items, or a map's values.
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<Box<Marks>>,
}

pub(super) type MarksByName = BTreeMap<String, Marks>;

pub(super) static NONE: Marks = Marks {
    meaning: None,
    null: None,
    rest: None,
    gaps: None,
    is_cleared: false,
    fields: BTreeMap::new(),
    items: None,
};

impl Marks {
    fn of_members(fields: &ArrowFields) -> MarksByName {
        fields.iter().filter_map(|field| Some((field.name().clone(), Self::of(field)?))).collect()
    }

    fn of(field: &ArrowField) -> Option<Self> {
        let [meaning, null, rest, gaps] =
            [TYPE_KEY, NULL_KEY, REST_KEY, GAPS_KEY].map(|key| field.metadata().get(key).cloned());
        let gaps = gaps.and_then(|count| count.parse().ok());
        let mut marks = Self { meaning, null, rest, gaps, ..Self::default() };
        match field.data_type() {
            DataType::Struct(fields) => marks.fields = Self::of_members(fields),
            DataType::List(item) => marks.items = Self::of(item).map(Box::new),
            DataType::Map(entry, _) => {
                if let DataType::Struct(pair) = entry.data_type() {
                    marks.items = Self::of(&pair[1]).map(Box::new);
                }
            }
            _ => {}
        }
        (marks != NONE).then_some(marks)
    }

    /// Whether the field had a column, to which the rest may add.
    pub(super) fn had_column(&self) -> bool {
        self.rest.is_some()
    }

    /// What that column meant before anyone edited it.
    pub(super) fn first_meaning(&self) -> Option<Meaning> {
        Meaning::named(self.rest.as_ref()?)
    }

    pub(super) fn fields(&self) -> &MarksByName {
        &self.fields
    }

    pub(super) fn items(&self) -> &Self {
        self.items.as_deref().unwrap_or(&NONE)
    }

    /// The field with its own metadata back.
    pub(super) fn restore<'f>(&self, field: &'f ArrowField) -> Cow<'f, ArrowField> {
        let mut field = Cow::Borrowed(field);
        for (key, mark) in [(TYPE_KEY, &self.meaning), (NULL_KEY, &self.null)] {
            if let Some(mark) = mark {
                field.to_mut().metadata_mut().insert(key, mark);
            }
        }
        field
    }
}
