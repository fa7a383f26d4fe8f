//! A store into a file.

use std::collections::{BTreeMap, BTreeSet};

use super::driver::{Job, Outcome, READ_PACE};
use super::files::{self, OUTPUTS};
use super::plan::Traffic;
use super::shape::{
    FILTERS, Filter, KINDS, Kind, Selection, Snapshots, check_transfer, source_key,
};
use super::{Trial, campaign};
use crate::application::flatten;
use crate::support::Scene;

#[derive(Debug)]
struct Case(Kind, &'static str, Selection, Snapshots, Filter);

#[test]
fn an_export_has_each_record_once() {
    use {Selection::*, Snapshots::*};
    let mut cases = Vec::new();
    for (index, format) in OUTPUTS.into_iter().enumerate() {
        let firestore = [
            (All, Expire),
            (Equality, Last),
            (Inequality, Last),
            (Inequality, Expire),
            (All, Pinned),
        ];
        cases.extend(firestore.map(|(selection, snapshots)| {
            Case(Kind::Firestore, format, selection, snapshots, Filter::Absent)
        }));
        cases.extend(
            [All, KeyRange]
                .map(|selection| Case(Kind::Bigtable, format, selection, Last, Filter::Absent)),
        );
        cases.extend(
            KINDS.map(|kind| Case(kind, format, All, Last, FILTERS[index % FILTERS.len()])),
        );
    }
    let rarer = [
        (Order, Last, Filter::Absent),
        (Order, Expire, Filter::Absent),
        (Inequality, Pinned, Filter::Absent),
        (Inequality, Expire, Filter::Multiplying),
        (Equality, Pinned, Filter::Failing),
    ];
    cases.extend(rarer.map(|(selection, snapshots, filter)| {
        Case(Kind::Firestore, "jsonl", selection, snapshots, filter)
    }));
    campaign("export", cases, export);
}

fn export(&Case(kind, format, selection, snapshots, filter): &Case, trial: &mut Trial) {
    let (scene, name) = (Scene::on_one_thread(), format!("out.{format}"));
    let command = || {
        let flags = format!("{} {} --json {READ_PACE}", selection.flags(), snapshots.flags());
        let mut command = scene.command(&format!("export {} {name} {flags}", kind.address()));
        command.args(filter.arguments(kind, kind));
        command
    };
    let job =
        Job { snapshots, output: Some(&name), ..Job::new(&scene, &command, Traffic::Reads, kind) };
    let outcome = job.run(trial);

    let mut output = BTreeMap::new();
    for (key, fields) in files::records(&scene, &name) {
        assert!(output.insert(key.clone(), fields).is_none(), "{key} is there twice");
    }
    check_transfer(&outcome, &output, selection, filter);
    for (key, fields) in &output {
        let siblings = filter.outputs(source_key(key)).unwrap();
        assert!(
            siblings.iter().all(|key| output.get(key) == Some(fields)),
            "{key} came without its sibling"
        );
    }
    if let Some(counts) = &outcome.counts {
        assert_eq!(counts.written, output.len() as u64, "written");
    }
    if format == "jsonl" {
        check_each_resume(&outcome, output.keys(), selection);
    }
}

/// What was not in the draft when a run began was written later, and so had to pass later.
fn check_each_resume<'a>(
    outcome: &Outcome,
    output: impl Iterator<Item = &'a String> + Clone,
    selection: Selection,
) {
    for attempt in &outcome.attempts {
        let whole_lines = attempt.draft.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let drafted = BTreeSet::from_iter(whole_lines.map(|line| flatten(line).0));
        for key in output.clone().filter(|key| !drafted.contains(*key)) {
            let has_passed =
                outcome.history.has_passed_since(source_key(key), selection, attempt.began_after);
            assert!(has_passed, "{key} was written after a resume, though it no longer passed");
        }
    }
}
