//! Records into the columns of a given schema.

use std::cell::Cell;

use arrow_array::{RecordBatch, RecordBatchOptions, make_array};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, FieldRef, SchemaRef};
use foldhash::HashMap;

use super::REST;
use super::flatten::Flattener;
use super::kinds::{Class, Fit, GEO_FIELDS, Meaning, null_is_missing, vector};
use super::misfits::Misfits;
use super::storage::{Storage, meaning_of};
use crate::Error;
use crate::message::{Message, Quoted, message, option};
use crate::record::{Field, Fields, Invalid, Record, Value};

/// What becomes of a value that its column cannot hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Its record is refused. A sum over the column could otherwise come out short.
    #[default]
    FailFast,
    /// It is null in its column, or rounded, and goes to the rest if there is one.
    Permissive,
}

/// Fills record batches of one schema.
///
/// If the schema has the text column [`REST`], what its other columns cannot say goes there. Without it, the schema
/// picks fields, and those that it does not name are left out. The [`Mode`] says what becomes of a value that its
/// column cannot hold.
pub struct BatchBuilder {
    schema: SchemaRef,
    columns: Members,
    /// With its place in the schema.
    rest_column: Option<(usize, Column)>,
    context: Context,
    flattener: Option<Flattener>,
    misfits: Misfits,
    json: Vec<u8>,
    len: usize,
}

impl std::fmt::Debug for BatchBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("BatchBuilder")
            .field("schema", &self.schema)
            .field("len", &self.len)
            .finish_non_exhaustive()
    }
}

impl BatchBuilder {
    /// Fails if a column has a type that no value could fill. It is permissive if the schema has a rest.
    pub fn new(schema: SchemaRef) -> Result<Self, Error> {
        let rest_column = match schema.column_with_name(REST) {
            Some((at, field)) if meaning_of(field.data_type()) == Some(Meaning::Text) => {
                Some((at, Column::new(&schema.fields()[at], "")?))
            }
            Some(_) => return Err(Error::usage(format!("the column {REST} must hold strings"))),
            None => None,
        };
        Ok(Self {
            columns: Members::new(schema.fields().iter().filter(|field| field.name() != REST), "")?,
            context: Context {
                rest: rest_column.as_ref().map(|_| Record::new()),
                mode: if rest_column.is_some() { Mode::Permissive } else { Mode::FailFast },
                takes_rows: false,
            },
            flattener: None,
            misfits: Misfits::default(),
            rest_column,
            schema,
            json: Vec::new(),
            len: 0,
        })
    }

    /// The same, in this mode.
    #[must_use]
    pub fn mode(mut self, mode: Mode) -> Self {
        self.context.mode = mode;
        self
    }

    /// The same, for Bigtable's rows. A column `family:qualifier` takes that cell, and a string column takes
    /// bytes that are UTF-8.
    #[must_use]
    pub fn for_rows(mut self) -> Self {
        (self.context.takes_rows, self.flattener) = (true, Flattener::new(&self.schema));
        self
    }

    /// Adds a row. After an error, which names the record's key, the builder is as it was.
    pub fn push(&mut self, record: &Record) -> Result<(), Invalid> {
        record.check()?;
        let record = match &mut self.flattener {
            Some(flattener) => flattener.flatten(record)?,
            None => record,
        };
        self.context.rest.iter_mut().for_each(Record::clear);
        if let Err(invalid) = self.columns.push(self.len, record.fields(), None, &mut self.context)
        {
            self.columns.truncate(self.len);
            return Err(record.blame(invalid));
        }
        self.len += 1;
        let (Some((_, column)), Some(rest)) = (&mut self.rest_column, &self.context.rest) else {
            return Ok(());
        };
        if !rest.fields().is_empty() {
            self.misfits.count(rest.fields(), self.schema.fields());
            column.storage.pad(self.len - 1);
            self.json.clear();
            rest.write_json(&mut self.json);
            column.storage.push(&Value::Bytes(&self.json));
        }
        Ok(())
    }

    /// Tells the user which fields have gone to the rest so far, if any have.
    pub fn note(&self) -> Option<String> {
        self.misfits.note()
    }

    /// The number of rows since the last batch.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is no row since the last batch.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// About how many bytes those rows take. Arrow allows a column 2 GiB in one batch.
    pub fn size(&self) -> usize {
        self.columns.size(self.len)
            + self.rest_column.as_ref().map_or(0, |(_, column)| column.storage.size(self.len))
    }

    /// Takes those rows as a batch.
    pub fn finish(&mut self) -> Result<RecordBatch, Invalid> {
        let len = std::mem::take(&mut self.len);
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        let mut columns: Vec<_> =
            self.columns.list.iter_mut().map(|column| column.finish(len)).collect();
        if let Some((at, column)) = &mut self.rest_column {
            columns.insert(*at, column.finish(len));
        }
        let arrays: Result<_, _> = columns.into_iter().map(|data| data.map(make_array)).collect();
        arrays
            .and_then(|arrays| {
                RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)
            })
            .map_err(|error| Invalid::new(format!("the rows do not make a batch: {error}")))
    }
}

/// A value on the way down a record.
struct Place<'a> {
    parent: Option<&'a Place<'a>>,
    field: Field<'a>,
    /// If the value is an array's item.
    index: Option<usize>,
    /// Whether the rest has a map for the value's members.
    is_open: Cell<bool>,
}

impl<'a> Place<'a> {
    #[inline]
    fn new(parent: Option<&'a Place<'a>>, field: Field<'a>, index: Option<usize>) -> Self {
        Self { parent, field, index, is_open: Cell::new(false) }
    }

    /// Calls back with the value's name in the rest, once the maps around it are open there.
    fn enter(&self, rest: &mut Record, add: &dyn Fn(&mut Record, &str)) {
        if let Some(parent) = self.parent.filter(|parent| !parent.is_open.replace(true)) {
            parent.enter(rest, &|rest, key| rest.begin_map(key).expect("the record is as deep"));
        }
        match self.index {
            Some(index) => add(rest, itoa::Buffer::new().format(index)),
            None => add(rest, self.field.key()),
        }
    }
}

/// What every column of a builder shares.
struct Context {
    /// What the columns do not say of the current record, if the schema has a place for it.
    rest: Option<Record>,
    mode: Mode,
    takes_rows: bool,
}

impl Context {
    #[cold]
    fn keep(&mut self, place: &Place<'_>) {
        if let Some(rest) = &mut self.rest {
            place.enter(rest, &|rest, key| rest.push(key, place.field.value()));
        }
    }
}

/// The columns of a schema or a struct, or the one or two below a list or a map. A column gets the nulls
/// of its missing fields only when its next value comes or the batch ends, so a row costs only what it holds.
struct Members {
    list: Vec<Column>,
    index: HashMap<String, usize>,
    /// The places of the columns that are not nullable.
    required: Vec<usize>,
}

impl Members {
    fn new<'a>(
        fields: impl IntoIterator<Item = &'a FieldRef>,
        parent: &str,
    ) -> Result<Self, Error> {
        let (mut list, mut index) = (Vec::new(), HashMap::default());
        for field in fields {
            if index.insert(field.name().clone(), list.len()).is_some() {
                let path = format!("{parent}{}", field.name());
                return Err(Error::usage(format!("the schema has two columns {}", Quoted(&path))));
            }
            list.push(Column::new(field, parent)?);
        }
        let required = (0..list.len()).filter(|&at| !list[at].field.is_nullable()).collect();
        Ok(Self { list, index, required })
    }

    fn push(
        &mut self,
        row: usize,
        fields: Fields<'_>,
        parent: Option<&Place<'_>>,
        context: &mut Context,
    ) -> Result<(), Invalid> {
        let mut next = 0;
        for field in fields {
            let place = Place::new(parent, field, None);
            let likely = self.list.get(next).filter(|column| column.field.name() == field.key());
            let Some(at) = likely.map(|_| next).or_else(|| self.index.get(field.key()).copied())
            else {
                context.keep(&place);
                continue;
            };
            let column = &mut self.list[at];
            if column.storage.len() > row {
                return Err(field.invalid("is given twice; keep one"));
            }
            column.storage.pad(row);
            column.push(&place, context)?;
            if column.null_is_missing && matches!(field.value(), Value::Null) {
                context.keep(&place);
            }
            next = at + 1;
        }
        match self
            .required
            .iter()
            .map(|&at| &self.list[at])
            .find(|column| column.storage.len() <= row)
        {
            Some(Column { path, .. }) => Err(Invalid::new(format!(
                "field {} is missing, and its column is not nullable",
                Quoted(path)
            ))),
            None => Ok(()),
        }
    }

    fn size(&self, len: usize) -> usize {
        let size = |Column { storage, children, .. }: &Column| {
            storage.size(len) + children.size(storage.end_at(len))
        };
        self.list.iter().map(size).sum()
    }

    fn truncate(&mut self, len: usize) {
        for column in &mut self.list {
            column.storage.truncate(len);
            column.children.truncate(column.storage.end());
        }
    }
}

struct Column {
    field: FieldRef,
    path: String,
    meaning: Meaning,
    null_is_missing: bool,
    storage: Storage,
    children: Members,
}

impl Column {
    fn new(field: &FieldRef, parent: &str) -> Result<Self, Error> {
        let (path, data_type) = (format!("{parent}{}", field.name()), field.data_type());
        let meaning = meaning_of(data_type).ok_or_else(|| {
            Error::usage(format!(
                "column {} has the type {data_type}, which firehaul cannot fill; use a boolean, number, string, \
                 binary, timestamp, date, list, struct, or map with string keys",
                Quoted(&path)
            ))
        })?;
        let children = match data_type {
            DataType::Struct(fields) => &fields[..],
            DataType::List(child) | DataType::LargeList(child) | DataType::Map(child, _) => {
                std::slice::from_ref(child)
            }
            _ => &[],
        };
        Ok(Self {
            field: field.clone(),
            meaning: meaning.narrowed(field),
            null_is_missing: null_is_missing(field),
            storage: Storage::new(data_type),
            children: Members::new(children, &format!("{path}."))?,
            path,
        })
    }

    fn push(&mut self, place: &Place<'_>, context: &mut Context) -> Result<(), Invalid> {
        let value = place.field.value();
        let class = Class::of(&value);
        let fit = match (self.meaning.fit(class), value) {
            (fit, Value::Geo { latitude, longitude }) if self.suits_geo() => {
                self.push_doubles([latitude, longitude].into_iter());
                fit.min(Fit::Retyped)
            }
            (fit, Value::Map(fields)) if class == Class::Vector && self.suits_vector() => {
                let items = vector(&fields).expect("it is a vector");
                self.push_doubles(items.filter_map(|item| item.value().as_f64()))
                    .max(fit.min(Fit::Retyped))
            }
            (Fit::No, value)
                if context.takes_rows
                    && (self.meaning, class) == (Meaning::Text, Class::Utf8Bytes) =>
            {
                self.storage.push(&value)
            }
            (Fit::No, _) => Fit::No,
            (_, Value::Geo { .. }) => Fit::No,
            (_, Value::Map(_)) if class == Class::Vector => Fit::No,
            (_, Value::Map(members) | Value::Array(members)) => {
                return self.push_members(members, place, context);
            }
            (fit, value) => fit.max(self.storage.push(&value)),
        };
        if fit == Fit::No {
            if !self.field.is_nullable() {
                return Err(self.misfit(place.field, "is not nullable".into()));
            }
            self.storage.pad(self.storage.len() + 1);
        }
        if fit == Fit::Exact || class == Class::Null {
            return Ok(());
        }
        if fit == Fit::Retyped || context.mode == Mode::Permissive {
            context.keep(place);
            return Ok(());
        }
        let remedy = match class {
            Class::Bytes | Class::Utf8Bytes if context.takes_rows => {
                message!("say in {} what the bytes mean", option("types"))
            }
            Class::Array if context.takes_rows => message!("give {}", option("latest").on()),
            _ => "give a schema that can".into(),
        };
        let permissive = option("mode").set_to("permissive");
        let cause = message!(
            "cannot hold it; {}, or give {} for a null or a rounded value",
            remedy,
            permissive
        );
        Err(self.misfit(place.field, cause))
    }

    #[cold]
    fn misfit(&self, field: Field<'_>, cause: Message) -> Invalid {
        let what = match field.value() {
            Value::Null => "null".into(),
            Value::Bool(flag) => flag.to_string(),
            Value::Int(number) => number.to_string(),
            Value::Double(number) => format!("{number:?}"),
            Value::Timestamp(time) => format!("the time {time}"),
            Value::Str(text) => format!("the string {}", Quoted(text)),
            Value::Bytes(_) => "bytes".into(),
            Value::Geo { .. } => "a geo point".into(),
            Value::Reference(_) => "a reference".into(),
            Value::Map(_) => "a map".into(),
            Value::Array(_) => "an array".into(),
        };
        field.invalid(message!("is {what}, and its column of {} {}", self.storage.data_type, cause))
    }

    fn push_members(
        &mut self,
        members: Fields<'_>,
        place: &Place<'_>,
        context: &mut Context,
    ) -> Result<(), Invalid> {
        match self.storage.data_type {
            DataType::Struct(_) => {
                self.children.push(self.storage.len(), members, Some(place), context)?
            }
            DataType::Map(..) => {
                let entries = &mut self.children.list[0];
                let [keys, values] = &mut entries.children.list[..] else {
                    unreachable!("it was checked")
                };
                for field in members {
                    keys.storage.push(&field.key().into());
                    values.push(&Place::new(Some(place), field, None), context)?;
                    entries.storage.close(0);
                }
            }
            _ => {
                for (index, item) in members.enumerate() {
                    self.children.list[0]
                        .push(&Place::new(Some(place), item, Some(index)), context)?;
                }
            }
        }
        self.close();
        if place.is_open.get() {
            context.rest.iter_mut().for_each(Record::end);
        }
        Ok(())
    }

    fn suits_geo(&self) -> bool {
        let children = || self.children.list.iter();
        children().map(|child| child.field.name()).eq(GEO_FIELDS)
            && children().all(|child| child.storage.data_type == DataType::Float64)
    }

    fn suits_vector(&self) -> bool {
        matches!(self.meaning, Meaning::Array | Meaning::Vector)
            && self.children.list[0].storage.data_type.is_floating()
    }

    /// Adds a list of these numbers, or a struct with one in each field.
    fn push_doubles(&mut self, numbers: impl Iterator<Item = f64>) -> Fit {
        let (mut fit, children) = (Fit::Exact, self.children.list.len());
        let start = self.storage.end();
        self.children.list.iter_mut().for_each(|child| child.storage.pad(start));
        for (index, number) in numbers.enumerate() {
            fit = fit.max(self.children.list[index % children].storage.push(&number.into()));
        }
        if fit == Fit::No {
            self.children.truncate(start)
        } else {
            self.close()
        }
        fit
    }

    fn close(&mut self) {
        self.storage.close(self.children.list.first().map_or(0, |child| child.storage.len()));
    }

    fn finish(&mut self, len: usize) -> Result<ArrayData, ArrowError> {
        self.storage.pad(len);
        let children = self.children.list.iter_mut().map(|child| child.finish(self.storage.end()));
        let children = children.collect::<Result<_, _>>()?;
        self.storage.finish(children)
    }
}
