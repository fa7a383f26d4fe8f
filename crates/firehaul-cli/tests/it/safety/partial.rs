//! Records that were read with `--select` do not erase the other fields.

use serde_json::json;

use crate::support::{Scene, USERS};

const OTHER: &str = "firestore://q/users";

fn filled(address: &str) -> Scene {
    let scene = Scene::new();
    scene.seed(address, [json!({"__name__": "a", "credits": 77, "name": "Ada"})]);
    scene
}

#[test]
fn an_edited_selection_is_merged_in_every_format() {
    for file in ["g.jsonl", "g.json", "g.csv", "g.tsv"] {
        let scene = filled(USERS);
        scene.run(&format!("export {USERS} {file} --select credits")).exits(0);
        scene.write(file, scene.read(file).replace("77", "78"));
        scene.run(&format!("import {file} {USERS}")).exits(0);
        assert_eq!(scene.exported(USERS), [json!({"__name__": "a", "credits": 78, "name": "Ada"})]);
    }
}

#[test]
fn the_mark_survives_a_copy_a_conversion_and_a_filter_that_builds_a_new_record() {
    let scene = filled(USERS);
    let rebuild = "--jq {__name__,credits:(.credits+length)}";
    scene.run(&format!("export {USERS} g.jsonl --select credits")).exits(0);
    scene.run(&format!("export g.jsonl g.parquet {rebuild}")).exits(0);
    for (job, credits) in [
        (format!("copy {USERS} {OTHER} --select credits"), 77),
        (format!("copy {USERS} {OTHER} --select __name__"), 0),
        (format!("copy {USERS} {OTHER} --select credits {rebuild}"), 79),
        (format!("import g.parquet {OTHER} {rebuild}"), 81),
    ] {
        scene.seed(OTHER, [json!({"__name__": "a", "credits": 0, "own": 1})]);
        scene.run(&job).exits(0);
        assert_eq!(scene.exported(OTHER), [json!({"__name__": "a", "credits": credits, "own": 1})]);
    }
    scene.run(&format!(r#"import g.jsonl {OTHER} --jq .__op__="set""#)).exits(0);
    assert_eq!(scene.exported(OTHER), [json!({"__name__": "a", "credits": 77})]);
}

#[test]
fn a_row_that_is_added_to_a_selection_is_merged_too() {
    let scene = filled(USERS);
    scene.write("g.csv", "__name__,credits,__partial__\nb,1,TRUE\na,2,\n");
    scene.run(&format!("import g.csv {USERS}")).exits(0);
    assert_eq!(scene.exported(USERS)[0], json!({"__name__": "a", "credits": 2, "name": "Ada"}));
}

#[test]
fn a_selected_field_that_one_store_lacks_is_a_difference() {
    let scene = filled(USERS);
    scene.seed(OTHER, [json!({"__name__": "a", "name": "Ada"})]);
    scene.run(&format!("verify {USERS} {OTHER} --select name")).exits(0);
    scene.run(&format!("verify {USERS} {OTHER} --select credits")).exits(3);
}
