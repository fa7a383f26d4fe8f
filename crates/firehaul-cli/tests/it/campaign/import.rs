//! A file into a store, through TLS and with tokens that expire.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};

use super::driver::{IN_FLIGHT, Job, Outcome, PACE};
use super::files::{self, INPUTS};
use super::plan::Traffic;
use super::shape::{KINDS, Kind};
use super::{Trial, campaign};
use crate::service::cloud::Cloud;
use crate::support::Scene;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Content {
    /// Writes that are safe to repeat, many of them to the same keys.
    Safe,
    /// Increments and creates too.
    Unsafe,
    /// The same, which a filter takes out of records that hold up to this many each.
    Filtered(usize),
}

#[derive(Debug)]
struct Case(Kind, &'static str, Content);

#[test]
fn an_import_loses_and_repeats_nothing() {
    let mut cases = Vec::new();
    for kind in KINDS {
        for format in INPUTS {
            cases.extend(
                [Content::Safe, Content::Unsafe, Content::Filtered(3)]
                    .map(|content| Case(kind, format, content)),
            );
        }
        cases.push(Case(kind, "jsonl", Content::Filtered(1)));
    }
    campaign("import", cases, import);
}

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Set,
    Create,
    Increment,
    Delete,
}

/// Each has a number of its own, so a stored value tells which writes made it.
struct Write {
    number: i64,
    operation: Operation,
    /// Without one, the job makes one.
    key: Option<String>,
}

enum Line {
    Writes(Vec<Write>),
    Bad(i64),
}

impl Write {
    fn random(rng: &mut Rng, number: i64, kind: Kind, content: Content) -> Self {
        use Operation::*;
        let (hot, counter) = (format!("hot{}", rng.u8(..8)), format!("counter{}", rng.u8(..20)));
        let (operation, key) = match rng.u8(..if content == Content::Safe { 65 } else { 100 }) {
            0..12 => (Set, Some(hot)),
            12..15 => (Delete, Some(hot)),
            15..30 => (Set, None),
            65..77 => (Increment, Some(counter)),
            77..79 if kind == Kind::Firestore => (Set, Some(counter)),
            77..80 => (Delete, Some(counter)),
            80..90 => (Increment, Some(format!("once{number}"))),
            90.. if kind == Kind::Firestore => (Create, Some(format!("new{number}"))),
            _ => (Set, Some(format!("plain{number}"))),
        };
        Self { number, operation, key }
    }

    fn record(&self, kind: Kind) -> Value {
        let [key, n, sum, tag] = columns(kind);
        let (number, marked) = (self.number, mark(self.number));
        let mut record = match self.operation {
            Operation::Set => json!({n: number, tag: marked}),
            Operation::Create => json!({"__op__": "create", n: number, tag: marked}),
            Operation::Increment => {
                json!({"__op__": "merge", sum: {"__increment__": number}, tag: marked})
            }
            Operation::Delete => json!({"__op__": "delete"}),
        };
        // A column of CSV can hold a tag only if its record has it inside a family.
        if let Some(sum) = record.as_object_mut().unwrap().remove("sums:n") {
            record["sums"] = json!({"n": sum});
        }
        self.key.iter().for_each(|name| record[key] = json!(name));
        record
    }
}

/// The fields for the key, a number that is set, one that is added to, and the mark.
fn columns(kind: Kind) -> [&'static str; 4] {
    match kind {
        Kind::Firestore => ["__name__", "n", "n", "mark"],
        Kind::Bigtable => ["__key__", "cf:n", "sums:n", "cf:mark"],
    }
}

/// What tells a dead letter's record, whatever shape the letter gives it.
fn mark(number: i64) -> String {
    format!("~{number}~")
}

impl Line {
    fn text(&self, &Case(kind, format, content): &Case) -> String {
        let [key, n, _, tag] = columns(kind);
        let record = match (self, content) {
            (Self::Bad(number), Content::Filtered(_)) => json!({"writes": mark(*number)}),
            (Self::Bad(number), _) if format == "jsonl" => return mark(*number),
            (Self::Bad(number), _) => {
                json!({key: "bad", "__op__": "unknown", n: 0, tag: mark(*number)})
            }
            (Self::Writes(writes), Content::Filtered(_)) => {
                json!({"writes": Value::from_iter(writes.iter().map(|write| write.record(kind))).to_string()})
            }
            (Self::Writes(writes), _) => writes[0].record(kind),
        };
        record.to_string()
    }
}

fn random_lines(&Case(kind, _, content): &Case, trial: &mut Trial) -> Vec<Line> {
    let (count, rng, mut numbers) = (trial.records(), &mut trial.rng, 1..);
    let line = |_| {
        if rng.u8(..25) == 0 {
            return Line::Bad(numbers.next().unwrap());
        }
        let writes = if let Content::Filtered(most) = content { rng.usize(..=most) } else { 1 };
        Line::Writes(
            numbers
                .by_ref()
                .take(writes)
                .map(|number| Write::random(rng, number, kind, content))
                .collect(),
        )
    };
    (0..count).map(line).collect()
}

fn import(case @ &Case(kind, format, content): &Case, trial: &mut Trial) {
    let (cloud, lines) = (Cloud::around(Scene::on_one_thread()), random_lines(case, trial));
    let name = files::write_input(&cloud.scene, format, lines.iter().map(|line| line.text(case)));
    let command = || {
        let mut command = cloud.import(&format!("{name} {} --auto-id {PACE}", kind.address()));
        match content {
            Content::Filtered(_) => command.args(["--jq", ".writes | fromjson | .[]"]),
            Content::Unsafe if format == "csv" => {
                command.arg(format!("--types={}=json", columns(kind)[2]))
            }
            _ => &mut command,
        };
        command
    };
    let job = Job::new(&cloud.scene, &command, Traffic::Writes, kind);
    let outcome = Job { issuer: Some(cloud.issuer.clone()), ..job }.run(trial);

    let (mut writes, mut bad, mut skipped) = (Vec::new(), BTreeSet::new(), 0);
    for line in lines {
        match line {
            Line::Bad(number) => drop(bad.insert(number)),
            Line::Writes(given) if given.is_empty() => skipped += 1,
            Line::Writes(given) => writes.extend(given),
        }
    }
    let [doubts, failed] = dead_letters(&outcome);
    assert_eq!(failed, bad, "the records that failed");
    assert!(doubts.len() <= trial.met.len() * IN_FLIGHT, "{} are in doubt", doubts.len());
    check_store(stored(&cloud.scene, kind, &outcome), &writes, &doubts);
    if let Some(counts) = outcome.counts {
        let expected = [writes.len() - doubts.len(), bad.len(), doubts.len(), skipped]
            .map(|count| count as u64);
        assert_eq!([counts.written, counts.failed, counts.in_doubt, counts.skipped], expected);
    }
}

/// The numbers of the writes in doubt, and of the records that failed.
fn dead_letters(outcome: &Outcome) -> [BTreeSet<i64>; 2] {
    let [mut doubts, mut failed] = [BTreeSet::new(), BTreeSet::new()];
    for letter in &outcome.dead_letters {
        let number = letter.to_string().split('~').find_map(|part| part.parse().ok());
        let kind =
            if letter["__error__"]["code"] == "IN_DOUBT" { &mut doubts } else { &mut failed };
        assert!(
            kind.insert(number.unwrap_or_else(|| panic!("{letter} has no mark"))),
            "this is there twice: {letter}"
        );
    }
    [doubts, failed]
}

/// The number at each of the job's keys. The application's must be as it left them.
fn stored(scene: &Scene, kind: Kind, outcome: &Outcome) -> BTreeMap<String, i64> {
    let store = scene.store(kind.address());
    let mut records = store.records();
    for (key, versions) in &outcome.history.0 {
        assert_eq!(records.remove(key), versions.last().unwrap().written.fields, "{key}");
    }
    let cells = records.keys().flat_map(|key| store.cells(key));
    let times =
        BTreeSet::from_iter(cells.filter(|cell| cell.family == "cf").map(|cell| cell.timestamp));
    assert!(times.len() <= 1, "every run gives cells the first run's time: {times:?}");
    records.into_iter().map(|(key, fields)| (key, fields["n"].as_i64().unwrap())).collect()
}

fn check_store(mut stored: BTreeMap<String, i64>, writes: &[Write], doubts: &BTreeSet<i64>) {
    let (mut possible, mut keyless) = (BTreeMap::<&str, BTreeSet<Option<i64>>>::new(), Vec::new());
    for &Write { number, operation, ref key } in writes {
        let is_in_doubt = doubts.contains(&number);
        assert!(
            !is_in_doubt || matches!(operation, Operation::Increment | Operation::Create),
            "write {number} is safe to repeat"
        );
        let Some(key) = key else {
            keyless.push(number);
            continue;
        };
        let states = possible.entry(key).or_insert([None].into());
        let applied = states.iter().map(|state| match operation {
            Operation::Set | Operation::Create => Some(number),
            Operation::Increment => Some(state.unwrap_or(0) + number),
            Operation::Delete => None,
        });
        *states = applied.chain(states.iter().copied().filter(|_| is_in_doubt)).collect();
    }
    for (key, states) in possible {
        let found = stored.remove(key);
        assert!(states.contains(&found), "{key} is {found:?}, and not one of {states:?}");
    }
    let mut generated = Vec::from_iter(stored.into_values());
    generated.sort_unstable();
    assert_eq!(generated, keyless, "each keyless record has one id");
}
