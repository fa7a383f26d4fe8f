//! A job that its filter has stopped goes on with a mended one.

use std::process::Command;

use serde_json::json;

use super::{COPY, Records, assert_same, for_each, raise};
use crate::application::{Store, key};
use crate::process::{STOPS, is_write, nth};
use crate::support::{Ended, Scene, TABLE, USERS, run};

const COUNT: usize = 200;
/// The one record whose `n` is no number.
const ODD: usize = 150;

const BROKEN: &str = ".n += 1";
const MENDED: &str = ".n |= (numbers // 0) + 1";

fn filled(address: &str) -> (Scene, Store) {
    let scene = Scene::new();
    let store = scene.store(address);
    store.fill(COUNT, |n| if n == ODD { json!({"n": "text"}) } else { json!({"n": 0}) });
    (scene, store)
}

fn with_filter(scene: &Scene, job: &str, filter: &str) -> Command {
    let mut command = scene.job(job);
    command.args(["--jq", filter]);
    command
}

fn resume_with(scene: &Scene, job: &str, filter: &str) -> Ended {
    run(with_filter(scene, job, filter).arg("--resume"))
}

#[track_caller]
fn assert_each_is_raised_once(resumed: Ended, records: impl FnOnce() -> Records) {
    assert_eq!(resumed.exits(0).counts(), [COUNT as u64, 0, 0, 0]);
    assert_same(&records(), &(0..COUNT).map(|n| (key(n), json!({"n": 1}))).collect());
}

#[test]
fn the_error_of_a_filter_names_its_record() {
    let jobs = [
        (USERS, format!("update {USERS} --yes"), BROKEN),
        (TABLE, format!("update {TABLE} --yes"), ".cf.n |= tonumber + 1"),
        (USERS, format!("copy {USERS} {COPY}"), BROKEN),
        (USERS, format!("export {USERS} out.jsonl"), BROKEN),
    ];
    for_each(jobs, |(address, job, filter)| {
        let (scene, _) = filled(address);
        run(&mut with_filter(&scene, &job, filter)).exits(1).says(&key(ODD));
    });
}

#[test]
fn an_update_goes_on_with_a_mended_filter_for_what_is_left() {
    let filters = [
        (USERS, BROKEN, MENDED),
        (TABLE, ".cf.n |= tonumber + 1", ".cf.n |= (tonumber? // 0) + 1"),
    ];
    for_each(filters, |(address, broken, mended)| {
        let (scene, store) = filled(address);
        let update = format!("update {address} --yes");
        run(&mut with_filter(&scene, &update, broken)).exits(1);
        assert_each_is_raised_once(resume_with(&scene, &update, mended), || store.records());
    });
}

#[test]
fn a_copy_and_an_import_go_on_with_a_mended_filter() {
    for_each([format!("copy {USERS} {COPY}"), format!("import in.jsonl {COPY}")], |job| {
        let (scene, _) = filled(USERS);
        scene.run(&format!("export {USERS} in.jsonl --max-parallelism 1")).exits(0);
        run(&mut with_filter(&scene, &job, BROKEN)).exits(1);
        assert_each_is_raised_once(resume_with(&scene, &job, MENDED), || {
            scene.store(COPY).records()
        });
    });
}

#[test]
fn an_export_and_a_conversion_go_on_with_a_mended_filter() {
    for_each([USERS, "in.jsonl"], |source| {
        let (scene, _) = filled(USERS);
        scene.run(&format!("export {USERS} in.jsonl --max-parallelism 1")).exits(0);
        let export = format!("export {source} out.jsonl");
        run(&mut with_filter(&scene, &export, BROKEN)).exits(1);
        assert_each_is_raised_once(resume_with(&scene, &export, MENDED), || {
            scene.records_in("out.jsonl")
        });
    });
}

#[test]
fn a_job_that_stopped_for_another_reason_still_refuses_another_filter() {
    for_each(STOPS, |stop| {
        let (scene, users) = filled(USERS);
        users.remove(&key(ODD));
        scene.stop_at(&mut scene.job(&raise(USERS)), stop, nth(2, is_write));
        resume_with(&scene, &format!("update {USERS} --yes"), MENDED)
            .exits(2)
            .says("filter has changed")
            .says("only after the job has stopped on a record");
    });
}

/// The time that a process has spent computing, in hundredths of a second.
#[cfg(target_os = "linux")]
fn busy_ticks(process: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    status.rsplit_once(") ").unwrap().1.split(' ').nth(11).unwrap().parse().unwrap()
}

#[cfg(target_os = "linux")]
#[test]
fn a_signal_stops_a_filter_that_never_ends_and_a_mended_one_goes_on() {
    use std::time::{Duration, Instant};

    use crate::process::Process;

    const ENDLESS: &str = r#"if .n == "text" then (def f: f; f) else .n += 1 end"#;
    let jobs = [
        (format!("update {USERS} --yes"), Some(USERS)),
        (format!("import in.jsonl {COPY}"), Some(COPY)),
        (format!("export {USERS} out.jsonl"), None),
    ];
    for_each(jobs, |(job, target)| {
        let (scene, _) = filled(USERS);
        scene.run(&format!("export {USERS} in.jsonl --max-parallelism 1")).exits(0);
        let (process, mut signalled) = (Process::default(), None::<Instant>);
        let stopped = process.run(&mut with_filter(&scene, &job, ENDLESS), |id| match signalled {
            // Nothing but the endless filter takes this long.
            None if busy_ticks(id) >= 70 => {
                process.signal("TERM");
                signalled = Some(Instant::now());
            }
            Some(since) if since.elapsed() > Duration::from_secs(10) => process.signal("KILL"),
            _ => {}
        });
        stopped.exits(130);
        assert_each_is_raised_once(resume_with(&scene, &job, MENDED), || match target {
            Some(address) => scene.store(address).records(),
            None => scene.records_in("out.jsonl"),
        });
    });
}

#[test]
fn a_filter_can_be_mended_but_neither_dropped_nor_added() {
    let (scene, _) = filled(USERS);
    let copy = format!("copy {USERS} {COPY}");
    run(&mut with_filter(&scene, &copy, BROKEN)).exits(1);
    scene.resume(&copy).exits(2).says("it had the filter");

    let import = format!("import in.jsonl {COPY}");
    scene.write("in.jsonl", "oops\n");
    scene.finish(&import).exits(1);
    resume_with(&scene, &import, MENDED).exits(2).says("it had no filter");
}
