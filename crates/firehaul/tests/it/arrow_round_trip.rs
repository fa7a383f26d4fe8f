//! Records come back from Arrow exactly, from columns that people can use.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_schema::DataType;
use fastrand::Rng;
use firehaul::Record;
use firehaul::arrow::{
    BatchBuilder, Columns, REST, RecordBatch, SchemaRef, for_each_record, with_types,
};

const SCALARS: [&[&str]; 9] = [
    &["true", "false"],
    &["0", "-7", "9007199254740992"],
    &["1", "9007199254740993", "-9223372036854775808", "9223372036854775807"],
    &["1.0", "0.5", "-0.0", "1e300", r#"{"__double__":"NaN"}"#, r#"{"__double__":"-Infinity"}"#],
    &["1", "2", "2.5"],
    &[r#""""#, r#""é\n""#, r#""1""#],
    &[r#""a""#, r#"{"__bytes__":"AP8="}"#, r#"{"__bytes__":"YQ=="}"#, r#"{"__ref__":"c/d"}"#],
    &[
        r#"{"__timestamp__":"0001-01-01T00:00:00Z"}"#,
        r#"{"__timestamp__":"9999-12-31T23:59:59.999999Z"}"#,
        r#"{"__timestamp__":"1969-12-31T23:59:59.000000001Z"}"#,
    ],
    &[
        r#"{"__geo__":[51.5,-0.0]}"#,
        r#"{"__type__":"__vector__","value":[1.0,0.25]}"#,
        r#"{"__type__":"__vector__","value":[1,0.25]}"#,
        r#"{"__ref__":"c/d","more":1}"#,
        r#"{"__increment__":1}"#,
    ],
];

/// `plan` is the same for every record of a set, and `noise` is how often a value strays from it.
fn value(mut plan: Rng, rng: &mut Rng, noise: f32, depth: u8) -> String {
    if rng.f32() < noise {
        plan = rng.fork();
    }
    match plan.usize(..if depth < 4 { 16 } else { 10 }) {
        _ if rng.f32() < noise => "null".into(),
        kind @ ..9 if plan.bool() => rng.choice(SCALARS[kind]).unwrap().to_string(),
        kind @ ..9 => plan.choice(SCALARS[kind]).unwrap().to_string(),
        9 => plan.choice(["null", "{}", "[]"]).unwrap().into(),
        10..13 => {
            let items: Vec<_> =
                (0..rng.u8(..4)).map(|_| value(plan.clone(), rng, noise, depth + 1)).collect();
            format!("[{}]", items.join(","))
        }
        _ => object(plan, rng, noise, depth + 1),
    }
}

fn object(mut plan: Rng, rng: &mut Rng, noise: f32, depth: u8) -> String {
    let mut fields = Vec::new();
    for name in ["a", "b", "c", "A", "", "a.b", "0", "cf:q", "__name__", "__rest__"] {
        let (is_used, plan) = (plan.u8(..if name.len() == 1 { 2 } else { 8 }) == 0, plan.fork());
        if is_used && rng.f32() >= noise {
            fields.push(format!("{name:?}:{}", value(plan, rng, noise, depth)));
        }
    }
    if plan.u8(..8) == 0 {
        for key in (0..rng.u8(..9)).map(|_| rng.u16(..)).collect::<std::collections::BTreeSet<_>>()
        {
            fields.push(format!(r#""k{key}":{}"#, value(plan.clone(), rng, noise, depth.max(3))));
        }
    }
    rng.shuffle(&mut fields);
    format!("{{{}}}", fields.join(","))
}

pub(crate) fn random_records(seed: u64) -> Vec<Record> {
    let mut rng = Rng::with_seed(seed);
    let (plan, noise) = (rng.fork(), rng.choice([0.0, 0.0, 0.02, 0.3]).unwrap());
    (0..rng.usize(..80))
        .map(|_| object(plan.clone(), &mut rng, noise, 0).parse().unwrap())
        .collect()
}

/// JSON with every map's fields in one order.
pub(crate) fn canonical(record: &Record) -> String {
    let mut json: serde_json::Value = serde_json::from_str(&record.to_string()).unwrap();
    json.sort_all_objects();
    json.to_string()
}

pub(crate) fn parse<S: AsRef<str>>(lines: impl IntoIterator<Item = S>) -> Vec<Record> {
    lines.into_iter().map(|line| line.as_ref().parse().unwrap()).collect()
}

fn observe(records: &[Record]) -> Columns {
    let mut columns = Columns::new();
    records.iter().for_each(|record| columns.observe(record));
    columns
}

/// Builds a batch, and checks that it gives the records back.
#[track_caller]
pub(crate) fn exact_batch(schema: SchemaRef, records: &[Record]) -> RecordBatch {
    let mut builder = BatchBuilder::new(schema).unwrap();
    records.iter().for_each(|record| builder.push(record).unwrap());
    let (batch, mut expected) = (builder.finish().unwrap(), records.iter().map(canonical));
    for_each_record(&batch, |record| assert_eq!(Some(canonical(record.unwrap())), expected.next()))
        .unwrap();
    assert_eq!(expected.next(), None);
    batch
}

#[track_caller]
fn inferred<S: AsRef<str>>(lines: impl IntoIterator<Item = S>) -> RecordBatch {
    let records = parse(lines);
    exact_batch(observe(&records).schema(), &records)
}

fn leaves(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(fields) => fields.iter().map(|field| leaves(field.data_type())).sum(),
        DataType::List(child) | DataType::Map(child, _) => leaves(child.data_type()),
        _ => 1,
    }
}

#[test]
fn random_records_come_back_exactly_and_the_rest_is_there_only_if_used() {
    let mut with_rest = 0;
    for seed in 0..400 {
        let records = random_records(seed);
        let (first, second) = records.split_at(records.len() / 3);
        let mut columns = observe(first);
        exact_batch(columns.open_schema(), &records);
        columns.merge(observe(second));
        assert_eq!(columns.schema(), observe(&records).schema(), "seed {seed}");
        let batch = exact_batch(columns.schema(), &records);
        if let Some(rest) = batch.column_by_name(REST).filter(|_| batch.num_columns() > 1) {
            assert!(rest.null_count() < records.len(), "seed {seed}");
            with_rest += 1;
        }
    }
    assert!((50..350).contains(&with_rest), "the sets must be of both kinds: {with_rest}");
}

#[test]
fn no_choice_of_rows_is_taken_for_a_cleared_column() {
    for seed in 0..100 {
        let records = random_records(seed);
        let batch = with_types(exact_batch(observe(&records).plain_schema(), &records));
        for (start, record) in records.iter().enumerate() {
            let mut back = Vec::new();
            let rows = batch.slice(start, (records.len() - start).min(1 + start % 3));
            for_each_record(&rows, |record| back.push(canonical(record.unwrap()))).unwrap();
            assert_eq!(back[0], canonical(record), "seed {seed}");
        }
    }
}

#[test]
fn of_names_that_differ_only_in_case_the_commonest_gets_the_column() {
    let batch = inferred([r#"{"Name":1,"name":2,"":3}"#, r#"{"name":4}"#]);
    let names: Vec<_> = batch.schema_ref().fields().iter().map(|field| field.name()).collect();
    assert_eq!(names, ["name", REST]);
}

#[test]
fn integers_with_gaps_are_a_plain_column() {
    for (lines, rests) in [
        ([r#"{"n":1}"#, r#"{"n":null}"#, r#"{"n":2}"#, r#"{"n":null}"#], None),
        ([r#"{"n":1}"#, "{}", r#"{"n":2}"#, "{}"], None),
        ([r#"{"n":1}"#, "{}", r#"{"n":2}"#, r#"{"n":null}"#], Some(r#"{"n":null}"#)),
        ([r#"{"n":1}"#, "{}", r#"{"n":2}"#, r#"{"n":"many"}"#], Some(r#"{"n":"many"}"#)),
    ] {
        let batch = inferred(lines);
        let numbers: Vec<_> = batch["n"].as_primitive::<Int64Type>().iter().collect();
        assert_eq!(numbers, [Some(1), None, Some(2), None]);
        assert_eq!(batch.column_by_name(REST).map(|rest| rest.as_string::<i32>().value(3)), rests);
    }
}

#[test]
fn integers_among_doubles_can_be_summed() {
    let batch = inferred([r#"{"n":1}"#, r#"{"n":2.5}"#, r#"{"n":3}"#]);
    assert_eq!(batch["n"].as_primitive::<Float64Type>().values(), &[1.0, 2.5, 3.0]);
    assert_eq!(batch.num_columns(), 1);
    let batch =
        inferred([r#"{"n":1}"#, r#"{"n":1.0}"#, r#"{"n":0.5}"#, r#"{"n":9007199254740993}"#]);
    assert_eq!(
        batch["n"].as_primitive::<Float64Type>().values(),
        &[1.0, 1.0, 0.5, 9007199254740992.0]
    );
}

#[test]
fn bigtable_rows_with_binary_keys_and_versions_need_no_rest() {
    let batch = inferred([
        r#"{"__key__":"a","cf":{"v":[{"value":"new","timestamp":2000},{"value":"old","timestamp":1000}]}}"#,
        r#"{"__key__":{"__bytes__":"5g=="},"cf":{"v":[{"value":{"__bytes__":"AP8="},"timestamp":0}]}}"#,
    ]);
    assert_eq!(
        batch["__key__"].as_binary::<i32>().iter().flatten().collect::<Vec<_>>(),
        [b"a", b"\xe6"]
    );
    assert_eq!(batch.num_columns(), 2);
}

#[test]
fn keys_that_are_data_make_a_map_and_no_columns() {
    for records in [50, 3000] {
        let batch =
            inferred((0..records).map(|n| format!(r#"{{"likes":{{"u{n}":{{"stars":{n}}}}}}}"#)));
        assert_eq!(batch.num_columns(), 1);
        assert_eq!(batch["likes"].as_map().values().as_struct().column_names(), ["stars"]);
    }
}

#[test]
fn endless_top_level_names_leave_only_the_common_ones_as_columns() {
    let late = |n| if n > 4000 { r#","late":true"# } else { "" };
    let batch = inferred((0..5000).map(|n| format!(r#"{{"id":{n},"u{n}":1{}}}"#, late(n))));
    let names: Vec<_> = batch.schema_ref().fields().iter().map(|field| field.name()).collect();
    assert_eq!(names, ["id", "late", REST]);
}

#[test]
fn names_that_multiply_down_the_levels_and_deep_nesting_stay_bounded() {
    let line = |n: u32| {
        format!(r#"{{"m":{{"a{}":{{"b{}":{{"c{}":1}}}}}}}}"#, n % 30, n / 30 % 30, n / 900)
    };
    let batch = inferred((0..9000).map(line));
    assert!(leaves(batch["m"].data_type()) < 4000);
    inferred([format!(r#"{{"a":{}1{}}}"#, r#"[{"a":"#.repeat(30), "}]".repeat(30))]);
}
