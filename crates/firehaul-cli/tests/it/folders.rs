//! Folders as input.

use std::fs;
use std::os::unix::fs::symlink;

use crate::export::keys;
use crate::support::{Scene, USERS, record};

/// Each file holds one record, whose key is its place in the list.
fn holding(names: &[&str]) -> Scene {
    let scene = Scene::new();
    for (key, name) in names.iter().enumerate() {
        fs::create_dir_all(scene.path(name).parent().unwrap()).unwrap();
        scene.write(name, record(USERS, key));
    }
    scene
}

#[test]
fn a_folder_is_read_to_any_depth_in_order_of_name_and_what_is_skipped_is_named() {
    let scene = holding(&[
        "d/a.jsonl",
        "d/b/c/x.NDJSON",
        "d/b/y.json",
        "elsewhere",
        "d/.git/x.jsonl",
        "d/._a.jsonl",
        "d/README.md",
        "d/z.jsonl.firehaul-partial",
    ]);
    symlink("../elsewhere", scene.path("d/link.jsonl")).unwrap();
    let ended = scene.run("export d").exits(0);
    let ended = ended.says(
        "d: skipped as hidden or not data: ._a.jsonl, .git, README.md, z.jsonl.firehaul-partial\n",
    );
    assert_eq!(keys(&ended.stdout), ["0", "1", "2", "3"]);
}

#[test]
fn a_folder_that_cannot_be_read_as_asked_is_refused_before_any_write() {
    let scene = holding(&["none/notes.txt", "mixed/a.json", "mixed/b.jsonl", "broken/a.jsonl"]);
    symlink("gone", scene.path("broken/b.jsonl")).unwrap();
    scene.run(&format!("import none {USERS}")).exits(2).says("give no format: notes.txt");
    scene
        .run(&format!("import mixed {USERS} --format jsonl"))
        .exits(2)
        .says("holds both a.json and b.jsonl");
    scene.run(&format!("import broken {USERS}")).exits(1).says("broken/b.jsonl");
    assert!(scene.keys().is_empty());
}

#[test]
fn a_resume_ignores_the_jobs_own_files_in_the_folder_and_refuses_any_other_change() {
    let scene = holding(&["d/a.jsonl", "d/c.jsonl"]);
    scene.write("d/b.jsonl", "{oops}\n");
    let command = format!("import d {USERS} --json --checkpoint d/state.json");
    scene.run(&command).exits(1).says("d/b.jsonl:1: ");
    let resume = format!("{command} --resume --dead-letter d/failed.jsonl");
    scene.write("d/failed.jsonl", "");
    scene.write("d/new.jsonl", record(USERS, 9));
    scene.run(&resume).exits(2).says("list of inputs has changed");
    fs::remove_file(scene.path("d/new.jsonl")).unwrap();
    assert_eq!(scene.run(&resume).exits(3).counts(), [2, 1, 0, 0]);
}

#[test]
fn a_checkpoint_of_many_files_stays_small_and_still_notices_a_change() {
    let names = Vec::from_iter((0..3000).map(|number| format!("d/{number:04}.jsonl")));
    let scene = holding(&Vec::from_iter(names.iter().map(String::as_str)));
    scene.write("d/2999.jsonl", "{oops}\n");
    let command = format!("import d {USERS} --json --checkpoint state.json");
    assert_eq!(scene.run(&command).exits(1).says("d/2999.jsonl:1: ").counts()[0], 2999);
    assert!(scene.read("state.json").matches(".jsonl").count() <= 2 * 256);
    let resume = format!("{command} --resume --dead-letter failed.jsonl");
    let file = fs::File::open(scene.path("d/0013.jsonl")).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    scene.run(&resume).exits(2).says("d/0012.jsonl to ").says("d/0023.jsonl has changed");
    file.set_modified(modified).unwrap();
    assert_eq!(scene.run(&resume).exits(3).counts(), [2999, 1, 0, 0]);
}

#[test]
fn a_file_that_could_be_an_input_is_never_replaced_unread() {
    let scene = holding(&["d/a.jsonl", "d/b.jsonl"]);
    for job in ["export d d/b.jsonl".into(), format!("import d {USERS} --dead-letter d/b.jsonl")] {
        scene.run(&format!("{job} --overwrite")).exits(2).says("lies among the inputs");
        assert_eq!(scene.read("d/b.jsonl"), record(USERS, 1));
    }
    scene.run("export d d/all.jsonl").exits(0);
    assert_eq!(keys(&scene.read("d/all.jsonl")), ["0", "1"]);
}

#[test]
fn files_with_unknown_names_stop_the_job_or_are_read_in_the_format_given() {
    let scene =
        holding(&["d/a.jsonl", "d/part-00001", "d/_SUCCESS", "d/a.jsonl.crc", "d/SHA256SUMS"]);
    scene
        .run(&format!("import d {USERS}"))
        .exits(2)
        .says("part-00001. To read them, give --format");
    scene.run("export d").exits(2).says("give --from-format");
    assert!(scene.keys().is_empty());
    scene
        .run(&format!("import d {USERS} --format jsonl"))
        .exits(0)
        .says("SHA256SUMS, _SUCCESS, a.jsonl.crc");
    assert_eq!(scene.keys(), ["0", "1"]);
}

#[test]
fn a_skipped_name_cannot_forge_a_line() {
    let scene = holding(&["d/a.jsonl", "d/_x\nDone: 9 written.\u{1b}[2J"]);
    scene.run("export d").exits(0).says(r#""_x\nDone: 9 written.\u{1b}[2J""#);
}
