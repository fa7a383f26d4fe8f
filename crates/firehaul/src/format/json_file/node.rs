//! Typed values as Node's tools spell them in JSON.

use std::sync::{Arc, Once};

use prost_types::Timestamp;

use crate::format::{Block, InputFile, Unparsed};
use crate::message::{message, option};
use crate::record::{Field, Fields, Invalid, Record, Value, parse_time};

const TAG: &str = "__datatype__";

/// Which maps stand for something else.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    /// Only those with node-firestore-import-export's tag, a name that no real field can have.
    Plain,
    /// That tool's own files, in which vectors have no tag.
    Tree,
    /// Also whatever `JSON.stringify` makes of the SDK's classes.
    Sdk,
}

/// A block whose records have such maps replaced.
pub(super) struct NodeValues {
    pub(super) block: Box<dyn Block>,
    pub(super) dialect: Dialect,
    pub(super) hint: Arc<(Once, InputFile)>,
}

impl Block for NodeValues {
    fn count(&self) -> u64 {
        self.block.count()
    }

    fn size(&self) -> Option<usize> {
        self.block.size()
    }

    fn decode(&self, each: &mut dyn FnMut(u64, Result<&Record, Unparsed>)) {
        let mut revived = Record::new();
        self.block.decode(&mut |line, record| match record {
            Ok(record) if self.applies_to(record) => {
                revived.clear();
                let outcome = self.dialect.copy(record.fields(), &mut revived);
                let unparsed = |cause| Unparsed { text: record.to_string().into(), cause };
                each(line, outcome.map(|()| &revived).map_err(unparsed));
            }
            other => each(line, other),
        });
    }
}

impl NodeValues {
    fn applies_to(&self, record: &Record) -> bool {
        // A copy of a flawed record would lose the flaw.
        let Some(json) = record.source().filter(|_| record.check().is_ok()) else { return false };
        if self.dialect != Dialect::Plain || json.contains(TAG) {
            return true;
        }
        let (once, source) = &*self.hint;
        if !once.is_completed() && json.contains(r#""_nanoseconds""#) {
            let hint = message!(
                "maps of `_seconds` and `_nanoseconds` stay maps; if they are timestamps from Node's SDK, give {}",
                option("format").set_to("node-json")
            );
            once.call_once(|| source.note(hint));
        }
        false
    }
}

impl Dialect {
    fn copy(self, fields: Fields<'_>, out: &mut Record) -> Result<(), Invalid> {
        for field in fields {
            match field.value() {
                Value::Map(map) if map.get(TAG).is_some() => {
                    out.push(field.key(), tagged(field, &map)?)
                }
                Value::Map(map) if self.revive(field.key(), &map, out)? => {}
                Value::Map(map) => {
                    out.begin_map(field.key())?;
                    self.copy(map, out)?;
                    out.end();
                }
                Value::Array(items) => {
                    out.begin_array(field.key())?;
                    self.copy(items, out)?;
                    out.end();
                }
                value => out.push(field.key(), value),
            }
        }
        Ok(())
    }

    /// Adds the value that an untagged map stands for, if there is one.
    fn revive(self, key: &str, map: &Fields<'_>, out: &mut Record) -> Result<bool, Invalid> {
        if let Some(numbers) = vector(map).filter(|_| self != Self::Plain) {
            out.begin_map(key)?;
            out.push("__type__", "__vector__");
            out.begin_array("value")?;
            numbers.into_iter().for_each(|number| out.push("", number));
            out.end();
            out.end();
        } else if self != Self::Sdk {
            return Ok(false);
        } else if let Some(value) = timestamp(map).or_else(|| geo_point(map)) {
            out.push(key, value);
        } else if let Some(bytes) = buffer(map) {
            out.push(key, &bytes[..]);
        } else if let Some(path) = reference(map) {
            out.push(key, Value::Reference(&path));
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}

fn tagged<'a>(field: Field<'a>, map: &Fields<'a>) -> Result<Value<'a>, Invalid> {
    let value = match exactly(map, [TAG, "value"]) {
        Some([Value::Str("timestamp"), Value::Map(parts)]) => timestamp(&parts),
        Some([Value::Str("timestamp"), Value::Str(text)]) => parse_time(text).map(Value::Timestamp),
        Some([Value::Str("geopoint"), Value::Map(parts)]) => geo_point(&parts),
        Some([Value::Str("documentReference"), Value::Str(path)]) => Some(Value::Reference(path)),
        _ => None,
    };
    value.ok_or_else(|| {
        field.invalid(format!(
            "has a `{TAG}`, and is not a well-formed timestamp, geopoint or documentReference"
        ))
    })
}

/// The values of a map that has these names and no other.
fn exactly<'a, const N: usize>(map: &Fields<'a>, names: [&str; N]) -> Option<[Value<'a>; N]> {
    let fits = map.clone().all(|field| names.contains(&field.key())) && map.clone().count() == N;
    fits.then(|| names.map(|name| map.get(name).unwrap_or(Value::Null)))
}

fn timestamp(map: &Fields<'_>) -> Option<Value<'static>> {
    // The years 1 to 9999, outside which the SDK makes no timestamp.
    let [
        Value::Int(seconds @ -62_135_596_800..=253_402_300_799),
        Value::Int(nanos @ 0..1_000_000_000),
    ] = exactly(map, ["_seconds", "_nanoseconds"])?
    else {
        return None;
    };
    Some(Value::Timestamp(Timestamp { seconds, nanos: nanos as i32 }))
}

fn geo_point(map: &Fields<'_>) -> Option<Value<'static>> {
    let [latitude, longitude] = exactly(map, ["_latitude", "_longitude"])?;
    Some(Value::Geo { latitude: latitude.as_f64()?, longitude: longitude.as_f64()? })
}

fn vector(map: &Fields<'_>) -> Option<Vec<f64>> {
    let [Value::Array(items)] = exactly(map, ["_values"])? else { return None };
    let numbers: Option<Vec<_>> = items.map(|item| item.value().as_f64()).collect();
    numbers.filter(|numbers| !numbers.is_empty())
}

fn buffer(map: &Fields<'_>) -> Option<Vec<u8>> {
    let [Value::Str("Buffer"), Value::Array(items)] = exactly(map, ["type", "data"])? else {
        return None;
    };
    let byte = |item: Field<'_>| match item.value() {
        Value::Int(byte) => u8::try_from(byte).ok(),
        _ => None,
    };
    items.map(byte).collect()
}

fn reference(map: &Fields<'_>) -> Option<String> {
    let [_, Value::Map(path), _] = exactly(map, ["_firestore", "_path", "_converter"])? else {
        return None;
    };
    let Value::Array(segments) = path.get("segments")? else { return None };
    let ids = segments.map(|segment| match segment.value() {
        Value::Str(id) => Some(id),
        _ => None,
    });
    Some(ids.collect::<Option<Vec<_>>>()?.join("/"))
}
