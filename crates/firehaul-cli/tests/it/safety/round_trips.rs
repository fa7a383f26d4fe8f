//! Arbitrary documents and rows go through every format that firehaul writes, and come back the same.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::support::{Scene, TABLE, USERS};

const FILES: [&str; 7] =
    ["a.jsonl.gz", "a.json", "a.csv", "a.tsv.zst", "a.parquet", "folder/", "b.csv --raw"];

/// Text that some reader could take for something else.
const TEXTS: [&str; 44] = [
    "",
    " ",
    "x",
    " x ",
    "é☃",
    "007",
    "-5",
    "+44",
    "1.10",
    "1,234",
    "1e5",
    "1 000",
    "9007199254740993",
    "-Nx1",
    "@a",
    "=1+1",
    "'=1",
    "''",
    "a;=b",
    "\t",
    "; \t=x",
    "a,b",
    "a|b",
    "\"",
    "a\nb",
    "a\r\nb\r",
    "\u{feff}x",
    "\u{1b}[0m\0",
    "true",
    "FALSE",
    "NaN",
    "null",
    "NA",
    "2024-01-31",
    "2024-01-31T12:00:00Z",
    "1.2.2024",
    "{}",
    "[1]",
    "Total",
    "# c",
    "sep=;",
    "__name__x",
    "a",
    "{\"__bytes__\":\"AA==\"}",
];

fn text(rng: &mut Rng) -> String {
    rng.choice(TEXTS).unwrap().to_owned() + rng.choice(["", "", "", "0", "\t-"]).unwrap()
}

fn bytes(rng: &mut Rng) -> Value {
    json!({"__bytes__": rng.choice(["AP8=", "/w==", "YQ==", "gAAAAAAAAAE="]).unwrap()})
}

/// A column mostly keeps to its `kind`.
fn value(kind: u8, rng: &mut Rng, depth: u8) -> Value {
    let inner = |rng: &mut Rng| value(rng.u8(..10), rng, depth + 1);
    match kind {
        0 => text(rng).into(),
        1 => rng.choice(["Ada", "Bob", "Eve"]).into(),
        2 => rng.choice([0, -7, 42, 1 << 40, i64::MIN, i64::MAX, (1 << 53) + 1]).into(),
        3 => rng
            .choice([1.0, -0.0, 0.5, 1.234, 1e15, 1e300, 5e-324, 0.1 + 0.2, rng.clone().f64()])
            .into(),
        4 => rng.choice([json!(true), json!(false), Value::Null]).unwrap(),
        5 => {
            json!({"__timestamp__": rng.choice(["0001-01-01T00:00:00Z", "2024-01-31T12:00:00.000001Z"])})
        }
        6 => rng
            .choice([
                json!({"__ref__": "u/-1"}),
                json!({"__ref__": "projects/o/databases/other/documents/u/1"}),
            ])
            .unwrap(),
        7 => bytes(rng),
        8 => json!({"__double__": rng.choice(["NaN", "Infinity", "-Infinity"])}),
        9 => json!({"__geo__": [rng.f64(), -0.5]}),
        10 => json!({"__type__": "__vector__", "value": [1.0, rng.f64()]}),
        11 => (0..rng.u8(..3)).map(|_| inner(rng)).collect(),
        12 => json!([{"value": inner(rng), "timestamp": 1000}]),
        _ if depth > 2 => json!({}),
        _ => (0..rng.u8(..3))
            .map(|_| (text(rng) + "k", value(rng.u8(..14), rng, depth + 1)))
            .collect(),
    }
}

/// Some sets of records are regular, and some have many values that are missing or of another type.
fn fields(
    names: &[(String, u8)],
    noise: f32,
    rng: &mut Rng,
    mut make: impl FnMut(u8, &mut Rng) -> Value,
) -> Map<String, Value> {
    let field = |(name, kind): &(String, u8)| {
        let kind = if rng.f32() < noise { rng.u8(..14) } else { *kind };
        (rng.f32() >= noise).then(|| (name.clone(), make(kind, rng)))
    };
    names.iter().filter_map(field).collect()
}

fn cell(kind: u8, rng: &mut Rng) -> Value {
    let content =
        |rng: &mut Rng| if kind.is_multiple_of(3) { bytes(rng) } else { value(kind % 2, rng, 0) };
    (1..=rng.i64(1..3))
        .map(|time| json!({"value": content(rng), "timestamp": time * 1000}))
        .collect()
}

fn arbitrary(address: &str, rng: &mut Rng) -> Vec<Value> {
    let noise = rng.choice([0.0, 0.0, 0.1, 0.7]).unwrap();
    let names =
        BTreeSet::from_iter((0..rng.u8(..7)).map(|_| text(rng)).filter(|name| !name.is_empty()));
    let names = Vec::from_iter(names.into_iter().map(|name| (name, rng.u8(..14))));
    let record = |_| {
        let id = if noise == 0.0 && rng.bool() {
            rng.u8(..).to_string()
        } else {
            text(rng) + rng.choice(["", "", "/c/1"]).unwrap()
        };
        let id = if id.is_empty() || id.starts_with('/') { format!("__id7__{id}") } else { id };
        if address == USERS {
            let mut document = fields(&names, noise, rng, |kind, rng| value(kind, rng, 0));
            document.insert("__name__".into(), id.into());
            return document.into();
        }
        let key = if rng.u8(..8) == 0 { bytes(rng) } else { id.into() };
        json!({"__key__": key, "cf": fields(&names, noise, rng, cell), "o": {"__base64__/w==": cell(1, rng), "": cell(0, rng)}})
    };
    (0..20).map(record).collect()
}

/// Exports, imports elsewhere, and compares what the two places then hold.
#[track_caller]
fn assert_round_trip(scene: &Scene, address: &str, selection: &str, file: &str) {
    let copy = address.replace("://p/", &format!("://copy{}/", scene.sandbox.stats().requests));
    scene.run(&format!("export {address} {file} {selection} --overwrite")).exits(0);
    scene.run(&format!("import {file} {copy}")).exits(0);
    let [original, copied] = [address, &copy].map(|address| {
        scene.run(&format!("export {address} {selection} --max-parallelism 1")).exits(0).stdout
    });
    let difference = original.lines().zip(copied.lines()).find(|(one, other)| one != other);
    assert!(original == copied, "through {file}: {difference:#?}");
}

#[test]
fn every_format_gives_back_the_same_data() {
    let seeds = std::env::var("FIREHAUL_SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let (scene, mut rng) = (Scene::new(), Rng::with_seed(seed));
        [USERS, TABLE]
            .into_iter()
            .for_each(|address| scene.seed(address, arbitrary(address, &mut rng)));
        for (address, selection) in [(USERS, ""), (TABLE, ""), (TABLE, "--latest")] {
            FILES.iter().for_each(|file| assert_round_trip(&scene, address, selection, file));
        }
    }
}

#[test]
fn a_row_of_over_100_000_cells_comes_back_whole() {
    let scene = Scene::new();
    let versions = |times: std::ops::Range<i64>| {
        Value::from_iter(times.map(|time| json!({"value": "v", "timestamp": time * 1000})))
    };
    let half = |times: std::ops::Range<i64>| json!({"__key__": "k", "cf": {"a": versions(times.clone()), "b": versions(times)}});
    scene.seed(TABLE, [half(0..30_000), half(30_000..50_010)]);
    assert_round_trip(&scene, TABLE, "", "wide.csv.zst");
    assert!(scene.read("wide.csv.zst.firehaul-manifest").contains(r#""records": 2"#));
}

#[test]
fn an_unedited_export_that_is_merged_back_changes_nothing() {
    let scene = Scene::new();
    let documents = [
        json!({"__name__": "+15550100", "phone": "+15550100", "by": {"__ref__": "u/1"}}),
        json!({"__name__": "-Nx1", "handle": "@ann", "map": {"raw": {"__bytes__": "AP8="}}}),
    ];
    scene.seed(USERS, documents.clone());
    scene.run(&format!("export {USERS} a.csv")).exits(0);
    scene.run(&format!("import a.csv {USERS} --op merge")).exits(0);
    assert_eq!(scene.exported(USERS), documents);
}
