//! Refusing a filter whose quoted text was meant as a time or a reference.
//!
//! Firestore compares values of one type only. Such a filter would match nothing or, with `!=`, everything.

use futures::TryStreamExt;
use prost_types::Timestamp;
use tonic::Code;

use super::Reader;
use super::clauses::{compare, date_or_time};
use super::field_path::FieldPath;
use super::matching::Condition;
use super::name::{self, Extent};
use super::order::reference;
use super::plan::from;
use super::proto::run_query_request::QueryType;
use super::proto::structured_query::Projection;
use super::proto::structured_query::field_filter::Operator;
use super::proto::value::ValueType;
use super::proto::{self, RunQueryRequest, StructuredQuery};
use super::walk::Shape;
use crate::Error;
use crate::message::Quoted;
use crate::record::Value;

/// The start of the year 1.
const EARLIEST: Timestamp = Timestamp { seconds: -62_135_596_800, nanos: 0 };

/// If the filter's text reads as another type, it costs one read to ask whether the field holds that type.
pub(super) async fn check(
    condition: &Condition,
    filter: &str,
    is_group: bool,
    shape: &Shape,
    reader: &Reader,
) -> Result<(), Error> {
    let Some((text, kind, spelling, probe)) = suspect(condition, shape) else { return Ok(()) };
    let (parent, collection) = reader.store.place();
    let query = StructuredQuery {
        select: Some(Projection { fields: vec![FieldPath::name().reference()] }),
        from: from(collection.unwrap_or_default(), is_group),
        r#where: Some(probe),
        limit: Some(1),
        ..Default::default()
    };
    let query_type = Some(QueryType::StructuredQuery(query));
    let request = RunQueryRequest { parent: parent.into(), query_type, ..Default::default() };
    match reader.run_query(request).try_collect::<Vec<_>>().await {
        Ok(found) if found.is_empty() => Ok(()),
        Ok(_) => Err(Error::usage(format!(
            "the filter {} has text where {} holds {kind}, which no text equals. In place of {quoted}, write \
             {spelling} or, if you do mean text, write text {quoted}",
            Quoted(filter),
            condition.path,
            quoted = Quoted(text),
        ))),
        // The field has no index of its own.
        Err(Error::Service(status)) if status.code() == Code::FailedPrecondition => Ok(()),
        Err(error) => Err(error),
    }
}

/// Text that reads as another type; that type's name; the text spelled as one; and the filter that finds one.
fn suspect<'c>(
    Condition { path, operator, value, is_text }: &'c Condition,
    shape: &Shape,
) -> Option<(&'c str, &'static str, String, proto::structured_query::Filter)> {
    let value = value.fields().next().filter(|_| !is_text && !path.is_name())?;
    let operands = match value.value() {
        Value::Array(items) => Vec::from_iter(items),
        _ => vec![value],
    };
    let is_listed = matches!(value.value(), Value::Array(_));
    // A range takes in all values of its bound's type. An array's items can only be asked for one by one.
    let probe = |least, exact| match operator {
        Operator::ArrayContains | Operator::ArrayContainsAny => {
            compare(path, Operator::ArrayContains, exact)
        }
        _ => compare(path, Operator::GreaterThanOrEqual, least),
    };
    operands.into_iter().find_map(|operand| {
        let Value::Str(text) = operand.value() else { return None };
        if let Some(time) = date_or_time(text).or_else(|| date_or_time(&format!("{text}Z"))) {
            let of = |time| proto::Value { value_type: Some(ValueType::TimestampValue(time)) };
            let spelling = if is_listed {
                format!(r#"{{"__timestamp__":"{time}"}}"#)
            } else {
                time.to_string()
            };
            return Some((text, "timestamps", spelling, probe(of(EARLIEST), of(time))));
        }
        let relative =
            name::split_full_name(text).map_or(text.trim_start_matches('/'), |(_, path)| path);
        name::document_size(Extent::default(), relative).ok()?;
        let least = name::first_in(shape.root.trim_end_matches('/'), relative.split('/').next()?);
        let probe = probe(reference(least), reference(format!("{}{relative}", shape.root)));
        Some((text, "references", format!(r#"{{"__ref__":{}}}"#, Quoted(relative)), probe))
    })
}
