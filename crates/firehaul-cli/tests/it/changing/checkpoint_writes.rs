//! What a checkpoint costs does not grow with what the job has read ahead.

use serde_json::json;

use super::{COPY, for_each, raise};
use crate::stopping::{in_shell, size};
use crate::support::{Scene, TABLE, USERS, run};

const COUNT: usize = 2000;

#[test]
fn a_paced_job_writes_under_2_kb_of_checkpoint_for_each_record() {
    let jobs = [
        (USERS, raise(USERS)),
        (TABLE, raise(TABLE)),
        (USERS, format!("delete {USERS} --yes --backup backup.jsonl")),
        (TABLE, format!("delete {TABLE} --yes --backup backup.jsonl")),
        (USERS, format!("copy {USERS} {COPY}")),
    ];
    for_each(jobs, |(address, job)| {
        let scene = Scene::new();
        let store = scene.store(address);
        (0..COUNT).for_each(|n| store.merge(&format!("{n:064}"), json!({"n": 0})));
        // The kernel adds a child's counts to its parent's when it ends.
        let job = scene.command(&format!("{job} --rate 500"));
        let counts = run(&mut in_shell(&job, "\"$@\" && cat /proc/$$/io")).exits(0).stdout;
        let bytes = counts.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap();
        // The requests are in this too, at a few hundred bytes for each record.
        let each = (bytes.parse::<u64>().unwrap() - size(&scene, "backup.jsonl")) / COUNT as u64;
        assert!(each < 2000, "{each} bytes were written for each record");
        assert_eq!(scene.sandbox.stats().applied, COUNT as u64);
    });
}
