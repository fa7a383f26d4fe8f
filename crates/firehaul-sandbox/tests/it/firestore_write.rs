use fs::document_transform::FieldTransform;
use fs::document_transform::field_transform::TransformType;
use fs::precondition::ConditionType;
use fs::value::ValueType;
use tonic::Code;

use crate::support::*;

fn double(number: f64) -> fs::Value {
    value(ValueType::DoubleValue(number))
}

fn text(length: usize) -> fs::Value {
    value(ValueType::StringValue("x".repeat(length)))
}

fn array(values: impl Into<Vec<fs::Value>>) -> fs::Value {
    value(ValueType::ArrayValue(fs::ArrayValue { values: values.into() }))
}

fn vector(values: Vec<fs::Value>) -> fs::Value {
    map([
        ("__type__", value(ValueType::StringValue("__vector__".into()))),
        ("value", array(values)),
    ])
}

fn masked(write: fs::Write, paths: &[&str]) -> fs::Write {
    let field_paths = paths.iter().map(|path| (*path).into()).collect();
    fs::Write { update_mask: Some(fs::DocumentMask { field_paths }), ..write }
}

fn transformed(mut write: fs::Write, path: &str, kind: TransformType) -> fs::Write {
    write
        .update_transforms
        .push(FieldTransform { field_path: path.into(), transform_type: Some(kind) });
    write
}

fn only_if(write: fs::Write, condition: ConditionType) -> fs::Write {
    fs::Write {
        current_document: Some(fs::Precondition { condition_type: Some(condition) }),
        ..write
    }
}

fn delete(name: String) -> fs::Write {
    fs::Write { operation: Some(fs::write::Operation::Delete(name)), ..Default::default() }
}

#[tokio::test]
async fn a_mask_sets_and_deletes_only_the_fields_that_it_names() {
    let pair = Pair::start(|_| {}).await;
    pair.write_one(set(
        "c/d",
        [("a", map([("b", int(1)), ("c", int(2))])), ("gone", int(3)), ("n", int(4))],
    ))
    .await;
    let fields = [
        ("a", map([("b", int(5))])),
        ("a.`b", int(6)),
        ("n", map([("m", int(7))])),
        ("unnamed", int(8)),
    ];
    pair.write_one(masked(set("c/d", fields), &["a.b", r"`a.\`b`", "gone", "n.m", "no.such"]))
        .await;
    let expected = map([
        ("a", map([("b", int(5)), ("c", int(2))])),
        ("a.`b", int(6)),
        ("n", map([("m", int(7))])),
    ]);
    assert_eq!(pair.fields("c/d"), Some(expected));
}

#[tokio::test]
async fn transforms_follow_the_rules_for_mixed_numbers() {
    use TransformType::*;
    let items = |values: &[fs::Value]| fs::ArrayValue { values: values.into() };
    let cases = [
        (int(1), Increment(int(2)), int(3)),
        (int(1), Increment(double(2.0)), double(3.0)),
        (int(i64::MAX), Increment(int(1)), int(i64::MAX)),
        (text(1), Increment(int(2)), int(2)),
        (int(3), Maximum(double(3.0)), int(3)),
        (double(9007199254740992.0), Maximum(int(9007199254740993)), int(9007199254740993)),
        (int(3), Minimum(double(2.5)), double(2.5)),
        (
            array([int(3)]),
            AppendMissingElements(items(&[double(3.0), int(4), int(4)])),
            array([int(3), int(4)]),
        ),
        (
            array([int(3), double(f64::NAN), int(4)]),
            RemoveAllFromArray(items(&[double(3.0), double(f64::NAN)])),
            array([int(4)]),
        ),
    ];
    let pair = Pair::start(|_| {}).await;
    for (old, transform, new) in cases {
        pair.write_one(transformed(set("c/d", [("a", old)]), "a", transform)).await;
        assert_eq!(pair.fields("c/d"), Some(map([("a", new)])));
    }
    pair.write_one(transformed(set("c/d", []), "at", SetToServerValue(1))).await;
    let updated = pair.sandbox.documents()[0].update_time.unwrap();
    assert_eq!(pair.fields("c/d"), Some(map([("at", value(ValueType::TimestampValue(updated)))])));
}

#[tokio::test]
async fn preconditions_hold_against_the_stored_document() {
    use ConditionType::*;
    let pair = Pair::start(|_| {}).await;
    let write =
        |number, condition| pair.write_one(only_if(set("c/d", [("n", int(number))]), condition));
    assert_eq!(write(1, Exists(true)).await, Code::NotFound);
    assert_eq!(write(1, Exists(false)).await, Code::Ok);
    assert_eq!(write(2, Exists(false)).await, Code::AlreadyExists);
    let first = pair.sandbox.documents()[0].update_time.unwrap();
    assert_eq!(write(1, UpdateTime(first)).await, Code::Ok, "this changes nothing");
    assert_eq!(write(2, UpdateTime(first)).await, Code::Ok);
    assert_eq!(write(3, UpdateTime(first)).await, Code::FailedPrecondition);
    assert_eq!(pair.write_one(only_if(delete(name("c/d")), Exists(true))).await, Code::Ok);
    assert_eq!(pair.fields("c/d"), None);
    assert_eq!((pair.sandbox.stats().applied, pair.sandbox.stats().deletes), (4, 1));
}

#[tokio::test]
async fn a_write_at_a_limit_passes_and_one_past_it_fails_alone() {
    let field = |value| set("c/d", [("a", value)]);
    let nested = |depth| field((0..depth).fold(int(1), |inner, _| map([("a", inner)])));
    let id = |id: &str| set(&format!("c/{id}"), []);
    let path = |length| field(map([(&"b".repeat(length), int(1))]));
    // 20 bytes for the name, 32 for the document, and 3 for each field and its string.
    let sized = |size: usize| set("c/d", [("a", text(1_000_000)), ("b", text(size - 1_000_058))]);
    let add = |write, path: &str| transformed(write, path, TransformType::Increment(int(1)));
    let transforms = |count| (0..count).fold(id("d"), |write, _| add(write, "a"));
    let cases = [
        (nested(20), nested(21)),
        (id(&"x".repeat(1500)), id(&"x".repeat(1501))),
        (id("__id7__"), id("__x__")),
        (id("__id-1__"), id("__id0__")),
        (id("..."), id("..")),
        (id("d/e/f"), id("d/e")),
        (field(text(1_048_487)), field(text(1_048_488))),
        (sized(1_048_576), sized(1_048_577)),
        (path(1498), path(1499)),
        (field(map([("__x", int(1))])), field(map([("__x__", int(1))]))),
        (field(array([map([("a", array([]))])])), field(array([array([])]))),
        (field(vector(vec![double(1.0); 2048])), field(vector(vec![double(1.0); 2049]))),
        (field(vector(vec![double(f64::INFINITY)])), field(vector(vec![double(f64::NAN)]))),
        (
            field(array([map([("v", vector(vec![double(1.0)]))])])),
            field(array([vector(vec![double(1.0)])])),
        ),
        (masked(id("d"), &["`a-b`"]), masked(id("d"), &["a-b"])),
        (transforms(500), transforms(501)),
        (add(transforms(1), "b.a"), add(transforms(1), "a.b")),
        (delete(name("c/d")), delete("projects/q/databases/(default)/documents/c/d".into())),
    ];
    let pair = Pair::start(|_| {}).await;
    for (case, (at, past)) in cases.into_iter().enumerate() {
        assert_eq!(pair.write_one(at).await, Code::Ok, "case {case}");
        assert_eq!(
            pair.write([past, id("good")]).await,
            Ok(vec![Code::InvalidArgument, Code::Ok]),
            "case {case}"
        );
    }
}

#[tokio::test]
async fn a_fault_of_the_request_applies_none_of_it() {
    let pair = Pair::start(|config| config.invalid_fails_request = true).await;
    let large = (0..11).map(|index| set(&format!("c/{index}"), [("a", text(1_000_000))]));
    let twice = vec![set("c/a", []), delete(name("c/a"))];
    for writes in
        [numbered(501).collect(), large.collect(), twice, vec![set("c/a", []), set("c/..", [])]]
    {
        assert_eq!(pair.write(writes).await, Err(Code::InvalidArgument));
    }
    assert_eq!(pair.sandbox.documents(), []);
}

#[tokio::test]
async fn discarding_checks_limits_and_takes_preconditions_as_met() {
    let pair = Pair::start(|config| config.discard = true).await;
    let writes = [only_if(set("c/a", []), ConditionType::Exists(true)), set("c/..", [])];
    assert_eq!(pair.write(writes).await, Ok(vec![Code::Ok, Code::InvalidArgument]));
    assert_eq!(pair.sandbox.documents(), []);
    assert_eq!(pair.sandbox.stats().applied, 1);
}
