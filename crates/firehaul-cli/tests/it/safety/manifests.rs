//! An export says where it came from, and how much it holds.

use std::fs;

use serde_json::{Value, json};

use super::{OTHER_ROOT, ROOT};
use crate::jobs::named;
use crate::support::{Scene, TABLE, USERS, records};

const TREE: [&str; 5] =
    ["orgs/acme", "orgs/acme/users/1", "orgs/acme2/users/1", "orgs/beta/users/2", "plans/free"];

fn tenants() -> Scene {
    let scene = Scene::new();
    scene.seed(ROOT, named(&TREE));
    scene
}

impl Scene {
    fn manifest(&self, name: &str) -> Value {
        self.read(&format!("{name}.firehaul-manifest")).parse().unwrap()
    }

    /// What importing `file` at this path leaves in a project of its own.
    #[track_caller]
    fn restored(&self, file: &str, path: &str, flags: &str) -> Vec<String> {
        let root = format!("firestore://restored{}", self.sandbox.stats().requests);
        self.run(&format!("import {file} {root}{path} {flags}")).exits(0);
        self.run(&format!("verify {file} {root}{path} {flags}")).exits(0);
        self.names(&root)
    }
}

#[test]
fn a_manifest_has_the_address_the_selection_the_snapshot_the_count_and_the_digest() {
    let scene = tenants();
    scene.run(&format!("export {ROOT}/orgs a.jsonl --at now --select n")).exits(0);
    let (manifest, bytes) = (scene.manifest("a.jsonl"), scene.read("a.jsonl"));
    assert!(manifest["snapshot"].as_str().unwrap().starts_with("20"));
    let expected = json!({
        "firehaul_manifest": 1, "address": "firestore://p/orgs", "path": "orgs",
        "selection": {"at": "now", "select": ["n"]}, "snapshot": manifest["snapshot"], "records": 4,
        "digest": {"bytes": bytes.len(), "crc32c": crc32c::crc32c(bytes.as_bytes())},
        "schema": null, "is_backup": false, "collection_id": null, "folder_files": null,
    });
    assert_eq!(manifest, expected);
    scene.import(records(TABLE, 1), TABLE, "").exits(0);
    scene.run(&format!("export {TABLE} t.csv")).exits(0);
    assert_eq!(
        scene.manifest("t.csv")["schema"],
        json!({"microseconds": false, "families": {"cf": {}}})
    );
}

/// Version 1 as it was first written. Never change this text.
#[test]
fn a_manifest_of_version_1_is_read() {
    let scene = Scene::new();
    scene.write("a.jsonl", "{\"__name__\":\"users/1\"}\n");
    let manifest = r#"{"firehaul_manifest":1,"address":"firestore://p/orgs/acme","selection":{"at":"now"},
        "snapshot":"2027-01-04T12:00:00Z","path":"orgs/acme","schema":null,"is_backup":false,
        "collection_id":null,"records":2,"digest":{"bytes":46,"crc32c":1}}"#;
    scene.write("a.jsonl.firehaul-manifest", manifest);
    scene
        .run(&format!("import a.jsonl {ROOT}/orgs/acme/users"))
        .exits(0)
        .says("it had 2 records, and has 1");
    assert_eq!(scene.names(ROOT), ["orgs/acme/users/1"]);
}

#[test]
fn an_address_below_the_files_own_picks_that_part() {
    let scene = tenants();
    for file in ["all.jsonl.zst", "all.csv", "all.parquet", "all.json", "all/"] {
        scene.run(&format!("export {ROOT} {file}")).exits(0);
        assert_eq!(scene.restored(file, "/orgs/acme", ""), TREE[..2]);
        assert_eq!(scene.restored(file, "/orgs/beta/users", ""), [TREE[3]]);
        let missed = scene.run(&format!("import {file} {OTHER_ROOT}/orgs/acem"));
        missed.exits(1).says("no document there").says("--rebase").never_says("--resume");
    }
    assert!(scene.names(OTHER_ROOT).is_empty());
}

#[test]
fn an_address_above_puts_the_documents_back_and_any_other_renames_them() {
    let scene = tenants();
    scene.run(&format!("export {ROOT}/orgs/acme acme.jsonl")).exits(0);
    for path in ["", "/orgs", "/orgs/acme"] {
        assert_eq!(scene.restored("acme.jsonl", path, ""), TREE[..2]);
    }
    assert_eq!(scene.restored("acme.jsonl", "/orgs/new", ""), ["orgs/new", "orgs/new/users/1"]);
    scene.run(&format!("export {ROOT} all.jsonl")).exits(0);
    assert_eq!(
        scene.restored("all.jsonl", "/old/2024", "--rebase"),
        TREE.map(|name| format!("old/2024/{name}"))
    );
}

#[test]
fn a_backup_and_a_conversion_know_their_place_and_a_rekeyed_export_has_none() {
    let scene = tenants();
    scene.run(&format!("export {ROOT}/orgs kept.jsonl --jq .n=2")).exits(0);
    scene.run("export kept.jsonl converted.parquet").exits(0);
    scene
        .run(&format!(r#"export {ROOT}/plans moved.jsonl --jq .__name__="tiers/"+.__name__"#))
        .exits(0);
    scene.run(&format!("delete {ROOT}/orgs --yes --backup backup.jsonl.gz")).exits(0);
    for file in ["kept.jsonl", "converted.parquet", "backup.jsonl.gz"] {
        assert_eq!(scene.manifest(file)["records"], 4);
        assert_eq!(scene.restored(file, "", ""), TREE[..4]);
    }
    assert_eq!(scene.restored("moved.jsonl", "", ""), ["tiers/free"]);
}

#[test]
fn exports_that_an_address_could_take_in_two_ways_are_refused() {
    let scene = tenants();
    fs::create_dir(scene.path("d")).unwrap();
    for id in ["orgs", "plans"] {
        scene.run(&format!("export {ROOT}/{id} d/{id}.jsonl")).exits(0);
    }
    scene.run(&format!("export {ROOT}/users group.jsonl --group")).exits(0);
    scene.run(&format!("import d {OTHER_ROOT}/orgs")).exits(2).says("would get a new name");
    scene.run(&format!("import group.jsonl {OTHER_ROOT}/users")).exits(2).says("collection group");
    assert!(scene.names(OTHER_ROOT).is_empty());
    assert_eq!(scene.restored("d", "", ""), TREE);
    assert_eq!(scene.restored("group.jsonl", "", ""), TREE[1..4]);
}

#[test]
fn a_compressed_file_that_is_cut_between_two_frames_is_refused_before_any_write() {
    let scene = Scene::new();
    scene.write("first.jsonl", records(USERS, 2));
    scene.write("all.jsonl", records(USERS, 3));
    for extension in ["jsonl.zst", "jsonl.gz", "csv.gz"] {
        let [first, all] = ["first", "all"].map(|name| format!("{name}.{extension}"));
        scene.run(&format!("export first.jsonl {first}")).exits(0);
        scene.run(&format!("export all.jsonl {all}")).exits(0);
        fs::copy(scene.path(&first), scene.path(&all)).unwrap();
        scene.run(&format!("import first.jsonl {all} {USERS}")).exits(1).says("2 of the 3 records");
        assert!(scene.keys().is_empty());
    }
}

#[test]
fn a_plain_file_may_have_been_edited_and_the_job_says_so() {
    let scene = tenants();
    scene.run(&format!("export {ROOT} a.jsonl")).exits(0);
    let (text, import) = (scene.read("a.jsonl"), format!("import in.jsonl a.jsonl {OTHER_ROOT}"));
    scene.run(&import).exits(0).never_says("has been");
    for (edited, note) in [
        (text.replace(":1", ":2"), "a.jsonl has been changed since it was written"),
        (text.split_once('\n').unwrap().1.into(), "cut short; it had 5 records, and has 4"),
    ] {
        scene.write("a.jsonl", edited);
        scene.run(&import).exits(0).says(note);
    }
}

#[test]
fn a_manifest_that_cannot_be_understood_is_not_passed_over() {
    let scene = tenants();
    for (manifest, words) in [("{", "damaged"), (r#"{"firehaul_manifest":2}"#, "newer firehaul")] {
        scene.write("in.jsonl.firehaul-manifest", manifest);
        scene.run(&format!("import in.jsonl {OTHER_ROOT}")).exits(1).says(words);
    }
}

#[test]
fn a_folder_gets_a_file_for_each_collection_id() {
    let scene = tenants();
    let long = "é".repeat(700);
    scene.seed(ROOT, named(&["Plans/x", ".a:b/1", &format!("{long}/1")]));
    let files = || {
        let names = fs::read_dir(scene.path("out")).unwrap().map(|file| file.unwrap().file_name());
        let mut names = Vec::from_iter(names.map(|name| name.into_string().unwrap()));
        names.sort();
        names
    };
    scene.run(&format!("export {ROOT} out/ --format parquet")).exits(0);
    assert_eq!(files().len(), 2 * 6, "{:?}", files());
    assert!(
        ["%2Ea%3Ab.parquet", "Plans.parquet", "users.parquet"]
            .iter()
            .all(|name| scene.path("out").join(name).is_file())
    );
    assert_eq!(scene.manifest("out/users.parquet")["records"], 3);
    assert_eq!(scene.restored("out", "", ""), scene.names(ROOT));

    scene.run(&format!("export {ROOT}/orgs out/")).exits(2).says("--overwrite");
    scene.run(&format!("export {ROOT}/orgs out/ --overwrite")).exits(0);
    let expected = [
        "orgs.jsonl",
        "orgs.jsonl.firehaul-manifest",
        "users.jsonl",
        "users.jsonl.firehaul-manifest",
    ];
    assert_eq!(files(), expected);
    scene.run(&format!("export {ROOT}/plans out/mine.jsonl")).exits(0);
    scene.run(&format!("export {ROOT}/orgs out/ --overwrite")).exits(2).says("holds mine.jsonl");
}

#[test]
fn a_file_that_was_packed_keeps_its_manifest_and_a_pattern_may_take_in_manifests() {
    let scene = tenants();
    scene.run(&format!("export {ROOT} all.jsonl")).exits(0);
    scene.run("export all.jsonl all.jsonl.zst").exits(0);
    fs::remove_file(scene.path("all.jsonl.zst.firehaul-manifest")).unwrap();
    assert_eq!(scene.restored("all.jsonl.zst", "/orgs/acme", ""), TREE[..2]);
    scene.run(&format!("import all.jsonl all.jsonl.firehaul-manifest {OTHER_ROOT}")).exits(0);
    assert_eq!(scene.names(OTHER_ROOT), TREE);
}

#[test]
fn a_manifest_that_another_file_left_moves_no_document() {
    let scene = tenants();
    scene.run(&format!("export {ROOT}/orgs/acme a.jsonl")).exits(0);
    for other in [scene.read("a.jsonl").replace("users/1", "users/2"), records(USERS, 3)] {
        scene.write("a.jsonl", other);
        let refusal = scene.run(&format!("import a.jsonl {OTHER_ROOT}"));
        refusal.exits(1).says(r#"no longer belong under "orgs/acme""#);
    }
    scene.write("a.jsonl", "");
    scene.run(&format!("import a.jsonl {OTHER_ROOT}/orgs/acme")).exits(1).says("emptied");
    assert!(scene.names(OTHER_ROOT).is_empty());
}

#[test]
fn exports_of_several_places_convert_to_one_that_knows_where_each_was() {
    let scene = tenants();
    fs::create_dir(scene.path("in")).unwrap();
    for tenant in ["acme", "acme2"] {
        scene.run(&format!("export {ROOT}/orgs/{tenant} in/{tenant}.jsonl")).exits(0);
    }
    scene.run("export in both.csv").exits(0);
    assert_eq!(scene.restored("both.csv", "", ""), TREE[..3]);
}

#[test]
fn a_conversion_cannot_replace_the_folder_that_holds_its_input() {
    let scene = tenants();
    scene.run(&format!("export {ROOT} out/")).exits(0);
    scene.run("export out/users.jsonl out/ --format csv --overwrite").exits(2).says("is an input");
    assert_eq!(scene.restored("out", "", ""), TREE);
}

#[test]
fn a_table_that_is_created_for_an_export_gets_its_families() {
    let (scene, add) = (Scene::new(), r#"{"__key__":"a","sums":{"n":{"__increment__":5}}}"#);
    scene.sandbox.configure(|config| config.strict_tables = true);
    scene.import(add, TABLE, "--create-table").exits(0);
    scene.run(&format!("export {TABLE} t.jsonl")).exits(0);
    scene.run(&format!("import t.jsonl {TABLE}2 --create-table")).exits(0);
    scene.import(add, &format!("{TABLE}2"), "").exits(0);
    let row = scene.sandbox.row("projects/p/instances/i/tables/t2", "a").unwrap();
    assert_eq!(row[0].value[..], 10i64.to_be_bytes());
}

#[test]
fn a_selection_is_merged_though_its_mark_was_dropped_or_its_key_renamed() {
    let scene = Scene::new();
    scene.seed(USERS, [json!({"__name__": "a", "credits": 1, "email": "a@example.com"})]);
    scene.run(&format!("export {USERS} a.csv --select credits")).exits(0);
    scene.write("a.csv", "__name__,credits\na,2\n");
    scene.run(&format!("import a.csv {USERS}")).exits(0);
    let filter = "--jq {id:.__name__,credits:(.credits+1)}";
    let renamed = scene.run(&format!("export {USERS} --select credits {filter}")).exits(0).stdout;
    scene.import(renamed, USERS, "--id id").exits(0);
    let expected = json!({"__name__": "a", "credits": 3, "email": "a@example.com", "id": "a"});
    assert_eq!(scene.exported(USERS), [expected]);
}

#[test]
fn an_edit_to_one_cell_changes_the_type_of_no_other() {
    let scene = Scene::new();
    let full =
        |name| json!({"__name__": name, "at": {"__timestamp__": "2026-01-01T10:00:00Z"}, "n": 1});
    scene.seed(USERS, [full("a"), full("b"), full("c")]);
    scene.run(&format!("export {USERS} a.csv")).exits(0);
    scene.write(
        "a.csv",
        scene.read("a.csv").replace("c,2026-01-01T10:00:00Z,1", "c,2026-03-01,tbd"),
    );
    scene.run(&format!("import a.csv {USERS}")).exits(0);
    let edited =
        json!({"__name__": "c", "at": {"__timestamp__": "2026-03-01T00:00:00Z"}, "n": "tbd"});
    assert_eq!(scene.exported(USERS), [full("a"), full("b"), edited]);
}

#[test]
fn a_folder_that_has_lost_a_file_or_gained_a_stray_one_is_refused() {
    let scene = tenants();
    scene.run(&format!("export {ROOT} day/out/")).exits(0);
    fs::rename(scene.path("day/out/users.jsonl"), scene.path("day/out/copy.jsonl")).unwrap();
    let import = format!("import day/out {OTHER_ROOT}/orgs/acme");
    scene.write("day/out/copy.jsonl", scene.read("day/out/copy.jsonl") + "\n");
    scene.run(&import).exits(2).says("lacks the files of these manifests: users.jsonl");
    fs::remove_file(scene.path("day/out/users.jsonl.firehaul-manifest")).unwrap();
    scene.run(&import).exits(2).says("copy.jsonl has no manifest");
    assert!(scene.names(OTHER_ROOT).is_empty());
    fs::remove_file(scene.path("day/out/copy.jsonl")).unwrap();
    scene.run(&import).exits(0).says("only 2 of the 3 files");
    scene.run(&format!("import day/out/orgs.jsonl {OTHER_ROOT}")).exits(0).never_says("files");
}

#[test]
fn an_export_that_was_renamed_is_known_by_its_content() {
    let scene = tenants();
    scene.run(&format!("export {ROOT}/plans latest.csv")).exits(0);
    for name in ["renamed.csv", "latest.csv"] {
        scene.run(&format!("export {ROOT} new.csv")).exits(0);
        fs::rename(scene.path("new.csv"), scene.path(name)).unwrap();
        assert_eq!(scene.restored(name, "/orgs/acme", ""), TREE[..2]);
    }
}

#[test]
fn a_copy_between_a_path_and_one_inside_it_must_say_what_it_means() {
    let scene = tenants();
    for (from, to) in [("", "/orgs/acme"), ("/orgs/acme", ""), ("/orgs", "/orgs/acme/users")] {
        let inner = from.max(to);
        let copy = scene.run(&format!("copy {ROOT}{from} {OTHER_ROOT}{to} --jq .n=2"));
        copy.exits(2).says(&format!("copy {ROOT}{inner} to {OTHER_ROOT}{inner},")).says("--rebase");
    }
    assert!(scene.names(OTHER_ROOT).is_empty());
    scene.run(&format!("copy {ROOT}/orgs/beta {OTHER_ROOT} --rebase")).exits(0);
    assert_eq!(scene.names(OTHER_ROOT), ["users/2"]);
}

#[test]
fn an_export_of_one_family_does_not_delete_the_others() {
    let scene = Scene::new();
    scene.import(r#"{"__key__":"a","cf":{"n":1},"other":{"n":2}}"#, TABLE, "").exits(0);
    scene.run(&format!("export {TABLE} cf.jsonl --family cf")).exits(0);
    let delete = format!("import cf.jsonl {TABLE} --op delete");
    scene.run(&delete).exits(2).says("--family cf");
    scene.run(&format!("{delete} --family cf")).exits(0);
    assert_eq!(scene.sandbox.row("projects/p/instances/i/tables/t", "a").unwrap().len(), 1);
}

#[test]
fn an_export_that_gets_a_new_name_says_so() {
    let scene = tenants();
    scene.run(&format!("export {ROOT}/orgs/acme a.jsonl")).exits(0);
    scene.run(&format!("import a.jsonl {ROOT}/orgs/beta")).exits(0).says(r#"from "orgs/acme""#);
    scene.run(&format!(r#"export {ROOT}/plans b.jsonl --jq .__name__="x/"+.__name__"#)).exits(0);
    scene.run(&format!("import b.jsonl {OTHER_ROOT}")).exits(0).says(r#"from "plans""#);
}

#[test]
fn a_manifest_follows_its_file_through_a_rotation() {
    let scene = tenants();
    for path in ["/orgs/acme", "/orgs/beta", "/plans"] {
        for (from, to) in [("old.jsonl", "older.jsonl"), ("new.jsonl", "old.jsonl")] {
            let _ = fs::rename(scene.path(from), scene.path(to));
        }
        scene.run(&format!("export {ROOT}{path} new.jsonl")).exits(0);
    }
    let paths =
        ["older.jsonl", "old.jsonl", "new.jsonl"].map(|name| scene.manifest(name)["path"].clone());
    assert_eq!(paths, ["orgs/acme", "orgs/beta", "plans"]);
}

#[test]
fn a_file_does_not_borrow_the_manifest_of_another_that_is_named_like_it() {
    let scene = tenants();
    scene.run(&format!("export {ROOT}/orgs/acme a.jsonl.gz")).exits(0);
    scene.write("a.jsonl", r#"{"__name__":"plans/x"}"#);
    scene.run(&format!("import a.jsonl {OTHER_ROOT}")).exits(0).never_says("orgs/acme");
    assert_eq!(scene.names(OTHER_ROOT), ["plans/x"]);
}

#[test]
fn a_pattern_does_not_pass_over_a_missing_or_unfinished_file() {
    let scene = tenants();
    ["a", "b"]
        .iter()
        .for_each(|name| _ = scene.run(&format!("export {ROOT} {name}.jsonl")).exits(0));
    fs::rename(scene.path("b.jsonl"), scene.path("b.jsonl.firehaul-partial")).unwrap();
    for (other, words) in [("manifest", "b.jsonl is missing"), ("partial", "has not finished")] {
        scene
            .run(&format!("import a.jsonl b.jsonl.firehaul-{other} {OTHER_ROOT}"))
            .exits(2)
            .says(words);
    }
    assert!(scene.names(OTHER_ROOT).is_empty());
}

#[test]
fn text_that_is_typed_into_a_column_of_numbers_keeps_its_spelling() {
    let scene = Scene::new();
    scene.import(r#"{"__name__":"a","zip":90210}"#, USERS, "").exits(0);
    scene.run(&format!("export {USERS} a.csv")).exits(0);
    scene.write("a.csv", scene.read("a.csv").replace("90210", "02134"));
    scene.run(&format!("import a.csv {USERS}")).exits(0);
    assert_eq!(scene.exported(USERS), [json!({"__name__": "a", "zip": "02134"})]);
}
