//! Which values a column of each kind can hold, and the metadata that tells the kinds apart.

use arrow_schema::Field as ArrowField;
use prost_types::Timestamp;

use crate::record::{Field, Fields, PARTIAL, Value};

pub(super) const TYPE_KEY: &str = "firehaul.type";
pub(super) const NULL_KEY: &str = "firehaul.null";
/// On a column that the rest may add to: the name of its meaning, or [`MIXED`].
pub(super) const REST_KEY: &str = "firehaul.rest";
/// On such a column, if all its records were seen: how many of its nulls stand for nothing in the rest.
pub(super) const GAPS_KEY: &str = "firehaul.gaps";
/// A list that has maps among its misfits. In the rest, they look like what it adds to a list's items.
pub(super) const MIXED: &str = "mixed";
const MISSING: &str = "missing";

pub(super) const GEO_FIELDS: [&str; 2] = ["latitude", "longitude"];

/// Up to here a double holds every integer.
const MAX_EXACT: i64 = 1 << 53;

/// Values that every column treats alike.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    Null,
    Bool,
    Int,
    BigInt,
    WholeDouble,
    Double,
    Text,
    Utf8Bytes,
    Bytes,
    Time,
    /// Finer than a microsecond.
    FineTime,
    Reference,
    Geo,
    Vector,
    Map,
    Array,
    /// Fit for no column.
    Other,
}

impl Class {
    pub(super) const ALL: [Self; 17] = {
        use Class::*;
        [
            Null,
            Bool,
            Int,
            BigInt,
            WholeDouble,
            Double,
            Text,
            Utf8Bytes,
            Bytes,
            Time,
            FineTime,
            Reference,
            Geo,
            Vector,
            Map,
            Array,
            Other,
        ]
    };

    #[inline]
    pub(super) fn of(value: &Value<'_>) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Bool,
            Value::Int(number) if (-MAX_EXACT..=MAX_EXACT).contains(number) => Self::Int,
            Value::Int(_) => Self::BigInt,
            &Value::Double(number) if as_integer(number).is_some() => Self::WholeDouble,
            Value::Double(_) => Self::Double,
            Value::Str(_) => Self::Text,
            Value::Bytes(bytes) if simdutf8::basic::from_utf8(bytes).is_ok() => Self::Utf8Bytes,
            Value::Bytes(_) => Self::Bytes,
            &Value::Timestamp(time) => match nanos(time) {
                nanos if i64::try_from(nanos / 1000).is_err() => Self::Other,
                _ if time.nanos % 1000 == 0 => Self::Time,
                _ => Self::FineTime,
            },
            Value::Reference(_) => Self::Reference,
            Value::Geo { .. } => Self::Geo,
            Value::Array(_) => Self::Array,
            Value::Map(fields) if vector(fields).is_some() => Self::Vector,
            // Taken apart, such a map could leave a piece that reads as a tag.
            Value::Map(fields) if fields.clone().any(|field| is_tag(field.key_bytes())) => {
                Self::Other
            }
            Value::Map(_) => Self::Map,
        }
    }
}

fn is_tag(key: &[u8]) -> bool {
    matches!(key, b"__timestamp__" | b"__geo__" | b"__double__" | b"__ref__" | b"__bytes__")
}

/// The numbers of a map that is a vector and nothing more.
pub(super) fn vector<'a>(fields: &Fields<'a>) -> Option<Fields<'a>> {
    let is_pair = fields.clone().nth(2).is_none();
    match is_pair.then(|| (fields.get("__type__"), fields.get("value")))? {
        (Some(Value::Str("__vector__")), Some(Value::Array(items))) => {
            items.clone().all(|item| matches!(item.value(), Value::Double(_))).then_some(items)
        }
        _ => None,
    }
}

/// The integer that has the same value, and that would give this double back. Negative zero has none.
#[inline]
pub(super) fn as_integer(number: f64) -> Option<i64> {
    let integer = number as i64;
    ((-MAX_EXACT..=MAX_EXACT).contains(&integer) && (integer as f64).to_bits() == number.to_bits())
        .then_some(integer)
}

#[inline]
pub(super) fn nanos(time: Timestamp) -> i128 {
    i128::from(time.seconds) * 1_000_000_000 + i128::from(time.nanos)
}

/// How well a column holds a value, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Exact,
    /// It reads back as another type, as `1` does from a column of doubles.
    Retyped,
    Rounded,
    No,
}

/// What a column means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Meaning {
    Bool,
    Int,
    Double,
    /// Doubles, of which the whole ones are integers. That is how JavaScript's clients write numbers.
    Number,
    Text,
    Bytes,
    /// Bytes, which are text where they are UTF-8. That is how Bigtable's keys and cells are read.
    TextOrBytes,
    Time,
    Reference,
    Geo,
    Vector,
    Map,
    Array,
}

impl Meaning {
    /// Of two that do equally well, the earlier is the plainer.
    pub(super) const ALL: [Self; 13] = {
        use Meaning::*;
        [
            Text,
            Bool,
            Int,
            Double,
            Number,
            Bytes,
            TextOrBytes,
            Time,
            Reference,
            Geo,
            Vector,
            Map,
            Array,
        ]
    };

    #[inline]
    pub(super) fn fit(self, class: Class) -> Fit {
        use Class as C;
        match (self, class) {
            (Self::Bool, C::Bool)
            | (Self::Int, C::Int | C::BigInt)
            | (Self::Double, C::Double | C::WholeDouble)
            | (Self::Number, C::Int | C::Double)
            | (Self::Text, C::Text)
            | (Self::Bytes, C::Bytes | C::Utf8Bytes)
            | (Self::TextOrBytes, C::Text | C::Bytes)
            | (Self::Time, C::Time | C::FineTime)
            | (Self::Reference, C::Reference)
            | (Self::Geo, C::Geo)
            | (Self::Vector, C::Vector)
            | (Self::Map, C::Map)
            | (Self::Array, C::Array) => Fit::Exact,
            (Self::Int, C::WholeDouble)
            | (Self::Double, C::Int | C::BigInt)
            | (Self::Number, C::WholeDouble | C::BigInt)
            | (Self::Text, C::Reference)
            | (Self::Bytes, C::Text)
            | (Self::TextOrBytes, C::Utf8Bytes) => Fit::Retyped,
            _ => Fit::No,
        }
    }

    /// Whether a column of this meaning showed the value to which this part of the rest belongs.
    pub(super) fn showed(self, patch: Field<'_>) -> bool {
        let class = Class::of(&patch.value());
        self.fit(class) != Fit::No || (self, class) == (Self::Array, Class::Map)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Double => "double",
            Self::Number => "number",
            Self::Text => "text",
            Self::Bytes => "bytes",
            Self::TextOrBytes => "text_or_bytes",
            Self::Time => "time",
            Self::Reference => "reference",
            Self::Geo => "geo",
            Self::Vector => "vector",
            Self::Map => "map",
            Self::Array => "array",
        }
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|meaning| meaning.name() == name)
    }

    /// What the type of such a column means without metadata.
    pub(super) fn plain(self) -> Self {
        match self {
            Self::Number => Self::Double,
            Self::TextOrBytes => Self::Bytes,
            Self::Reference => Self::Text,
            Self::Geo => Self::Map,
            Self::Vector => Self::Array,
            plain => plain,
        }
    }

    /// The meaning that the field's metadata names.
    pub(super) fn marked(field: &ArrowField) -> Option<Self> {
        Self::named(field.metadata().get(TYPE_KEY)?)
    }

    /// This plain meaning, or the one to which the field's metadata narrows it.
    pub(super) fn narrowed(self, field: &ArrowField) -> Self {
        Self::marked(field).filter(|marked| marked.plain() == self).unwrap_or(self)
    }
}

/// Whether a null stands for no field at all.
pub(super) fn null_is_missing(field: &ArrowField) -> bool {
    field.metadata().get(NULL_KEY).is_some_and(|meaning| meaning == MISSING)
        || is_control(field.name())
}

/// Whether a field is a key, or says how to write its record. Those are never null.
pub(super) fn is_control(name: &str) -> bool {
    matches!(name, "__name__" | "__key__" | "__op__" | "__if__" | PARTIAL | "__error__")
}

pub(super) fn mark_null_as_missing(field: &mut ArrowField) {
    field.metadata_mut().insert(NULL_KEY, MISSING);
}
