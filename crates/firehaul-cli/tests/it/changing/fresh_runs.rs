//! A stopped job whose repeat would do harm guards the data that it touched, however that is spelled.

use serde_json::json;

use super::{COPY, for_each, pairs, raise};
use crate::application::key;
use crate::process::{Stop, is_write, nth};
use crate::support::{STORES, Scene, TABLE, USERS};

const COUNT: usize = 100;
const STOPS: [Stop; 2] = [Stop::Signal("INT"), Stop::KillAfter];

fn stopped(job: &str, stop: Stop) -> Scene {
    let scene = Scene::new();
    STORES.iter().for_each(|address| scene.store(address).fill(COUNT, |_| json!({"n": 0})));
    let line = |n| {
        format!("{}\n", json!({"__name__": key(n), "__op__": "merge", "n": {"__increment__": 1}}))
    };
    scene.write("add.jsonl", (0..COUNT).map(line).collect::<String>());
    scene.stop_at(&mut scene.job(job), stop, nth(3, is_write));
    scene
}

/// The fresh job is refused before any write, and the stopped one can still go on.
fn assert_refused(first: &str, fresh: &str, stop: Stop) {
    let scene = stopped(first, stop);
    let applied = scene.sandbox.stats().applied;
    scene.finish(fresh).exits(2).says("--resume");
    assert_eq!(scene.sandbox.stats().applied, applied);
    let [written, _, in_doubt, _] =
        scene.resume(&format!("{first} --dead-letter dead.jsonl")).counts();
    assert_eq!(written + in_doubt, COUNT as u64);
}

#[test]
fn a_fresh_update_is_refused_whatever_its_flags() {
    let flags = [
        (USERS, "--shallow"),
        (USERS, "--where n>=0"),
        (TABLE, "--prefix k"),
        (TABLE, "--family cf"),
    ];
    for_each(pairs(&flags, &STOPS), |((address, flags), stop)| {
        assert_refused(&raise(address), &format!("{} {flags}", raise(address)), stop);
    });
}

#[test]
fn a_fresh_update_is_refused_at_a_parent_or_a_child_address() {
    let child = format!("{USERS}/{}", key(0));
    for_each(
        [(USERS, "firestore://p"), (USERS, &child), ("firestore://p", USERS)],
        |(first, fresh)| {
            assert_refused(&raise(first), &raise(fresh), Stop::Signal("TERM"));
        },
    );
}

#[test]
fn a_fresh_update_is_refused_wherever_either_checkpoint_is() {
    let flags =
        [("--checkpoint a", ""), ("", "--checkpoint b"), ("--checkpoint a", "--checkpoint b")];
    for_each(pairs(&flags, &STOPS), |((first, fresh), stop)| {
        let update = raise(USERS);
        assert_refused(&format!("{update} {first}"), &format!("{update} {fresh}"), stop);
    });
}

#[test]
fn a_fresh_import_of_increments_is_refused_under_another_checkpoint() {
    for_each(STOPS, |stop| {
        let import = format!("import add.jsonl {USERS}");
        assert_refused(&import, &format!("{import} --checkpoint other"), stop);
    });
}

#[test]
fn a_fresh_delete_with_other_flags_does_not_replace_the_backup() {
    for_each(STOPS, |stop| {
        let delete = format!("delete {USERS} --yes --backup backup.jsonl");
        assert_refused(
            &delete,
            &format!("{delete} --shallow --overwrite --dead-letter other.jsonl"),
            stop,
        );
    });
}

#[test]
fn a_job_on_other_data_is_not_refused() {
    let others = [(USERS, "firestore://p/users2"), (USERS, COPY), (TABLE, "bigtable://p/i/t2")];
    for_each(others, |(first, other)| {
        let scene = stopped(&raise(first), Stop::Signal("TERM"));
        scene.store(other).fill(1, |_| json!({"n": 0}));
        assert_eq!(scene.finish(&raise(other)).exits(0).counts(), [1, 0, 0, 0]);
    });
}

#[test]
fn a_job_that_has_finished_or_whose_checkpoint_was_removed_guards_nothing() {
    for_each([true, false], |finishes| {
        let first = format!("{} --checkpoint saved", raise(USERS));
        let scene = stopped(&first, Stop::Signal("TERM"));
        match finishes {
            true => drop(scene.resume(&first).exits(0)),
            false => std::fs::remove_file(scene.path("saved")).unwrap(),
        }
        assert_eq!(scene.finish(&raise(USERS)).exits(0).counts(), [COUNT as u64, 0, 0, 0]);
    });
}

#[test]
fn the_refusal_says_which_job_has_stopped() {
    let scene = stopped(&raise(USERS), Stop::Signal("TERM"));
    let refused = scene.finish(&raise("firestore://p")).exits(2);
    refused.says(&format!(r#"update of "{USERS}" with the filter ".n+=1""#));
}
