//! What a rehearsal shows of the records that it would write.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Monitor;
use crate::message::{Plain, Quoted};
use crate::record::compare::{Change, changes, data, json_of, plain_map};
use crate::record::{Field, Record};

/// How many records are shown, and how much of one.
const RECORDS: usize = 5;
const RECORD_BYTES: usize = 500;

/// How many fields are named, for one record or in the totals.
const FIELDS: usize = 200;

pub(super) struct Preview {
    monitor: Monitor,
    seen: AtomicUsize,
    /// For each field, how many records would have it added, changed and removed. `None` is for all past `FIELDS`.
    totals: Mutex<BTreeMap<Option<String>, [u64; 3]>>,
}

impl Preview {
    pub(super) fn new(monitor: &Monitor) -> Self {
        Self { monitor: monitor.clone(), seen: 0.into(), totals: Mutex::default() }
    }

    fn shows_next(&self) -> bool {
        self.seen.fetch_add(1, Relaxed) < RECORDS
    }

    pub(super) fn record(&self, record: &Record) {
        if self.shows_next() {
            let json = record.to_string();
            let (shown, rest) = json.split_at(json.floor_char_boundary(RECORD_BYTES));
            self.monitor
                .note(format!("It would write {shown}{}", if rest.is_empty() { "" } else { "…" }));
        }
    }

    pub(super) fn change(&self, key: &str, before: &Record, after: &Record) {
        let mut leaves = Vec::new();
        changes(data(before), data(after)).for_each(|change| add_leaves("", change, &mut leaves));
        if self.shows_next() {
            let line = |(path, sides): &(String, [Option<Field<'_>>; 2])| {
                let [old, new] = sides.map(|side| json_of(side.map(Field::value)));
                format!("\n  {}: {old} → {new}", Plain(path))
            };
            let more =
                (leaves.len() > FIELDS).then(|| format!("\n  and {} more", leaves.len() - FIELDS));
            let lines = String::from_iter(leaves.iter().take(FIELDS).map(line).chain(more));
            self.monitor.note(format!("{} would change:{lines}", Quoted(key)));
        }
        let mut totals = self.totals.lock();
        for (path, [old, new]) in leaves {
            let path = Some(path);
            let field =
                if totals.len() < FIELDS || totals.contains_key(&path) { path } else { None };
            totals.entry(field).or_default()
                [usize::from(old.is_some()) + usize::from(new.is_none())] += 1;
        }
    }

    pub(super) fn say_totals(&self) {
        let line = |(field, counts): (&Option<String>, &[u64; 3])| {
            let counts =
                counts.iter().zip(["added", "changed", "removed"]).filter(|(count, _)| **count > 0);
            let counts = Vec::from_iter(counts.map(|(count, what)| format!("{what} in {count}")));
            format!(
                "\n  {}: {}",
                Plain(field.as_deref().unwrap_or("(other fields)")),
                counts.join(", ")
            )
        };
        let lines = String::from_iter(self.totals.lock().iter().map(line));
        if !lines.is_empty() {
            self.monitor.note(format!("In all, by field:{lines}"));
        }
    }
}

/// Adds the innermost fields that differ, each with its path. An array is one value.
fn add_leaves<'r>(
    above: &str,
    (name, old, new): Change<'r>,
    leaves: &mut Vec<(String, [Option<Field<'r>>; 2])>,
) {
    let path = format!("{above}{name}");
    match (plain_map(old), plain_map(new)) {
        (Some(old), Some(new)) => {
            changes(old, new).for_each(|change| add_leaves(&format!("{path}."), change, leaves))
        }
        _ => leaves.push((path, [old, new])),
    }
}
