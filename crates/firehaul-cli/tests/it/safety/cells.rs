//! Bigtable's cells: their times, their totals, and how much a removal takes.

use firehaul_sandbox::Action;
use serde_json::{Value, json};

use crate::process::is_write;
use crate::support::{Scene, TABLE};

fn at(timestamp: i64, value: &str) -> Value {
    json!([{"value": value, "timestamp": timestamp}])
}

#[test]
fn increments_with_no_timestamp_make_one_total() {
    let scene = Scene::new();
    let line = r#"{"__key__":"k","sums":{"n":{"__increment__":1}},"cf":{"plain":"x"}}"#;
    (0..3).for_each(|_| _ = scene.import(line, TABLE, "").exits(0));
    let cells = scene.store(TABLE).cells("k");
    let sums = Vec::from_iter(cells.iter().filter(|cell| cell.family == "sums"));
    assert_eq!(
        Vec::from_iter(sums.iter().map(|cell| (cell.timestamp, &cell.value[..]))),
        [(0, &3i64.to_be_bytes()[..])]
    );
    assert!(cells.iter().all(|cell| cell.family == "sums" || cell.timestamp > 0));
    scene.import(line, TABLE, "--timestamp 0").exits(1).says("below any other version");
}

#[test]
fn a_timestamp_in_seconds_or_milliseconds_is_refused_with_its_microseconds() {
    let scene = Scene::new();
    for time in ["1706702400", "1706702400000"] {
        let ended =
            scene.import(r#"{"__key__":"k","cf:a":1}"#, TABLE, &format!("--timestamp {time}"));
        ended.exits(2).says("give --timestamp 1706702400000000,");
    }
}

#[test]
fn a_delete_of_flat_records_takes_only_their_family() {
    let scene = Scene::new();
    scene.seed(
        TABLE,
        [json!({"__key__": "k", "p": {"a": at(1000, "1")}, "q": {"a": at(1000, "2")}})],
    );
    scene.write("k.csv", "id\nk\n");
    scene.run(&format!("import k.csv {TABLE} --id id --family p --op delete")).exits(0);
    assert_eq!(scene.exported(TABLE), [json!({"__key__": "k", "q": {"a": at(1000, "2")}})]);
}

#[test]
fn a_family_that_the_table_lacks_is_refused_by_every_read() {
    let scene = Scene::new();
    scene.seed(TABLE, [json!({"__key__": "k", "meta": {"a": "1"}})]);
    for job in
        [format!("export {TABLE}"), format!("verify {TABLE} {TABLE}"), format!("delete {TABLE} -y")]
    {
        scene
            .run(&format!("{job} --family meta,mtea"))
            .exits(2)
            .says(r#""mtea", but the families of"#);
    }
}

#[test]
fn a_filtered_copy_keeps_the_time_of_each_cell_that_it_leaves_unchanged() {
    let scene = Scene::new();
    let binary = json!([{"value": {"__bytes__": "/w=="}, "timestamp": 3000}]);
    scene.seed(
        TABLE,
        [json!({"__key__": "k", "cf": {"a": at(1000, "1"), "b": at(2000, "2"), "c": binary}})],
    );
    scene.run(&format!("copy {TABLE} {TABLE}2 --latest --jq .cf.b|=tonumber+1")).exits(0);
    let copied = &scene.exported(&format!("{TABLE}2"))[0]["cf"];
    assert_eq!(
        [&copied["a"], &copied["b"][0]["value"], &copied["c"]],
        [&at(1000, "1"), &json!("3"), &binary]
    );
    assert!(copied["b"][0]["timestamp"].as_i64() > Some(1 << 50));
}

#[test]
fn an_update_removes_only_the_versions_that_it_read() {
    for filter in [".cf.new=.cf.old|del(.cf.old)", ".other={new:.cf.old}|del(.cf)"] {
        let scene = Scene::new();
        let table = scene.store(TABLE);
        [1000, 2000]
            .into_iter()
            .for_each(|time| table.merge_at("k", &json!({"old": "read"}), time));
        let application = table.clone();
        scene.sandbox.intercept(move |call| {
            if is_write(call) {
                application.merge_at("k", &json!({"old": "written meanwhile"}), 3000);
            }
            Action::Serve
        });
        scene.run(&format!("update {TABLE} --yes --jq {filter}")).exits(0);
        assert_eq!(scene.exported(TABLE)[0]["cf"]["old"], at(3000, "written meanwhile"));
    }
}

#[test]
fn a_null_from_a_mistyped_name_fails_its_row() {
    let scene = Scene::new();
    let row = json!({"__key__": "k", "cf": {"name": at(1000, "Ada")}});
    scene.seed(TABLE, [row.clone()]);
    for filter in [".cf.name=.cf.nmae", ".cf.new=.cf.nmae|del(.cf.name)", ".cf=.fc"] {
        scene
            .run(&format!("update {TABLE} --yes --jq {filter}"))
            .exits(1)
            .says(r#""k": field "cf"#)
            .says("is null");
    }
    assert_eq!(scene.exported(TABLE), [row]);
}
