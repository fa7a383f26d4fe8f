//! What is particular to Firestore.

use std::collections::BTreeMap;

use firehaul::firestore::proto::value::ValueType;
use firehaul::firestore::proto::{self, write::Operation};
use firehaul::{GeoPoint, Reference, Time, Timestamp, Transform, Vector, Writer};
use firehaul_sandbox::{Action, Call, Message};
use serde::Serialize;
use serde_json::json;
use tonic::Status;

use crate::support::Store::Firestore;
use crate::support::*;

pub(crate) fn writes(call: &Call) -> &[proto::Write] {
    let Message::BatchWrite(request) = &call.message else { panic!("{call:?}") };
    &request.writes
}

/// Writes fields to the document `a`, and gives the outcome by name.
async fn apply(rig: &Rig, fields: &str) -> &'static str {
    run(rig.writer(), [record(format!(r#"{{"__name__":"a",{fields}}}"#))]).await;
    rig.failures.take().first().map_or("OK", |failure| failure.code_name())
}

/// Compares the document `a` with one that is set plainly.
async fn assert_holds(rig: &Rig, fields: &str) {
    let plain = record(format!(r#"{{"__name__":"plain",{fields}}}"#));
    assert_eq!(run(rig.writer(), [plain]).await, [1, 0, 0, 0]);
    assert_eq!(
        rig.document("a").unwrap().fields,
        rig.document("plain").unwrap().fields,
        "{fields}"
    );
}

#[tokio::test(start_paused = true)]
async fn each_operation_and_transform_does_what_it_says() {
    let rig = Rig::start(Firestore).await;
    assert_eq!(apply(&rig, r#""__op__":"update","n":1"#).await, "NOT_FOUND");
    for (step, expected) in [
        (r#""__op__":"create","n":1"#, r#""n":1"#),
        (r#""m":{"x":1,"y":2}"#, r#""m":{"x":1,"y":2}"#),
        (r#""__op__":"merge","m":{"y":3},"n":1"#, r#""m":{"x":1,"y":3},"n":1"#),
        (r#""__op__":"merge""#, r#""m":{"x":1,"y":3},"n":1"#),
        (r#""__op__":"update","m":{"x":{"__delete__":true}}"#, r#""m":{"y":3},"n":1"#),
        (r#""__op__":"merge","m":{"y":{"__increment__":0.5}}"#, r#""m":{"y":3.5},"n":1"#),
        (r#""__op__":"merge","m":{},"n":{"__maximum__":9}"#, r#""m":{},"n":9"#),
        (r#""__op__":"merge","n":{"__minimum__":4}"#, r#""m":{},"n":4"#),
        (r#""l":[1,2],"n":{"__increment__":2}"#, r#""l":[1,2],"n":2"#),
        (r#""__op__":"merge","l":{"__array_union__":[2,"x"]}"#, r#""l":[1,2,"x"],"n":2"#),
        (r#""__op__":"merge","l":{"__array_remove__":[1]}"#, r#""l":[2,"x"],"n":2"#),
    ] {
        assert_eq!(apply(&rig, step).await, "OK", "{step}");
        assert_holds(&rig, expected).await;
    }
    assert_eq!(apply(&rig, r#""__op__":"create""#).await, "ALREADY_EXISTS");
    assert_eq!(apply(&rig, r#""at":{"__server_time__":true}"#).await, "OK");
    assert!(matches!(rig.field("a", "at"), Some(ValueType::TimestampValue(_))));
    assert_eq!(apply(&rig, r#""__op__":"delete""#).await, "OK");
    assert_eq!(rig.document("a"), None);
}

#[tokio::test(start_paused = true)]
async fn preconditions_guard_writes_and_deletes() {
    let rig = Rig::start(Firestore).await;
    assert_eq!(apply(&rig, r#""__if__":{"exists":true}"#).await, "NOT_FOUND");
    assert_eq!(apply(&rig, r#""__if__":{"exists":false}"#).await, "OK");
    let time = rig.document("a").unwrap().update_time.unwrap();
    let unchanged = format!(r#""__if__":{{"update_time":{{"__timestamp__":"{time}"}}}}"#);
    for (step, expected) in [
        (r#""__if__":{"exists":false}"#, "ALREADY_EXISTS"),
        (r#""__if__":{"exists":true},"__op__":"create""#, "INVALID_ARGUMENT"),
        (r#""__if__":{"exist":true}"#, "INVALID_ARGUMENT"),
        (&format!(r#"{unchanged},"n":1"#), "OK"),
        (&format!(r#"{unchanged},"__op__":"delete""#), "FAILED_PRECONDITION"),
    ] {
        assert_eq!(apply(&rig, step).await, expected, "{step}");
    }
    assert_holds(&rig, r#""n":1"#).await;
}

#[tokio::test(start_paused = true)]
async fn a_guarded_write_is_retried_and_is_in_doubt_only_if_it_meets_its_first_try() {
    let (rig, lost) = (Rig::start(Firestore).await, || Status::unavailable("lost"));
    rig.first([Action::Fail(lost())]);
    assert_eq!(apply(&rig, r#""__op__":"create","n":{"__increment__":1}"#).await, "OK");
    for step in [
        r#""__op__":"delete","__if__":{"exists":true}"#,
        r#""__op__":"create","n":{"__increment__":1}"#,
    ] {
        rig.first([Action::ApplyThenFail(lost())]);
        assert_eq!(apply(&rig, step).await, "IN_DOUBT", "{step}");
    }
    assert_eq!(rig.sum("a"), 1);
}

#[tokio::test(start_paused = true)]
async fn merged_keys_are_literal_and_their_siblings_stay() {
    let rig = Rig::start(Firestore).await;
    apply(&rig, r#""a":{"b":0}"#).await;
    let calls = rig.first([]);
    let awkward = r#""a-b":1,"a.b":2,"1st":3,"`\\":4"#;
    assert_eq!(apply(&rig, &format!(r#""__op__":"merge",{awkward}"#)).await, "OK");
    let mask = writes(&calls.take()[0].1)[0].update_mask.clone().unwrap();
    assert_eq!(mask.field_paths, ["`a-b`", "`a.b`", "`1st`", r"`\`\\`"]);
    assert_holds(&rig, &format!(r#""a":{{"b":0}},{awkward}"#)).await;
}

#[tokio::test(start_paused = true)]
async fn set_delete_and_set_of_one_document_go_in_separate_requests_in_order() {
    let rig = Rig::start(Firestore).await;
    let calls = rig.first([]);
    run(rig.writer(), [Firestore.set("a", 1), Firestore.delete("a"), Firestore.set("a", 2)]).await;
    let deletes =
        |call| matches!(writes(call), [proto::Write { operation: Some(Operation::Delete(_)), .. }]);
    let calls = calls.take();
    assert_eq!(
        calls.iter().map(|(_, call)| deletes(call)).collect::<Vec<_>>(),
        [false, true, false]
    );
    assert_eq!(rig.value("a").unwrap(), "2");
}

#[tokio::test(start_paused = true)]
async fn large_documents_are_batched_by_their_bytes() {
    let rig = Rig::start(Firestore).await;
    let (calls, writer, text) = (rig.first([]), rig.writer(), "x".repeat(900_000));
    let mut document = firehaul::Record::new();
    for id in 0..20 {
        document.clear();
        document.push("__name__", id);
        document.push("v", &text);
        writer.write(&document).await.unwrap();
    }
    assert_eq!(run(writer, []).await, [20, 0, 0, 0]);
    assert_eq!(calls.take().iter().map(|(_, call)| call.keys().len()).max(), Some(11));
}

#[tokio::test(start_paused = true)]
async fn structs_and_typed_fields_mean_what_their_json_does() {
    #[derive(Serialize)]
    enum Role {
        Admin,
        Guest { days: u8 },
    }
    #[derive(Serialize)]
    struct User {
        score: f32,
        nickname: Option<String>,
        roles: [Role; 2],
        born: Time,
        home: GeoPoint,
        friend: Reference,
        taste: Vector,
        visits: Transform,
    }
    let user = User {
        score: 1.0,
        nickname: None,
        roles: [Role::Admin, Role::Guest { days: 2 }],
        born: Time(Timestamp { seconds: -1, nanos: 1000 }),
        home: GeoPoint { degrees: [51.5, -0.12] },
        friend: Reference { path: "c/b".into() },
        taste: Vector { value: vec![1.0, 2.5] },
        visits: Transform::Increment(3),
    };
    let rig = Rig::start(Firestore).await;
    let writer = rig.writer();
    let extra = |transform: Transform| BTreeMap::from([("extra", transform)]);
    writer.create("a", &user).await.unwrap();
    writer.merge("a", &extra(Transform::ArrayUnion(vec![1]))).await.unwrap();
    writer.update("a", &extra(Transform::Delete)).await.unwrap();
    writer.set("b", &json!({"n": u64::MAX})).await.unwrap();
    writer.set("b", &"no fields").await.unwrap();
    assert_eq!(run(writer, []).await, [3, 2, 0, 0]);
    let expected = r#""score":1.0,"nickname":null,"roles":["Admin",{"Guest":{"days":2}}],"visits":3,
        "born":{"__timestamp__":"1969-12-31T23:59:59.000001Z"},"home":{"__geo__":[51.5,-0.12]},
        "friend":{"__ref__":"c/b"},"taste":{"__type__":"__vector__","value":[1,2.5]}"#;
    assert_holds(&rig, expected).await;
}

#[tokio::test(start_paused = true)]
async fn a_raw_write_goes_as_it_is_and_in_order_with_records() {
    let rig = Rig::start(Firestore).await;
    let delete = |name: String| proto::Write {
        operation: Some(Operation::Delete(name)),
        ..Default::default()
    };
    let (own, foreign) = (format!("{ROOT}/c/a"), "projects/q/databases/(default)/documents/c/a");
    let (calls, writer) = (rig.first([Action::Delay(SECOND)]), rig.writer());
    writer.write(Firestore.set("a", 1)).await.unwrap();
    writer.write(delete(own.clone())).await.unwrap();
    writer.write(delete(foreign.into())).await.unwrap();
    writer.write(firehaul::bigtable::proto::mutate_rows_request::Entry::default()).await.unwrap();
    assert_eq!((run(writer, []).await, rig.stored()), ([2, 2, 0, 0], 0));
    assert_eq!(writes(&calls.take()[1].1), [delete(own)]);
    assert_eq!(rig.failures.take()[0].firestore_write(), Some(delete(foreign.into())));
}

#[tokio::test(start_paused = true)]
async fn a_named_database_gets_the_writes_the_references_and_the_routing_headers() {
    let rig = Rig::start(Firestore).await;
    let calls = rig.first([]);
    let writer =
        Writer::builder(open("firestore://p@other/c/a+b", &rig.settings())).start().unwrap();
    run(writer, [record(r#"{"__name__":"","to":{"__ref__":"c/b"}}"#)]).await;
    let root = "projects/p/databases/other";
    let to = &rig.sandbox.document(&format!("{root}/documents/c/a+b")).unwrap().fields["to"];
    assert_eq!(to.value_type, Some(ValueType::ReferenceValue(format!("{root}/documents/c/b"))));
    let (_, call) = calls.take().remove(0);
    assert_eq!(call.header("google-cloud-resource-prefix"), Some(root));
    assert_eq!(call.header("x-goog-request-params"), Some("project_id=p&database_id=other"));
}
