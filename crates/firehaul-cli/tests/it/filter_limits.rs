//! What a filter cannot be allowed to do costs one record.

use serde_json::json;

use crate::application::flatten;
use crate::support::{Scene, TABLE, USERS, run};

const BAD_TIME: &str = r#"if .__name__ == "odd" then .t = {"__timestamp__": "2024-01-31"} end"#;

fn filled() -> Scene {
    let scene = Scene::new();
    let users = scene.store(USERS);
    users.merge("fine", json!({"text": "[1]"}));
    users.merge("odd", json!({"text": "[".repeat(20_000)}));
    scene
}

/// The filter is applied to the document `odd` alone.
fn assert_costs_one_record(filter: &str) {
    let scene = filled();
    scene.run(&format!("export {USERS} in.jsonl")).exits(0);
    let filter = format!(r#".out = if .__name__ == "odd" then {filter} else 1 end"#);
    for job in [
        format!("import in.jsonl {USERS}"),
        format!("update {USERS} --yes"),
        format!("export {USERS} out.jsonl"),
    ] {
        scene.store(USERS).merge("fine", json!({"out": 0}));
        let mut command =
            scene.command(&format!("{job} --json --dead-letter dead.jsonl --overwrite"));
        assert_eq!(run(command.args(["--jq", &filter])).exits(3).counts(), [1, 1, 0, 0]);
        assert_eq!(scene.dead_letters().len(), 1);
    }
}

#[test]
fn text_that_nests_too_deep_for_fromjson_costs_one_record() {
    assert_costs_one_record(".text | fromjson");
}

#[test]
fn recursion_without_end_costs_one_record() {
    assert_costs_one_record("def f: [f]; f");
}

#[test]
fn a_value_that_is_built_too_deep_costs_one_record() {
    assert_costs_one_record("reduce range(200000) as $i (0; [.])");
}

#[test]
fn an_export_refuses_to_write_what_an_import_would_refuse() {
    let scene = filled();
    for output in ["out.jsonl", "out.json", "out.csv", "out.parquet"] {
        let mut export = scene.command(&format!("export {USERS} {output}"));
        run(export.args(["--jq", BAD_TIME])).exits(1).says("odd").says("__timestamp__");
        assert!(!scene.path(output).exists());
    }
}

#[test]
fn an_export_of_rows_refuses_to_write_what_an_import_would_refuse() {
    let scene = Scene::new();
    scene.store(TABLE).merge("odd", json!({"n": 1}));
    let mut export = scene.command(&format!("export {TABLE}"));
    let ended = run(export.args(["--jq", r#".cf.n = {"__bytes__": "!"}"#])).exits(1).says("odd");
    assert_eq!(ended.stdout, "");
}

#[test]
fn an_export_and_a_conversion_set_such_a_record_aside_and_go_on() {
    let scene = filled();
    scene.run(&format!("export {USERS} in.jsonl")).exits(0);
    for source in [USERS, "in.jsonl"] {
        let mut export = scene.command(&format!(
            "export {source} out.jsonl --json --dead-letter dead.jsonl --overwrite"
        ));
        assert_eq!(run(export.args(["--jq", BAD_TIME])).exits(3).counts(), [1, 1, 0, 0]);
        assert_eq!(flatten(&scene.read("out.jsonl")).0, "fine");
        assert!(scene.dead_letters().len() == 1 && scene.read("dead.jsonl").contains("odd"));
    }
}
