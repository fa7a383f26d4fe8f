//! What `delete --backup` removes is in the backup, and what it has saved goes.

use std::collections::BTreeSet;

use firehaul_sandbox::Action;
use serde_json::{Map, Value, json};

use super::for_each;
use crate::application::{Store, flatten, key, last_id};
use crate::process::{Stop, is_read, is_write, nth};
use crate::support::{STORES, Scene, TABLE};

const COUNT: usize = 100;

/// Kills a delete whose last requests were applied. Gives the command, and the keys that have gone.
fn killed(scene: &Scene, address: &str) -> (String, Vec<String>) {
    let store = scene.store(address);
    store.fill(COUNT, |_| json!({"era": 1}));
    let delete = format!("delete {address} --yes --backup backup.jsonl");
    scene.stop_at(&mut scene.job(&delete), Stop::KillAfter, nth(3, is_write));
    let gone = Vec::from_iter((0..COUNT).map(key).filter(|key| store.get(key).is_none()));
    assert!(!gone.is_empty());
    (delete, gone)
}

#[track_caller]
fn assert_nothing_is_lost(scene: &Scene, store: &Store, rewritten: &[String]) {
    let saved = Vec::from_iter(scene.read("backup.jsonl").lines().map(flatten));
    let times_saved = |key: &String, era| {
        saved.iter().filter(|one| **one == (key.clone(), json!({"era": era}))).count()
    };
    let lost = rewritten.iter().filter(|key| store.get(key).is_none() && times_saved(key, 2) == 0);
    assert_eq!(lost.count(), 0, "of {} new records, these are in neither place", rewritten.len());
    assert!((0..COUNT).all(|n| times_saved(&key(n), 1) == 1));
    assert!(store.records().values().all(|fields| fields["era"] == 2));
}

#[test]
fn what_is_written_to_deleted_keys_while_the_job_is_stopped_is_not_lost() {
    for_each(STORES, |address| {
        let scene = Scene::new();
        let ((delete, gone), store) = (killed(&scene, address), scene.store(address));
        gone.iter().for_each(|key| store.merge(key, json!({"era": 2})));
        scene.resume(&delete).exits(0);
        assert_nothing_is_lost(&scene, &store, &gone);
    });
}

#[test]
fn what_is_written_to_deleted_keys_after_the_resume_has_looked_is_not_lost() {
    for_each(STORES, |address| {
        let scene = Scene::new();
        let ((delete, gone), store) = (killed(&scene, address), scene.store(address));
        let (application, keys, mut is_moment) = (store.clone(), gone.clone(), nth(1, is_write));
        scene.sandbox.intercept(move |call| {
            if is_moment(call) {
                keys.iter().for_each(|key| application.merge(key, json!({"era": 2})));
            }
            Action::Serve
        });
        scene.resume(&delete).exits(0);
        assert_nothing_is_lost(&scene, &store, &gone);
    });
}

#[test]
fn a_version_that_a_resume_saves_and_deletes_survives_the_next_kill() {
    for_each(STORES, |address| {
        let scene = Scene::new();
        let ((delete, gone), store) = (killed(&scene, address), scene.store(address));
        gone.iter().for_each(|key| store.merge(key, json!({"era": 2})));
        let keys = gone.clone();
        // A resume may leave alone the keys that it knows to be done, so the last write will do too.
        let last = store.clone();
        scene.stop_at(
            &mut scene.job(&format!("{delete} --resume")),
            Stop::KillAfter,
            move |call| {
                let is_rewritten = |name: &String| keys.iter().any(|key| key == last_id(name));
                call.keys().iter().any(is_rewritten)
                    || is_write(call) && last.records().len() <= keys.len() + 10
            },
        );
        scene.resume(&delete).exits(0);
        assert_nothing_is_lost(&scene, &store, &gone);
    });
}

#[test]
fn a_delete_that_is_killed_before_it_has_saved_anything_resumes() {
    for_each(["backup.jsonl", "backup.jsonl.gz", "backup.jsonl.zst"], |backup| {
        let scene = Scene::new();
        scene.store(TABLE).fill(COUNT, |_| json!({"era": 1}));
        let delete = format!("delete {TABLE} --yes --backup {backup}");
        scene.stop_at(&mut scene.job(&delete), Stop::KillBefore, nth(1, is_read));
        assert_eq!(scene.resume(&delete).exits(0).counts(), [COUNT as u64, 0, 0, 0]);
        assert_eq!(scene.run(&format!("export {backup}")).exits(0).stdout.lines().count(), COUNT);
    });
}

/// A record holds 100,000 cells, so this row is read, saved and deleted in two pieces.
#[test]
fn a_stop_within_a_wide_row_leaves_none_of_it_and_saves_all_of_it() {
    const CELLS: usize = 100_441;
    for_each([Stop::Signal("TERM"), Stop::KillAfter], |stop| {
        let scene = Scene::new();
        let table = scene.store(TABLE);
        let columns = Map::from_iter((0..CELLS).map(|n| (n.to_string(), json!(""))));
        table.merge("wide", Value::Object(columns));
        let delete = format!("delete {TABLE} --yes --backup backup.jsonl --request-timeout 5s");
        scene.stop_at(&mut scene.command(&delete), stop, nth(1, is_write));
        scene.run(&format!("{delete} --resume")).exits(0);
        assert_eq!(table.cells("wide").len(), 0, "cells have stayed");
        let columns =
            |line| flatten(line).1.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
        let backup = scene.read("backup.jsonl");
        assert_eq!(BTreeSet::from_iter(backup.lines().flat_map(columns)).len(), CELLS);
    });
}
