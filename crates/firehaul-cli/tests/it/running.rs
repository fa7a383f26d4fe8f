//! The command while it runs: pipes, progress, signals and `firehaul sandbox`.

use std::io::{BufRead, BufReader, Write};

use firehaul_sandbox::Action;

use crate::stopping::signal;
use crate::support::{
    STORES, Scene, USERS, eventually, finish, record, records, run, wait_for_line,
};

#[test]
fn records_leave_while_the_pipe_stays_open() {
    for address in STORES {
        let scene = Scene::new();
        let mut child = scene.command(&format!("import - {address} --json")).spawn().unwrap();
        for key in 1..=3 {
            child.stdin.as_ref().unwrap().write_all(record(address, key).as_bytes()).unwrap();
            eventually(|| scene.keys().len() == key);
        }
        assert!(child.try_wait().unwrap().is_none());
        assert_eq!(finish(child).exits(0).counts(), [3, 0, 0, 0]);
    }
}

#[test]
fn a_failure_stops_the_job_though_the_pipe_stays_open() {
    let scene = Scene::new();
    let mut child = scene.command(&format!("import - {USERS}")).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    pipe.write_all(b"oops\n").unwrap();
    finish(child).exits(1).says("-:1: ");
}

#[test]
fn progress_lines_name_the_limit_and_give_an_eta_only_for_files() {
    let scene = Scene::new();
    scene.write("in", records(USERS, 5000));
    let start =
        |input| scene.command(&format!("import {input} {USERS} --rate 20")).spawn().unwrap();
    let [file, pipe] = ["in", "-"].map(start).map(|mut child| {
        let line = wait_for_line(&mut child, "limited by");
        signal(&child, "TERM");
        let _open = child.stdin.take();
        finish(child).exits(130).never_says("\u{1b}");
        line
    });
    assert!(file.contains("%: ") && file.contains("ETA"), "{file}");
    assert!(file.ends_with("limited by the rate limit"), "{file}");
    assert_eq!(pipe, "0 written, 0.0/s, limited by the input");
}

#[test]
fn ctrl_c_exits_130_with_true_counts() {
    let scene = Scene::new();
    scene.write("in", records(USERS, 5000));
    let child = scene.command(&format!("import in {USERS} --rate 20 --json")).spawn().unwrap();
    eventually(|| scene.sandbox.stats().applied > 0);
    signal(&child, "INT");
    let [written, failed, in_doubt, unsent] = finish(child).exits(130).says("Interrupted").counts();
    assert_eq!([written, failed, in_doubt], [scene.keys().len() as u64, 0, 0]);
    assert!(unsent > 0);
}

#[test]
fn a_second_ctrl_c_does_not_wait_for_a_silent_server() {
    let scene = Scene::new();
    scene.sandbox.intercept(|_| Action::Hang);
    scene.write("in", record(USERS, "a"));
    let mut child = scene.command(&format!("import in {USERS}")).spawn().unwrap();
    eventually(|| scene.sandbox.stats().in_flight > 0);
    signal(&child, "INT");
    wait_for_line(&mut child, "Press Ctrl-C again");
    signal(&child, "INT");
    finish(child).exits(130).never_says("Interrupted:");
}

#[test]
fn the_sandbox_command_serves_both_stores_at_the_variables_that_it_prints() {
    let scene = Scene::new();
    let mut server = scene.command("sandbox --latency 1ms").spawn().unwrap();
    let exports = BufReader::new(server.stdout.take().unwrap()).lines().take(2);
    let exports: Vec<_> = exports.map(Result::unwrap).collect();
    let imports = STORES.map(|address| {
        scene.write("in", records(address, 2));
        let variables =
            exports.iter().filter_map(|line| line.strip_prefix("export ")?.split_once('='));
        run(scene.command(&format!("import in {address}")).envs(variables))
    });
    signal(&server, "INT");
    finish(server).exits(0).says("4 writes applied, 0 refused");
    for import in imports {
        import.exits(0);
    }
}

#[test]
fn the_sandbox_command_explains_a_taken_port_and_a_wrong_share() {
    let scene = Scene::new();
    scene
        .run(&format!("sandbox --port {}", scene.sandbox.address().port()))
        .exits(1)
        .says("--port");
    scene.run("sandbox --lost 2").exits(2).says("--lost").says("0 to 1");
}

#[test]
fn progress_says_when_an_export_is_converting_its_records() {
    let scene = Scene::new();
    scene.write("in", records(USERS, 5000));
    // Nothing reads the output, so the conversion waits on a full pipe.
    let mut child = scene.command("export in --format json").spawn().unwrap();
    assert_eq!(wait_for_line(&mut child, "5,000"), "5,000 records read, finishing the output");
    finish(child).exits(0);
}

#[cfg(target_os = "linux")]
fn catches_sigterm(process: u32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    u64::from_str_radix(caught.trim(), 16).unwrap() & 1 << 14 != 0
}

#[cfg(target_os = "linux")]
#[test]
fn a_signal_stops_a_job_that_waits_for_a_reader_of_its_named_pipe() {
    let scene = Scene::new();
    assert!(
        std::process::Command::new("mkfifo").arg(scene.path("pipe")).status().unwrap().success()
    );
    scene.write("in.jsonl", records(USERS, 1));
    for job in
        [format!("export {USERS} pipe"), format!("import in.jsonl {USERS} --dead-letter pipe")]
    {
        let mut child = scene.command(&job).spawn().unwrap();
        eventually(|| catches_sigterm(child.id()));
        signal(&child, "TERM");
        eventually(|| child.try_wait().unwrap().is_some());
        finish(child).exits(130);
    }
}

#[test]
fn an_output_that_is_made_during_an_export_is_kept_and_the_export_can_go_on() {
    let scene = Scene::new();
    scene.import(records(USERS, 3), USERS, "").exits(0);
    let output = scene.path("out.jsonl");
    scene.sandbox.intercept(move |_| {
        std::fs::write(&output, "another's").unwrap();
        Action::Serve
    });
    let export = format!("export {USERS} out.jsonl");
    scene.run(&export).exits(1).says("made while the job ran").says("--resume");
    assert_eq!(scene.read("out.jsonl"), "another's");
    scene.sandbox.intercept(|_| Action::Serve);
    scene.run(&format!("{export} --resume --overwrite")).exits(0);
    assert_eq!(scene.read("out.jsonl").lines().count(), 3);
}
