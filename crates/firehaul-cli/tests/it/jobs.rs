//! `copy`, `update` and `delete`.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use firehaul::{Database, Settings, Transform, Writer};
use firehaul_sandbox::{Action, Message};
use serde_json::{Value, json};

use crate::support::{Ended, Scene, TABLE, USERS, eventually, records, run};

impl Scene {
    pub(crate) fn seed(&self, address: &str, records: impl IntoIterator<Item = Value>) {
        let lines: String = records.into_iter().map(|record| format!("{record}\n")).collect();
        self.import(lines, address, "").exits(0);
    }

    /// What an export with these arguments gives, in order.
    fn exported(&self, arguments: &str) -> Vec<Value> {
        let lines = self.run(&format!("export {arguments} --max-parallelism 1")).exits(0).stdout;
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn names(&self, address: &str) -> Vec<String> {
        self.exported(address)
            .iter()
            .map(|record| record["__name__"].as_str().unwrap().into())
            .collect()
    }

    fn with_jq(&self, arguments: &str, filter: &str) -> Ended {
        run(self.command(arguments).args(["--jq", filter]))
    }

    /// Kills the command once the sandbox has applied this many more writes.
    fn crash(&self, command: &mut std::process::Command, writes: u64) {
        let (enough, mut child) = (self.sandbox.stats().applied + writes, command.spawn().unwrap());
        eventually(|| self.sandbox.stats().applied >= enough);
        child.kill().unwrap();
        child.wait().unwrap();
    }
}

fn named(names: &[&str]) -> Vec<Value> {
    names.iter().map(|name| json!({"__name__": name, "n": 1})).collect()
}

#[test]
fn references_follow_a_copy_at_any_depth_unless_they_are_kept() {
    let scene = Scene::new();
    let document = |own: &str| {
        let (own, foreign) = (
            json!({"__ref__": own}),
            json!({"__ref__": "projects/c/databases/(default)/documents/x/y"}),
        );
        json!({"__name__": "ada", "top": own, "map": {"in": own}, "list": [own, foreign]})
    };
    scene.seed("firestore://a/users", [document("users/bob")]);
    scene.run("copy firestore://a/users firestore://b/users").exits(0);
    assert_eq!(scene.exported("firestore://b/users"), [document("users/bob")]);
    scene.run("verify firestore://a/users firestore://b/users").exits(0);
    scene.run("verify firestore://a/users firestore://b/users --keep-references").exits(3);

    scene.run("copy firestore://a/users firestore://b/users --keep-references").exits(0);
    assert_eq!(
        scene.exported("firestore://b/users"),
        [document("projects/a/databases/(default)/documents/users/bob")]
    );
    scene.run("verify firestore://a/users firestore://b/users --keep-references").exits(0);
    scene.run("verify firestore://a/users firestore://b/users").exits(3);
}

#[test]
fn a_copy_keeps_versions_and_can_go_to_another_server() {
    let (scene, other) = (Scene::new(), Scene::new());
    let row = json!({"__key__": {"__bytes__": "5g=="}, "cf": {"v": [{"value": "new", "timestamp": 2000}, {"value": "old", "timestamp": 1000}]}});
    scene.seed(TABLE, [row.clone()]);
    scene.run(&format!("copy {TABLE} {TABLE} --to-emulator {}", other.sandbox.address())).exits(0);
    assert_eq!(other.exported(TABLE), [row]);
}

#[test]
fn a_copy_into_its_own_source_or_of_the_wrong_shape_is_refused() {
    let scene = Scene::new();
    let localhost = format!("{USERS} --to-emulator localhost:{}", scene.sandbox.address().port());
    for target in [USERS, "firestore://p/users/ada/old", &localhost] {
        scene.run(&format!("copy {USERS} {target}")).exits(2).says("its own source");
    }
    scene.run(&format!("copy {TABLE} {TABLE}")).exits(2).says("its own source");
    scene
        .run(&format!("copy {USERS} firestore://q/users/ada"))
        .exits(2)
        .says("a collection goes to a collection");
    scene.run(&format!("copy {USERS} {TABLE}")).exits(2).says("--jq");
    scene.run(&format!("copy {USERS} firestore://p/users2")).exits(0).says("nothing at");
}

#[test]
fn a_group_is_copied_and_deleted_where_it_lies() {
    let scene = Scene::new();
    scene.seed("firestore://p", named(&["notes/1", "users/ada", "users/ada/notes/2"]));
    scene.run("copy firestore://p/notes firestore://q/notes --group").exits(0);
    assert_eq!(scene.names("firestore://q"), ["notes/1", "users/ada/notes/2"]);
    scene.run("delete firestore://p/notes --group --yes").exits(0);
    assert_eq!(scene.names("firestore://p"), ["users/ada"]);
}

#[test]
fn a_copy_spreads_its_first_writes_over_the_key_range() {
    let scene = Scene::new();
    scene.seed(USERS, (0..8000).map(|id| json!({"__name__": format!("{id:04}"), "n": id})));
    let written = Arc::new(Mutex::new(Vec::new()));
    let log = written.clone();
    scene.sandbox.intercept(move |call| {
        log.lock().unwrap().extend(call.keys());
        Action::Serve
    });
    scene
        .crash(&mut scene.command(&format!("copy {USERS} firestore://q/users --ramp-up on")), 1000);
    let hundreds: BTreeSet<_> = written.lock().unwrap()[..1000]
        .iter()
        .map(|name| name[..name.len() - 2].to_owned())
        .collect();
    assert!(hundreds.len() > 15, "in name order they would fall in 10: {hundreds:?}");
}

#[test]
fn a_killed_copy_resumes_with_true_counts() {
    for (source, target) in [(USERS, "firestore://q/users"), (TABLE, "bigtable://p/i/u")] {
        let scene = Scene::new();
        scene.import(records(source, 3000), source, "").exits(0);
        let copy = format!("copy {source} {target} --json --request-timeout 5s");
        scene.crash(&mut scene.command(&format!("{copy} --rate 1000")), 1000);
        assert_eq!(scene.run(&format!("{copy} --resume")).exits(0).counts(), [3000, 0, 0, 0]);
        assert!(scene.sandbox.stats().applied < 3000 + 3900, "it started again");
        scene.run(&format!("verify {source} {target}")).exits(0).says("3,000 keys");
    }
}

#[test]
fn jq_reshapes_and_drops_in_import_copy_and_export() {
    let scene = Scene::new();
    scene.write(
        "in.jsonl",
        "{\"id\":\"a\",\"n\":1,\"x\":1.0}\n{\"id\":\"b\",\"n\":2}\n{\"id\":\"c\",\"n\":3}\n",
    );
    let imported = scene.with_jq(
        &format!("import in.jsonl {USERS} --json"),
        "select(.n < 3) | .__name__ = .id | del(.id)",
    );
    assert_eq!(imported.exits(0).says("1 more passed over").counts(), [2, 0, 0, 0]);
    scene.with_jq(&format!("copy {USERS} firestore://q/users"), ".n *= 10").exits(0);
    let exported = scene.with_jq("export firestore://q/users", "select(.n == 10)").exits(0);
    assert_eq!(exported.stdout, "{\"__name__\":\"a\",\"n\":10,\"x\":1.0}\n");
    scene.with_jq(&format!("copy {USERS} {TABLE}"), "{__key__: .__name__, cf: {n}}").exits(0);
    assert_eq!(
        scene.exported(&format!("{TABLE} --latest"))[1],
        json!({"__key__": "b", "cf": {"n": "2"}})
    );
}

#[test]
fn a_filter_that_fails_costs_that_record_and_says_why() {
    let scene = Scene::new();
    scene.seed(USERS, [json!({"__name__": "a", "n": 1}), json!({"__name__": "b", "n": "text"})]);
    let copy =
        format!("copy {USERS} firestore://q/users --json --dead-letter dead.jsonl --overwrite");
    assert_eq!(
        scene.with_jq(&copy, ".n += 1").exits(3).says("the filter failed").counts(),
        [1, 1, 0, 0]
    );
    scene.run("import dead.jsonl firestore://q/users").exits(1);
    for (filter, why) in [
        (".missing", "not a record"),
        (".,.", "more than one"),
        ("halt", "halted"),
        (".a.b = 1", ".a //= {}"),
    ] {
        assert_eq!(scene.with_jq(&copy, filter).exits(3).says(why).counts(), [0, 2, 0, 0]);
    }
    scene.with_jq(&format!("export {USERS}"), ".n += 1").exits(1).says("\"b\": the filter failed");
    scene.with_jq(&copy, ".n +").exits(2).says("is not jq");
    scene.with_jq(&copy, ".n = free").exits(2).says("text needs quotes");
}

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
        for id in (0..).map(|step| step * 37 % DOCUMENTS).take_while(|_| !stopped.load(Relaxed)) {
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
    let resumed = run(&mut update("--resume")).exits(3).says("retried");
    stop.store(true, Relaxed);
    let added = scene.runtime.block_on(application).unwrap();

    let letters = scene.dead_letters();
    let reported: BTreeSet<_> =
        letters.iter().map(|letter| letter["__name__"].as_str().unwrap()).collect();
    assert_eq!(resumed.counts(), [(DOCUMENTS - reported.len()) as u64, 0, letters.len() as u64, 0]);
    assert!(reported.len() < DOCUMENTS / 2 && added.iter().any(|&sum| sum > 0));
    for document in scene.exported(USERS) {
        let name = document["__name__"].as_str().unwrap();
        let raises = document["n"].as_i64().unwrap() - added[name.parse::<usize>().unwrap()];
        assert!(
            raises == 1 || raises == 0 && reported.contains(name),
            "{name} was raised by {raises}"
        );
    }
}

#[test]
fn a_delete_removes_what_is_addressed_and_nothing_beside_it() {
    let scene = Scene::new();
    let kept = ["orders2/1", "shops/s/orders/1", "u/a b/h/1", "u/a%2Bb/h/1", "u/a+b", "u/a+b/h2/1"];
    let doomed =
        ["orders/__id-3__", "orders/__id7__", "orders/a", "orders/missing/items/1", "u/a+b/h/1"];
    scene.seed("firestore://p", named(&[&kept[..], &doomed].concat()));
    scene.run("delete firestore://p/orders").exits(2).says("firestore://p/orders").says("--yes");
    scene.sandbox.intercept(|call| {
        let fields = format!("{:?}", call.message);
        assert!(
            call.method() != "RunQuery" || fields.contains("select: Some("),
            "it read more than keys: {fields}"
        );
        Action::Serve
    });
    assert_eq!(
        scene.run("delete firestore://p/orders --yes --json").exits(0).counts(),
        [4, 0, 0, 0]
    );
    assert_eq!(
        scene.run("delete firestore://p/u/a+b/h --yes --json").exits(0).counts(),
        [1, 0, 0, 0]
    );
    scene.sandbox.intercept(|_| Action::Serve);
    assert_eq!(scene.names("firestore://p"), kept);
}

#[test]
fn a_delete_of_rows_keeps_to_its_prefix_and_its_families() {
    let scene = Scene::new();
    scene.seed(
        TABLE,
        ["a1", "a2", "b1"].map(|key| json!({"__key__": key, "x": {"q": "1"}, "y": {"q": "2"}})),
    );
    scene.run(&format!("delete {TABLE} --prefix= --yes")).exits(2).says("every row");
    scene.run(&format!("delete {TABLE} --prefix a --yes")).exits(0);
    scene.run(&format!("delete {TABLE} --family x --yes")).exits(0);
    assert_eq!(
        scene.exported(&format!("{TABLE} --latest")),
        [json!({"__key__": "b1", "y": {"q": "2"}})]
    );
}

#[test]
fn a_backup_holds_each_deleted_record_once_through_a_crash() {
    for (address, backup) in [(USERS, "backup.jsonl"), (TABLE, "backup.jsonl.zst")] {
        let scene = Scene::new();
        scene.import(records(address, 2000), address, "").exits(0);
        scene.run(&format!("export {address} before.jsonl")).exits(0);
        let delete =
            format!("delete {address} --yes --json --backup {backup} --request-timeout 5s");
        scene.crash(&mut scene.command(&format!("{delete} --rate 1000")), 500);
        scene.run(&delete).exits(2).says("--resume");
        scene.run(&format!("{delete} --overwrite")).exits(2).says("only copy");
        assert_eq!(scene.run(&format!("{delete} --resume")).exits(0).counts(), [2000, 0, 0, 0]);
        assert!(scene.keys().is_empty());
        assert_eq!(
            scene.run(&format!("import {backup} {address} --json")).exits(0).counts(),
            [2000, 0, 0, 0]
        );
        scene.run(&format!("verify before.jsonl {address}")).exits(0);
    }
}

#[test]
fn nothing_is_deleted_if_the_backup_cannot_be_written() {
    let scene = Scene::new();
    scene.seed(USERS, named(&["a"]));
    scene
        .run(&format!("delete {USERS} --yes --backup no/folder.jsonl"))
        .exits(1)
        .says("no/folder.jsonl");
    scene
        .run(&format!("delete {USERS} --yes --backup /dev/null"))
        .exits(2)
        .says("not a regular file");
    assert_eq!(scene.keys(), ["a"]);
}
