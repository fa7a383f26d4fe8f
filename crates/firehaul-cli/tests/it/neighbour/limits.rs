//! What bounds a job's reads and failures, and what it says of the latency that it adds.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use firehaul_sandbox::{Action, Config};
use serde_json::{Value, json};

use crate::application::last_id;
use crate::changing::for_each;
use crate::monitoring::scrape;
use crate::process::{Stop, is_write};
use crate::support::{
    STORES, Scene, TABLE, USERS, eventually, finish, record, records, wait_for_line,
};

const COPY: &str = "firestore://q/users";

#[test]
fn max_reads_stops_each_run_short_of_its_bill_and_the_runs_add_up() {
    let jobs = [
        format!("export {USERS} out.jsonl"),
        format!("export {USERS} out.jsonl --max-added-latency off"),
        format!("copy {USERS} {COPY}"),
        format!("update {USERS} --yes --jq .cf.n+=1"),
        format!("verify {USERS} {USERS}"),
    ];
    for_each(jobs, |job| {
        let scene = Scene::new();
        scene.import(records(USERS, 2000), USERS, "").exits(0);
        for run in 0.. {
            let (before, resume) =
                (scene.sandbox.stats().streamed, if run > 0 { "--resume" } else { "" });
            let ended = scene.run(&format!("{job} --max-reads 700 {resume}"));
            assert!(scene.sandbox.stats().streamed - before <= 700 && run < 8);
            if ended.status == Some(0) {
                assert!(run >= 2);
                break;
            }
            ended.exits(1).says("--max-reads").says("To go on from here");
        }
        match job.split(' ').next().unwrap() {
            "export" => assert_eq!(scene.read("out.jsonl").lines().count(), 2000),
            "copy" => assert_eq!(scene.exported(COPY).len(), 2000),
            "update" => {
                assert!(scene.exported(USERS).iter().all(|one| one["cf"]["n"] == 2))
            }
            _ => {}
        }
    });
}

#[test]
fn max_reads_lets_a_delete_by_query_get_on_and_says_when_a_resume_cannot() {
    let scene = Scene::new();
    scene.import(records(USERS, 2000), USERS, "").exits(0);
    scene.run(&format!("delete {USERS} --yes --where cf.n==1 --max-reads 1000")).exits(1);
    assert!((1400..1700).contains(&scene.keys().len()), "{}", scene.keys().len());
    let export = format!("export {USERS} out.jsonl --where cf.n>0 --max-reads");
    scene.run(&format!("{export} 500")).exits(1);
    scene.run(&format!("{export} 500 --resume")).exits(1).says("first lists all its keys");
    scene.run(&format!("{export} 5000 --resume")).exits(0);
    assert_eq!(scene.read("out.jsonl").lines().count(), scene.keys().len());
}

#[test]
fn max_reads_stops_an_update_that_must_read_its_conflicts_again() {
    let scene = Scene::on_one_thread();
    let users = scene.store(USERS);
    users.fill(5000, |_| json!({"n": 0}));
    let mut raced = BTreeSet::new();
    scene.sandbox.intercept(move |call| {
        let first_tries = call.keys().into_iter().filter(|name| raced.insert(name.clone()));
        first_tries.for_each(|name| users.merge(last_id(&name), json!({"other": 1})));
        Action::Serve
    });
    scene
        .run(&format!("update {USERS} --yes --jq .n+=1 --max-reads 1500 --rate 1500"))
        .exits(1)
        .says("--max-reads");
}

#[test]
fn max_failures_stops_a_job_and_a_resume_loses_no_record() {
    for_each(STORES, |address| {
        let line = |key: usize| {
            if key % 100 == 99 { format!("oops {key}\n") } else { record(address, key) }
        };
        for (most, status) in [("10", 3), ("2%", 3), ("0.5%", 1), ("4", 1)] {
            let (scene, input) = (Scene::new(), String::from_iter((0..1000).map(line)));
            let ended = scene.import(
                &input,
                address,
                &format!("--dead-letter dead.jsonl --max-failures {most}"),
            );
            if ended.exits(status).stderr.contains("--max-failures") {
                assert!(scene.dead_letters().len() <= 5);
                scene
                    .run(&format!("import in.jsonl {address} --dead-letter dead.jsonl --resume"))
                    .exits(3);
            }
            assert_eq!((scene.keys().len(), scene.dead_letters().len()), (990, 10));
        }
    });
}

#[test]
fn max_failures_stops_a_job_that_writes_a_file() {
    let scene = Scene::new();
    scene
        .write("in.jsonl", String::from_iter((0..20_000).map(|key| record(USERS, key) + "oops\n")));
    let convert = "export in.jsonl out.jsonl --dead-letter dead.jsonl";
    scene.run(&format!("{convert} --max-failures 10%")).exits(1).says("more failures than");
    assert!(scene.dead_letters().len() < 10_000 && !scene.path("out.jsonl").exists());
    scene.run(&format!("{convert} --resume")).exits(3);
    assert_eq!(
        (scene.read("out.jsonl").lines().count(), scene.dead_letters().len()),
        (20_000, 20_000)
    );
    scene.run("export in.jsonl other.jsonl --max-failures 1").exits(2).says("--dead-letter");
}

#[test]
fn a_paced_copy_reads_ahead_by_seconds_of_work() {
    for_each([(USERS, COPY), (TABLE, "bigtable://p/i/copy")], |(from, to)| {
        let scene = Scene::new();
        scene.import(records(from, 30_000), from, "").exits(0);
        let mut written = 0;
        scene.stop_at(
            &mut scene.command(&format!("copy {from} {to} --ramp-up on")),
            Stop::Signal("TERM"),
            move |call| {
                written += call.keys().len();
                written > 1000
            },
        );
        let ahead = scene.sandbox.stats().streamed - 1000;
        assert!(ahead < 5 * 500, "{ahead}");
    });
}

#[test]
fn a_job_that_is_resumed_soon_keeps_its_ramp_up() {
    for (pause, pace) in [(60, 1125), (3600, 500)] {
        let scene = Scene::new();
        scene.write("in.jsonl", records(USERS, 20_000));
        let job = format!("import in.jsonl {USERS} --ramp-up on --checkpoint saved");
        scene.stop_at(&mut scene.command(&job), Stop::Signal("TERM"), is_write);
        // As if it had run for ten minutes, and had stopped that long ago.
        let text = scene.read("saved");
        let mut last: Value = serde_json::from_str(text.lines().last().unwrap()).unwrap();
        let ramp_up = &mut last["ledger"]["ramp_up"];
        ramp_up[0] = json!(300 * (500 + 750));
        ramp_up[1]["secs_since_epoch"] =
            json!(ramp_up[1]["secs_since_epoch"].as_u64().unwrap() - pause);
        scene.write("saved", format!("{text}{last}\n"));

        let (written, resume) =
            (Arc::new(AtomicU64::new(0)), format!("{job} --resume --metrics-addr 127.0.0.1:0"));
        let counted = written.clone();
        scene.sandbox.intercept(move |call| {
            counted.fetch_add(call.keys().len() as u64, SeqCst);
            Action::Serve
        });
        let mut child = scene.command(&resume).spawn().unwrap();
        let announced = wait_for_line(&mut child, "Metrics are at");
        eventually(|| written.load(SeqCst) > 50);
        let page = scrape(&announced);
        child.kill().unwrap();
        finish(child);
        assert!(
            page.contains(&format!(
                "firehaul_pace{{store=\"firestore\",direction=\"write\"}} {pace}\n"
            )),
            "{page}"
        );
    }
}

#[test]
fn the_report_shows_the_latency_that_a_job_adds() {
    let latency = Duration::from_millis(5);
    let scene =
        Scene::with(Config { capacity: Some(2000.0), queue: true, latency, ..Config::default() });
    for (flag, is_shown) in [("", true), ("--max-added-latency off", false)] {
        scene.import(records(USERS, 2000), USERS, &format!("--report report.html {flag}")).exits(0);
        assert_eq!(scene.read("report.html").contains("which requests spent in a queue"), is_shown);
    }
}
