//! Scans of Firestore: what a selection picks, and how it is cut.

use std::time::Duration;

use firehaul::firestore::proto::run_query_request::{ConsistencySelector, QueryType};
use firehaul::firestore::proto::structured_query::filter::FilterType;
use firehaul::firestore::proto::value::ValueType;
use firehaul::firestore::proto::{self, RunQueryRequest, StructuredQuery};
use firehaul::{Database, Error, Part, QosBuilder, Record, Scan, Selection, Value, Writer};
use firehaul_sandbox::{Action, Call, Config, Message};
use futures::TryStreamExt;
use serde_json::json;
use tokio::time::Instant;
use tonic::Status;

use crate::support::{Log, ROOT, Rig, SECOND, Store, open, qos, record, run};
use crate::tree::TREE;

impl Rig {
    /// A sandbox with these documents, each of which holds its own path.
    pub(crate) async fn holding(paths: impl IntoIterator<Item = impl ToString>) -> Self {
        let rig =
            Self::with(Store::Firestore, Config { partition_size: 2, ..Config::default() }).await;
        let document = |path: String| record(json!({"__name__": path, "path": path}));
        rig.put("", paths.into_iter().map(|path| document(path.to_string()))).await;
        rig
    }

    pub(crate) async fn put(&self, path: &str, records: impl IntoIterator<Item = Record>) {
        let [_, unwritten @ ..] =
            run(Writer::builder(self.at(path)).start().unwrap(), records).await;
        assert_eq!(unwritten, [0; 3]);
    }

    pub(crate) fn at(&self, path: &str) -> Database {
        open(format!("firestore://p/{path}").trim_end_matches('/'), &self.settings())
    }

    /// Scripts and logs the calls of one method.
    pub(crate) fn on(
        &self,
        method: &'static str,
        mut script: impl FnMut(&Call) -> Action + Send + 'static,
    ) -> Log<Call> {
        let log = Log::new();
        let note = log.sink();
        self.sandbox.intercept(move |call| {
            if call.method() != method {
                return Action::Serve;
            }
            note(call.clone());
            script(call)
        });
        log
    }

    fn select(&self, path: &str, selection: serde_json::Value) -> Result<Scan, Error> {
        Scan::new(&self.at(path), &serde_json::from_value(selection).unwrap(), &qos())
    }

    fn paced(&self, path: &str, qos: QosBuilder) -> Scan {
        Scan::new(&self.at(path), &Selection::default(), &qos).unwrap()
    }

    /// The names that a selection gives, which must not depend on how it is cut.
    async fn picks(&self, path: &str, selection: serde_json::Value) -> Vec<String> {
        let scan = self.select(path, selection).unwrap();
        let whole = names(&scan, scan.plan(1).await.unwrap()).await;
        for wanted in [2, 3, 1000] {
            assert_eq!(names(&scan, scan.plan(wanted).await.unwrap()).await, whole, "in {wanted}");
        }
        whole
    }

    /// The query that a selection of `c` sends.
    async fn sends(&self, selection: serde_json::Value) -> StructuredQuery {
        self.on("RunQuery", |_| Action::Serve);
        let scan = self.select("c", selection).unwrap();
        let part = scan.plan(1).await.unwrap().remove(0);
        let calls = self.on("RunQuery", |_| Action::Fail(Status::not_found("seen")));
        assert!(scan.read(part).try_next().await.is_err());
        query_in(&calls.take()[0]).1
    }
}

pub(crate) fn query_in(call: &Call) -> (RunQueryRequest, StructuredQuery) {
    let Message::RunQuery(request) = &call.message else { panic!("{call:?}") };
    let QueryType::StructuredQuery(query) = request.query_type.clone().unwrap();
    (request.clone(), query)
}

pub(crate) fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("c/{number:05}")).collect()
}

fn name(record: &Record) -> String {
    let Some(Value::Str(name)) = record.get("__name__") else { panic!("{record}") };
    name.into()
}

async fn names(scan: &Scan, parts: Vec<Part>) -> Vec<String> {
    let mut names = Vec::new();
    for part in parts {
        let mut batches = scan.read(part);
        while let Some(batch) = batches.try_next().await.unwrap() {
            batch.for_each(|record| names.push(name(record))).unwrap();
        }
    }
    names
}

async fn lines(scan: &Scan) -> Vec<String> {
    let lines = scan.records().map_ok(|record| record.to_string());
    let mut lines: Vec<_> = lines.try_collect().await.unwrap();
    lines.sort();
    lines
}

#[tokio::test(start_paused = true)]
async fn an_address_gives_everything_under_it_and_nothing_beside_it() {
    let rig = Rig::holding(TREE).await;
    rig.sandbox.configure(|config| (config.partition_size, config.cut_after) = (1, Some(1)));
    let under = |path: &str| Vec::from_iter(TREE.iter().filter_map(|name| name.strip_prefix(path)));
    assert_eq!(rig.picks("", json!({})).await, TREE);
    assert_eq!(rig.picks("orders", json!({})).await, under("orders/"));
    assert_eq!(rig.picks("orders/a", json!({})).await, ["", "items/1", "items/1/orders/deep"]);
    assert_eq!(rig.picks("orders/__id7__", json!({})).await, ["", "items/1"]);
    assert_eq!(rig.picks("orders/gone", json!({})).await, ["items/2"]);
    assert_eq!(rig.picks("orders/a/items", json!({})).await, ["1", "1/orders/deep"]);
    assert_eq!(rig.picks("nothing", json!({})).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn shallow_group_and_limit_narrow_the_selection() {
    let rig = Rig::holding(TREE).await;
    rig.sandbox.configure(|config| (config.partition_size, config.cut_after) = (1, Some(1)));
    let (shallow, group) = (json!({"shallow": true}), json!({"group": true}));
    let top = Vec::from_iter(TREE.into_iter().filter(|name| name.matches('/').count() == 1));
    assert_eq!(rig.picks("", shallow.clone()).await, top);
    assert_eq!(rig.picks("orders", shallow.clone()).await, ["__id-3__", "__id7__", "a", "a2"]);
    assert_eq!(rig.picks("orders/a", shallow).await, [""]);
    let items =
        ["orders/__id7__/items/1", "orders/a/items/1", "orders/gone/items/2", "orders2/x/items/3"];
    assert_eq!(rig.picks("items", group.clone()).await, items);
    assert_eq!(rig.picks("orders/a/orders", group).await, ["items/1/orders/deep"]);
    assert_eq!(rig.picks("orders", json!({"limit": 3})).await, ["__id-3__", "__id7__", "a"]);
    assert_eq!(rig.picks("orders", json!({"where": ["__name__ >= \"a\""]})).await, ["a", "a2"]);
    assert_eq!(rig.select("orders", json!({"limit": 0})).unwrap().plan(9).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn export_then_import_keeps_missing_parents_missing_and_empty_documents() {
    let rig = Rig::holding(["logs/x/runs/1"]).await;
    rig.put("logs", [record(r#"{"__name__":"empty"}"#)]).await;
    let exported = lines(&rig.paced("logs", qos())).await;
    assert_eq!(
        exported,
        [r#"{"__name__":"empty"}"#, r#"{"__name__":"x/runs/1","path":"logs/x/runs/1"}"#]
    );
    let copy = Rig::start(Store::Firestore).await;
    copy.put("logs", exported.iter().map(record)).await;
    let names = Vec::from_iter(copy.sandbox.documents().into_iter().map(|document| document.name));
    assert_eq!(names, [format!("{ROOT}/logs/empty"), format!("{ROOT}/logs/x/runs/1")]);
}

#[tokio::test(start_paused = true)]
async fn every_value_comes_back_as_it_was_written() {
    let line = concat!(
        r#"{"__name__":"a+b %2F","a.b":{"`":null},"bytes":{"__bytes__":"AP8="},"#,
        r#""doubles":[1.0,-0.0,{"__double__":"NaN"},{"__double__":"-Infinity"}],"empty":[{},"",false,0],"#,
        r#""far":{"__ref__":"projects/q/databases/(default)/documents/u/a"},"geo":{"__geo__":[0.0,-0.12]},"#,
        r#""ints":[9007199254740993,-9223372036854775808,9223372036854775807],"near":{"__ref__":"u/a"},"#,
        r#""nested":{"prefixed_a":{"b":[{"c":true}]},"prefixed_b":1},"#,
        r#""times":[{"__timestamp__":"1970-01-01T00:00:00Z"},{"__timestamp__":"0001-01-01T00:00:00.000001Z"}],"#,
        r#""vector":{"__type__":"__vector__","value":[1.0,2.5]},"é":"😀\n"}"#
    );
    let rig = Rig::start(Store::Firestore).await;
    rig.put("c", [record(line)]).await;
    assert_eq!(lines(&rig.paced("c", qos())).await, [line]);
}

#[tokio::test(start_paused = true)]
async fn select_gives_only_those_fields_and_the_name() {
    let rig = Rig::start(Store::Firestore).await;
    rig.put("c", [record(r#"{"__name__":"x","a":{"b":1,"c":2},"a,b":3,"d-e":4,"f":5}"#)]).await;
    for (select, expected) in [
        (
            json!(["a.b, `a,b`", "d-e"]),
            r#"{"__name__":"x","a":{"b":1},"a,b":3,"d-e":4,"__partial__":true}"#,
        ),
        (json!(["a.b,a,__name__"]), r#"{"__name__":"x","a":{"b":1,"c":2},"__partial__":true}"#),
        (json!(["__name__"]), r#"{"__name__":"x","__partial__":true}"#),
    ] {
        let scan = rig.select("c", json!({"select": select})).unwrap();
        assert_eq!(lines(&scan).await, [expected]);
        let (_, records) = scan.get(vec![b"x".into()]).try_next().await.unwrap().unwrap();
        assert_eq!(records[0].to_string(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_with_its_update_time_can_be_written_back_only_once() {
    let rig = Rig::holding(["c/x"]).await;
    let mut line =
        lines(&rig.select("c", json!({"with_update_time": true})).unwrap()).await.remove(0);
    let time = rig.document("x").unwrap().update_time.unwrap();
    let condition = format!(r#""__if__":{{"update_time":{{"__timestamp__":"{time}"}}}}"#);
    assert_eq!(line, format!(r#"{{"__name__":"x",{condition},"path":"c/x"}}"#));
    line = line.replace("c/x", "changed");
    assert_eq!(run(rig.writer(), [record(&line), record(&line)]).await, [1, 1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_stored_rest_reads_just_what_follows_its_batch() {
    let rig = Rig::holding(numbered(20)).await;
    rig.sandbox.configure(|config| config.stream_rate = Some(10.0));
    let scan = rig.select("c", json!({"limit": 7})).unwrap();
    let (mut rest, mut seen) = (scan.plan(4).await.unwrap().pop(), Vec::new());
    while let Some(part) = rest {
        let part = serde_json::from_str(&serde_json::to_string(&part).unwrap()).unwrap();
        let batch = scan.read(part).try_next().await.unwrap().unwrap();
        batch.for_each(|record| seen.push(format!("c/{}", name(record)))).unwrap();
        rest = batch.rest().cloned();
    }
    assert_eq!(seen, numbered(7));
}

#[tokio::test(start_paused = true)]
async fn only_a_scan_in_name_order_with_no_limit_is_cut() {
    let rig = Rig::holding(numbered(100)).await;
    for (selection, parts) in [
        (json!({}), 10),
        (json!({"where": ["a == 1", "b in [1]", "c array-contains 1", "d == null"]}), 10),
        (json!({"where": ["a > 1"]}), 1),
        (json!({"where": ["a != null"]}), 1),
        (json!({"order_by": ["__name__"]}), 1),
        (json!({"limit": 1000}), 1),
    ] {
        let plan = rig.select("c", selection.clone()).unwrap().plan(10).await.unwrap();
        assert_eq!(plan.len(), parts, "{selection}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_scan_does_without_partitions_that_are_not_served() {
    let rig = Rig::holding(numbered(50)).await;
    for status in [Status::unimplemented("no"), Status::permission_denied("no")] {
        let calls = rig.on("PartitionQuery", move |_| Action::Fail(status.clone()));
        assert_eq!(lines(&rig.paced("c", qos())).await.len(), 50);
        assert_eq!(calls.take().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_few_parents_with_large_subcollections_are_cut_evenly() {
    let under = |collection: &'static str| (0..100).map(move |n| format!("c/{collection}/{n:02}"));
    let rig = Rig::holding(["a/logs", "a/orders", "b/orders"].into_iter().flat_map(under)).await;
    for path in ["", "c", "c/a"] {
        let scan = rig.paced(path, qos());
        let mut sizes = Vec::new();
        for part in scan.plan(50).await.unwrap() {
            sizes.push(names(&scan, vec![part]).await.len());
        }
        assert_eq!(sizes.iter().sum::<usize>(), if path == "c/a" { 200 } else { 300 });
        assert!(sizes.iter().all(|&size| size <= 10), "{path}: {sizes:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn many_collections_are_cut_between_with_no_request_for_each() {
    let paths = Vec::from_iter((0..4000).map(|number| format!("c{number:04}/d")));
    let rig = Rig::holding(&paths).await;
    let calls = Log::new();
    let note = calls.sink();
    rig.sandbox.intercept(move |_| (note(()), Action::Serve).1);
    let scan = rig.paced("", qos().max_added_latency(None));
    let parts = scan.plan(8).await.unwrap();
    assert_eq!(parts.len(), 8);
    assert_eq!(names(&scan, parts).await, paths);
    assert!(calls.take().len() <= 20);
}

#[tokio::test(start_paused = true)]
async fn parallelism_and_rate_bound_a_scan() {
    let rig = Rig::holding(numbered(640)).await;
    rig.sandbox.configure(|config| config.stream_rate = Some(10.0));
    for (qos, seconds) in [
        (qos().max_parallelism(1), 64),
        (qos().max_parallelism(4), 16),
        (qos().max_parallelism(4).rate(20.0), 32),
    ] {
        let start = Instant::now();
        assert_eq!(lines(&rig.paced("c", qos)).await.len(), 640);
        let expected = Duration::from_secs(seconds);
        assert!(start.elapsed().abs_diff(expected) < expected / 8, "{:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_scan_under_every_read_fault_loses_and_repeats_nothing() {
    let rig = Rig::holding(numbered(500)).await;
    let expected = lines(&rig.paced("", qos())).await;
    rig.sandbox.configure(|config| {
        (config.cut, config.stall, config.reads_refused) = (0.1, 0.02, 0.2);
        (config.short_pages, config.page_size, config.jitter) = (true, 3, SECOND);
    });
    assert_eq!(expected.len(), 500);
    assert_eq!(lines(&rig.paced("", qos())).await, expected);
}

#[tokio::test(start_paused = true)]
async fn now_is_asked_of_the_service_once_and_every_part_carries_it() {
    let rig = Rig::holding(numbered(20)).await;
    let asked = rig.on("BatchGetDocuments", |_| Action::Serve);
    let scan = rig.select("c", json!({"at": "now"})).unwrap();
    let parts = scan.plan(4).await.unwrap();
    assert_eq!((scan.plan(4).await.unwrap(), asked.take().len()), (parts.clone(), 1));

    rig.sandbox.configure(|config| config.cut_after = Some(2));
    let calls = rig.on("RunQuery", |_| Action::Serve);
    assert_eq!(names(&rig.paced("c", qos()), parts).await.len(), 20);
    let mut times =
        Vec::from_iter(calls.take().iter().map(|call| query_in(call).0.consistency_selector));
    times.dedup();
    assert!(matches!(times[..], [Some(ConsistencySelector::ReadTime(_))]), "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn get_answers_each_distinct_key_once_in_bounded_requests() {
    let rig = Rig::holding(numbered(700)).await;
    rig.sandbox.configure(|config| config.cut_after = Some(100));
    let calls = rig.on("BatchGetDocuments", |_| Action::Serve);
    let key = |number: usize| format!("{number:05}").into_bytes();
    let answers = rig.paced("c", qos()).get((0..1000).chain(0..1000).map(key).collect());
    let answers = answers.map_ok(|(key, records)| (key, records.len()));
    let mut answers: Vec<_> = answers.try_collect().await.unwrap();
    answers.sort();
    assert_eq!(answers, Vec::from_iter((0..1000).map(|n| (key(n), usize::from(n < 700)))));
    for call in calls.take() {
        assert!(
            matches!(call.message, Message::BatchGetDocuments(get) if get.documents.len() <= 300)
        );
    }

    let (key, records) =
        rig.paced("c/00001", qos()).get(vec![vec![]]).try_next().await.unwrap().unwrap();
    assert_eq!(
        (key, records[0].to_string()),
        (vec![], r#"{"__name__":"","path":"c/00001"}"#.into())
    );
    for key in [&b"a/b"[..], b"", b"\xff", b".."] {
        let answer = rig.paced("c", qos()).get(vec![key.into()]).try_next().await;
        assert!(matches!(answer, Err(Error::Usage(_))), "{answer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_filter_keeps_its_field_operator_and_value() {
    use ValueType::{ArrayValue, DoubleValue, IntegerValue, ReferenceValue, StringValue};
    let list = |values: Vec<ValueType>| {
        let values = values.into_iter().map(|one| proto::Value { value_type: Some(one) }).collect();
        ArrayValue(proto::ArrayValue { values })
    };
    let name = |path| Some(ReferenceValue(format!("{ROOT}/{path}")));
    let rig = Rig::start(Store::Firestore).await;
    for (text, expected) in [
        ("age>=21", ("age GREATER_THAN_OR_EQUAL", Some(IntegerValue(21)))),
        (" a.b  <  1.0 ", ("a.b LESS_THAN", Some(DoubleValue(1.0)))),
        (
            r#"first-name != "a == b""#,
            ("`first-name` NOT_EQUAL", Some(StringValue("a == b".into()))),
        ),
        (r"`a.b >\``.`c` <= 1", (r"`a.b >\``.c LESS_THAN_OR_EQUAL", Some(IntegerValue(1)))),
        ("in in [[1]]", ("in IN", Some(list(vec![list(vec![IntegerValue(1)])])))),
        ("a not-in [1]", ("a NOT_IN", Some(list(vec![IntegerValue(1)])))),
        ("a array-contains-any [1]", ("a ARRAY_CONTAINS_ANY", Some(list(vec![IntegerValue(1)])))),
        (r#"a array-contains {"__ref__":"u/a"}"#, ("a ARRAY_CONTAINS", name("u/a"))),
        (r#"__name__ > "x""#, ("__name__ GREATER_THAN", name("c/x"))),
        ("a == null", ("a IS_NULL", None)),
        ("a != null", ("a IS_NOT_NULL", None)),
        ("a == NaN", ("a IS_NAN", None)),
        (r#"a != {"__double__":"NaN"}"#, ("a IS_NOT_NAN", None)),
    ] {
        let (field, op, value) =
            match rig.sends(json!({"where": [text]})).await.r#where.unwrap().filter_type {
                Some(FilterType::FieldFilter(filter)) => (
                    filter.field.clone().unwrap(),
                    filter.op().as_str_name(),
                    filter.value.unwrap().value_type,
                ),
                Some(FilterType::UnaryFilter(filter)) => {
                    let proto::structured_query::unary_filter::OperandType::Field(field) =
                        filter.operand_type.clone().unwrap();
                    (field, filter.op().as_str_name(), None)
                }
                other => panic!("{other:?}"),
            };
        assert_eq!((&*format!("{} {op}", field.field_path), value), expected, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_selection_is_refused_with_its_cause() {
    let rig = Rig::start(Store::Firestore).await;
    let filter = |text: &str| json!({"where": [text]});
    for (path, selection, cause) in [
        ("c", filter("city == Paris"), r#"quote it: "Paris""#),
        ("c", filter("city == 'Paris'"), r#"quote it: "Paris""#),
        ("c", filter("age = 21"), "one of these"),
        ("c", filter("age >"), "has no value"),
        ("c", filter(r#"a == 1,"b":2"#), "not JSON"),
        ("c", filter("a in [x]"), "not JSON"),
        ("c", filter("a in 1"), "needs an array"),
        ("c", filter("a < null"), "only with == or !="),
        ("c", filter("a == 9223372036854775808"), "outside int64"),
        ("c", filter(r#"a == {"__timestamp__":"today"}"#), "RFC 3339"),
        ("c", filter("a..b == 1"), "not a field path"),
        ("c", filter("`a == 1"), "not a field path"),
        ("c", filter("__name__ == 1"), "a document's path"),
        ("c", filter(r#"__name__ == "a/b""#), "leads to a collection"),
        ("c", json!({"order_by": ["age down"]}), "asc or desc"),
        ("c", json!({"select": ["a,,b"]}), "not a field path"),
        ("c", json!({"limit": 1u64 << 31}), "at most"),
        ("c", json!({"prefix": "a"}), "for Bigtable"),
        ("c", json!({"family": ["cf"]}), "for Bigtable"),
        ("", json!({"limit": 1}), "ends with a collection"),
        ("c/d", json!({"group": true}), "ends with a collection"),
    ] {
        let error = rig.select(path, selection.clone()).err();
        assert!(
            matches!(&error, Some(Error::Usage(text)) if text.as_str().contains(cause)),
            "{selection}: {error:?}"
        );
    }
}
