//! Values survive exactly: random records, compared with prost's generated types and with their own JSON.

use std::collections::BTreeMap;

use fastrand::Rng;
use firehaul::bigtable::proto::mutate_rows_request::Entry;
use firehaul::firestore::proto::value::ValueType as Kind;
use firehaul::firestore::proto::{self, write::Operation};
use firehaul::{Record, Timestamp, Value};
use firehaul_sandbox::Config;

use crate::bigtable::{entries, set_cell};
use crate::firestore::writes;
use crate::support::*;

const SEEDS: u64 = 300;

type Map = BTreeMap<String, Kind>;

/// Often near a length at which its own varint, or that of a message around it, grows by a byte.
fn length(rng: &mut Rng) -> usize {
    match rng.u8(..40) {
        0 => rng.usize(16_350..16_390),
        1..10 => rng.usize(100..132),
        _ => rng.usize(..6),
    }
}

fn text(rng: &mut Rng, length: usize) -> String {
    let odd = ["", "", "é", "😀", "\"", "\\", "\n", "\0", "`", ".", "1", " ", "\u{2028}", "_", "-"];
    format!("{}{}{}", rng.choice(odd).unwrap(), "x".repeat(length), rng.choice(odd).unwrap())
}

fn bytes(rng: &mut Rng, length: usize) -> Vec<u8> {
    (0..length).map(|_| rng.u8(..)).collect()
}

fn boxed(kind: Kind) -> proto::Value {
    proto::Value { value_type: Some(kind) }
}

fn map_value(map: Map) -> Kind {
    let fields = map.into_iter().map(|(name, kind)| (name, boxed(kind))).collect();
    Kind::MapValue(proto::MapValue { fields })
}

fn map(rng: &mut Rng, depth: u8) -> Map {
    let field = |rng: &mut Rng| {
        let name_length = 1 + length(rng) % 200;
        (text(rng, name_length), value(rng, depth, false))
    };
    (0..rng.u8(..6)).map(|_| field(rng)).collect()
}

fn value(rng: &mut Rng, depth: u8, in_array: bool) -> Kind {
    let length = length(rng);
    match rng.u8(..if depth < 4 { 15 } else { 11 }) {
        0 => Kind::NullValue(0),
        1 => Kind::BooleanValue(rng.bool()),
        2 => Kind::IntegerValue(rng.i64(..) >> rng.u8(..64)),
        3 => Kind::IntegerValue(rng.choice([0, i64::MIN, i64::MAX, (1 << 53) + 1]).unwrap()),
        4 => Kind::DoubleValue(f64::from_bits(rng.u64(..))),
        5 => {
            let odd = [1.0, 0.0, -0.0, 1e21, 5e-324, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
            Kind::DoubleValue(rng.choice(odd).unwrap())
        }
        6 => Kind::StringValue(text(rng, length)),
        7 => Kind::BytesValue(bytes(rng, length)),
        8 => Kind::TimestampValue(Timestamp {
            seconds: rng.i64(-62_135_596_800..253_402_300_800),
            nanos: rng.i32(0..1_000_000_000) * i32::from(rng.bool()),
        }),
        9 => {
            let mut point = Kind::GeoPointValue(Default::default());
            if let Kind::GeoPointValue(point) = &mut point {
                (point.latitude, point.longitude) = (rng.f64() * 180.0 - 90.0, rng.f64() * -180.0);
            }
            point
        }
        10 => {
            let root = if rng.bool() { ROOT } else { "projects/q/databases/other/documents" };
            Kind::ReferenceValue(format!("{root}/c/{}", text(rng, 1 + length % 200)))
        }
        11 | 12 if !in_array => {
            let values = (0..rng.u8(..5)).map(|_| boxed(value(rng, depth + 1, true))).collect();
            Kind::ArrayValue(proto::ArrayValue { values })
        }
        13 if !in_array => {
            let values = (0..rng.u8(1..20)).map(|_| boxed(Kind::DoubleValue(rng.f64()))).collect();
            map_value(Map::from([
                ("__type__".into(), Kind::StringValue("__vector__".into())),
                ("value".into(), Kind::ArrayValue(proto::ArrayValue { values })),
            ]))
        }
        _ => map_value(map(rng, depth + 1)),
    }
}

fn members(map: &proto::MapValue) -> Map {
    map.fields
        .iter()
        .map(|(name, value)| (name.clone(), value.value_type.clone().unwrap()))
        .collect()
}

fn push(record: &mut Record, key: &str, kind: &Kind) {
    let value = match kind {
        Kind::NullValue(_) => Value::Null,
        &Kind::BooleanValue(flag) => flag.into(),
        &Kind::IntegerValue(number) => number.into(),
        &Kind::DoubleValue(number) => number.into(),
        &Kind::TimestampValue(time) => time.into(),
        Kind::StringValue(text) => text.into(),
        Kind::BytesValue(bytes) => Value::Bytes(bytes),
        Kind::GeoPointValue(at) => Value::Geo { latitude: at.latitude, longitude: at.longitude },
        Kind::ReferenceValue(name) => {
            Value::Reference(name.strip_prefix(ROOT).map_or(name, |path| &path[1..]))
        }
        Kind::ArrayValue(array) => {
            record.begin_array(key).unwrap();
            array
                .values
                .iter()
                .for_each(|item| push(record, "", item.value_type.as_ref().unwrap()));
            return record.end();
        }
        Kind::MapValue(map) => {
            record.begin_map(key).unwrap();
            members(map).iter().for_each(|(name, kind)| push(record, name, kind));
            return record.end();
        }
        other => panic!("{other:?} is not stored"),
    };
    record.push(key, value);
}

/// A form in which NaN equals NaN, 0.0 differs from -0.0, and a map has no order of its own.
fn exact(kind: &Kind) -> String {
    match kind {
        Kind::MapValue(map) => {
            let members = members(map);
            format!(
                "{{{}}}",
                members
                    .iter()
                    .map(|(name, kind)| format!("{name:?}:{},", exact(kind)))
                    .collect::<Vec<_>>()
                    .concat()
            )
        }
        Kind::ArrayValue(array) => {
            let items = array.values.iter().map(|item| exact(item.value_type.as_ref().unwrap()));
            format!("[{}]", items.collect::<Vec<_>>().join(","))
        }
        other => format!("{other:?}"),
    }
}

fn leaf_paths(map: &Map, parent: &str) -> Vec<String> {
    let paths = map.iter().map(|(name, kind)| {
        let is_word =
            name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && !name.starts_with('1');
        let quoted = format!("`{}`", name.replace('\\', r"\\").replace('`', r"\`"));
        let path = format!("{parent}{}", if is_word { name } else { &quoted });
        match kind {
            Kind::MapValue(inner)
                if !inner.fields.is_empty() && !inner.fields.contains_key("__type__") =>
            {
                leaf_paths(&members(inner), &(path + "."))
            }
            _ => vec![path],
        }
    });
    paths.flatten().collect()
}

/// The record, and the same after a trip through JSON, which must print as it did.
fn with_its_json(built: Record) -> [Record; 2] {
    let (parsed, mut rebuilt) = (record(&built), Record::new());
    // A parsed record may print the text that it came from, so its values are copied first.
    parsed.fields().for_each(|field| rebuilt.push(field.key(), field.value()));
    assert_eq!(rebuilt.to_string(), built.to_string());
    [built, parsed]
}

#[tokio::test(start_paused = true)]
async fn documents_and_masks_reach_firestore_exactly_also_by_way_of_json() {
    let rig = Rig::with(Store::Firestore, Config { discard: true, ..Config::default() }).await;
    let (calls, writer) = (rig.first([]), rig.writer());
    let cases: Vec<_> = (0..SEEDS).map(|seed| map(&mut Rng::with_seed(seed), 0)).collect();
    for (seed, fields) in cases.iter().enumerate() {
        let mut built = Record::new();
        built.push("__name__", &seed.to_string());
        built.push("__op__", ["set", "merge"][seed % 2]);
        fields.iter().for_each(|(name, kind)| push(&mut built, name, kind));
        queue(&writer, with_its_json(built)).await;
    }
    assert_eq!(run(writer, []).await, [2 * SEEDS, 0, 0, 0], "{:?}", rig.failures.take());
    for write in calls.take().iter().flat_map(|(_, call)| writes(call)) {
        let Some(Operation::Update(document)) = write.operation.clone() else {
            panic!("{write:?}")
        };
        let seed: usize =
            document.name.strip_prefix(&format!("{ROOT}/c/")).unwrap().parse().unwrap();
        let sent = Kind::MapValue(proto::MapValue { fields: document.fields });
        assert_eq!(exact(&sent), exact(&map_value(cases[seed].clone())), "seed {seed}");
        let mask = (seed % 2 == 1)
            .then(|| proto::DocumentMask { field_paths: leaf_paths(&cases[seed], "") });
        let rest = proto::Write { operation: None, ..write.clone() };
        assert_eq!(rest, proto::Write { update_mask: mask, ..Default::default() }, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn binary_keys_qualifiers_and_cells_reach_bigtable_exactly_also_by_way_of_json() {
    use base64::prelude::{BASE64_STANDARD, Engine};

    let rig = Rig::start(Store::Bigtable).await;
    let (calls, writer) = (rig.first([]), rig.writer());
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let key_length = 1 + length(rng) % 4096;
        let mut expected = Entry { row_key: bytes(rng, key_length), ..Default::default() };
        let mut built = Record::new();
        built.push("__key__", &expected.row_key[..]);
        built.begin_map("cf").unwrap();
        for column in 0..rng.usize(1..4) {
            let (name_length, value_length) = (length(rng) % 16_000, length(rng));
            let (name, qualifier) =
                match (rng.bool(), format!("{column}{}", text(rng, name_length))) {
                    (true, name) => (name.clone(), name.into_bytes()),
                    (false, name) => {
                        let qualifier = [name.as_bytes(), b"\xff"].concat();
                        (format!("__base64__{}", BASE64_STANDARD.encode(&qualifier)), qualifier)
                    }
                };
            let (value, timestamp) =
                (bytes(rng, value_length), (rng.i64(0..) >> rng.u8(..64)) / 1000 * 1000);
            built.begin_array(&name).unwrap();
            built.begin_map("").unwrap();
            built.push("value", str::from_utf8(&value).map_or(Value::Bytes(&value), Value::Str));
            built.push("timestamp", timestamp);
            built.end();
            built.end();
            expected.mutations.push(set_cell(&qualifier, timestamp, &value));
        }
        built.end();
        for record in with_its_json(built) {
            writer.write(record).await.unwrap();
            writer.flush().await.unwrap();
            assert_eq!(entries(&calls.take()[0].1), std::slice::from_ref(&expected), "seed {seed}");
        }
    }
}
