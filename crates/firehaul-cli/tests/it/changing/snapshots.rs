//! `--at now` means the first run's time, through every resume.

use serde_json::json;

use super::{COPY, Records, assert_same, for_each, pairs};
use crate::application::{Store, key};
use crate::process::{STOPS, Stop, is_read, is_write, nth};
use crate::support::{Scene, TABLE, USERS};

const COUNT: usize = 200;

/// Streams break often, so that a scan is many requests.
fn filled() -> (Scene, Store, Records) {
    let scene = Scene::new();
    scene.sandbox.configure(|config| config.cut_after = Some(20));
    let users = scene.store(USERS);
    users.fill(COUNT, |n| json!({"n": n, "era": 1}));
    let snapshot = users.records();
    (scene, users, snapshot)
}

/// Deletes a third of the documents, changes the rest, and adds some.
fn change_everything(users: &Store) {
    for n in 0..COUNT + 20 {
        match n % 3 {
            0 => users.remove(&key(n)),
            _ => users.merge(&key(n), json!({"n": 1000 - n, "era": 2})),
        }
    }
}

#[test]
fn a_resumed_copy_keeps_to_its_snapshot() {
    for_each(pairs(&STOPS, &["", "--where era==1", "--where n>=0"]), |(stop, selection)| {
        let (scene, users, snapshot) = filled();
        let copy = format!("copy {USERS} {COPY} --at now {selection}");
        scene.stop_at(&mut scene.job(&copy), stop, nth(3, is_write));
        change_everything(&users);
        let resumed = scene.resume(&copy).exits(0);
        assert_same(&scene.store(COPY).records(), &snapshot);
        assert_eq!(resumed.counts(), [COUNT as u64, 0, 0, 0]);
    });
}

#[test]
fn a_copy_into_bigtable_keeps_to_its_snapshot_through_several_stops() {
    let (scene, users, snapshot) = filled();
    let copy = format!("copy {USERS} {TABLE} --at now --jq {{__key__:.__name__,cf:{{n,era}}}}");
    for (stop, flag) in STOPS.into_iter().zip(["", "--resume", "--resume"]) {
        scene.stop_at(&mut scene.job(&format!("{copy} {flag}")), stop, nth(2, is_write));
        change_everything(&users);
    }
    scene.resume(&copy).exits(0);
    assert_same(&scene.store(TABLE).records(), &snapshot);
}

#[test]
fn a_resumed_export_keeps_to_its_snapshot() {
    for_each(STOPS, |stop| {
        let (scene, users, snapshot) = filled();
        let export = format!("export {USERS} out.jsonl --at now");
        scene.stop_at(&mut scene.job(&export), stop, nth(5, is_read));
        change_everything(&users);
        scene.resume(&export).exits(0);
        assert_same(&scene.records_in("out.jsonl"), &snapshot);
    });
}

#[test]
fn a_resumed_verify_keeps_to_its_snapshot() {
    for_each(STOPS, |stop| {
        let (scene, users, _) = filled();
        scene.run(&format!("export {USERS} before.jsonl --max-parallelism 1")).exits(0);
        let verify = format!("verify before.jsonl {USERS} --at now");
        scene.stop_at(&mut scene.job(&verify), stop, nth(5, is_read));
        change_everything(&users);
        let resumed = scene.resume(&verify);
        assert_eq!(resumed.stdout.lines().count(), 1, "there are differences");
        resumed.exits(0);
    });
}

#[test]
fn a_copy_whose_snapshot_has_expired_stops_and_takes_no_other() {
    for_each([Stop::Signal("INT"), Stop::KillAfter], |stop| {
        let (scene, users, _) = filled();
        let copy = format!("copy {USERS} {COPY} --at now");
        scene.stop_at(&mut scene.job(&copy), stop, nth(3, is_write));
        change_everything(&users);
        users.expire_snapshots();
        let resumed = scene.resume(&copy);
        assert!(scene.store(COPY).records().values().all(|copied| copied["era"] == 1));
        resumed.exits(1).says("too old");
    });
}
