//! A closed terminal stops a job as SIGTERM does.

use firehaul_sandbox::Action;
use serde_json::json;

use crate::process::{Process, Stop, TIME_TO_NOTICE, is_read, is_write, nth};
use crate::stopping::in_shell;
use crate::support::{Scene, USERS};

#[test]
fn sighup_stops_a_job_in_good_order_and_it_resumes() {
    let scene = Scene::new();
    scene.store(USERS).fill(200, |_| json!({"n": 0}));
    scene.sandbox.configure(|config| config.cut_after = Some(20));
    for (job, kind) in [
        (format!("export {USERS} out.jsonl"), is_read as fn(&_) -> _),
        (format!("import out.jsonl {USERS} --batch-max-count 10"), is_write),
        (format!("update {USERS} --yes --batch-max-count 10 --jq .n+=1"), is_write),
    ] {
        let job = format!(
            "{job} --json --max-parallelism 1 --initial-backoff 5ms --throttle-duration 5ms"
        );
        scene.stop_at(&mut scene.command(&job), Stop::Signal("HUP"), nth(3, kind)).says("--resume");
        assert_eq!(scene.run(&format!("{job} --resume")).exits(0).counts(), [200, 0, 0, 0]);
    }
}

#[test]
fn a_job_under_nohup_goes_on_after_sighup() {
    let (scene, process) = (Scene::new(), Process::default());
    scene.store(USERS).fill(200, |_| json!({"n": 0}));
    let target = process.clone();
    scene.sandbox.intercept(move |_| {
        target.signal("HUP");
        Action::Delay(TIME_TO_NOTICE)
    });
    let job = scene.command(&format!("update {USERS} --yes --json --jq .n+=1"));
    let mut nohup = in_shell(&job, r#"exec nohup "$@""#);
    assert_eq!(process.run(&mut nohup, |_| {}).exits(0).counts(), [200, 0, 0, 0]);
}
