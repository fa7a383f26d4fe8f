//! Jobs whose data, input, filter or network changes while they run or are stopped.

mod backups;
#[cfg(target_os = "linux")]
mod checkpoint_writes;
mod dead_letters;
mod fan_outs;
mod fresh_runs;
mod inputs;
mod mended_filters;
mod orders;
#[cfg(target_os = "linux")]
mod partitions;
mod selections;
mod snapshots;
mod updates;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::process::Command;

use serde_json::Value;

use crate::application::flatten;
use crate::process::Process;
use crate::support::{Ended, Scene};

const COPY: &str = "firestore://q/users";

/// Small requests, one at a time, so that a stop finds work both done and left; and short waits.
const PACE: &str =
    "--json --max-parallelism 1 --request-timeout 1s --initial-backoff 5ms --throttle-duration 5ms";

type Records = BTreeMap<String, Value>;

impl Scene {
    pub(crate) fn job(&self, arguments: &str) -> Command {
        let only_reads = ["export", "verify"].iter().any(|command| arguments.starts_with(command));
        let is_conversion = only_reads && !arguments.contains("://");
        self.command(&match (only_reads, is_conversion) {
            (_, true) => format!("{arguments} --json"),
            (true, _) => format!("{arguments} {PACE}"),
            _ => format!("{arguments} {PACE} --batch-max-count 10"),
        })
    }

    fn finish(&self, arguments: &str) -> Ended {
        Process::default().run(&mut self.job(arguments), |_| {})
    }

    pub(crate) fn resume(&self, arguments: &str) -> Ended {
        self.finish(&format!("{arguments} --resume"))
    }

    /// The records of a JSON Lines file, in which no key may come twice.
    #[track_caller]
    fn records_in(&self, name: &str) -> Records {
        let text = self.read(name);
        let records = Records::from_iter(text.lines().map(flatten));
        let repeats = text.lines().count() - records.len();
        assert!(repeats == 0, "{repeats} records came twice, and {} keys came", records.len());
        records
    }
}

/// An update that adds 1 to `n`.
fn raise(address: &str) -> String {
    let filter = if address.starts_with("bigtable:") { ".cf.n|=tonumber+1" } else { ".n+=1" };
    format!("update {address} --yes --jq {filter}")
}

/// Says how many records differ, and shows one, where `assert_eq!` would show all.
#[track_caller]
fn assert_same(found: &Records, expected: &Records) {
    let keys = std::collections::BTreeSet::from_iter(found.keys().chain(expected.keys()));
    let wrong =
        Vec::from_iter(keys.into_iter().filter(|key| found.get(*key) != expected.get(*key)));
    if let Some(&key) = wrong.first() {
        panic!(
            "{} records are wrong: {key} is {:?}, and not {:?}",
            wrong.len(),
            found.get(key),
            expected.get(key)
        );
    }
}

/// Runs the cases side by side, since most of their time goes in waiting. Each thread has its case as its name.
pub(crate) fn for_each<Case: Debug + Send>(
    cases: impl IntoIterator<Item = Case>,
    test: impl Fn(Case) + Sync,
) {
    std::thread::scope(|scope| {
        for case in cases {
            let thread = std::thread::Builder::new().name(format!("{case:?}"));
            thread.spawn_scoped(scope, || test(case)).unwrap();
        }
    });
}

/// Every pair of one from each.
fn pairs<A: Copy, B: Copy>(first: &[A], second: &[B]) -> Vec<(A, B)> {
    first.iter().flat_map(|a| second.iter().map(|b| (*a, *b))).collect()
}
