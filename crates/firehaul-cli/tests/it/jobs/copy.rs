//! `copy`, and `--jq`.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use firehaul::Filter;
use firehaul_sandbox::Action;
use serde_json::json;

use super::named;
use crate::support::{Scene, TABLE, USERS, eventually, records};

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
    scene.run(&format!("copy {TABLE} bigtable://p/i/u --latest")).exits(0);
    let newest = json!([{"value": "new", "timestamp": 2000}]);
    assert_eq!(scene.exported("bigtable://p/i/u")[0]["cf"]["v"], newest);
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
    assert_eq!(imported.exits(0).says("1 skipped").counts(), [2, 0, 0, 0]);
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
    for (filter, why) in [(".missing", "not a record"), ("halt", "halted")] {
        assert_eq!(scene.with_jq(&copy, filter).exits(3).says(why).counts(), [0, 2, 0, 0]);
    }
    scene.with_jq(&format!("export {USERS}"), ".n += 1").exits(1).says("\"b\": the filter failed");
    scene.with_jq(&copy, ".n +").exits(2).says("is not jq");
    scene.with_jq(&copy, ".n = free").exits(2).says("text needs quotes");
}

#[test]
fn an_aggregate_is_copied_exactly_into_either_kind_of_family_and_never_added_to_another() {
    let scene = Scene::new();
    let sum = json!({"__key__": "r", "sums": {"n": {"__increment__": 7}}});
    scene.seed(TABLE, [sum]);
    scene.run(&format!("verify in.jsonl {TABLE}")).exits(0);
    scene.run(&format!("copy {TABLE} bigtable://p/i/plain")).exits(0);
    scene.run(&format!("verify {TABLE} bigtable://p/i/plain")).exits(0);
    scene.seed(
        "bigtable://p/i/sums",
        [json!({"__key__": "s", "sums": {"n": {"__increment__": 1}}})],
    );
    for _ in 0..2 {
        scene.run(&format!("copy {TABLE} bigtable://p/i/sums")).exits(0);
        scene.run(&format!("verify {TABLE} bigtable://p/i/sums --prefix r")).exits(0);
    }
}

/// Until a checkpoint passes a record, its key is held in memory.
#[test]
fn the_checkpoint_passes_records_that_need_no_write() {
    let scene = Scene::new();
    scene.import(records(USERS, 5000), USERS, "").exits(0);
    let copy = format!("copy {USERS} firestore://q/users --jq empty --checkpoint saved --rate 200");
    let mut job = scene.command(&copy).spawn().unwrap();
    eventually(|| {
        assert!(job.try_wait().unwrap().is_none(), "it ended with no checkpoint on the way");
        let saved = std::fs::read_to_string(scene.path("saved")).unwrap_or_default();
        let mut saves = saved.lines().flat_map(serde_json::from_str::<serde_json::Value>);
        saves.any(|save| save["ledger"]["skipped"].as_u64() > Some(0))
    });
    job.kill().unwrap();
    job.wait().unwrap();
}

#[test]
fn a_version_1_checkpoint_of_a_copy_still_resumes() {
    let scene = Scene::new();
    scene.seed(USERS, named(&["0", "1", "2", "3", "4"]));
    scene.restore(include_str!("../../fixtures/copy-v1.json"));
    let copy = format!("copy {USERS} firestore://q/users --json --checkpoint saved --resume");
    assert_eq!(scene.run(&copy).exits(0).counts(), [5, 0, 0, 0]);
    assert_eq!(scene.names("firestore://q/users"), ["2", "3", "4"]);
}

/// Each result is the one that jq gives.
#[test]
fn assignments_make_the_maps_they_need_and_touch_nothing_else() {
    let before = json!({"n": null, "m": {"x": 1}, "l": [1, 2, 3, 4]});
    let cases = [
        (".a.b.c = 1", json!({"a": {"b": {"c": 1}}})),
        (".n.b += 1 | .m.y.z //= 2", json!({"n": {"b": 1}, "m": {"x": 1, "y": {"z": 2}}})),
        (r#"setpath(["a", "b"]; 1)"#, json!({"a": {"b": 1}})),
        (
            "def f: .a.b = 1; if true then {} + f | .m |= (.p.q = 2) end",
            json!({"a": {"b": 1}, "m": {"x": 1, "p": {"q": 2}}}),
        ),
        (".a = null", json!({"a": null})),
        ("del(.a.b, .n.b, .a.b?, .a[]?)", json!({})),
        (".a[]? |= 1 | (.s | strings) |= ascii_downcase", json!({})),
        ("del(.l[2, 0])", json!({"l": [2, 4]})),
        ("del(.l[] | select(. < 4)) | .m[] += 1", json!({"l": [4], "m": {"x": 2}})),
        (".l[1:3] = [0] | .l[-1] = 9", json!({"l": [1, 0, 9]})),
        ("(.. | numbers) *= 2", json!({"m": {"x": 2}, "l": [2, 4, 6, 8]})),
    ];
    for (filter, changed) in cases {
        let mut expected = before.clone();
        expected.as_object_mut().unwrap().extend(changed.as_object().unwrap().clone());
        let record = before.to_string().parse().unwrap();
        let found = filter.parse::<Filter>().unwrap().apply(&record).unwrap().unwrap();
        assert_eq!(found.to_string().parse::<serde_json::Value>().unwrap(), expected, "{filter}");
    }
}
