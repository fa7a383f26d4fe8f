//! Jobs that version 1 stopped, with the files that it kept beside their checkpoints. These are never made anew.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::application::{flatten, key};
use crate::support::{Ended, Scene, USERS};

/// A scene with the documents that each job began with, and the files that it left.
fn stopped(job: &str) -> Scene {
    let scene = Scene::new();
    scene.store(USERS).fill(20, |n| json!({"n": n}));
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/{job}-v1"));
    restore(&scene, &fixture, &scene.path(""));
    scene
}

fn restore(scene: &Scene, from: &Path, to: &Path) {
    let folder = scene.path("").canonicalize().unwrap();
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap() {
        let from = entry.unwrap().path();
        let to = to.join(from.file_name().unwrap());
        match fs::read_to_string(&from) {
            _ if from.is_dir() => restore(scene, &from, &to),
            Ok(text) => {
                let text = text.replace("SANDBOX", &scene.sandbox.address().to_string());
                fs::write(to, text.replace("FOLDER", folder.to_str().unwrap())).unwrap();
            }
            Err(_) => _ = fs::copy(from, to).unwrap(),
        }
    }
}

fn resume(scene: &Scene, job: &str) -> Ended {
    scene.run(&format!("{job} --json --checkpoint saved --resume")).exits(0)
}

#[test]
fn a_delete_goes_on_with_its_backup() {
    let scene = stopped("delete");
    let before = scene.store(USERS).records();
    (0..3).for_each(|n| scene.store(USERS).remove(&key(n)));
    let delete = format!("delete {USERS} --yes --backup backup.jsonl");
    assert_eq!(resume(&scene, &delete).counts(), [20, 0, 0, 0]);
    assert_eq!(scene.keys(), [""; 0]);
    assert!(scene.read("backup.jsonl").lines().map(flatten).eq(before));
}

#[test]
fn an_update_goes_on_with_its_list_of_keys() {
    let scene = stopped("ordered-update");
    for n in [0, 4, 9] {
        scene.store(USERS).merge(&key(n), json!({"n": n + 100}));
    }
    let update = format!("update {USERS} --yes --jq .n+=100 --where n>=0");
    assert_eq!(resume(&scene, &update).counts(), [20, 0, 0, 0]);
    assert!(scene.store(USERS).records().into_values().eq((100..120).map(|n| json!({"n": n}))));
}

#[test]
fn a_conversion_goes_on_with_its_spool() {
    let scene = stopped("convert");
    scene.write("in", "{\"n\":1,\"text\":\"the same\"}\n".repeat(1000));
    let modified = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
    File::options().write(true).open(scene.path("in")).unwrap().set_modified(modified).unwrap();
    resume(&scene, "export in out.csv").says("1,000 records from before the resume");
    let rows = ["n,text"].into_iter().chain(["1,the same"; 1000]);
    assert!(scene.read("out.csv").lines().eq(rows));
}

#[test]
fn a_verify_goes_on_with_what_it_has_read_of_each_side() {
    let scene = stopped("verify");
    resume(&scene, &format!("verify {USERS} {USERS}")).says("No differences: 20 keys");
    assert_eq!(scene.sandbox.stats().streamed, 2 * 12);
}
