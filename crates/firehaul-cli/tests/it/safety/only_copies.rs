//! No job destroys what may be the only copy of something.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use firehaul_sandbox::Action;
use serde_json::json;

use crate::process::{is_write, nth};
use crate::support::{Scene, TABLE, USERS, record, records, run};

fn filled() -> Scene {
    let scene = Scene::new();
    scene.import(records(USERS, 3), USERS, "").exits(0);
    scene
}

#[test]
fn an_empty_export_keeps_the_file_that_it_would_replace() {
    let scene = filled();
    for name in ["a.jsonl", "a.jsonl.zst", "a.json", "a.csv", "a.parquet", "folder/"] {
        let export = |address: &str| scene.run(&format!("export {address} {name} --overwrite"));
        // An output that was empty may stay so.
        (0..2).for_each(|_| _ = export("firestore://prdo").exits(0));
        export(USERS).exits(0);
        export("firestore://prdo").exits(1).says("is kept").never_says("--resume");
        scene.run(&format!("verify {name} {USERS}")).exits(0).says("3 keys").never_says("edited");
    }
    scene.run("export in.jsonl a.jsonl --overwrite --jq empty").exits(1).says("is kept");
    assert!(!scene.path("a.jsonl.firehaul-partial").exists());
}

#[test]
fn two_empty_sides_are_not_called_equal() {
    let scene = Scene::new();
    scene.write("empty.jsonl", "");
    for sides in [
        "firestore://a/x firestore://b/x",
        "empty.jsonl empty.jsonl",
        &format!("empty.jsonl {TABLE}"),
    ] {
        scene
            .run(&format!("verify {sides}"))
            .exits(1)
            .says("both sides are empty")
            .never_says("--resume");
    }
}

#[test]
fn no_job_replaces_a_backup() {
    let scene = filled();
    scene.run(&format!("delete {USERS} --yes --backup b.jsonl")).exits(0);
    let saved = scene.read("b.jsonl");
    assert_eq!(saved.lines().count(), 3);
    for job in [
        format!("delete {USERS} --yes --backup b.jsonl"),
        format!("delete {USERS} --yes --backup b.jsonl --dead-letter d.jsonl"),
        format!("import in.jsonl {USERS} --dead-letter b.jsonl"),
        "export in.jsonl b.jsonl".into(),
    ] {
        scene.run(&format!("{job} --overwrite")).exits(2).says("only copy");
    }
    assert_eq!(scene.read("b.jsonl"), saved);
}

#[test]
fn standard_output_cannot_be_one_of_the_inputs() {
    let scene = filled();
    for arguments in ["in.jsonl", "in.jsonl /dev/stdout", "."] {
        let appended = File::options().append(true).open(scene.path("in.jsonl")).unwrap();
        run(scene.command(&format!("export {arguments}")).stdout(appended))
            .exits(2)
            .says("is an input");
    }
    assert_eq!(scene.read("in.jsonl"), records(USERS, 3));
}

#[test]
fn dead_letters_are_compressed_as_their_name_says() {
    let scene = Scene::new();
    for (name, magic) in [("f.jsonl.gz", [0x1f, 0x8b]), ("f.jsonl.zst", [0x28, 0xb5])] {
        let flags = format!("--dead-letter {name}");
        scene.import(record(USERS, "a"), USERS, &flags).exits(0);
        assert_eq!(scene.run(&format!("export {name}")).exits(0).stdout, "");
        scene.import("{\"n\":1}\n{\"n\":2}\n", USERS, &flags).exits(3);
        assert!(fs::read(scene.path(name)).unwrap().starts_with(&magic));
        assert_eq!(
            scene.run(&format!("export {name} --jq {{n}}")).exits(0).stdout,
            "{\"n\":1}\n{\"n\":2}\n"
        );
    }
    scene.import(record(USERS, "a"), USERS, "--dead-letter f.csv").exits(2).says("is JSON Lines");
}

#[test]
fn mended_dead_letters_import_as_they_are() {
    for (address, flags, expected) in [
        (USERS, "--id id", json!({"__name__": "k", "id": "k", "v": "mended"})),
        (
            TABLE,
            "--id id --family cf --timestamp 5000",
            json!({"__key__": "k", "cf": {
                "id": [{"value": "k", "timestamp": 5000}],
                "v": [{"value": "mended", "timestamp": 5000}],
            }}),
        ),
    ] {
        let scene = Scene::new();
        let flags = format!("{flags} --dead-letter dead.jsonl");
        scene
            .import(r#"{"id":"k","v":[[1]]}"#, address, &flags)
            .exits(3)
            .says(r#"in.jsonl:1: "k": field"#);
        scene
            .import(scene.read("dead.jsonl").replace("[[1]]", r#""mended""#), address, "")
            .exits(0);
        assert_eq!(scene.exported(address), [expected]);
    }
}

#[test]
fn dead_letters_do_not_go_through_their_filter_again() {
    let (scene, filter) = (Scene::new(), "--jq {__name__,v,cents:(.cents*100)}");
    let flags = format!("{filter} --dead-letter dead.jsonl");
    scene.import(r#"{"__name__":"k","cents":2,"v":[[1]]}"#, USERS, &flags).exits(3);
    let mended = scene.read("dead.jsonl").replace("[[1]]", "1");
    for (filter, cents) in [(filter, 200), ("--jq .cents+=1", 201)] {
        scene.import(&mended, USERS, filter).exits(0);
        assert_eq!(scene.exported(USERS), [json!({"__name__": "k", "cents": cents, "v": 1})]);
    }
}

#[test]
fn a_filter_cannot_take_a_columns_versions_for_its_value() {
    let scene = Scene::new();
    scene.import(record(TABLE, "a"), TABLE, "").exits(0);
    for test in [r#".cf.n!="1""#, ".cf.n>5", r#""1"==.cf.n"#] {
        scene.run(&format!("export {TABLE} --jq select({test})")).exits(1).says("[0].value");
    }
    for flags in [r#"--jq select(.cf.n[0].value=="1")"#, r#"--latest --jq select(.cf.n=="1")"#] {
        assert_eq!(
            scene.run(&format!("export {TABLE} {flags}")).exits(0).stdout.lines().count(),
            1
        );
    }
}

#[test]
fn a_variable_that_is_not_set_never_widens_a_job() {
    let scene = filled();
    let run = |job: &str| run(scene.command(job).env("GOOGLE_CLOUD_PROJECT", "p"));
    for job in [
        "delete firestore:///users --yes",
        "delete firestore:///users --rehearse",
        "update firestore:///users --yes --jq .n=1",
        "import in.jsonl firestore:///users",
        "copy firestore://q/users firestore:///users",
    ] {
        run(job).exits(2).says("firestore://PROJECT/users").says("firestore://-/users");
    }
    run("delete bigtable:///i/t --yes").exits(2).says("bigtable://-/i/t");
    for job in
        ["export", "ls", "get", "import in.jsonl", "verify in.jsonl", "copy firestore://q/users"]
    {
        run(&format!("{job} firestore://p/users/")).exits(2).says("as if an id were missing");
    }
    for job in [
        format!("export {TABLE}"),
        format!("copy {TABLE} {TABLE}2"),
        format!("update {TABLE} -y --jq ."),
    ] {
        run(&format!("{job} --prefix=")).exits(2).says("every row");
    }
    run(&format!("delete {USERS} --yes --where=")).exits(2);
    for address in ["firestore:///users", "firestore://-/users"] {
        assert_eq!(run(&format!("export {address}")).exits(0).stdout.lines().count(), 3);
    }
    run("delete firestore://-/users --yes").exits(0).says("3 deleted");
}

#[test]
fn a_job_stops_when_its_backup_is_taken_from_under_it() {
    type Mishap = fn(PathBuf) -> io::Result<()>;
    let mishaps: [(Mishap, _); 2] =
        [(fs::remove_file, "has been moved"), (|path| fs::write(path, ""), "cut it short")];
    for (mishap, words) in mishaps {
        let scene = Scene::new();
        scene.import(records(USERS, 3000), USERS, "").exits(0);
        let (backup, mut is_first) = (scene.path("backup.jsonl"), nth(1, is_write));
        scene.sandbox.intercept(move |call| {
            if is_first(call) {
                mishap(backup.clone()).unwrap();
            }
            Action::Serve
        });
        scene.run(&format!("delete {USERS} --yes --backup backup.jsonl")).exits(1).says(words);
        assert!(scene.keys().len() > 2900);
    }
}

#[test]
fn restoring_a_backup_does_not_undo_the_change_that_saved_a_document() {
    let scene = Scene::on_one_thread();
    let users = scene.store(USERS);
    users.merge("a", json!({"state": "old"}));
    let mut is_first = nth(1, is_write);
    scene.sandbox.intercept(move |call| {
        if is_first(call) {
            users.merge("a", json!({"state": "new"}));
        }
        Action::Serve
    });
    scene
        .run(&format!(r#"delete {USERS} --where state=="old" --yes --backup backup.jsonl"#))
        .exits(0);
    scene.run(&format!("import backup.jsonl {USERS}")).exits(0);
    assert_eq!(scene.exported(USERS), [json!({"__name__": "a", "state": "new"})]);
}

#[test]
fn a_dead_letter_keeps_a_number_that_is_out_of_range_and_the_filters_that_it_has_been_through() {
    let scene = Scene::new();
    scene
        .import(r#"{"__name__":"k","n":1e999}"#, USERS, "--jq . --dead-letter dead.jsonl")
        .exits(3);
    assert!(scene.read("dead.jsonl").contains("1e999"));
    let (filter, letters) = ("--jq .n+=1", "--dead-letter dead.jsonl --overwrite");
    scene
        .import(r#"{"__name__":"k","n":1,"v":[[1]]}"#, USERS, &format!("{filter} {letters}"))
        .exits(3);
    scene.import(scene.read("dead.jsonl"), USERS, letters).exits(3);
    scene.import(scene.read("dead.jsonl").replace("[[1]]", "1"), USERS, filter).exits(0);
    assert_eq!(scene.exported(USERS), [json!({"__name__": "k", "n": 2, "v": 1})]);
}

#[test]
fn a_filter_cannot_take_a_cells_text_for_a_number() {
    let scene = Scene::new();
    scene.import(record(TABLE, "a"), TABLE, "").exits(0);
    let export = |filter| scene.run(&format!("export {TABLE} --latest --jq {filter}"));
    for filter in ["select(.cf.n>5)", ".cf.n*=2", "select(5>=.cf.n)"] {
        export(filter).exits(1).says("tonumber");
    }
    assert!(export(r#".cf.n|=("0"*2)+(tonumber*2|tostring)"#).exits(0).stdout.contains(r#""002""#));
}
