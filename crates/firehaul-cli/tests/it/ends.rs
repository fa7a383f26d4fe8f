//! Each end of a job has its own options.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use firehaul_sandbox::{Action, Message};
use serde_json::json;

use crate::service::cloud::Cloud;
use crate::support::{STORES, Scene, TABLE, USERS, run};

const OTHER_TABLE: &str = "bigtable://p/i/u";
const OTHER_USERS: &str = "firestore://q/users";

fn converted(input: &str, content: &str, output: &str, flags: &str) -> String {
    let scene = Scene::new();
    scene.write(input, content);
    scene.run(&format!("export {input} {output} {flags}")).exits(0);
    scene.read(output).replace("\r\n", "\n")
}

#[test]
fn csv_flags_describe_the_input_and_leave_an_output_of_another_format_alone() {
    assert_eq!(converted("s.csv", "a;b\nx;y\n", "s.tsv", "--delimiter ;"), "a\tb\nx\ty\n");
    assert_eq!(converted("s.tsv", "a\tb\nx\t1,5\n", "s.csv", "--decimal comma"), "a,b\nx,1.5\n");
}

#[test]
fn csv_flags_describe_the_output_if_the_input_is_no_table_or_has_the_same_format() {
    let line = r#"{"a":"x","b":"y"}"#;
    assert_eq!(converted("s.jsonl", line, "s.csv", "--delimiter ;"), "a;b\nx;y\n");
    assert_eq!(converted("s.csv", "a;b\nx;y\n", "t.csv", "--delimiter ;"), "a;b\nx;y\n");
}

#[test]
fn the_output_can_have_a_delimiter_of_its_own() {
    let flags = "--delimiter ; --to-delimiter |";
    assert_eq!(converted("s.csv", "a;b\nx;y\n", "t.csv", flags), "a|b\nx|y\n");
}

/// Runs a job, and gives the id of each table that it read or wrote, with the app profile.
fn profiles_used(scene: &Scene, job: &str) -> Vec<String> {
    let used = Arc::new(Mutex::new(BTreeSet::new()));
    let log = used.clone();
    scene.sandbox.intercept(move |call| {
        let (table, profile) = match &call.message {
            Message::ReadRows(request) => (&request.table_name, &request.app_profile_id),
            Message::MutateRows(request) => (&request.table_name, &request.app_profile_id),
            _ => return Action::Serve,
        };
        log.lock().unwrap().insert(format!("{} {profile}", table.rsplit('/').next().unwrap()));
        Action::Serve
    });
    scene.run(job).exits(0);
    Vec::from_iter(used.lock().unwrap().clone())
}

fn filled(scene: &Scene) {
    STORES.iter().for_each(|address| scene.store(address).fill(3, |n| json!({"n": n})));
}

#[test]
fn an_app_profile_goes_to_whichever_end_is_bigtable() {
    let scene = Scene::new();
    filled(&scene);
    let into = format!("copy {USERS} {OTHER_TABLE} --jq {{__key__:.__name__,cf:{{n}}}}");
    assert_eq!(profiles_used(&scene, &format!("{into} --app-profile batch")), ["u batch"]);
    let out_of = format!("copy {TABLE} {OTHER_USERS} --jq {{__name__:.__key__}}");
    assert_eq!(profiles_used(&scene, &format!("{out_of} --app-profile batch")), ["t batch"]);
}

#[test]
fn each_table_can_have_an_app_profile_of_its_own() {
    let scene = Scene::new();
    filled(&scene);
    for command in ["copy", "verify"] {
        let job =
            format!("{command} {TABLE} {OTHER_TABLE} --from-app-profile a --to-app-profile b");
        assert_eq!(profiles_used(&scene, &job), ["t a", "u b"]);
    }
}

#[test]
fn one_end_can_be_an_endpoint_and_the_other_an_emulator() {
    let (cloud, local) = (Cloud::new(), Scene::new());
    filled(&cloud.scene);
    let (endpoint, emulator) = (cloud.endpoint(), local.sandbox.address());
    for command in ["copy", "verify"] {
        let down = format!(
            "{command} {USERS} {USERS} --from-endpoint {endpoint} --to-emulator {emulator}"
        );
        run(&mut cloud.signed_in(&down)).exits(0);
        let up = format!(
            "{command} {USERS} {OTHER_USERS} --from-emulator {emulator} --to-endpoint {endpoint}"
        );
        run(&mut cloud.signed_in(&up)).exits(0);
    }
    let original = cloud.scene.store(USERS).records();
    assert_eq!(local.store(USERS).records(), original);
    assert_eq!(cloud.scene.store(OTHER_USERS).records(), original);
}

#[test]
fn each_end_can_be_read_at_a_time_of_its_own() {
    let scene = Scene::new();
    filled(&scene);
    let users = scene.store(USERS);
    let (before, then) = (users.records(), scene.sandbox.documents()[2].update_time.unwrap());
    users.merge("later", json!({"n": 3}));
    scene.run(&format!("copy {USERS} {OTHER_USERS} --from-at {then}")).exits(0);
    assert_eq!(scene.store(OTHER_USERS).records(), before);
    scene.run(&format!("verify {USERS} {OTHER_USERS} --from-at {then}")).exits(0);
    scene.run(&format!("verify {OTHER_USERS} {USERS} --to-at {then}")).exits(0);
    let since = scene.run(&format!("verify {USERS} {USERS} --from-at {then}")).exits(3);
    assert_eq!(since.stdout, "extra\tlater\n");
}

#[test]
fn a_rehearsed_copy_reads_the_real_source_at_the_rate_given() {
    for (source, target) in [(USERS, OTHER_USERS), (TABLE, OTHER_TABLE)] {
        let scene = Scene::new();
        scene.store(source).fill(600, |n| json!({"n": n}));
        // Short streams make the pace show in the requests, where a socket's buffer would hide it.
        scene.sandbox.configure(|config| config.cut_after = Some(20));
        let times = Arc::new(Mutex::new(Vec::new()));
        let log = times.clone();
        scene.sandbox.intercept(move |_| {
            log.lock().unwrap().push(Instant::now());
            Action::Serve
        });
        let flags = "--rehearse --rate 200 --initial-backoff 1ms --throttle-duration 1ms";
        scene.run(&format!("copy {source} {target} {flags}")).exits(0);
        let times = times.lock().unwrap();
        let reading = times[times.len() - 1] - times[0];
        assert!(reading > Duration::from_millis(1500), "600 records were read in {reading:?}");
    }
}
