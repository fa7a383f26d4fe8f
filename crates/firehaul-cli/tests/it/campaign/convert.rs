//! A file into a file.

use serde_json::json;

use super::driver::Job;
use super::files::{self, INPUTS, OUTPUTS};
use super::plan::Traffic;
use super::script::Others;
use super::shape::{FILTERS, Filter, Kind};
use super::{Trial, campaign};
use crate::application::key;
use crate::support::Scene;

/// Makes the input several blocks long, even when compressed.
const PADDING: usize = 2500;

/// From the first format to the second.
#[derive(Debug)]
struct Case(&'static str, &'static str, Filter);

#[test]
fn a_conversion_has_each_record_once_and_in_order() {
    let formats = INPUTS.into_iter().flat_map(|input| OUTPUTS.map(|output| (input, output)));
    // Five, so that each of the six outputs meets every filter.
    let filters = [Filter::Absent; 2].into_iter().chain(FILTERS).cycle();
    let cases = formats.zip(filters).map(|((input, output), filter)| Case(input, output, filter));
    campaign("convert", cases.collect(), convert);
}

fn convert(&Case(input, output, filter): &Case, trial: &mut Trial) {
    let (scene, mut rng, name) =
        (Scene::on_one_thread(), trial.rng.fork(), format!("out.{output}"));
    let record = |id| {
        let padding =
            String::from_iter((0..PADDING / 33).map(|_| format!("x{:032x}", rng.u128(..))));
        (key(id), json!({"id": id, "padding": padding}))
    };
    let records = Vec::from_iter((0..trial.records()).map(record));
    let lines = records
        .iter()
        .map(|(key, fields)| format!(r#"{{"__name__":"{key}",{}"#, &fields.to_string()[1..]));
    let input = files::write_input(&scene, input, lines);
    let command = || {
        let mut command = scene.command(&format!("export {input} {name} --json"));
        command.args(filter.arguments(Kind::Firestore, Kind::Firestore));
        command
    };
    let job = Job::new(&scene, &command, Traffic::Files, Kind::Firestore);
    let outcome = Job { others: Others::Idle, output: Some(&name), ..job }.run(trial);

    let (mut expected, mut failed, mut skipped) = (Vec::new(), Vec::new(), 0);
    for (key, fields) in records {
        match filter.outputs(&key) {
            None => failed.push(key),
            Some(keys) if keys.is_empty() => skipped += 1,
            Some(keys) => expected.extend(keys.into_iter().map(|key| (key, fields.clone()))),
        }
    }
    let found = files::records(&scene, &name);
    let wrong =
        (0..found.len().max(expected.len())).find(|&index| found.get(index) != expected.get(index));
    assert_eq!(wrong, None, "the first wrong record, of {} for {}", found.len(), expected.len());
    assert_eq!(Vec::from_iter(outcome.dead_keys()), failed);
    if let Some(counts) = outcome.counts {
        let found = [counts.written, counts.failed, counts.in_doubt, counts.skipped];
        assert_eq!(found, [expected.len() as u64, failed.len() as u64, 0, skipped]);
    }
}
