//! `Scan` on a table.

use std::collections::BTreeMap;

use fastrand::Rng;
use firehaul::bigtable::proto::Mutation;
use firehaul::bigtable::proto::mutate_rows_request::Entry;
use firehaul::bigtable::proto::mutation::{self, SetCell};
use firehaul::{Error, Part, Record, Scan, Selection};
use firehaul_sandbox::{Action, Config, Message};
use futures::TryStreamExt;
use serde_json::{Value, json};
use tonic::Status;

use crate::support::*;

type Cell<'a> = (&'a str, &'a [u8], i64, &'a [u8]);

fn entry<'a>(key: &[u8], cells: impl IntoIterator<Item = Cell<'a>>) -> Entry {
    let set = |(family, qualifier, timestamp_micros, value): Cell<'_>| Mutation {
        mutation: Some(mutation::Mutation::SetCell(SetCell {
            family_name: family.into(),
            column_qualifier: qualifier.into(),
            timestamp_micros,
            value: value.into(),
        })),
    };
    Entry {
        row_key: key.into(),
        mutations: cells.into_iter().map(set).collect(),
        idempotency: None,
    }
}

async fn table(config: Config, entries: impl IntoIterator<Item = Entry>) -> Rig {
    let rig = Rig::with(Store::Bigtable, config).await;
    let writer = rig.strict().start().unwrap();
    for entry in entries {
        writer.write(entry).await.unwrap();
    }
    writer.close().await.unwrap();
    rig
}

async fn with_keys(config: Config, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Rig {
    let row = |key: &[u8]| entry(key, [("cf", &b"q"[..], 0, &b"v"[..])]);
    table(config, keys.into_iter().map(|key| row(key.as_ref()))).await
}

fn try_scan(rig: &Rig, selection: Value) -> Result<Scan, Error> {
    let selection: Selection = serde_json::from_value(selection).unwrap();
    Scan::new(&rig.database(), &selection, &qos())
}

fn scan(rig: &Rig, selection: Value) -> Scan {
    try_scan(rig, selection).unwrap()
}

async fn lines(rig: &Rig, selection: Value) -> Vec<String> {
    let records = scan(rig, selection).records();
    records.map_ok(|record| record.to_string()).try_collect().await.unwrap()
}

fn key_of(record: &Record) -> Vec<u8> {
    match record.get("__key__").unwrap() {
        firehaul::Value::Str(key) => key.into(),
        firehaul::Value::Bytes(key) => key.into(),
        other => panic!("{other:?}"),
    }
}

/// Exports, imports into a new table, and checks that the two hold the same. Gives the lines.
async fn assert_round_trip(source: &Rig) -> Vec<String> {
    let lines = lines(source, json!({})).await;
    let copy = Rig::start(Store::Bigtable).await;
    run(copy.strict().start().unwrap(), lines.iter().map(record)).await;
    assert!(copy.sandbox.rows(TABLE) == source.sandbox.rows(TABLE));
    lines
}

#[tokio::test(start_paused = true)]
async fn binary_keys_stay_apart_and_binary_values_stay_exact() {
    let row = |key| entry(&[key], [("cf", &b"q"[..], 1000, &b"\x00\xff"[..])]);
    let rig = table(Config::default(), [0xe6, 0xf8].map(row)).await;
    let line = |key| {
        let cells = r#""cf":{"q":[{"value":{"__bytes__":"AP8="},"timestamp":1000}]}"#;
        format!(r#"{{"__key__":{{"__bytes__":"{key}"}},{cells}}}"#)
    };
    assert_eq!(assert_round_trip(&rig).await, [line("5g=="), line("+A==")]);
}

#[tokio::test(start_paused = true)]
async fn any_table_survives_export_and_import_through_cuts() {
    const FAMILIES: [&str; 9] =
        ["cf", "a.b", "_", "__key__", "__op__", "__error__", "__text__", "__base64__", "value"];
    const WORDS: [&[u8]; 14] = [
        b"",
        b"a",
        b"a:b",
        b"value",
        b"timestamp",
        b"__delete__",
        b"__bytes__",
        b"__int64__",
        b"__base64__",
        b"__base64__YQ==",
        b"\"\\\n\0",
        b"\xff",
        b"\xc3",
        b"\xa9",
    ];
    let word = |rng: &mut Rng| rng.choice(WORDS).unwrap();
    for seed in 0..20 {
        let rng = &mut Rng::with_seed(seed);
        let row = |_| {
            let key = [word(rng), word(rng), WORDS[rng.usize(1..WORDS.len())]].concat();
            let count = rng.usize(1..8);
            let cell =
                |_| (rng.choice(FAMILIES).unwrap(), word(rng), rng.i64(0..3) * 1000, word(rng));
            entry(&key, (0..count).map(cell))
        };
        let config =
            Config { seed, cut: 0.02, chunk_size: 5, partition_size: 7, ..Config::default() };
        let rig = table(config, (0..60).map(row)).await;
        assert_eq!(assert_round_trip(&rig).await.len() as u64, rig.stored(), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_of_more_cells_than_one_write_takes_is_split() {
    let versions = |from: i64| (from..from + 50_001).map(|n| ("cf", &b"q"[..], n * 1000, &b""[..]));
    let rig = table(Config::default(), [0, 50_001].map(|from| entry(b"k", versions(from)))).await;
    assert_eq!(assert_round_trip(&rig).await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn no_line_is_longer_than_an_import_reads_whatever_its_escapes() {
    // Each of these bytes takes six in JSON.
    let zeros = vec![0; 25 << 20];
    let cells = [("cf", &b"a"[..], 0, &zeros[..]), ("cf", b"b", 0, &zeros[..19 << 20])];
    let rig = table(Config::default(), [entry(b"k", cells)]).await;
    let records: Vec<_> =
        scan(&rig, json!({"latest": true})).records().try_collect().await.unwrap();
    let cell = |record: &Record, name| match record.get("cf") {
        Some(firehaul::Value::Map(columns)) => match columns.get(name) {
            Some(firehaul::Value::Bytes(bytes)) => ("bytes", bytes.len()),
            Some(firehaul::Value::Str(text)) => ("text", text.len()),
            _ => ("missing", 0),
        },
        _ => panic!("the family is missing"),
    };
    let cells: Vec<_> =
        records.iter().map(|record| [cell(record, "a"), cell(record, "b")]).collect();
    assert_eq!(
        cells,
        [[("bytes", 25 << 20), ("missing", 0)], [("missing", 0), ("text", 19 << 20)]]
    );
}

#[tokio::test(start_paused = true)]
async fn families_are_literal_and_latest_gives_plain_values() {
    let cells: [Cell<'_>; 4] = [
        ("a.b", b"q", 1000, b"old"),
        ("a.b", b"q", 2000, b"new"),
        ("aXb", b"q", 0, b"other"),
        ("c", b"__x__", 0, b"7"),
    ];
    let rig = table(Config::default(), [entry(b"k", cells)]).await;
    let versions = r#"[{"value":"new","timestamp":2000},{"value":"old","timestamp":1000}]"#;
    assert_eq!(
        lines(&rig, json!({"family": ["a.b"]})).await,
        [format!(r#"{{"__key__":"k","a.b":{{"q":{versions}}}}}"#)]
    );
    assert_eq!(
        lines(&rig, json!({"family": ["c", "a.b"], "latest": true})).await,
        [r#"{"__key__":"k","a.b":{"q":"new"},"c":{"__base64__X194X18=":"7"}}"#]
    );
    assert_eq!(lines(&rig, json!({"keys_only": true})).await, [r#"{"__key__":"k"}"#]);
}

#[tokio::test(start_paused = true)]
async fn prefix_start_end_and_limit_combine() {
    let all: [&[u8]; 8] = [b"a", b"b", b"b1", b"b2", b"b\xff", b"c", b"\xff", b"\xff\xff"];
    let rig = with_keys(Config { partition_size: 1, ..Config::default() }, all).await;
    for (selection, expected) in [
        (json!({}), 0..8),
        (json!({"prefix": "b"}), 1..5),
        (json!({"prefix": "b", "start": "a", "end": "z"}), 1..5),
        (json!({"prefix": "b", "start": "b1", "end": "b2"}), 2..3),
        (json!({"prefix": "__base64__Yv8="}), 4..5),
        (json!({"prefix": "__base64__/w=="}), 6..8),
        (json!({"start": "b", "limit": 2}), 1..3),
        (json!({"limit": u64::MAX}), 0..8),
    ] {
        let records = scan(&rig, selection.clone()).records();
        let mut keys: Vec<_> = records.map_ok(|one| key_of(&one)).try_collect().await.unwrap();
        keys.sort();
        assert_eq!(keys, all[expected], "{selection}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_selection_of_nothing_makes_no_request() {
    let rig = with_keys(Config::default(), ["a", "b"]).await;
    rig.sandbox.intercept(|_| Action::Fail(Status::invalid_argument("a request was made")));
    for selection in [
        json!({"limit": 0}),
        json!({"end": ""}),
        json!({"start": "a", "end": "a"}),
        json!({"start": "b", "end": "a"}),
        json!({"prefix": "a", "start": "b"}),
    ] {
        assert!(lines(&rig, selection).await.is_empty());
    }
    assert!(scan(&rig, json!({})).get(vec![]).try_next().await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_wrong_selection_is_refused_by_the_name_of_its_option() {
    let rig = Rig::start(Store::Bigtable).await;
    for (selection, option) in [
        (json!({"where": ["a == 1"]}), "where"),
        (json!({"order_by": ["a"]}), "order_by"),
        (json!({"select": ["a"]}), "select"),
        (json!({"group": true}), "group"),
        (json!({"shallow": true}), "shallow"),
        (json!({"at": "now"}), "at"),
        (json!({"family": [".*"]}), "family"),
        (json!({"start": "__base64__?"}), "start"),
    ] {
        let refusal = try_scan(&rig, selection).err();
        assert!(
            matches!(&refusal, Some(Error::Usage(text)) if text.options().next().unwrap().name == option),
            "{refusal:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn parts_and_their_stored_rests_cover_the_table_once_and_in_order() {
    let keys: Vec<_> = (0..200).map(|n| format!("{n:03}").into_bytes()).collect();
    let config = Config { partition_size: 10, stream_rate: Some(100.0), ..Config::default() };
    let rig = with_keys(config, &keys).await;
    for (selection, wanted, parts, rows) in [
        (json!({}), 1, 1, 200),
        (json!({}), 3, 3, 200),
        (json!({}), 500, 20, 200),
        (json!({"end": "050"}), 500, 5, 50),
        (json!({"limit": 25}), 500, 1, 25),
    ] {
        let plan = scan(&rig, selection.clone()).plan(wanted).await.unwrap();
        assert_eq!(plan.len(), parts);
        let (mut found, mut todo): (_, Vec<Part>) = (Vec::new(), plan.into_iter().rev().collect());
        while let Some(part) = todo.pop() {
            let stored = serde_json::from_value(json!(part)).unwrap();
            let mut batches = scan(&rig, selection.clone()).read(stored);
            let Some(batch) = batches.try_next().await.unwrap() else { continue };
            batch.for_each(|record| found.push(key_of(record))).unwrap();
            todo.extend(batch.rest().cloned());
        }
        assert_eq!(found, keys[..rows]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_that_may_not_be_sampled_is_read_in_one_part() {
    let rig = with_keys(Config { partition_size: 1, ..Config::default() }, ["a", "b"]).await;
    rig.sandbox.intercept(|call| match call.method() {
        "SampleRowKeys" => Action::Fail(Status::permission_denied("no")),
        _ => Action::Serve,
    });
    assert_eq!(lines(&rig, json!({})).await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn get_answers_each_distinct_key_once_in_bounded_requests() {
    let key =
        |n: usize| format!("{n:0>width$}", width = if n < 200 { 4000 } else { 1 }).into_bytes();
    let rig =
        with_keys(Config { cut: 0.01, ..Config::default() }, (0..3000).step_by(2).map(key)).await;
    let sizes = Log::new();
    let note = sizes.sink();
    rig.sandbox.intercept(move |call| {
        if let Message::ReadRows(request) = &call.message {
            note((request.rows.as_ref().unwrap().row_keys.len(), call.size));
        }
        Action::Serve
    });
    let mut expected: BTreeMap<_, _> = (0..3000).map(|n| (key(n), 1 - n % 2)).collect();
    expected.extend([(vec![], 0), (vec![b'x'; 5000], 0)]);
    let twice = expected.keys().chain(expected.keys()).cloned().collect();
    let answers = scan(&rig, json!({"limit": 1, "prefix": "z"})).get(twice);
    let counts = answers.map_ok(|(key, records)| (key, records.len()));
    let mut found: Vec<_> = counts.try_collect().await.unwrap();
    found.sort();
    assert!(found.into_iter().eq(expected));
    assert!(
        sizes.take().iter().all(|&(keys, bytes)| (1..=1000).contains(&keys) && bytes < 512 << 10)
    );
}
