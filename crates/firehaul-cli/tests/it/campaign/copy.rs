//! A store into a store.

use super::driver::{Job, PACE};
use super::plan::Traffic;
use super::shape::{
    FILTERS, Filter, KINDS, Kind, Selection, Snapshots, check_transfer, source_key,
};
use super::{Trial, campaign};
use crate::support::Scene;

/// From the first kind of store to the second.
#[derive(Debug)]
struct Case(Kind, Kind, Selection, Snapshots, Filter);

#[test]
fn a_copy_has_each_record_and_none_that_it_should_not() {
    use {Selection::*, Snapshots::*};
    let mut cases = Vec::new();
    for (source, target) in
        KINDS.into_iter().flat_map(|source| KINDS.map(|target| (source, target)))
    {
        let simplest = if source == target { Filter::Absent } else { Filter::Dropping };
        let mut reads =
            Vec::from_iter(source.selections().iter().map(|selection| (*selection, Last)));
        if source == Kind::Firestore {
            reads.extend([
                (Inequality, Expire),
                (Order, Expire),
                (All, Pinned),
                (Inequality, Pinned),
            ]);
        }
        cases.extend(
            reads
                .into_iter()
                .map(|(selection, snapshots)| Case(source, target, selection, snapshots, simplest)),
        );
        let filters = FILTERS.into_iter().filter(|filter| *filter != simplest);
        cases.extend(filters.map(|filter| Case(source, target, All, Last, filter)));
    }
    cases.push(Case(Kind::Firestore, Kind::Firestore, Equality, Last, Filter::Multiplying));
    campaign("copy", cases, copy);
}

fn copy(&Case(source, target, selection, snapshots, filter): &Case, trial: &mut Trial) {
    let scene = Scene::on_one_thread();
    let command = || {
        let flags = format!("{} {} --json {PACE}", selection.flags(), snapshots.flags());
        let mut command =
            scene.command(&format!("copy {} {} {flags}", source.address(), target.other_address()));
        command.args(filter.arguments(source, target));
        command
    };
    let outcome =
        Job { snapshots, ..Job::new(&scene, &command, Traffic::ReadsAndWrites, source) }.run(trial);

    let copied = scene.store(target.other_address()).records();
    let due = check_transfer(&outcome, &copied, selection, filter);
    for attempt in &outcome.attempts {
        for key in &attempt.sent {
            let has_passed =
                outcome.history.has_passed_since(source_key(key), selection, attempt.began_after);
            assert!(has_passed, "{key} was sent after a resume, though it no longer passed");
        }
    }
    // A write that landed unheard is not counted if its record has gone by the resume.
    if let Some(counts) = &outcome.counts {
        // If a record changes while only some of its results are written, all are written again, and count again.
        let has_changed = |key: &&String| outcome.history.0[source_key(key)].len() > 1;
        let again =
            copied.keys().filter(has_changed).filter(|_| filter == Filter::Multiplying).count();
        assert!(
            (due..=(copied.len() + again) as u64).contains(&counts.written),
            "{counts:?}, with {due} due and {} there",
            copied.len()
        );
    }
}
