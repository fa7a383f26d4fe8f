//! A job keeps the dead letters of all its runs.

use serde_json::json;

use crate::process::{Stop, is_write, nth};
use crate::support::{Scene, USERS, record};

/// Every tenth line is no record.
fn with_input() -> Scene {
    let scene = Scene::new();
    let line = |n| if n % 10 == 0 { "oops\n".into() } else { record(USERS, n) };
    scene.write("in.jsonl", (0..500).map(line).collect::<String>());
    scene
}

fn import(flags: &str) -> String {
    format!("import in.jsonl {USERS} --buffer-max-count 20 --overwrite --dead-letter {flags}")
}

fn stop(scene: &Scene, flags: &str) {
    scene.stop_at(&mut scene.job(&import(flags)), Stop::Signal("TERM"), nth(5, is_write));
}

#[test]
fn a_resume_may_go_back_to_a_file_that_an_earlier_run_used() {
    let scene = with_input();
    stop(&scene, "a.jsonl");
    stop(&scene, "b.jsonl --resume");
    let ended = scene.resume(&import("a.jsonl")).exits(3).says("earlier dead letters are in");
    assert_eq!(ended.says("b.jsonl").counts(), [450, 50, 0, 0]);
    assert_eq!((scene.read("a.jsonl") + &scene.read("b.jsonl")).lines().count(), 50);
}

#[test]
fn overwrite_does_not_replace_letters_that_the_user_has_edited() {
    let scene = with_input();
    stop(&scene, "a.jsonl");
    scene.write("a.jsonl", "mended\n");
    scene.resume(&import("a.jsonl")).exits(2).says("name another");
    assert_eq!(scene.read("a.jsonl"), "mended\n");
}

#[test]
fn a_refused_backup_leaves_the_dead_letters_as_they_were() {
    let scene = Scene::new();
    scene.store(USERS).fill(1, |_| json!({}));
    scene.write("backup.jsonl", record(USERS, "old"));
    scene.write("dead.jsonl", "kept\n");
    let flags = "--backup backup.jsonl --dead-letter dead.jsonl --overwrite";
    scene.finish(&format!("delete {USERS} --yes {flags}")).exits(2);
    assert_eq!(scene.read("dead.jsonl"), "kept\n");
}

#[test]
fn the_printed_command_names_a_file_that_is_not_there_yet() {
    let scene = Scene::new();
    scene.write("failed.jsonl", "kept\n");
    let ended = scene.import(record(USERS, "a") + "oops\n", USERS, "").exits(1);
    ended.says("--resume --dead-letter failed-2.jsonl");
}
