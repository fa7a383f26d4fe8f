//! Input in key order is written all over the key space, and each key's writes keep their order.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use firehaul_sandbox::{Action, Call, Config, Message};
use serde_json::{Value, json};

use crate::application::last_id;
use crate::changing::for_each;
use crate::process::{STOPS, Stop};
use crate::support::{Scene, TABLE, USERS, records};

const COUNT: usize = 8000;

/// Slow enough for the survey to end long before the job does.
const PACE: &str = "--rate 1500 --request-timeout 2s";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Order {
    Ascending,
    Descending,
    /// 9 comes before 10.
    Numeric,
    /// Each key has several records side by side.
    Repeated,
    /// Changes to early keys follow the sorted records.
    Appended,
}

#[derive(Clone, Copy, Debug)]
enum Layout {
    Lines,
    /// With a byte-order mark, CRLF and blank lines.
    WindowsLines,
    /// With line breaks in its cells.
    Csv,
    /// Three files of JSON Lines.
    Shards,
}

fn key(order: Order, index: usize) -> String {
    match order {
        Order::Descending => format!("{:05}", COUNT - index),
        Order::Numeric => index.to_string(),
        Order::Repeated => format!("{:05}", index / 7),
        Order::Appended if index >= COUNT - 300 => format!("{:05}", index * 7919 % (COUNT - 300)),
        Order::Ascending | Order::Appended => format!("{index:05}"),
    }
}

/// Writes the input, and gives its names. Each record has its index as `n`.
fn write_input(scene: &Scene, layout: Layout, order: Order, seed: u64) -> &'static str {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut lines = Vec::from_iter((0..COUNT).map(|n| {
        let (key, text) = (key(order, n), "é".repeat(rng.usize(50..400)));
        match layout {
            Layout::Csv => format!("{key},{n},\"{text}\r\n\"\"\"\r\n"),
            Layout::WindowsLines => format!(
                "{}\r\n{}",
                json!({"id": key, "n": n, "text": text}),
                "\r\n".repeat(rng.usize(..2))
            ),
            _ => format!("{}\n", json!({"id": key, "n": n, "text": text})),
        }
    }));
    match layout {
        Layout::Csv => lines.insert(0, "\u{feff}id,n,text\r\n".into()),
        Layout::WindowsLines => lines.insert(0, "\u{feff}".into()),
        _ => {}
    }
    let names = match layout {
        Layout::Csv => "in.csv",
        Layout::Shards => "1.jsonl 2.jsonl 3.jsonl",
        _ => "in.jsonl",
    };
    let parts = lines.chunks(lines.len().div_ceil(names.split(' ').count()));
    names.split(' ').zip(parts).for_each(|(name, lines)| scene.write(name, lines.concat()));
    names
}

/// Gives each key the `n` of its last record.
fn assert_last_wins(scene: &Scene, order: Order) {
    let expected = BTreeMap::from_iter((0..COUNT).map(|n| (key(order, n), Value::from(n))));
    let found =
        scene.store(USERS).records().into_iter().map(|(key, fields)| (key, fields["n"].clone()));
    assert!(BTreeMap::from_iter(found) == expected);
}

fn log_calls(scene: &Scene) -> Arc<Mutex<Vec<Call>>> {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let log = calls.clone();
    scene.sandbox.intercept(move |call| {
        log.lock().unwrap().push(call.clone());
        Action::Serve
    });
    calls
}

/// Picks the first request that has a key from the last twentieth of an input in ascending order.
fn reaches_the_end(call: &Call) -> bool {
    call.keys().iter().any(|name| last_id(name) >= &*key(Order::Ascending, COUNT * 19 / 20))
}

#[test]
fn sorted_input_is_spread_and_the_last_record_of_each_key_wins() {
    let cases = [
        (Layout::Lines, Order::Appended),
        (Layout::WindowsLines, Order::Descending),
        (Layout::Csv, Order::Repeated),
        (Layout::Shards, Order::Numeric),
    ];
    for_each(cases.into_iter().zip(1..), |((layout, order), seed)| {
        let scene = Scene::new();
        let (names, calls) = (write_input(&scene, layout, order, seed), log_calls(&scene));
        let ended = scene.run(&format!("import {names} {USERS} --id id {PACE} --json")).exits(0);
        assert_eq!(ended.counts(), [COUNT as u64, 0, 0, 0]);
        assert_last_wins(&scene, order);
        let sent = Vec::from_iter(calls.lock().unwrap().iter().flat_map(Call::keys));
        assert_eq!(sent.len(), COUNT);
        let late =
            Vec::from_iter((COUNT * 17 / 20..COUNT * 19 / 20).map(|index| key(order, index)));
        let first_late =
            sent.iter().position(|name| late.iter().any(|key| key == last_id(name))).unwrap();
        assert!(first_late < COUNT * 3 / 4, "{first_late}");
    });
}

#[test]
fn a_job_that_is_stopped_among_its_lanes_resumes_exactly() {
    for_each(STOPS, |stop| {
        let scene = Scene::new();
        let job = format!(
            "import {} {USERS} --id id",
            write_input(&scene, Layout::Lines, Order::Ascending, 5)
        );
        let mut since = 0;
        scene.stop_at(&mut scene.command(&format!("{job} {PACE}")), stop, move |call| {
            since += if since > 0 || reaches_the_end(call) { call.keys().len() } else { 0 };
            since > 700
        });
        assert!(scene.keys().len() < COUNT * 9 / 10);
        let ended = scene.run(&format!("{job} --resume --json")).exits(0);
        assert_eq!(ended.counts(), [COUNT as u64, 0, 0, 0]);
        assert_last_wins(&scene, Order::Ascending);
        assert!(!matches!(stop, Stop::Signal(_)) || scene.sandbox.stats().applied == COUNT as u64);
    });
}

#[test]
fn a_bad_record_is_met_in_its_turn_and_keeps_its_line() {
    for_each([true, false], |goes_on| {
        let scene = Scene::new();
        let mut lines = Vec::from_iter(
            scene
                .read(write_input(&scene, Layout::Lines, Order::Ascending, 6))
                .lines()
                .map(String::from),
        );
        lines[6000] = "oops".into();
        let flags =
            format!("--id id {PACE} {}", if goes_on { "--dead-letter dead.jsonl" } else { "" });
        scene
            .import(lines.join("\n"), USERS, &flags)
            .exits(if goes_on { 3 } else { 1 })
            .says("in.jsonl:6001");
        let written = (0..if goes_on { COUNT } else { 6000 }).filter(|&index| index != 6000);
        assert!(scene.keys().into_iter().eq(written.map(|index| key(Order::Ascending, index))));
    });
}

#[test]
fn a_new_table_is_split_where_its_rows_will_lie() {
    let config =
        Config { strict_tables: true, latency: Duration::from_millis(1), ..Config::default() };
    let (scene, other) = (Scene::with(config), "bigtable://p/i/copy");
    let calls = log_calls(&scene);
    scene.import(records(TABLE, 10_000), TABLE, "--create-table").exits(0);
    scene.run(&format!("copy {TABLE} {other} --create-table")).exits(0);
    let (keys, calls) = (scene.keys(), calls.lock().unwrap());
    let created = Vec::from_iter(calls.iter().filter_map(|call| match &call.message {
        Message::CreateTable(request) => Some(&request.initial_splits),
        _ => None,
    }));
    assert_eq!(created.len(), 2);
    for splits in created {
        let ends =
            splits.iter().map(|split| keys.partition_point(|key| key.as_bytes() < &split.key[..]));
        let bounds = Vec::from_iter([0].into_iter().chain(ends).chain([keys.len()]));
        assert!(
            splits.len() <= 100
                && bounds.windows(2).all(|pair| (1..1300).contains(&(pair[1] - pair[0]))),
            "{bounds:?}"
        );
    }
}
