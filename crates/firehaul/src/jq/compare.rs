//! Equality and order: jq's, except that a typed value is compared by its meaning or not at all.
//!
//! jq puts any two values in some order, so a mistake of type gives a wrong answer and no error. Where one of the two
//! is a typed value, these functions abort instead.

use std::cmp::Ordering;

use jaq_json::{Map, Val as Json};

use super::guard;
use super::json::{self, Abridged};
use super::typed::{self, Kind, Scalar, Typed, is_typed};
use super::value::Val;

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// `==`, `<` and the like, which look at two values.
    Test,
    /// `sort`, `min` and the like. Text cannot stand for a time here: two texts would be compared with each other as
    /// text and with a time as times, and no one order agrees with both.
    Sort,
}

impl PartialEq for Val {
    fn eq(&self, other: &Self) -> bool {
        equal(self.json(), other.json())
    }
}

impl Eq for Val {}

impl Ord for Val {
    fn cmp(&self, other: &Self) -> Ordering {
        order(self.json(), other.json(), Purpose::Sort)
    }
}

impl PartialOrd for Val {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The operators `<`, `<=`, `>` and `>=`.
///
/// In jq, null comes before everything, so `select(.at < "2020-01-01")` picks every record that lacks the field.
/// That is refused. The opposite test picks none of them, as a query would, and is allowed.
pub(super) fn test_order(left: &Json, right: &Json, holds: fn(Ordering) -> bool) -> bool {
    let answer = holds(order(left, right, Purpose::Test));
    if let (true, (Json::Null, other) | (other, Json::Null)) = (answer, (left, right))
        && (is_typed(other) || json::as_text(other).is_some_and(typed::starts_with_date))
    {
        guard::abort(format_args!(
            "cannot tell whether a missing or null value comes before {}; test for it first, as in .FIELD != null and .FIELD < VALUE",
            Abridged(other)
        ));
    }
    // Any text comes after any number, so `.n > 5` would hold for the cell "1".
    if let (text @ Json::TStr(_), number @ Json::Num(_))
    | (number @ Json::Num(_), text @ Json::TStr(_)) = (left, right)
        && is_numeric_text(text)
    {
        guard::abort(format_args!(
            "cannot tell whether the text {} comes before the number {}; first make it a number with tonumber",
            Abridged(text),
            Abridged(number)
        ));
    }
    answer
}

pub(super) fn is_numeric_text(value: &Json) -> bool {
    json::as_text(value)
        .and_then(|text| text.trim().parse::<f64>().ok())
        .is_some_and(f64::is_finite)
}

pub(super) fn equal(left: &Json, right: &Json) -> bool {
    guard::check();
    if let Some((typed, other)) = typed_and_other(left, right) {
        return !is_test_for_absence(typed, other)
            && order_typed(typed, other, Purpose::Test).is_eq();
    }
    match (left, right) {
        (Json::Arr(left), Json::Arr(right)) => equal_items(left, right),
        (Json::Obj(left), Json::Obj(right)) => {
            left.len() == right.len()
                && left.keys().all(|key| right.contains_key(key))
                && left.iter().all(|(key, value)| equal(value, &right[key]))
        }
        _ => {
            check_not_versions(left, right);
            left == right
        }
    }
}

/// `.cf.status != "done"` would hold for every row, since a column is a list of versions.
fn check_not_versions(left: &Json, right: &Json) {
    let ((versions @ (Json::Arr(_) | Json::Obj(_)), value) | (value, versions)) = (left, right);
    let first = if let Json::Arr(items) = versions { items.first() } else { Some(versions) };
    if let (Some(Json::Obj(first)), Json::TStr(_) | Json::Num(_) | Json::Bool(_)) = (first, value)
        && first.keys().map(json::as_text).eq([Some("value"), Some("timestamp")])
    {
        guard::abort(format_args!(
            "cannot compare a column's versions with {}; write .FAMILY.COLUMN[0].value, or read only the latest values",
            Abridged(value)
        ));
    }
}

fn equal_items(left: &[Json], right: &[Json]) -> bool {
    left.len() == right.len() && left.iter().zip(right).all(|(left, right)| equal(left, right))
}

/// A typed value is never null or empty, so these tests have a right answer. The exception is no bytes against no text.
fn is_test_for_absence(typed: Typed<'_>, other: &Json) -> bool {
    match other {
        Json::Null => true,
        Json::Arr(items) => items.is_empty(),
        Json::Obj(fields) => fields.is_empty(),
        Json::TStr(text) => text.is_empty() && typed.read() != Scalar::Bytes(Vec::new()),
        _ => false,
    }
}

fn typed_and_other<'a>(left: &'a Json, right: &'a Json) -> Option<(Typed<'a>, &'a Json)> {
    Typed::of(left).map(|typed| (typed, right)).or_else(|| Some((Typed::of(right)?, left)))
}

fn order(left: &Json, right: &Json, purpose: Purpose) -> Ordering {
    guard::check();
    if let Some(typed) = Typed::of(left) {
        return order_typed(typed, right, purpose);
    }
    if let Some(typed) = Typed::of(right) {
        return order_typed(typed, left, purpose).reverse();
    }
    match (left, right) {
        (Json::Arr(left), Json::Arr(right)) => {
            first_difference(left.iter().zip(right.iter()), purpose)
                .then(left.len().cmp(&right.len()))
        }
        (Json::Obj(left), Json::Obj(right)) => {
            let keys = sorted_keys(left);
            let values = keys.iter().map(|key| (left.get(*key), right.get(*key)));
            let values = values.filter_map(|(left, right)| left.zip(right));
            keys.cmp(&sorted_keys(right)).then_with(|| first_difference(values, purpose))
        }
        _ => {
            check_not_versions(left, right);
            left.cmp(right)
        }
    }
}

fn first_difference<'a>(
    pairs: impl Iterator<Item = (&'a Json, &'a Json)>,
    purpose: Purpose,
) -> Ordering {
    let mut orders = pairs.map(|(left, right)| order(left, right, purpose));
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

fn sorted_keys(fields: &Map) -> Vec<&Json> {
    let mut keys = Vec::from_iter(fields.keys());
    keys.sort();
    keys
}

fn order_typed(typed: Typed<'_>, other: &Json, purpose: Purpose) -> Ordering {
    let comparable = match (typed.kind, other) {
        (_, Json::Null) => return Ordering::Greater,
        (Kind::Time, Json::TStr(_)) if purpose == Purpose::Test => {
            json::as_text(other).and_then(typed::parse_time_or_date).map(Scalar::from)
        }
        // What `tobytes` gives.
        (Kind::Bytes, Json::BStr(bytes)) => Some(Scalar::Bytes(bytes.to_vec())),
        _ => Typed::of(other).filter(|other| other.kind == typed.kind).map(Typed::read),
    };
    match comparable {
        Some(other) => typed.read().cmp(&other),
        None => refuse(typed.kind, other, purpose),
    }
}

#[cold]
fn refuse(kind: Kind, other: &Json, purpose: Purpose) -> ! {
    let noun = match kind {
        Kind::Time => "a time",
        Kind::Reference => "a reference",
        Kind::Bytes => "bytes",
        Kind::Geo => "a geo point",
    };
    let advice = match (kind, other) {
        (Kind::Time, Json::TStr(_)) if purpose == Purpose::Sort => {
            "to put them in order, first make the text a time with totime"
        }
        (Kind::Time, Json::TStr(_)) => {
            r#"write a date, like "2024-01-31", or a time with a zone, like "2024-01-31T12:00:00Z""#
        }
        (Kind::Time, Json::Num(_)) => {
            "make the seconds a time with totime, or get the time's seconds with fromdate"
        }
        (Kind::Reference, Json::TStr(_)) => "to compare its path, write .FIELD.__ref__",
        (Kind::Bytes, Json::TStr(_)) => {
            "to compare their base64, write .FIELD.__bytes__, or make the text bytes with tobytes"
        }
        (Kind::Geo, Json::Arr(_) | Json::Num(_)) => {
            "to compare its [latitude, longitude], write .FIELD.__geo__"
        }
        _ => "test the value's type first, or compare its text from tostring",
    };
    guard::abort(format_args!("cannot compare {noun} with {}; {advice}", Abridged(other)))
}

/// jq's `contains`, in which a typed value contains only its equal.
pub(super) fn contains(whole: &Json, part: &Json) -> bool {
    guard::check();
    match (whole, part) {
        _ if is_typed(whole) || is_typed(part) => equal(whole, part),
        (Json::TStr(whole), Json::TStr(part)) | (Json::BStr(whole), Json::BStr(part)) => {
            memchr::memmem::find(whole, part).is_some()
        }
        (Json::Arr(items), Json::Arr(wanted)) => {
            wanted.iter().all(|part| items.iter().any(|item| contains(item, part)))
        }
        (Json::Obj(fields), Json::Obj(wanted)) => wanted
            .iter()
            .all(|(key, part)| fields.get(key).is_some_and(|field| contains(field, part))),
        _ => whole == part,
    }
}

/// Each position in `items` at which `wanted` starts.
pub(super) fn positions(items: &[Json], wanted: &[Json]) -> Val {
    if wanted.is_empty() {
        return Val::from_iter([]);
    }
    let windows = items.windows(wanted.len()).enumerate();
    windows.filter(|(_, window)| equal_items(window, wanted)).map(|(at, _)| at.into()).collect()
}
