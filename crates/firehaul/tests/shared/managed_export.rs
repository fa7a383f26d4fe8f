//! Writes managed exports for the tests and the benchmark. It shares no code with the reader.
//!
//! A document is JSON with a `__name__`. A map whose one key is `micros`, `blob`, `point`, `vector`, `reference`
//! (`PROJECT|DATABASE|PATH`) or `meaning` stands for a value that JSON lacks.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

pub(crate) const OVERALL: &str = "dump.overall_export_metadata";
const BLOCK: usize = 32 << 10;

/// By their paths from the export's folder.
pub(crate) type Files = BTreeMap<String, Vec<u8>>;

fn varint(mut value: u64) -> Vec<u8> {
    let mut out = Vec::new();
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
    out
}

fn number(field: u64, value: i64) -> Vec<u8> {
    [varint(field << 3), varint(value as u64)].concat()
}

fn double(field: u64, value: &Value) -> Vec<u8> {
    [&varint(field << 3 | 1)[..], &value.as_f64().unwrap().to_le_bytes()].concat()
}

fn bytes(field: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    [&varint(field << 3 | 2), &varint(content.len() as u64), content].concat()
}

fn group(field: u64, content: Vec<u8>) -> Vec<u8> {
    [varint(field << 3 | 3), content, varint(field << 3 | 4)].concat()
}

/// Each collection and id as a group, whose fields start at `first`.
fn steps(path: &str, field: u64, first: u64) -> Vec<u8> {
    let step = |pair: &[&str]| {
        let numeric =
            pair[1].strip_prefix("__id").and_then(|id| id.trim_end_matches('_').parse().ok());
        let id = numeric.map_or_else(|| bytes(first + 2, pair[1]), |id| number(first + 1, id));
        group(field, [bytes(first, pair[0]), id].concat())
    };
    path.split('/').collect::<Vec<_>>().chunks(2).flat_map(step).collect()
}

fn key(project: &str, database: &str, path: Vec<u8>) -> Vec<u8> {
    let database = if database.is_empty() { Vec::new() } else { bytes(23, database) };
    [bytes(13, format!("s~{project}")), path, database].concat()
}

fn property(name: &str, meaning: i64, is_item: bool, value: Vec<u8>) -> Vec<u8> {
    let field = if meaning == 24 { 14 } else { 15 };
    let meaning = if meaning == 0 { Vec::new() } else { number(1, meaning) };
    bytes(field, [meaning, bytes(3, name), number(4, is_item.into()), bytes(5, value)].concat())
}

fn properties(name: &str, value: &Value, is_item: bool) -> Vec<u8> {
    let (meaning, content) = match value {
        Value::Null => (0, Vec::new()),
        &Value::Bool(flag) => (0, number(2, flag.into())),
        Value::Number(own) => {
            (0, own.as_i64().map_or_else(|| double(4, value), |int| number(1, int)))
        }
        Value::String(text) => (0, bytes(3, text)),
        Value::Array(items) if items.is_empty() => (24, Vec::new()),
        Value::Array(items) => {
            return items
                .iter()
                .map(|item| properties(name, item, true))
                .collect::<Vec<_>>()
                .concat();
        }
        Value::Object(map) => match map.iter().next().map(|(tag, inner)| (tag.as_str(), inner)) {
            Some(("meaning", meaning)) => (meaning.as_i64().unwrap(), number(1, 0)),
            Some(("micros", micros)) => (7, number(1, micros.as_i64().unwrap())),
            Some(("blob", Value::String(blob))) => (14, bytes(3, blob)),
            Some(("point", at)) => (9, group(5, [double(6, &at[0]), double(7, &at[1])].concat())),
            Some(("vector", Value::Array(items))) => {
                return items
                    .iter()
                    .flat_map(|item| property(name, 31, true, double(4, item)))
                    .collect();
            }
            Some(("reference", Value::String(to))) => {
                let to: Vec<_> = to.split('|').collect();
                (0, group(12, key(to[0], to[1], steps(to[2], 14, 15))))
            }
            _ => (19, bytes(3, fields([bytes(13, ""), bytes(14, "")].concat(), map, Vec::new()))),
        },
    };
    property(name, meaning, is_item, content)
}

/// Backwards, since an export keeps no order.
fn fields(key: Vec<u8>, map: &Map<String, Value>, root: Vec<u8>) -> Vec<u8> {
    let own = map.iter().rev().filter(|(name, _)| *name != "__name__");
    let own: Vec<_> = own.map(|(name, value)| properties(name, value, false)).collect();
    [bytes(13, key), own.concat(), bytes(16, root)].concat()
}

pub(crate) fn entity(project: &str, database: &str, document: &Value) -> Vec<u8> {
    let path = document["__name__"].as_str().unwrap();
    let root = path.split('/').take(2).collect::<Vec<_>>().join("/");
    let key = key(project, database, bytes(14, steps(path, 1, 2)));
    fields(key, document.as_object().unwrap(), steps(&root, 1, 2))
}

pub(crate) fn log(records: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    let mut out = Vec::new();
    for record in records {
        let (mut rest, mut is_first) = (record.as_ref(), true);
        while is_first || !rest.is_empty() {
            if BLOCK - out.len() % BLOCK < 7 {
                out.resize(out.len().next_multiple_of(BLOCK), 0);
            }
            let data;
            (data, rest) = rest.split_at(rest.len().min(BLOCK - out.len() % BLOCK - 7));
            let kind = [[3, 4], [2, 1]][usize::from(is_first)][usize::from(rest.is_empty())];
            let sum = crc32c::crc32c_append(crc32c::crc32c(&[kind]), data);
            out.extend(sum.rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes());
            out.extend((data.len() as u16).to_le_bytes());
            out.push(kind);
            out.extend_from_slice(data);
            is_first = false;
        }
    }
    out
}

pub(crate) fn index_path(kind: &str) -> String {
    format!("all_namespaces/{kind}/all_namespaces_{kind}.export_metadata")
}

pub(crate) fn index(outputs: &[String]) -> Vec<u8> {
    bytes(2, outputs.iter().flat_map(|name| bytes(2, name)).collect::<Vec<_>>())
}

/// The second record of the overall file, from each index's path and its count of documents.
pub(crate) fn overall(parts: &[(&str, usize)]) -> Vec<u8> {
    let part = |&(path, count)| bytes(1, [bytes(2, path), number(3, count as i64)].concat());
    parts.iter().flat_map(part).collect()
}

/// The entities of one output file.
type Output<'a> = &'a [Vec<u8>];

pub(crate) fn export(kinds: &[(&str, &[Output<'_>])]) -> Files {
    let (mut files, mut parts) = (Files::new(), Vec::new());
    for (kind, outputs) in kinds {
        let names: Vec<_> = (0..outputs.len()).map(|number| format!("output-{number}")).collect();
        for (name, entities) in names.iter().zip(*outputs) {
            files.insert(format!("all_namespaces/{kind}/{name}"), log(*entities));
        }
        files.insert(index_path(kind), index(&names));
        let count = outputs.iter().map(|entities| entities.len()).sum();
        parts.extend(overall(&[(&index_path(kind), count)]));
    }
    files.insert(OVERALL.into(), log([b"3", &parts[..]]));
    files
}
