//! An update finds out what became of a write that got no answer.

use std::collections::BTreeSet;

use firehaul_sandbox::{Action, Fate};
use serde_json::json;
use tonic::Status;

use super::{for_each, pairs, raise};
use crate::application::{Store, key, last_id};
use crate::process::{Process, Stop, is_write, nth};
use crate::support::{Ended, STORES, Scene, TABLE, USERS};

const COUNT: usize = 100;
const KILLS: [Stop; 2] = [Stop::KillBefore, Stop::KillAfter];

/// The application adds this much to `n`, where the job adds 1.
const STEP: i64 = 1000;

fn filled(address: &str) -> (Scene, Store) {
    let scene = Scene::new();
    let store = scene.store(address);
    store.fill(COUNT, |_| json!({"n": 0}));
    (scene, store)
}

fn add_step(store: &Store, key: &str) {
    store.merge(key, json!({"n": store.get(key).unwrap()["n"].as_i64().unwrap() + STEP}));
}

/// Kills an update at its third write. Gives the command.
fn killed(scene: &Scene, address: &str, stop: Stop) -> String {
    let update = format!("{} --dead-letter dead.jsonl", raise(address));
    scene.stop_at(&mut scene.job(&update), stop, nth(3, is_write));
    update
}

/// Loses one request's reply, and then another request itself. `meanwhile` gets their keys at the next request.
fn lose_two_writes(scene: &Scene, mut meanwhile: impl FnMut(&str) + Send + 'static) {
    let lost = || Status::unavailable("lost");
    let mut fates =
        [Action::Serve, Action::ApplyThenFail(lost()), Action::Fail(lost())].into_iter();
    let (mut sent, mut unanswered) = (BTreeSet::new(), Vec::<String>::new());
    scene.sandbox.intercept(move |call| {
        unanswered.drain(..).for_each(|name| meanwhile(last_id(&name)));
        let is_first_try = is_write(call) && call.keys().iter().all(|key| !sent.contains(key));
        sent.extend(call.keys());
        let fate = is_first_try.then(|| fates.next()).flatten().unwrap_or(Action::Serve);
        if !matches!(fate, Action::Serve) {
            unanswered = call.keys();
        }
        fate
    });
}

#[track_caller]
fn assert_each_is_raised_once(ended: Ended, store: &Store) {
    assert_eq!(ended.counts(), [COUNT as u64, 0, 0, 0]);
    ended.exits(0);
    let raises = store.records().into_values().map(|fields| fields["n"].as_i64().unwrap() % STEP);
    assert_eq!(Vec::from_iter(raises), [1; COUNT]);
}

#[test]
fn a_lost_reply_leaves_no_default_in_doubt() {
    let (scene, users) = filled(USERS);
    lose_two_writes(&scene, |_| {});
    let ended = scene.finish(&format!(r#"update {USERS} --yes --jq .plan//="free""#));
    assert_eq!(ended.exits(0).counts(), [COUNT as u64, 0, 0, 0]);
    assert!(users.records().values().all(|fields| fields["plan"] == "free"));
}

#[test]
fn a_lost_reply_leaves_no_addition_in_doubt() {
    for_each(STORES, |address| {
        let (scene, store) = filled(address);
        lose_two_writes(&scene, |_| {});
        assert_each_is_raised_once(scene.finish(&raise(address)), &store);
    });
}

#[test]
fn a_kill_leaves_nothing_in_doubt_when_nobody_else_writes() {
    for_each(pairs(&STORES, &KILLS), |(address, stop)| {
        let (scene, store) = filled(address);
        let update = killed(&scene, address, stop);
        store.expire_snapshots();
        assert_each_is_raised_once(scene.resume(&update), &store);
    });
}

#[test]
fn history_settles_a_lost_reply_though_the_application_has_written_since() {
    let (scene, users) = filled(USERS);
    let (application, (log, written)) = (users.clone(), std::sync::mpsc::channel());
    lose_two_writes(&scene, move |key| {
        add_step(&application, key);
        log.send(key.to_owned()).unwrap();
    });
    assert_each_is_raised_once(scene.finish(&raise(USERS)), &users);
    let written = Vec::from_iter(written.try_iter());
    assert!(
        written.len() >= 2 && written.iter().all(|key| users.get(key).unwrap()["n"] == STEP + 1)
    );
}

#[test]
fn history_settles_a_kill_though_the_application_has_written_since() {
    for_each(KILLS, |stop| {
        let (scene, users) = filled(USERS);
        let update = killed(&scene, USERS, stop);
        for _ in 0..3 {
            users.records().keys().for_each(|key| add_step(&users, key));
        }
        assert_each_is_raised_once(scene.resume(&update), &users);
        assert!(users.records().values().all(|fields| fields["n"] == 3 * STEP + 1));
    });
}

#[test]
fn a_write_to_another_column_leaves_no_row_in_doubt() {
    for_each(KILLS, |stop| {
        let (scene, table) = filled(TABLE);
        let update = killed(&scene, TABLE, stop);
        table.records().keys().for_each(|key| table.merge(key, json!({"other": 1})));
        assert_each_is_raised_once(scene.resume(&update), &table);
    });
}

#[test]
fn what_no_history_can_settle_is_reported_and_never_raised_twice() {
    for_each(pairs(&STORES, &KILLS), |(address, stop)| {
        let (scene, store) = filled(address);
        let update = killed(&scene, address, stop);
        store.records().keys().for_each(|key| add_step(&store, key));
        store.expire_snapshots();
        let counts = scene.resume(&update).counts();
        let letters = scene.dead_letters();
        let doubts =
            BTreeSet::from_iter(letters.iter().map(|letter| {
                letter.get("__name__").unwrap_or(&letter["__key__"]).as_str().unwrap()
            }));
        assert_eq!(counts, [(COUNT - doubts.len()) as u64, 0, letters.len() as u64, 0]);
        for (key, fields) in store.records() {
            let is_reported = fields["n"] == STEP && doubts.contains(&*key);
            assert!(fields["n"] == STEP + 1 || is_reported, "{key} has {fields}");
        }
    });
}

/// The scan's one stream then waits for room, and must not keep the second look from being taken.
#[test]
fn an_update_reads_a_document_again_while_its_scan_is_held_up() {
    let scene = Scene::new();
    let users = scene.store(USERS);
    users.fill(3000, |_| json!({"n": 0, "padding": "x".repeat(2000)}));
    let (racer, mut is_first_write) = (users.clone(), nth(1, is_write));
    scene.sandbox.intercept(move |call| {
        if is_first_write(call) {
            racer.merge(&key(0), json!({"n": 10}));
        }
        Action::Serve
    });
    let update = format!("{} --max-parallelism 1 --buffer-max-count 100", raise(USERS));
    scene.run(&update).exits(0);
    assert_eq!(users.get(&key(0)).unwrap()["n"], 11);
}

#[test]
fn a_row_that_was_refused_and_yet_changed_is_not_raised_again_after_a_stop() {
    let (scene, table) = filled(TABLE);
    let (process, update) = (Process::default(), raise(TABLE));
    let (target, mut is_moment, mut has_struck) = (process.clone(), nth(2, is_write), false);
    scene.sandbox.intercept(move |call| match (is_moment(call), has_struck) {
        (true, _) => {
            has_struck = true;
            Action::Entries(vec![(0, Fate::ApplyThenFail(Status::unavailable("lost")))])
        }
        (_, true) => {
            target.signal("TERM");
            let refuse = |index| (index, Fate::Fail(Status::unavailable("busy")));
            Action::Entries((0..call.keys().len()).map(refuse).collect())
        }
        _ => Action::Serve,
    });
    process.run(&mut scene.job(&update), |_| {}).exits(130);
    scene.sandbox.intercept(|_| Action::Serve);
    assert_each_is_raised_once(scene.resume(&update), &table);
}

#[test]
fn a_value_that_comes_back_in_another_form_does_not_hide_an_applied_write() {
    let scene = Scene::new();
    scene.seed(USERS, (0..COUNT).map(|n| json!({"__name__": key(n), "n": 0})));
    lose_two_writes(&scene, |_| {});
    let filter = r#".n+=1|.at={"__geo__":[-0.0,1.0]}"#;
    let ended = scene.finish(&format!("update {USERS} --yes --jq {filter}"));
    assert_eq!(ended.exits(0).counts(), [COUNT as u64, 0, 0, 0]);
    let raised = scene.run(&format!("export {USERS} --where n==1")).exits(0).stdout;
    assert_eq!(raised.lines().count(), COUNT);
}

/// As if the service had stored one of the write's values in a form that firehaul did not foresee.
#[test]
fn a_version_that_is_nearly_the_jobs_own_is_not_raised_again() {
    let (scene, users) = filled(USERS);
    let (service, mut is_moment) = (users.clone(), nth(1, is_write));
    scene.sandbox.intercept(move |call| {
        if !is_moment(call) {
            return Action::Serve;
        }
        service.merge(last_id(&call.keys()[0]), json!({"n": 1, "form": "stored"}));
        Action::Fail(Status::unavailable("lost"))
    });
    let filter = r#".n+=1|.form="sent""#;
    let ended = scene.finish(&format!("update {USERS} --yes --jq {filter} --dead-letter dead"));
    assert_eq!(ended.exits(3).counts(), [COUNT as u64 - 1, 0, 1, 0]);
    assert!(users.records().values().all(|fields| fields["n"] == 1));
}
