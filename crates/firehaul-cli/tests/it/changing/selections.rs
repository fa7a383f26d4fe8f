//! After a resume, `--where` holds for the documents as they then are.

use serde_json::json;

use super::{COPY, Records, assert_same, for_each, pairs};
use crate::application::{Store, key};
use crate::process::{STOPS, Stop, is_read, is_write, nth};
use crate::support::{Scene, TABLE, USERS};

const COUNT: usize = 200;
const FILTERS: [&str; 2] = ["--where public==true", "--where level<5"];

fn filled() -> (Scene, Store) {
    let scene = Scene::new();
    let users = scene.store(USERS);
    users.fill(COUNT, |n| json!({"n": n, "public": true, "level": 1}));
    (scene, users)
}

/// Makes every other document private, of those that are not `out` already. Gives the ones that stay public.
fn hide_half(users: &Store, out: &Records) -> Records {
    for key in (0..COUNT).step_by(2).map(key).filter(|key| !out.contains_key(key)) {
        users.merge(&key, json!({"public": false, "level": 9}));
    }
    users.records().into_iter().filter(|(_, fields)| fields["public"] == true).collect()
}

fn only_n(records: Records) -> Records {
    records.into_iter().map(|(key, fields)| (key, json!({"n": fields["n"]}))).collect()
}

/// Stops a copy, hides documents and resumes. Gives what the target has, and the public documents.
fn copy_around_hiding(stop: Stop, target: &str, flags: &str) -> (Records, Records) {
    let (scene, users) = filled();
    let copy = format!("copy {USERS} {target} {flags}");
    scene.stop_at(&mut scene.job(&copy), stop, nth(3, is_write));
    let public = hide_half(&users, &scene.store(target).records());
    let (counts, copied) = (scene.resume(&copy).exits(0).counts(), scene.store(target).records());
    assert_eq!(counts, [copied.len() as u64, 0, 0, 0]);
    (copied, public)
}

#[test]
fn a_resumed_copy_leaves_out_what_no_longer_passes() {
    for_each(pairs(&STOPS, &FILTERS), |(stop, filter)| {
        let (copied, public) = copy_around_hiding(stop, COPY, filter);
        assert_same(&copied, &public);
    });
}

#[test]
fn a_resumed_copy_tests_fields_that_it_does_not_select() {
    for_each(pairs(&STOPS, &FILTERS), |(stop, filter)| {
        let (copied, public) = copy_around_hiding(stop, COPY, &format!("{filter} --select n"));
        assert_same(&copied, &only_n(public));
    });
}

#[test]
fn a_resumed_copy_into_bigtable_leaves_out_what_no_longer_passes() {
    for_each(STOPS, |stop| {
        let flags = "--where public==true --jq {__key__:.__name__,cf:{n}}";
        let (copied, public) = copy_around_hiding(stop, TABLE, flags);
        assert_same(&copied, &only_n(public));
    });
}

#[test]
fn a_resumed_export_leaves_out_what_no_longer_passes() {
    for_each(pairs(&STOPS, &FILTERS), |(stop, filter)| {
        let (scene, users) = filled();
        scene.sandbox.configure(|config| config.cut_after = Some(20));
        let export = format!("export {USERS} out.jsonl {filter} --select n");
        scene.stop_at(&mut scene.job(&export), stop, nth(3, is_read));
        // Only these can have been read. They stay public, so it does not matter if they were written.
        let read = users.records().into_iter().take(COUNT / 2).collect();
        let public = hide_half(&users, &read);
        scene.resume(&export).exits(0);
        assert_same(&scene.records_in("out.jsonl"), &only_n(public));
    });
}

#[test]
fn a_resumed_delete_spares_what_no_longer_passes() {
    for_each(pairs(&STOPS, &FILTERS), |(stop, filter)| {
        let (scene, users) = filled();
        let delete = format!("delete {USERS} --yes {filter}");
        scene.stop_at(&mut scene.job(&delete), stop, nth(3, is_write));
        hide_half(&users, &Records::new());
        let mut private = users.records();
        private.retain(|_, fields| fields["public"] == false);
        scene.resume(&delete).exits(0);
        assert_same(&users.records(), &private);
    });
}
