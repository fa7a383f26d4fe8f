//! `update`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use firehaul::{Database, Settings, Transform, Writer};
use firehaul_sandbox::{Action, Message};
use serde_json::{Map, json};

use super::named;
use crate::support::{Scene, TABLE, USERS, eventually, run};

#[test]
fn an_update_writes_only_the_fields_that_change() {
    let scene = Scene::new();
    let kept = json!({"big": 9007199254740993_i64, "whole": 1.0, "nan": {"__double__": "NaN"}, "at": {"__timestamp__": "2024-01-31T12:00:00Z"}});
    let document = |name, n: i64| json!({"__name__": name, "n": n, "kept": kept, "m": {"a.b": 1, "`": 2, "same": 3}, "old": 0});
    scene.seed(USERS, [document("a", 1), document("b", 2)]);
    let masks = Arc::new(Mutex::new(Vec::new()));
    let log = masks.clone();
    scene.sandbox.intercept(move |call| {
        if let Message::BatchWrite(request) = &call.message {
            log.lock().unwrap().extend(
                request.writes.iter().map(|write| write.update_mask.clone().unwrap().field_paths),
            );
        }
        Action::Serve
    });
    let filter = r#"if .n == 1 then .n = 1.0 | .m["a.b"] += 1 | del(.old, .m["`"]) | .["1st"] = {} else . end"#;
    assert_eq!(
        scene.with_jq(&format!("update {USERS} --yes --json"), filter).exits(0).counts(),
        [1, 0, 0, 0]
    );
    assert_eq!(*masks.lock().unwrap(), [["`1st`", "m.`\\``", "m.`a.b`", "n", "old"]]);
    let changed =
        json!({"__name__": "a", "n": 1.0, "kept": kept, "m": {"a.b": 2, "same": 3}, "1st": {}});
    assert_eq!(scene.exported(USERS), [changed, document("b", 2)]);
    scene
        .with_jq(&format!("update {USERS} --yes"), r#".__name__ = "c""#)
        .exits(1)
        .says("cannot be set by an update");
}

#[test]
fn a_rehearsed_update_shows_differences_and_changes_nothing() {
    let scene = Scene::new();
    scene.seed(USERS, named(&["a", "b"]));
    scene
        .with_jq(&format!("update {USERS} --rehearse"), ".n += 1 | .new = true")
        .exits(0)
        .says("n: 1 → 2")
        .says("new: (absent) → true")
        .says("2 writes");
    scene.run(&format!("delete {USERS} --rehearse --backup b.jsonl")).exits(0).says("2 deletes");
    assert_eq!(scene.exported(USERS), named(&["a", "b"]));
    assert!(!scene.path("b.jsonl").exists());
}

#[test]
fn an_update_of_rows_is_not_hidden_by_a_cell_from_the_future() {
    let scene = Scene::new();
    let future = json!([{"value": "1", "timestamp": 4_000_000_000_000_000_i64}]);
    scene.seed(TABLE, [json!({"__key__": "r", "cf": {"n": future, "gone": "x", "same": [{"value": "s", "timestamp": 1000}]}})]);
    scene
        .with_jq(
            &format!("update {TABLE} --yes"),
            ".cf.n |= tonumber + 1 | del(.cf.gone) | .new = {q: 5}",
        )
        .exits(0);
    assert_eq!(
        scene.exported(&format!("{TABLE} --latest")),
        [json!({"__key__": "r", "cf": {"n": "2", "same": "s"}, "new": {"q": "5"}})]
    );
    assert_eq!(scene.exported(TABLE)[0]["cf"]["same"], json!([{"value": "s", "timestamp": 1000}]));
}

/// The application reaches the sandbox under another name, so that only the job's replies are lost.
#[test]
fn an_update_beside_a_writer_with_lost_replies_and_a_crash_raises_nothing_twice() {
    const DOCUMENTS: usize = 1500;
    const APPLICATION_STEP: i64 = 1000;
    let scene = Scene::new();
    scene.seed(USERS, (0..DOCUMENTS).map(|id| json!({"__name__": id.to_string(), "n": 0})));
    let mut requests = 0;
    scene.sandbox.intercept(move |call| {
        let Message::BatchWrite(request) = &call.message else { return Action::Serve };
        let is_the_job = request.writes.iter().any(|write| write.current_document.is_some());
        requests += u32::from(is_the_job);
        match requests % 11 {
            3 if is_the_job => Action::ApplyThenFail(tonic::Status::unavailable("lost")),
            7 if is_the_job => Action::Fail(tonic::Status::unavailable("lost")),
            _ => Action::Serve,
        }
    });
    let (settings, stop) =
        (Settings::default().emulator(scene.sandbox.address()), Arc::new(AtomicBool::new(false)));
    let stopped = stop.clone();
    let application = scene.runtime.spawn(async move {
        let writer =
            Writer::builder(Database::open_with(USERS.parse().unwrap(), &settings).unwrap())
                .start()
                .unwrap();
        let mut added = vec![0; DOCUMENTS];
        // Every fifth document is hot, and loses race after race, each with a chance of a lost reply.
        for id in (0..).map(|step| step * 35 % DOCUMENTS).take_while(|_| !stopped.load(Relaxed)) {
            writer
                .merge(&id.to_string(), &json!({"n": Transform::Increment(APPLICATION_STEP)}))
                .await
                .unwrap();
            writer.flush().await.unwrap();
            added[id] += APPLICATION_STEP;
        }
        added
    });
    let update = |flags| {
        let mut command = scene.command(&format!("update {USERS} --yes --json --dead-letter dead.jsonl --batch-max-count 20 --request-timeout 5s {flags}"));
        command.args(["--jq", ".n += 1"]);
        command
    };
    let raised = || {
        scene
            .sandbox
            .documents()
            .iter()
            .filter(|document| format!("{:?}", document.fields["n"]).contains("1)"))
            .count()
    };
    let mut first = update("--rate 400").spawn().unwrap();
    eventually(|| raised() > 300);
    first.kill().unwrap();
    first.wait().unwrap();
    run(&mut update("--overwrite")).exits(2).says("--resume");
    let resumed = run(&mut update("--resume")).exits(0).says("retried");
    stop.store(true, Relaxed);
    let added = scene.runtime.block_on(application).unwrap();

    assert_eq!(resumed.counts(), [DOCUMENTS as u64, 0, 0, 0]);
    assert!(added.iter().any(|&sum| sum > 0));
    for document in scene.exported(USERS) {
        let name = document["__name__"].as_str().unwrap();
        let raises = document["n"].as_i64().unwrap() - added[name.parse::<usize>().unwrap()];
        assert_eq!(raises, 1, "{name}");
    }
}

#[test]
fn an_update_that_loses_a_race_starts_from_what_the_application_wrote() {
    let scene = Scene::new();
    scene.seed(USERS, named(&["changed", "gone"]));
    let writes =
        [json!({"__name__": "changed", "n": 10}), json!({"__name__": "gone", "__op__": "delete"})];
    let ended = scene.race(&format!("update {USERS} --jq .n+=1"), USERS, writes);
    assert_eq!(ended.exits(0).counts(), [1, 0, 0, 0]);
    assert_eq!(scene.exported(USERS), [json!({"__name__": "changed", "n": 11})]);
}

/// The piece that lacks a column would otherwise overwrite it with the default.
#[test]
fn a_row_too_wide_for_one_record_is_not_updated_piece_by_piece() {
    let scene = Scene::new();
    let columns: Map<_, _> = (0..100_000).map(|id| (id.to_string(), json!(""))).collect();
    scene.seed(
        TABLE,
        [json!({"__key__": "r", "cf": columns}), json!({"__key__": "r", "cf": {"z": "kept"}})],
    );
    let ended = scene.with_jq(&format!("update {TABLE} --yes --json"), ".cf.z //= 0");
    assert_eq!(ended.exits(1).says("too wide").counts(), [0, 1, 0, 0]);

    let update = format!("update {TABLE} --yes --dead-letter dead.jsonl");
    scene.with_jq(&update, ".cf.z //= 0").exits(3);
    assert!(scene.read("dead.jsonl").len() < 1000, "the letter has only the key");
    let export = scene.run(&format!("export {TABLE} out.jsonl --json")).exits(0);
    assert_eq!((export.counts(), scene.read("out.jsonl").lines().count()), ([1, 0, 0, 0], 2));
}

#[test]
fn a_version_1_checkpoint_of_an_update_still_resumes() {
    let scene = Scene::new();
    scene.seed(USERS, named(&["0", "1", "2", "3", "4"]));
    scene.restore(include_str!("../../fixtures/update-v1.json"));
    let flags = "--jq .n+=1 --yes --json --dead-letter dead.jsonl --checkpoint saved --resume";
    assert_eq!(scene.run(&format!("update {USERS} {flags}")).exits(3).counts(), [4, 0, 1, 0]);
    assert_eq!(scene.dead_letters()[0]["__name__"], "2");
    let numbers: Vec<_> = scene.exported(USERS).iter().map(|one| one["n"].clone()).collect();
    assert_eq!(numbers, [1, 1, 1, 2, 2]);
}

#[test]
fn a_map_is_not_merged_into_the_vector_that_it_replaces() {
    let scene = Scene::new();
    scene.seed(USERS, [json!({"__name__": "a", "v": {"__type__": "__vector__", "value": [1.0]}})]);
    scene.with_jq(&format!("update {USERS} --yes"), ".v = {x: 1}").exits(1).says("remove it first");
}
