//! A file or a store against a store that changes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::driver::{Job, READ_PACE};
use super::plan::Traffic;
use super::shape::{KINDS, Kind, Selection, Snapshots};
use super::{Trial, campaign, files};
use crate::application::{LONG_AGO, key};
use crate::support::{Scene, run};

#[derive(Clone, Copy, Debug, PartialEq)]
enum First {
    File,
    Store,
}

#[derive(Debug)]
struct Case(First, Kind, Selection, Snapshots);

#[test]
fn a_verify_tells_the_truth_about_each_key() {
    use {Selection::*, Snapshots::*};
    let mut cases = Vec::new();
    for first in [First::File, First::Store] {
        cases.extend(KINDS.map(|kind| Case(first, kind, All, Last)));
        cases.extend([
            Case(first, Kind::Firestore, All, Pinned),
            Case(first, Kind::Firestore, Inequality, Expire),
        ]);
    }
    campaign("verify", cases, verify);
}

fn verify(&Case(first, kind, selection, snapshots): &Case, trial: &mut Trial) {
    let scene = Scene::on_one_thread();
    let name = if first == First::File { "in.jsonl" } else { kind.other_address() };
    let flags = format!("{} {} --json {READ_PACE}", selection.flags(), snapshots.flags());
    let command = || scene.command(&format!("verify {name} {} {flags}", kind.address()));
    let job = Job { snapshots, ..Job::new(&scene, &command, Traffic::Reads, kind) };
    let application = job.application(trial);
    let mut expected = with_differences(application.store.records(), trial.records());
    write_first_side(&scene, first, kind, &expected);
    // The selection applies to stores, and not to files.
    expected.retain(|_, fields| first == First::File || selection.takes(fields));
    let outcome = job.run_beside(application, trial);

    // With the report lost to the last kill, only a second look can tell anything, and no snapshot is left for it.
    let Some(ended) = outcome.ended else { return drop(run(&mut command()).exits(3)) };
    let mut lines = Vec::from_iter(ended.stdout.lines());
    let summary: Value = lines.pop().unwrap().parse().unwrap();
    let mut verdicts = BTreeMap::new();
    for line in lines {
        let [verdict, key, ..] = Vec::from_iter(line.split('\t'))[..] else { panic!("{line:?}") };
        assert!(verdicts.insert(key, verdict).is_none(), "{key} is there twice");
    }
    let count = |wanted| verdicts.values().filter(|verdict| **verdict == wanted).count();
    let [missing, extra, different] = ["missing", "extra", "differs"].map(count);
    let counts =
        [expected.len() + extra, expected.len() - missing - different, missing, extra, different];
    assert_eq!(
        ["read", "same", "missing", "extra", "different"].map(|name| summary[name].clone()),
        counts.map(Value::from)
    );
    assert_eq!(ended.status, Some(3));

    for (key, versions) in &outcome.history.0 {
        let found = versions
            .iter()
            .map(|one| one.written.fields.as_ref().filter(|_| one.passes(selection)));
        let possible = Vec::from_iter(found.map(|found| match (expected.get(key), found) {
            (Some(_), None) => Some("missing"),
            (None, Some(_)) => Some("extra"),
            (first, second) => (first != second).then_some("differs"),
        }));
        let given = verdicts.remove(key.as_str());
        assert!(
            possible.contains(&given),
            "{key} is said to be {given:?}, and was only ever {possible:?}"
        );
    }
    assert_eq!(verdicts, BTreeMap::new(), "these keys are on neither side");
}

/// Drops, changes and adds a few records.
fn with_differences(mut records: BTreeMap<String, Value>, count: usize) -> BTreeMap<String, Value> {
    for id in (0..count).step_by(20) {
        records.remove(&key(id));
        records.get_mut(&key(id + 1)).unwrap()["v"] = json!(-1);
        records.insert(key(id + 5), json!({"id": id + 5, "v": -1, "group": 1, "rank": 50, "n": 0}));
    }
    records
}

fn write_first_side(scene: &Scene, first: First, kind: Kind, records: &BTreeMap<String, Value>) {
    let line = |(key, fields): (&String, &Value)| match kind {
        Kind::Firestore => format!(r#"{{"__name__":"{key}",{}"#, &fields.to_string()[1..]),
        Kind::Bigtable => json!({"__key__": key, "cf": fields}).to_string(),
    };
    match first {
        First::File => drop(files::write_input(scene, "jsonl", records.iter().map(line))),
        First::Store => {
            let store = scene.store(kind.other_address());
            records.iter().for_each(|(key, fields)| store.merge_at(key, fields, LONG_AGO));
        }
    }
}
