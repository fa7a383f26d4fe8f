//! Firestore's order of values: by type, and then within the type.

use std::cmp::Ordering;

use super::Path;
use super::v1::value::ValueType;
use super::v1::{MapValue, Value};

/// In ascending order. A range filter takes only values of its bound's type.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Type {
    Null,
    Boolean,
    NaN,
    Number,
    Timestamp,
    String,
    Bytes,
    Reference,
    GeoPoint,
    Array,
    Vector,
    Map,
}

impl Type {
    pub(super) fn of(value: &Value) -> Self {
        match &value.value_type {
            Some(ValueType::BooleanValue(_)) => Self::Boolean,
            Some(ValueType::DoubleValue(number)) if number.is_nan() => Self::NaN,
            Some(ValueType::IntegerValue(_) | ValueType::DoubleValue(_)) => Self::Number,
            Some(ValueType::TimestampValue(_)) => Self::Timestamp,
            Some(ValueType::StringValue(_)) => Self::String,
            Some(ValueType::BytesValue(_)) => Self::Bytes,
            Some(ValueType::ReferenceValue(_)) => Self::Reference,
            Some(ValueType::GeoPointValue(_)) => Self::GeoPoint,
            Some(ValueType::ArrayValue(_)) => Self::Array,
            Some(ValueType::MapValue(map)) if dimensions(map).is_some() => Self::Vector,
            Some(ValueType::MapValue(_)) => Self::Map,
            _ => Self::Null,
        }
    }
}

/// A total order, in which 3 is 3.0 and NaN is NaN.
pub(super) fn compare(a: &Value, b: &Value) -> Ordering {
    use ValueType::*;
    Type::of(a).cmp(&Type::of(b)).then_with(|| match (&a.value_type, &b.value_type) {
        (Some(BooleanValue(a)), Some(BooleanValue(b))) => a.cmp(b),
        (Some(TimestampValue(a)), Some(TimestampValue(b))) => {
            (a.seconds, a.nanos / 1000).cmp(&(b.seconds, b.nanos / 1000))
        }
        (Some(StringValue(a)), Some(StringValue(b))) => a.cmp(b),
        (Some(BytesValue(a)), Some(BytesValue(b))) => a.cmp(b),
        (Some(ReferenceValue(a)), Some(ReferenceValue(b))) => {
            Path::parse(a).ok().cmp(&Path::parse(b).ok())
        }
        (Some(GeoPointValue(a)), Some(GeoPointValue(b))) => (a.latitude, a.longitude)
            .partial_cmp(&(b.latitude, b.longitude))
            .unwrap_or(Ordering::Equal),
        (Some(ArrayValue(a)), Some(ArrayValue(b))) => {
            let items = a.values.iter().zip(&b.values).map(|(a, b)| compare(a, b));
            first_difference(items).then(a.values.len().cmp(&b.values.len()))
        }
        (Some(MapValue(a)), Some(MapValue(b))) => {
            let fields =
                sorted(a).zip(sorted(b)).map(|(a, b)| a.0.cmp(b.0).then(compare(a.1, b.1)));
            let by_length = dimensions(a).cmp(&dimensions(b));
            by_length.then(first_difference(fields)).then(a.fields.len().cmp(&b.fields.len()))
        }
        _ => compare_numbers(a, b).unwrap_or(Ordering::Equal),
    })
}

pub(super) fn first_difference(mut orders: impl Iterator<Item = Ordering>) -> Ordering {
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

/// Compares numbers exactly, where doubles alone would tie on large integers.
pub(super) fn compare_numbers(a: &Value, b: &Value) -> Option<Ordering> {
    let whole = |number: &Value| match number.value_type {
        Some(ValueType::IntegerValue(n)) => Some(i128::from(n)),
        _ => as_double(number).map(|x| x as i128),
    };
    Some(as_double(a)?.partial_cmp(&as_double(b)?)?.then(whole(a).cmp(&whole(b))))
}

pub(super) fn as_double(number: &Value) -> Option<f64> {
    match number.value_type {
        Some(ValueType::IntegerValue(n)) => Some(n as f64),
        Some(ValueType::DoubleValue(x)) => Some(x),
        _ => None,
    }
}

fn sorted(map: &MapValue) -> impl Iterator<Item = (&String, &Value)> {
    std::collections::BTreeMap::from_iter(&map.fields).into_iter()
}

/// The length of a vector, or `None` for any other map.
fn dimensions(map: &MapValue) -> Option<usize> {
    let field = |name| map.fields.get(name)?.value_type.as_ref();
    match (field("__type__")?, field("value")?) {
        (ValueType::StringValue(tag), ValueType::ArrayValue(numbers)) if tag == "__vector__" => {
            Some(numbers.values.len())
        }
        _ => None,
    }
}
