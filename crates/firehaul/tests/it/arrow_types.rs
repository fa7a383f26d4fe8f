//! Batches and schemas that other programs made.

use std::sync::Arc;

use arrow_array::builder::{Int32Builder, MapBuilder, StringBuilder};
use arrow_array::types::*;
use arrow_array::*;
use arrow_buffer::i256;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use firehaul::arrow::{BatchBuilder, REST, for_each_record};

use crate::arrow_round_trip::{exact_batch, parse};

fn rows(batch: &RecordBatch) -> Vec<String> {
    let mut rows = Vec::new();
    for_each_record(batch, |row| {
        rows.push(row.map_or_else(|cause| cause.to_string(), |row| row.to_string()))
    })
    .unwrap();
    rows
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

/// Each row is this JSON value or, after `!`, an error that holds these words. So is each row of a slice.
#[track_caller]
fn reads(array: impl Array + 'static, expected: &[&str]) {
    let whole = batch([("v", Arc::new(array))]);
    let all = rows(&whole);
    assert_eq!(all.len(), expected.len());
    for (row, expected) in all.iter().zip(expected) {
        match expected.strip_prefix('!') {
            Some(words) => assert!(row.starts_with("field \"v") && row.contains(words), "{row}"),
            None => assert_eq!(*row, format!(r#"{{"v":{expected}}}"#)),
        }
    }
    assert_eq!(rows(&whole.slice(1, all.len() - 1)), all[1..]);
}

fn time(text: &str) -> String {
    format!(r#"{{"__timestamp__":"{text}"}}"#)
}

#[test]
fn numbers_keep_their_value_or_cost_their_row() {
    reads(Int8Array::from(vec![Some(-128), None]), &["-128", "null"]);
    reads(UInt32Array::from(vec![0, u32::MAX]), &["0", "4294967295"]);
    reads(
        UInt64Array::from(vec![1 << 63, (1 << 63) - 1]),
        &["!outside int64", "9223372036854775807"],
    );
    reads(Float32Array::from(vec![1.0, f32::NAN]), &["1.0", r#"{"__double__":"NaN"}"#]);
    let decimals = |values: &[i128], scale| {
        Decimal128Array::from(values.to_vec()).with_precision_and_scale(38, scale).unwrap()
    };
    reads(decimals(&[1999, -5, 0, 100], 2), &["19.99", "-0.05", "0.00", "1.00"]);
    reads(decimals(&[-7, 1 << 63], 0), &["-7", "!outside int64"]);
    reads(decimals(&[-7, 0], -3), &["-7000", "0"]);
    reads(
        decimals(
            &[1_500_000_000_000_000_000, 333_333_333_333_333_333, 300_000_000_000_000_040],
            18,
        ),
        &["1.500000000000000000", "!more digits than a double", "0.300000000000000040"],
    );
    let wide = Decimal256Array::from(vec![i256::MIN, i256::from(5)]);
    reads(wide.clone().with_precision_and_scale(76, 76).unwrap().slice(0, 1), &["!more digits"]);
    reads(wide.with_precision_and_scale(76, -128).unwrap(), &["!outside int64"; 2]);
}

#[test]
fn times_of_every_unit_are_the_same_instant() {
    let day = time("1969-12-31T00:00:00Z");
    reads(TimestampSecondArray::from(vec![-86_400]).with_timezone("+09:00"), &[&day]);
    reads(TimestampMillisecondArray::from(vec![-1]), &[&time("1969-12-31T23:59:59.999Z")]);
    reads(TimestampNanosecondArray::from(vec![1]), &[&time("1970-01-01T00:00:00.000000001Z")]);
    reads(Date32Array::from(vec![-1, -719_162]), &[&day, &time("0001-01-01T00:00:00Z")]);
    reads(Date64Array::from(vec![-86_400_000]), &[&day]);
    reads(Time32SecondArray::from(vec![0, 45_290]), &[r#""00:00:00""#, r#""12:34:50""#]);
    reads(Time64MicrosecondArray::from(vec![1_050_000]), &[r#""00:00:01.05""#]);
    reads(DurationMillisecondArray::from(vec![-1500]), &["-1.500"]);
    reads(DurationSecondArray::from(vec![2]), &["2.0"]);
    let intervals =
        [(0, 1, 500_000_000), (1, 0, 0)].map(|(m, d, n)| IntervalMonthDayNano::new(m, d, n));
    reads(IntervalMonthDayNanoArray::from(intervals.to_vec()), &["86400.500000000", "!has months"]);
}

#[test]
fn every_layout_of_text_and_bytes_reads_alike() {
    let long = "more than twelve bytes";
    let texts = [Some("é"), None, Some(long), Some(long)];
    let expected = [r#""é""#, "null", &format!("{long:?}"), &format!("{long:?}")];
    reads(LargeStringArray::from(texts.to_vec()), &expected);
    reads(StringViewArray::from(texts.to_vec()), &expected);
    reads(DictionaryArray::<UInt8Type>::from_iter(texts), &expected);
    reads(RunArray::<Int32Type>::from_iter(texts), &expected);
    reads(DictionaryArray::<Int8Type>::from_iter([None::<&str>; 2]), &["null"; 2]);
    reads(NullArray::new(2), &["null"; 2]);
    let (bytes, expected) =
        ([&[0u8, 255][..], b"ab"], [r#"{"__bytes__":"AP8="}"#, r#"{"__bytes__":"YWI="}"#]);
    reads(LargeBinaryArray::from(bytes.to_vec()), &expected);
    reads(BinaryViewArray::from(bytes.to_vec()), &expected);
    reads(FixedSizeBinaryArray::try_from_iter(bytes.into_iter()).unwrap(), &expected);
}

#[test]
fn every_layout_of_lists_and_maps_reads_alike() {
    let lists = [Some(vec![Some(1), None]), None, Some(vec![Some(3), Some(4)])];
    let expected = ["[1,null]", "null", "[3,4]"];
    let large = LargeListArray::from_iter_primitive::<Int16Type, _, _>(lists.clone());
    reads(LargeListViewArray::from(large.clone()), &expected);
    reads(large, &expected);
    reads(FixedSizeListArray::from_iter_primitive::<Int16Type, _, _>(lists, 2), &expected);

    let mut maps = MapBuilder::new(None, Int32Builder::new(), StringBuilder::new());
    for keys in [&[1, 2][..], &[], &[3, 3]] {
        keys.iter().for_each(|&key| {
            maps.keys().append_value(key);
            maps.values().append_value("x");
        });
        maps.append(true).unwrap();
    }
    reads(maps.finish(), &[r#"{"1":"x","2":"x"}"#, "{}", "!given twice"]);
}

#[test]
fn reserved_columns_become_fields_and_are_never_null() {
    let increment =
        StructArray::try_from(vec![("__increment__", Arc::new(Int64Array::from(vec![1, 2])) as _)]);
    let batch = batch([
        ("__key__", Arc::new(StringArray::from(vec!["a", "b"]))),
        ("__op__", Arc::new(StringArray::from(vec![Some("delete"), None]))),
        ("__partial__", Arc::new(BooleanArray::from(vec![None, Some(true)]))),
        ("cf:n", Arc::new(increment.unwrap())),
        ("__index_level_0__", Arc::new(Int64Array::from(vec![4, 9]))),
    ]);
    let expected = [
        r#"{"__key__":"a","__op__":"delete","cf:n":{"__increment__":1}}"#,
        r#"{"__key__":"b","__partial__":true,"cf:n":{"__increment__":2}}"#,
    ];
    assert_eq!(rows(&batch), expected);
}

#[test]
fn a_column_that_cannot_be_read_is_one_error_with_its_name() {
    let months: ArrayRef = Arc::new(IntervalYearMonthArray::from(vec![1]));
    let nested = StructArray::try_from(vec![("term", months)]).unwrap();
    let one: ArrayRef = Arc::new(Int8Array::from(vec![1]));
    for (batch, words) in [
        (batch([("loan", Arc::new(nested))]), r#"column "loan.term" has the type Interval"#),
        (batch([("a", one.clone()), ("a", one)]), r#"two columns "a""#),
    ] {
        let error = for_each_record(&batch, |_| panic!("no row is given")).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn an_edited_column_wins_over_the_rest_and_a_damaged_rest_costs_its_row() {
    let batch = batch([
        ("n", Arc::new(Float64Array::from(vec![Some(1.0), Some(2.0), None, None]))),
        (
            REST,
            Arc::new(StringViewArray::from(vec![r#"{"n":1}"#, r#"{"n":1}"#, r#"{"n":1}"#, "{"])),
        ),
    ]);
    let rows = rows(&batch);
    assert_eq!(rows[..3], [r#"{"n":1}"#, r#"{"n":2.0}"#, r#"{"n":1}"#]);
    assert!(rows[3].starts_with(r#"field "__rest__" is damaged"#), "{}", rows[3]);
}

fn schema(columns: &[(&str, &str)]) -> SchemaRef {
    let field =
        |&(name, data_type): &(&str, &str)| Field::new(name, data_type.parse().unwrap(), true);
    Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
}

#[test]
fn a_given_type_takes_what_it_can_hold_and_the_rest_keeps_all_else() {
    let (day, noon) = (time("2024-01-31T00:00:00Z"), time("2024-01-31T12:00:00.5Z"));
    let (geo, vector) = (r#"{"__geo__":[1.0,2.5]}"#, r#"{"__type__":"__vector__","value":[0.1]}"#);
    for (data_type, value, shown) in [
        ("Int32", "2.0", Some("2")),
        ("Int32", "2.5", None),
        ("Int8", "128", None),
        ("UInt64", "-1", None),
        ("Int64", r#""1""#, None),
        ("Float64", "3", Some("3.0")),
        ("Float64", "9007199254740993", None),
        ("Float32", "0.1", Some("0.10000000149011612")),
        ("Float32", "1e300", None),
        ("Decimal128(5, 2)", "-19.9", Some("-19.90")),
        ("Decimal128(5, 2)", "0.001", None),
        ("Decimal128(5, 2)", "1000", None),
        ("LargeUtf8", r#"{"__ref__":"c/d"}"#, Some(r#""c/d""#)),
        ("Binary", r#""a""#, Some(r#"{"__bytes__":"YQ=="}"#)),
        ("Date32", &day, Some(&day)),
        ("Date32", &noon, None),
        ("Timestamp(s)", &noon, None),
        ("Timestamp(ns)", &time("0001-01-01T00:00:00Z"), None),
        (
            r#"Struct("latitude": Float64, "longitude": Float64)"#,
            geo,
            Some(r#"{"latitude":1.0,"longitude":2.5}"#),
        ),
        ("LargeList(Float64)", vector, Some("[0.1]")),
        ("List(Int64)", r#"[1,"two"]"#, None),
    ] {
        let records = parse([format!(r#"{{"v":{value},"other":1}}"#)]);
        exact_batch(schema(&[(REST, "Utf8"), ("v", data_type)]), &records);
        let mut builder = BatchBuilder::new(schema(&[("v", data_type)])).unwrap();
        let pushed = builder.push(&records[0]);
        match shown {
            Some(_) => pushed.unwrap(),
            None => assert!(pushed.unwrap_err().to_string().starts_with("field \"v"), "{value}"),
        }
        let expected = Vec::from_iter(shown.map(|shown| format!(r#"{{"v":{shown}}}"#)));
        assert_eq!(rows(&builder.finish().unwrap()), expected, "{data_type}");
    }
}

#[test]
fn a_refused_record_leaves_no_trace_in_the_batch() {
    let list = DataType::new_list(r#"Struct("s": Utf8, "n": Int64)"#.parse().unwrap(), true);
    let fields = vec![Field::new("l", list, true), Field::new("id", DataType::Int64, false)];
    let mut builder = BatchBuilder::new(Arc::new(Schema::new(fields))).unwrap();
    let good = r#"{"l":[{"s":"a","n":1}],"id":1}"#;
    let lines =
        [good, r#"{"l":[{"s":"b"},{"s":"c","n":true}],"id":2}"#, r#"{"l":[{"s":"d"}]}"#, good];
    let errors: Vec<_> =
        parse(lines).iter().filter_map(|record| builder.push(record).err()).collect();
    assert!(
        errors[0].to_string().starts_with(r#"field "l[1].n" is true, and its column of Int64"#)
    );
    assert_eq!(errors[1].to_string(), r#"field "id" is missing, and its column is not nullable"#);
    assert_eq!(rows(&builder.finish().unwrap()), [good; 2]);
}
