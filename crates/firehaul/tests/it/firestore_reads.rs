//! Firestore's five reads, when calls break.

use firehaul::firestore::Reader;
use firehaul::firestore::proto::run_query_request::{ConsistencySelector, QueryType};
use firehaul::firestore::proto::run_query_response::ContinuationSelector::Done;
use firehaul::firestore::proto::structured_query::field_filter::Operator;
use firehaul::firestore::proto::structured_query::filter::FilterType;
use firehaul::firestore::proto::structured_query::{
    CollectionSelector, CompositeFilter, Direction, FieldFilter, FieldReference, Filter, Order,
    Projection,
};
use firehaul::firestore::proto::value::ValueType;
use firehaul::firestore::proto::{
    self, Document, RunQueryRequest, RunQueryResponse, StructuredQuery,
    batch_get_documents_response,
};
use firehaul::{Code, Error, Firestore, QosBuilder, Settings, Timestamp};
use firehaul_sandbox::Action;
use futures::{StreamExt, TryStreamExt};
use http::Request;
use prost::Message;
use tokio::time::{Instant, sleep};
use tonic::Status;

use crate::firestore_scan::numbered;
use crate::scripted::{in_turn, says};
use crate::support::{Log, ROOT, Rig, SECOND, qos};

const DATABASE: &str = "projects/p/databases/(default)";

fn reader(path: &str, settings: &Settings, qos: QosBuilder) -> Reader {
    let address = format!("firestore://p/{path}").trim_end_matches('/').parse().unwrap();
    Firestore::open_with(address, settings).unwrap().reader(&qos).unwrap()
}

impl Rig {
    fn reader(&self) -> Reader {
        reader("", &self.settings(), qos())
    }
}

/// A reader whose calls get these replies in turn, and the requests that it made.
fn scripted<Asked: Message + Default + 'static>(
    replies: impl IntoIterator<Item = (Vec<impl Message>, Status)>,
) -> (Reader, impl Fn() -> Vec<Asked>) {
    let (settings, heard) =
        in_turn(replies.into_iter().map(|(messages, end)| says(&messages, end)));
    (reader("", &settings, qos()), move || heard().into_iter().map(Request::into_body).collect())
}

fn cut() -> Status {
    Status::unavailable("cut")
}

fn ok() -> Status {
    Status::ok("")
}

fn value(value: ValueType) -> proto::Value {
    proto::Value { value_type: Some(value) }
}

fn field(path: &str) -> FieldReference {
    FieldReference { field_path: path.into() }
}

fn order(path: &str, direction: Direction) -> Order {
    Order { field: Some(field(path)), direction: direction as i32 }
}

fn above_one(paths: &[&str]) -> Option<Filter> {
    let filter = |path: &&str| {
        let (op, value) = (Operator::GreaterThan as i32, Some(value(ValueType::IntegerValue(1))));
        Filter {
            filter_type: Some(FilterType::FieldFilter(FieldFilter {
                field: Some(field(path)),
                op,
                value,
            })),
        }
    };
    let all = CompositeFilter { op: 1, filters: paths.iter().map(filter).collect() };
    Some(Filter { filter_type: Some(FilterType::CompositeFilter(all)) })
}

fn group() -> StructuredQuery {
    let from = vec![CollectionSelector { collection_id: "c".into(), all_descendants: true }];
    StructuredQuery { from, ..Default::default() }
}

fn request(query: StructuredQuery) -> RunQueryRequest {
    RunQueryRequest {
        parent: ROOT.into(),
        query_type: Some(QueryType::StructuredQuery(query)),
        ..Default::default()
    }
}

fn found(id: &str, fields: &[(&str, ValueType)]) -> RunQueryResponse {
    let fields = fields.iter().map(|(name, one)| (name.to_string(), value(one.clone()))).collect();
    let document = Document { name: format!("{ROOT}/c/{id}"), fields, ..Default::default() };
    RunQueryResponse { document: Some(document), ..Default::default() }
}

fn path(name: &str) -> String {
    name[ROOT.len() + 1..].into()
}

async fn paths(reader: &Reader, request: RunQueryRequest) -> Result<Vec<String>, Error> {
    reader
        .run_query(request)
        .map_ok(|response| path(&response.document.unwrap().name))
        .try_collect()
        .await
}

fn get(paths: &[&str]) -> proto::BatchGetDocumentsRequest {
    let documents = paths.iter().map(|path| format!("{ROOT}/{path}")).collect();
    proto::BatchGetDocumentsRequest { database: DATABASE.into(), documents, ..Default::default() }
}

fn partition(partition_count: i64) -> proto::PartitionQueryRequest {
    let query_type = Some(proto::partition_query_request::QueryType::StructuredQuery(group()));
    proto::PartitionQueryRequest {
        parent: ROOT.into(),
        partition_count,
        query_type,
        ..Default::default()
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_query_goes_on_after_the_last_document_delivered() {
    let rig = Rig::holding(numbered(100)).await;
    for status in [cut(), Status::deadline_exceeded("late"), Status::internal("oops")] {
        let mut cuts = [0, 40, 0, 59, 1].into_iter();
        let calls = rig.on("RunQuery", move |_| {
            cuts.next().map_or(Action::Serve, |after| Action::CutAfter(after, status.clone()))
        });
        assert_eq!(paths(&rig.reader(), request(group())).await.unwrap(), numbered(100));
        assert_eq!(calls.take().len(), 6);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_cut_every_minute_goes_on_for_ever() {
    let rig = Rig::holding(numbered(600)).await;
    rig.sandbox.configure(|config| config.stream_rate = Some(1.0 / 20.0));
    for status in [cut(), Status::internal("oops")] {
        let calls = rig.on("RunQuery", move |_| Action::CutAfter(3, status.clone()));
        let query = StructuredQuery { limit: Some(600), ..group() };
        assert_eq!(paths(&rig.reader(), request(query)).await.unwrap(), numbered(600));
        assert_eq!(calls.take().len(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_stream_is_resumed_and_a_slow_consumer_is_not_taken_for_one() {
    let rig = Rig::holding(numbered(25)).await;
    let reader = reader("", &rig.settings(), qos().request_timeout(5 * SECOND));
    let calls = rig.on("RunQuery", |_| Action::Serve);
    rig.sandbox.configure(|config| config.stall_after = Some(10));
    let start = Instant::now();
    assert_eq!(paths(&reader, request(group())).await.unwrap(), numbered(25));
    assert_eq!((calls.take().len(), start.elapsed().as_secs()), (3, 10));

    rig.sandbox.configure(|config| (config.stall_after, config.stream_rate) = (None, Some(1.0)));
    let slow = reader.run_query(request(group())).then(async |response| {
        sleep(3600 * SECOND).await;
        path(&response.unwrap().document.unwrap().name)
    });
    assert_eq!(slow.collect::<Vec<_>>().await, numbered(25));
    assert_eq!(calls.take().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_query_that_searches_for_longer_than_the_timeout_gets_to_answer() {
    let rig = Rig::holding(numbered(3)).await;
    let calls = rig.on("RunQuery", |_| Action::Delay(200 * SECOND));
    assert_eq!(paths(&rig.reader(), request(group())).await.unwrap(), numbered(3));
    // It was given 30, 60, 120 and then 240 seconds.
    assert_eq!(calls.take().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_read_with_no_time_of_its_own_outlives_the_snapshot_of_one_call() {
    let rig = Rig::holding(numbered(20)).await;
    let expired = || Status::failed_precondition("The requested snapshot version is too old.");
    rig.sandbox.intercept(move |_| Action::CutAfter(2, expired()));
    let query = StructuredQuery { limit: Some(20), ..group() };
    assert_eq!(paths(&rig.reader(), request(query)).await.unwrap(), numbered(20));
    let answers = rig.reader().batch_get_documents(get(&["c/1", "c/2", "c/3", "c/4"]));
    assert_eq!(answers.try_collect::<Vec<_>>().await.unwrap().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn refusals_are_waited_out_and_errors_spend_attempts() {
    let rig = Rig::holding(numbered(3)).await;
    let mut refusals = 0..8;
    rig.on("RunQuery", move |_| {
        refusals.next().map_or(Action::Serve, |_| Action::Fail(Status::resource_exhausted("busy")))
    });
    assert_eq!(paths(&rig.reader(), request(group())).await.unwrap(), numbered(3));

    rig.on("RunQuery", |_| Action::Fail(Status::resource_exhausted("busy")));
    assert!(matches!(paths(&rig.reader(), request(group())).await, Err(Error::GaveUp(_))));

    let calls = rig.on("RunQuery", |_| Action::Fail(Status::internal("oops")));
    assert!(matches!(paths(&rig.reader(), request(group())).await, Err(Error::Service(_))));
    assert_eq!(calls.take().len(), 5);
}

#[tokio::test(start_paused = true)]
async fn replies_with_no_document_are_not_progress() {
    let rig = Rig::holding(numbered(10)).await;
    rig.on("RunQuery", |_| Action::CutAfter(0, cut()));
    let outcome = paths(&rig.reader(), request(StructuredQuery { offset: 5, ..group() })).await;
    assert!(matches!(outcome, Err(Error::GaveUp(_))), "{outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn a_resumed_query_has_the_cursor_limit_offset_and_fields_that_are_left() {
    let document = |id, a| {
        found(id, &[("a", ValueType::IntegerValue(a)), ("b", ValueType::BooleanValue(true))])
    };
    let skipped = |skipped_results| RunQueryResponse { skipped_results, ..Default::default() };
    let (reader, calls) = scripted::<RunQueryRequest>([
        (vec![skipped(3)], cut()),
        (
            vec![
                skipped(3),
                skipped(2),
                document("v", 2),
                document("w", 7),
                document("x", 7),
                skipped(0),
            ],
            cut(),
        ),
        (vec![document("y", 8)], ok()),
    ]);
    let select = |paths: &[&str]| {
        Some(Projection { fields: paths.iter().map(|path| field(path)).collect() })
    };
    let end_at = Some(proto::Cursor { values: vec![], before: true });
    let query = StructuredQuery {
        r#where: above_one(&["a"]),
        limit: Some(10),
        offset: 5,
        end_at,
        ..group()
    };
    let responses =
        reader.run_query(request(StructuredQuery { select: select(&["b"]), ..query.clone() }));
    let mut expected =
        ["v", "w", "x", "y"].map(|id| found(id, &[("b", ValueType::BooleanValue(true))]));
    expected[0].skipped_results = 5;
    assert_eq!(responses.try_collect::<Vec<_>>().await.unwrap(), expected);

    let order_by = ["a", "__name__"].map(|path| order(path, Direction::Ascending)).into();
    let first = StructuredQuery { select: select(&["__name__", "a", "b"]), order_by, ..query };
    let values = vec![
        value(ValueType::IntegerValue(7)),
        value(ValueType::ReferenceValue(format!("{ROOT}/c/x"))),
    ];
    let resumed = StructuredQuery {
        start_at: Some(proto::Cursor { values, before: false }),
        limit: Some(7),
        offset: 0,
        ..first.clone()
    };
    assert_eq!(calls(), [first.clone(), first, resumed].map(request));
}

#[tokio::test(start_paused = true)]
async fn inequalities_join_the_order_by_their_unquoted_names_with_the_name_last() {
    let one = || ValueType::IntegerValue(2);
    let map = |inner| {
        ValueType::MapValue(proto::MapValue { fields: [("a".into(), value(inner))].into() })
    };
    let document =
        found("x", &[("b", one()), ("z", one()), ("z$", one()), ("z€a", map(map(one())))]);
    let (reader, calls) = scripted::<RunQueryRequest>([(vec![document], cut()), (vec![], ok())]);
    let r#where = above_one(&["`z€a`.a.a", "__name__", "`b`", "`z$`", "z", "z"]);
    let query =
        StructuredQuery { r#where, order_by: vec![order("b", Direction::Descending)], ..group() };
    assert_eq!(paths(&reader, request(query)).await.unwrap(), ["c/x"]);
    let Some(QueryType::StructuredQuery(resumed)) = calls().remove(1).query_type else { panic!() };
    let expected =
        ["b", "z", "`z$`", "`z€a`.a.a", "__name__"].map(|path| order(path, Direction::Descending));
    assert_eq!(resumed.order_by, expected);
}

#[tokio::test(start_paused = true)]
async fn an_empty_projection_is_sent_as_none() {
    let (reader, calls) = scripted::<RunQueryRequest>([(vec![found("x", &[])], ok())]);
    let query = StructuredQuery { select: Some(Projection::default()), ..group() };
    paths(&reader, request(query)).await.unwrap();
    let order_by = vec![order("__name__", Direction::Ascending)];
    assert_eq!(calls(), [request(StructuredQuery { order_by, ..group() })]);
}

#[tokio::test(start_paused = true)]
async fn a_query_that_is_done_is_not_made_again() {
    let last = RunQueryResponse { continuation_selector: Some(Done(true)), ..found("x", &[]) };
    let (reader, _) = scripted::<RunQueryRequest>([(vec![last], cut())]);
    assert_eq!(paths(&reader, request(group())).await.unwrap(), ["c/x"]);
}

#[tokio::test(start_paused = true)]
async fn a_document_that_gives_no_cursor_is_an_error() {
    let (reader, _) = scripted::<RunQueryRequest>([(vec![found("x", &[])], cut())]);
    let query = StructuredQuery { r#where: above_one(&["a"]), ..group() };
    assert!(
        paths(&reader, request(query)).await.unwrap_err().to_string().contains("came without a")
    );
}

#[tokio::test(start_paused = true)]
async fn a_resumed_query_stays_in_the_transaction_that_it_began() {
    let begun = RunQueryResponse { transaction: vec![7], ..Default::default() };
    let (reader, calls) =
        scripted::<RunQueryRequest>([(vec![begun.clone()], cut()), (vec![found("x", &[])], ok())]);
    let begin = Some(ConsistencySelector::NewTransaction(Default::default()));
    let query = RunQueryRequest { consistency_selector: begin.clone(), ..request(group()) };
    let responses: Vec<_> =
        reader.at(Timestamp::default()).run_query(query).try_collect().await.unwrap();
    assert_eq!(responses, [begun, found("x", &[])]);
    let selectors = Vec::from_iter(calls().into_iter().map(|call| call.consistency_selector));
    assert_eq!(selectors, [begin, Some(ConsistencySelector::Transaction(vec![7]))]);
}

#[tokio::test(start_paused = true)]
async fn a_missing_index_keeps_its_link_and_an_expired_time_says_what_to_do() {
    let link =
        "https://console.firebase.google.com/v1/r/project/p/firestore/indexes?create_composite=Ck";
    let rig = Rig::holding(numbered(1)).await;
    for (message, ending) in [
        (format!("The query requires an index. You can create it here: {link}"), link),
        ("The requested snapshot version is too old.".into(), "at a later time, or with none"),
    ] {
        let calls =
            rig.on("RunQuery", move |_| Action::Fail(Status::failed_precondition(&message)));
        let error =
            paths(&rig.reader().at(Timestamp::default()), request(group())).await.unwrap_err();
        assert!(error.to_string().ends_with(ending), "{error}");
        assert_eq!(calls.take().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_get_asks_again_for_just_what_is_unanswered() {
    let missing = |path| proto::BatchGetDocumentsResponse {
        result: Some(batch_get_documents_response::Result::Missing(format!("{ROOT}/{path}"))),
        ..Default::default()
    };
    let (reader, calls) = scripted::<proto::BatchGetDocumentsRequest>([
        (vec![missing("c/3"), missing("c/3")], cut()),
        (vec![missing("c/1")], ok()),
        (vec![], ok()),
    ]);
    let answers: Vec<_> =
        reader.batch_get_documents(get(&["c/1", "c/2", "c/1", "c/3"])).collect().await;
    let [Ok(first), Ok(second), Err(Error::Service(status))] = &answers[..] else {
        panic!("{answers:?}")
    };
    assert_eq!((first, second, status.code()), (&missing("c/3"), &missing("c/1"), Code::Internal));
    assert_eq!(calls(), [get(&["c/1", "c/2", "c/3"]), get(&["c/1", "c/2"]), get(&["c/2"])]);
}

#[tokio::test(start_paused = true)]
async fn partitions_cover_a_query_once_in_name_order_whatever_order_the_pages_come_in() {
    let ids = "__id-2__ __id7__ __id12__ 12 7 A __id __id1_ a d d/c/f d- \u{FFFD} \u{1F600}";
    let all = Vec::from_iter(ids.split(' ').map(|id| format!("c/{id}")));
    let rig = Rig::holding(&all).await;
    rig.sandbox.configure(|config| (config.partition_size, config.page_size) = (1, 3));
    let reader = rig.reader();
    for (no_partitions, parts) in [(false, all.len()), (true, 1)] {
        rig.sandbox.configure(|config| config.no_partitions = no_partitions);
        let queries: Vec<_> = reader.partition_query(partition(100)).try_collect().await.unwrap();
        let mut seen = Vec::new();
        assert_eq!(queries.len(), parts);
        for query in queries {
            seen.extend(paths(&reader, query).await.unwrap());
        }
        assert_eq!(seen, all);
    }
}

#[tokio::test(start_paused = true)]
async fn a_listing_follows_every_page_and_marks_missing_parents() {
    let rig = Rig::holding(
        (0..40)
            .flat_map(|n| [format!("c/{n:02}/sub/x"), format!("d{n:02}/x")])
            .chain(["c/07".into()]),
    )
    .await;
    rig.sandbox.configure(|config| {
        (config.short_pages, config.page_size, config.reads_refused) = (true, 2, 0.1)
    });
    let list = async |path| {
        let listed =
            reader(path, &rig.settings(), qos()).list().map_ok(|one| (one.id, one.missing));
        listed.try_collect::<Vec<_>>().await.unwrap()
    };
    assert_eq!(list("c").await, Vec::from_iter((0..40).map(|n| (format!("{n:02}"), n != 7))));
    assert_eq!(list("c/01").await, [("sub".into(), false)]);
    assert_eq!(list("").await.len(), 41);
}

#[tokio::test(start_paused = true)]
async fn all_five_reads_carry_the_pinned_time_in_microseconds() {
    let rig = Rig::holding(numbered(1)).await;
    let now = rig.reader().now().await.unwrap();
    let calls = Log::new();
    let note = calls.sink();
    rig.sandbox.intercept(move |call| {
        note(format!("{:?}", call.message));
        Action::Serve
    });
    let time = Timestamp { nanos: now.nanos + 999, ..now };
    let [root, collection] = ["", "c"].map(|path| reader(path, &rig.settings(), qos()).at(time));
    let mut queries: Vec<_> = root.partition_query(partition(1)).try_collect().await.unwrap();
    paths(&rig.reader(), queries.remove(0)).await.unwrap();
    paths(&root, request(group())).await.unwrap();
    root.batch_get_documents(get(&["c/1"])).count().await;
    root.list().chain(collection.list()).count().await;
    let pinned = |call: &String| call.contains(&format!("ReadTime({now:?})"));
    assert_eq!(Vec::from_iter(calls.take().iter().map(pinned)), [true; 6]);
}

#[tokio::test(start_paused = true)]
async fn a_request_is_routed_to_its_own_database() {
    let rig = Rig::holding(numbered(1)).await;
    let calls = rig.on("RunQuery", |_| Action::Serve);
    let elsewhere = |parent: &str| RunQueryRequest { parent: parent.into(), ..request(group()) };
    assert_eq!(
        paths(&rig.reader(), elsewhere("projects/q/databases/other/documents")).await.unwrap(),
        [""; 0]
    );
    let call = calls.take().remove(0);
    assert_eq!(call.header("google-cloud-resource-prefix"), Some("projects/q/databases/other"));
    assert_eq!(call.header("x-goog-request-params"), Some("project_id=q&database_id=other"));
    for parent in ["", "users/ada", "projects/q\n/databases/d/documents"] {
        assert!(
            matches!(paths(&rig.reader(), elsewhere(parent)).await, Err(Error::Usage(_))),
            "{parent}"
        );
    }
}
