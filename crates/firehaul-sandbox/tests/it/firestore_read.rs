use std::time::Duration;

use firehaul_sandbox::{Action, Config};
use fs::structured_query::{
    CollectionSelector, FieldFilter, FieldReference, Filter, Order, Projection, field_filter,
    filter,
};
use fs::value::ValueType::ReferenceValue;
use fs::{Cursor, StructuredQuery};
use tokio::time::{Instant, timeout};
use tonic::{Code, Status};

use crate::support::*;

const IN_ORDER: [&str; 9] = [
    "c/__id-2__",
    "c/__id7__",
    "c/__id12__",
    "c/12",
    "c/7",
    "c/7/c/x",
    "c/lost/d/y",
    "c-/a",
    "d/a",
];

async fn filled(change: impl FnOnce(&mut Config)) -> Pair {
    let pair = Pair::start(change).await;
    pair.write(IN_ORDER.iter().rev().map(|path| set(path, [("a", int(1)), ("b", int(2))])))
        .await
        .unwrap();
    pair
}

fn field(path: &str) -> Option<FieldReference> {
    Some(FieldReference { field_path: path.into() })
}

fn from(collection: &str, all_descendants: bool) -> StructuredQuery {
    StructuredQuery {
        from: vec![CollectionSelector { collection_id: collection.into(), all_descendants }],
        order_by: vec![Order { field: field("__name__"), direction: 1 }],
        ..Default::default()
    }
}

fn cursor(path: &str, before: bool) -> Option<Cursor> {
    Some(Cursor { values: vec![value(ReferenceValue(name(path)))], before })
}

fn below(path: &str, bound: &str) -> Option<Filter> {
    let (op, value) =
        (field_filter::Operator::LessThan.into(), Some(value(ReferenceValue(name(bound)))));
    Some(Filter {
        filter_type: Some(filter::FilterType::FieldFilter(FieldFilter {
            field: field(path),
            op,
            value,
        })),
    })
}

fn paths(documents: &[fs::Document]) -> Vec<&str> {
    documents.iter().map(|document| &document.name[ROOT.len() + 1..]).collect()
}

async fn run(pair: &Pair, query: StructuredQuery) -> (Vec<fs::Document>, Code) {
    let query_type = Some(fs::run_query_request::QueryType::StructuredQuery(query));
    let request = fs::RunQueryRequest { parent: ROOT.into(), query_type, ..Default::default() };
    let (replies, code) = drain(pair.firestore().run_query(request).await).await;
    (replies.into_iter().filter_map(|reply| reply.document).collect(), code)
}

#[tokio::test]
async fn queries_give_ranges_of_names_in_the_services_order() {
    let all = || from("", true);
    let cases = [
        (all(), &IN_ORDER[..]),
        (from("c", false), &IN_ORDER[..5]),
        (from("c", true), &IN_ORDER[..6]),
        (
            StructuredQuery {
                start_at: cursor("c/12", true),
                end_at: cursor("c/7", false),
                ..all()
            },
            &IN_ORDER[3..5],
        ),
        (
            StructuredQuery {
                start_at: cursor("c/7", false),
                end_at: cursor("d/a", true),
                ..all()
            },
            &IN_ORDER[5..8],
        ),
        (
            StructuredQuery {
                r#where: below("__name__", "c\0/__id-9223372036854775808__"),
                ..all()
            },
            &IN_ORDER[..7],
        ),
        (StructuredQuery { offset: 2, limit: Some(3), ..all() }, &IN_ORDER[2..5]),
        (from("none", false), &[]),
    ];
    let pair = filled(|_| {}).await;
    for (query, expected) in cases {
        let (documents, code) = run(&pair, query).await;
        assert_eq!((&paths(&documents)[..], code), (expected, Code::Ok));
    }
    let select = Some(Projection { fields: Vec::from_iter(field("b")) });
    let (documents, _) = run(&pair, StructuredQuery { select, ..all() }).await;
    assert_eq!(documents[0].fields, [("b".into(), int(2))].into());
    let search = StructuredQuery { find_nearest: Some(Default::default()), ..all() };
    assert_eq!(run(&pair, search).await.1, Code::Unimplemented);
}

#[tokio::test]
async fn partitions_are_even_and_their_pages_are_out_of_order() {
    let pair = Pair::start(|config| config.partition_size = 100).await;
    pair.write(numbered(500)).await.unwrap();
    let page = async |query, page_token| {
        let query_type = Some(fs::partition_query_request::QueryType::StructuredQuery(query));
        let request = fs::PartitionQueryRequest {
            parent: ROOT.into(),
            partition_count: 99,
            page_size: 2,
            page_token,
            query_type,
            ..Default::default()
        };
        pair.firestore()
            .partition_query(request)
            .await
            .map(tonic::Response::into_inner)
            .map_err(|status| status.code())
    };
    let first = page(from("c", true), String::new()).await.unwrap();
    let second = page(from("c", true), first.next_page_token).await.unwrap();
    let expected = ["c/200", "c/400", "c/100", "c/300"].map(|path| cursor(path, false).unwrap());
    assert_eq!([first.partitions, second.partitions].concat(), expected);
    assert_eq!(second.next_page_token, "");

    assert_eq!(page(from("c", false), String::new()).await, Err(Code::InvalidArgument));
    pair.sandbox.configure(|config| config.no_partitions = true);
    assert_eq!(page(from("c", true), String::new()).await, Err(Code::Unimplemented));
}

#[tokio::test]
async fn listings_survive_short_pages_and_show_missing_parents() {
    let pair = filled(|config| (config.short_pages, config.page_size) = (true, 2)).await;
    for show_missing in [false, true] {
        let mut request = fs::ListDocumentsRequest {
            parent: ROOT.into(),
            collection_id: "c".into(),
            show_missing,
            ..Default::default()
        };
        let mut documents = Vec::new();
        while documents.is_empty() || !request.page_token.is_empty() {
            let page = pair.firestore().list_documents(request.clone()).await.unwrap().into_inner();
            documents.extend(page.documents);
            request.page_token = page.next_page_token;
        }
        let missing: &[&str] = if show_missing { &["c/lost"] } else { &[] };
        assert_eq!(paths(&documents), [&IN_ORDER[..5], missing].concat());
    }
    pair.sandbox.configure(|config| *config = Config::default());
    let request = fs::ListCollectionIdsRequest { parent: ROOT.into(), ..Default::default() };
    assert_eq!(
        pair.firestore().list_collection_ids(request).await.unwrap().get_ref().collection_ids,
        ["c", "c-", "d"]
    );
}

#[tokio::test]
async fn batch_get_answers_each_name_once() {
    use fs::batch_get_documents_response::Result::{Found, Missing};
    let pair = filled(|_| {}).await;
    let documents = ["c/7", "c/lost", "c/7"].map(name).into();
    let request =
        fs::BatchGetDocumentsRequest { database: DATABASE.into(), documents, ..Default::default() };
    let (replies, _) = drain(pair.firestore().batch_get_documents(request).await).await;
    let answers: Vec<_> = replies.into_iter().filter_map(|reply| reply.result).collect();
    assert_eq!(answers.len(), 2);
    assert!(answers.contains(&Missing(name("c/lost"))));
    assert!(answers.contains(&Found(pair.sandbox.document(&name("c/7")).unwrap())));
}

#[tokio::test(start_paused = true)]
async fn streams_break_fall_silent_and_are_refused() {
    let pair = filled(|_| {}).await;
    let outcome = async |config: Config| {
        pair.sandbox.configure(|current| *current = config);
        let (documents, code) =
            timeout(Duration::from_secs(600), run(&pair, from("", true))).await.ok()?;
        Some((documents.len(), code))
    };
    let none = Config::default;
    assert_eq!(
        outcome(Config { cut_after: Some(4), ..none() }).await,
        Some((4, Code::Unavailable))
    );
    assert_eq!(outcome(Config { cut: 1.0, ..none() }).await, Some((0, Code::Unavailable)));
    assert_eq!(
        outcome(Config { reads_refused: 1.0, ..none() }).await,
        Some((0, Code::ResourceExhausted))
    );
    assert_eq!(outcome(Config { stall_after: Some(4), ..none() }).await, None);
    pair.sandbox.intercept(|_| Action::CutAfter(2, Status::internal("")));
    assert_eq!(outcome(none()).await, Some((2, Code::Internal)));
}

#[tokio::test(start_paused = true)]
async fn a_stream_keeps_to_its_rate() {
    let pair = Pair::start(|config| config.stream_rate = Some(4000.0)).await;
    pair.write(numbered(400)).await.unwrap();
    let start = Instant::now();
    assert_eq!(run(&pair, from("c", false)).await.0.len(), 400);
    assert!((99..=102).contains(&start.elapsed().as_millis()), "{:?}", start.elapsed());
}
