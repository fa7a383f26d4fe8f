//! A job stops when only some of a filter's results for a record have been written.

use firehaul_sandbox::{Action, Fate};
use serde_json::json;
use tonic::Status;

use super::{COPY, for_each, pairs};
use crate::application::key;
use crate::process::{STOPS, Stop, is_write, nth};
use crate::stopping::{DISK_FULL, with_full_disk};
use crate::support::{Scene, USERS, run};

/// Adds 1 to `n` in each document that `to` names.
const ADD: &str = r#"{__name__: (.to | split(",")[]), __op__: "merge", n: {__increment__: 1}}"#;

fn names(numbers: impl Iterator<Item = usize>) -> String {
    Vec::from_iter(numbers.map(key)).join(",")
}

#[test]
fn a_record_that_changes_when_it_is_partly_written_is_reported_and_adds_nothing_twice() {
    for_each(STOPS, |stop| {
        let scene = Scene::new();
        let users = scene.store(USERS);
        users.merge("list", json!({"to": names(0..50)}));
        let copy = |flags| {
            let mut copy = scene.job(&format!("copy {USERS} {COPY} {flags}"));
            copy.args(["--jq", ADD]);
            copy
        };
        scene.stop_at(&mut copy(""), stop, nth(2, is_write));
        users.merge("list", json!({"to": names((0..50).rev())}));
        // The doubt outlasts a run that it stops.
        run(&mut copy("--resume")).exits(1).says("has changed since");
        run(&mut copy("--resume --dead-letter dead.jsonl")).exits(3);
        assert!(scene.store(COPY).records().values().all(|fields| fields["n"] == 1));
        assert_eq!(scene.dead_letters().len(), 50);
    });
}

/// Stops an import at a write that the service refuses, in the middle of a record's results.
fn stopped_within_a_record(scene: &Scene, filter: &str) -> String {
    scene.write("in.jsonl", format!("{}\n", json!({"to": names(0..50)})));
    let mut is_moment = nth(2, is_write);
    scene.sandbox.intercept(move |call| match is_moment(call) {
        true => Action::Entries(vec![(0, Fate::Fail(Status::invalid_argument("no")))]),
        false => Action::Serve,
    });
    let import = format!("import in.jsonl {COPY}");
    run(scene.job(&import).args(["--jq", filter])).exits(1);
    format!("{import} --resume")
}

#[test]
fn a_mended_filter_gives_all_its_results_for_a_record_that_was_partly_written() {
    let scene = Scene::new();
    let resume = stopped_within_a_record(&scene, r#"{__name__: (.to | split(",")[]), n: 1}"#);
    let mended = r#"{__name__: (.to | split(",") | reverse[]), n: 2}"#;
    run(scene.job(&resume).args(["--jq", mended])).exits(0);
    assert_eq!(
        Vec::from_iter(scene.store(COPY).records().into_values()),
        vec![json!({"n": 2}); 50]
    );
}

#[test]
fn a_filter_is_not_mended_while_a_record_has_only_some_of_its_increments() {
    let scene = Scene::new();
    let resume = stopped_within_a_record(&scene, ADD);
    let mended = ADD.replace(r#"(",")[]"#, r#"(",") | reverse[]"#);
    run(scene.job(&resume).args(["--jq", &mended])).exits(2).says("partly written");
    assert_eq!(run(scene.job(&resume).args(["--jq", ADD])).exits(0).counts(), [50, 0, 0, 0]);
    assert_eq!(
        Vec::from_iter(scene.store(COPY).records().into_values()),
        vec![json!({"n": 1}); 50]
    );
}

const SOURCES: usize = 150;

/// The results for one batch of the source come to 30 MB, which are handed over in parts.
const SWELL: &str = r#"--jq .__name__+=(range(2)|"-\(.)")|.text="x"*100000"#;

fn swollen_keys() -> Vec<String> {
    (0..SOURCES).flat_map(|n| [0, 1].map(|copy| format!("{}-{copy}", key(n)))).collect()
}

#[test]
fn a_store_gets_every_result_though_the_job_stops_before_a_batch_is_all_prepared() {
    for_each(
        pairs(&["copy", "import"], &[Stop::Signal("TERM"), Stop::KillAfter]),
        |(job, stop)| {
            let scene = Scene::new();
            scene.store(USERS).fill(SOURCES, |_| json!({}));
            scene.run(&format!("export {USERS} in.jsonl")).exits(0);
            let source = if job == "copy" { USERS } else { "in.jsonl" };
            let job = format!("{job} {source} {COPY} {SWELL} --buffer-max-count 20");
            scene.stop_at(&mut scene.job(&job), stop, nth(3, is_write));
            assert_eq!(scene.resume(&job).exits(0).counts(), [2 * SOURCES as u64, 0, 0, 0]);
            assert_eq!(Vec::from_iter(scene.store(COPY).records().into_keys()), swollen_keys());
        },
    );
}

#[test]
fn a_file_gets_every_result_once_though_the_job_stops_before_a_batch_is_all_written() {
    let broken = format!(r#"{SWELL}|.n=(.n//error)"#);
    for_each(pairs(&[USERS, "in.jsonl"], &[true, false]), |(source, fills_disk)| {
        let scene = Scene::new();
        scene.store(USERS).fill(SOURCES, |n| if n == 120 { json!({}) } else { json!({"n": 1}) });
        scene.run(&format!("export {USERS} in.jsonl --max-parallelism 1")).exits(0);
        let export = format!("export {source} out.jsonl");
        if fills_disk {
            let mut job = with_full_disk(&scene.job(&format!("{export} {SWELL}")), 20_000_000);
            run(&mut job).exits(1).says(DISK_FULL);
        } else {
            scene.finish(&format!("{export} {broken}")).exits(1).says(&key(120));
        }
        let resumed = scene.resume(&format!("{export} {SWELL}")).exits(0);
        assert_eq!(resumed.counts(), [2 * SOURCES as u64, 0, 0, 0]);
        assert_eq!(Vec::from_iter(scene.records_in("out.jsonl").into_keys()), swollen_keys());
    });
}
