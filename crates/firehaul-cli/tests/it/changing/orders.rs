//! A query in the order of a field gives each document once, though that field changes under it.

use firehaul_sandbox::Action;
use serde_json::json;

use super::{COPY, Records, assert_same, for_each, pairs, raise};
use crate::application::Store;
use crate::process::{STOPS, Stop, is_read, nth};
use crate::support::{Ended, Scene, USERS};

const COUNT: usize = 200;
const ORDERS: [&str; 2] = ["--where rank>=0", "--order-by rank"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Snapshots {
    Last,
    Expire,
}

const SNAPSHOTS: [Snapshots; 2] = [Snapshots::Last, Snapshots::Expire];

/// Streams break often, so that a scan is many requests.
fn filled() -> (Scene, Store) {
    let scene = Scene::new();
    scene.sandbox.configure(|config| config.cut_after = Some(20));
    let users = scene.store(USERS);
    users.fill(COUNT, |rank| json!({"rank": rank, "n": 0}));
    (scene, users)
}

/// Turns the order of the first documents round, which moves some each way across any cursor among them.
fn reverse(users: &Store, first: usize, snapshots: Snapshots) {
    for (key, fields) in users.records() {
        if let Some(rank) = (first as u64 - 1).checked_sub(fields["rank"].as_u64().unwrap()) {
            users.merge(&key, json!({"rank": rank}));
        }
    }
    if snapshots == Snapshots::Expire {
        users.expire_snapshots();
    }
}

/// Runs a job, and reverses the order just before its third read.
fn run_through_reversal(scene: &Scene, job: &str, first: usize, snapshots: Snapshots) -> Ended {
    let (users, mut is_moment) = (scene.store(USERS), nth(3, is_read));
    scene.sandbox.intercept(move |call| {
        if is_moment(call) {
            reverse(&users, first, snapshots);
        }
        Action::Serve
    });
    scene.finish(job)
}

#[track_caller]
fn assert_has_first(records: &Records, count: usize) {
    let expected = Vec::from_iter((0..count).map(crate::application::key));
    assert!(records.keys().eq(&expected), "{} documents came, of {count}", records.len());
}

#[test]
fn an_export_has_each_document_once_though_the_order_changes_while_it_runs() {
    for_each(pairs(&ORDERS, &SNAPSHOTS), |(order, snapshots)| {
        let (scene, _) = filled();
        let export = format!("export {USERS} out.jsonl {order}");
        let ended = run_through_reversal(&scene, &export, COUNT, snapshots).exits(0);
        assert_has_first(&scene.records_in("out.jsonl"), COUNT);
        assert_eq!(ended.counts(), [COUNT as u64, 0, 0, 0]);
    });
}

#[test]
fn an_export_to_standard_output_has_each_document_once_though_the_order_changes() {
    for_each(SNAPSHOTS, |snapshots| {
        let (scene, users) = filled();
        let mut is_moment = nth(3, is_read);
        scene.sandbox.intercept(move |call| {
            if is_moment(call) {
                reverse(&users, COUNT, snapshots);
            }
            Action::Serve
        });
        let export =
            format!("export {USERS} --where rank>=0 --initial-backoff 5ms --throttle-duration 5ms");
        scene.write("out.jsonl", scene.run(&export).exits(0).stdout);
        assert_has_first(&scene.records_in("out.jsonl"), COUNT);
    });
}

#[test]
fn an_export_has_each_document_once_though_the_order_changes_while_it_is_stopped() {
    for_each(
        pairs(&pairs(&ORDERS, &SNAPSHOTS), &[Stop::Signal("TERM"), Stop::KillBefore]),
        |((order, snapshots), stop)| {
            let (scene, users) = filled();
            let export = format!("export {USERS} out.jsonl {order}");
            scene.stop_at(&mut scene.job(&export), stop, nth(4, is_read));
            reverse(&users, COUNT, snapshots);
            assert_eq!(scene.resume(&export).exits(0).counts(), [COUNT as u64, 0, 0, 0]);
            assert_has_first(&scene.records_in("out.jsonl"), COUNT);
        },
    );
}

#[test]
fn an_export_has_each_document_once_though_snapshots_expire_again_after_the_resume() {
    for_each(STOPS, |stop| {
        let (scene, users) = filled();
        let export = format!("export {USERS} out.jsonl --where rank>=0");
        scene.stop_at(&mut scene.job(&export), stop, nth(4, is_read));
        reverse(&users, COUNT, Snapshots::Expire);
        run_through_reversal(&scene, &format!("{export} --resume"), COUNT, Snapshots::Expire)
            .exits(0);
        assert_has_first(&scene.records_in("out.jsonl"), COUNT);
    });
}

#[test]
fn a_limit_takes_the_first_documents_once_though_they_change_places() {
    const LIMIT: usize = 120;
    for_each(pairs(&SNAPSHOTS, &[None, Some(Stop::Signal("TERM"))]), |(snapshots, stop)| {
        let (scene, _) = filled();
        let mut export = format!("export {USERS} out.jsonl --order-by rank --limit {LIMIT}");
        if let Some(stop) = stop {
            scene.stop_at(&mut scene.job(&export), stop, nth(2, is_read));
            export += " --resume";
        }
        run_through_reversal(&scene, &export, LIMIT, snapshots).exits(0);
        assert_has_first(&scene.records_in("out.jsonl"), LIMIT);
    });
}

#[test]
fn a_copy_misses_no_document_though_the_order_changes() {
    for_each(pairs(&ORDERS, &SNAPSHOTS), |(order, snapshots)| {
        let (scene, _) = filled();
        let copy = format!("copy {USERS} {COPY} {order}");
        let ended = run_through_reversal(&scene, &copy, COUNT, snapshots).exits(0);
        assert_has_first(&scene.store(COPY).records(), COUNT);
        assert_eq!(ended.counts(), [COUNT as u64, 0, 0, 0]);
    });
}

#[test]
fn an_update_misses_no_document_though_the_order_changes() {
    for_each(SNAPSHOTS, |snapshots| {
        let (scene, users) = filled();
        let update = format!("{} --where rank>=0", raise(USERS));
        run_through_reversal(&scene, &update, COUNT, snapshots).exits(0);
        let mut raised = users.records();
        raised.retain(|_, fields| fields["n"] == 1);
        assert_has_first(&raised, COUNT);
    });
}

#[test]
fn a_delete_misses_no_document_though_the_order_changes() {
    for_each(SNAPSHOTS, |snapshots| {
        let (scene, users) = filled();
        let delete = format!("delete {USERS} --yes --where rank>=0");
        run_through_reversal(&scene, &delete, COUNT, snapshots).exits(0);
        assert_same(&users.records(), &Records::new());
    });
}

#[test]
fn a_verify_misses_no_document_though_the_order_changes() {
    for_each(SNAPSHOTS, |snapshots| {
        let (scene, users) = filled();
        let line = |key| format!("{}\n", json!({"__name__": key, "n": 0}));
        scene.write("in.jsonl", users.records().into_keys().map(line).collect::<String>());
        let verify = format!("verify in.jsonl {USERS} --where rank>=0 --select n");
        let ended = run_through_reversal(&scene, &verify, COUNT, snapshots);
        assert_eq!(ended.stdout.matches("missing\t").count(), 0);
        ended.exits(0);
    });
}

#[test]
fn a_listing_that_outlasts_its_snapshot_keeps_the_order_and_adds_no_subcollection() {
    for_each(ORDERS, |order| {
        let (scene, users) = filled();
        scene.seed(USERS, [json!({"__name__": "k00000/notes/a", "rank": 0})]);
        reverse(&users, COUNT, Snapshots::Last);
        let mut reads = 0;
        scene.sandbox.intercept(move |call| {
            reads += usize::from(is_read(call));
            if [3, 6].contains(&reads) {
                users.expire_snapshots();
            }
            Action::Serve
        });
        scene.finish(&format!("export {USERS} out.jsonl {order}")).exits(0);
        assert_has_first(&scene.records_in("out.jsonl"), COUNT);
        let rank = |line: &str| crate::application::flatten(line).1["rank"].as_u64();
        assert!(order.contains("where") || scene.read("out.jsonl").lines().is_sorted_by_key(rank));
    });
}
