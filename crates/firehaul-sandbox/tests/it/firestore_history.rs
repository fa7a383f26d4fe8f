use std::time::Duration;

use firehaul_sandbox::Config;
use fs::structured_query::{CollectionSelector, FieldReference, Order};
use prost_types::Timestamp;
use tonic::Code;

use crate::support::*;

const TOO_OLD: &str = "The requested snapshot version is too old.";

fn delete(path: &str) -> fs::Write {
    fs::Write { operation: Some(fs::write::Operation::Delete(name(path))), ..Default::default() }
}

fn everything() -> fs::StructuredQuery {
    let field = Some(FieldReference { field_path: "__name__".into() });
    fs::StructuredQuery {
        from: vec![CollectionSelector { collection_id: String::new(), all_descendants: true }],
        order_by: vec![Order { field, direction: 1 }],
        ..Default::default()
    }
}

fn query_at(time: Option<Timestamp>) -> fs::RunQueryRequest {
    fs::RunQueryRequest {
        parent: ROOT.into(),
        query_type: Some(fs::run_query_request::QueryType::StructuredQuery(everything())),
        consistency_selector: time.map(fs::run_query_request::ConsistencySelector::ReadTime),
        ..Default::default()
    }
}

impl Pair {
    async fn now(&self) -> Timestamp {
        drain(self.firestore().run_query(query_at(None)).await).await.0[0].read_time.unwrap()
    }

    async fn queried_at(&self, time: Timestamp) -> Result<Vec<fs::Document>, Code> {
        let (replies, code) = drain(self.firestore().run_query(query_at(Some(time))).await).await;
        let documents = replies.into_iter().filter_map(|reply| reply.document);
        if code == Code::Ok { Ok(documents.collect()) } else { Err(code) }
    }

    async fn got_at(&self, path: &str, time: Timestamp) -> Result<Option<fs::Document>, Code> {
        use fs::batch_get_documents_request::ConsistencySelector::ReadTime;
        use fs::batch_get_documents_response::Result::Found;
        let request = fs::BatchGetDocumentsRequest {
            database: DATABASE.into(),
            documents: vec![name(path)],
            consistency_selector: Some(ReadTime(time)),
            ..Default::default()
        };
        let (mut replies, code) = drain(self.firestore().batch_get_documents(request).await).await;
        match replies.pop().ok_or(code)?.result {
            Some(Found(document)) => Ok(Some(document)),
            _ => Ok(None),
        }
    }

    fn expire_snapshots(&self) {
        self.sandbox.configure(|config| config.history = Duration::ZERO);
        self.sandbox.configure(|config| config.history = Config::default().history);
    }
}

#[tokio::test]
async fn a_read_time_shows_each_version_through_deletes_and_creations() {
    let pair = Pair::start(|_| {}).await;
    let with = |n| set("c/a", [("n", int(n))]);
    let mut past = vec![(pair.now().await, None)];
    for write in [with(1), with(2), with(2), delete("c/a"), delete("c/a"), with(1), with(3)] {
        pair.write_one(write).await;
        past.push((pair.now().await, pair.sandbox.document(&name("c/a"))));
    }
    for (time, document) in past {
        assert_eq!(pair.got_at("c/a", time).await, Ok(document.clone()));
        assert_eq!(pair.queried_at(time).await, Ok(Vec::from_iter(document)));
    }
}

#[tokio::test]
async fn a_version_is_visible_from_its_own_update_time_and_not_before() {
    let pair = Pair::start(|_| {}).await;
    pair.write_one(set("c/a", [])).await;
    let document = pair.sandbox.document(&name("c/a")).unwrap();
    let written = document.update_time.unwrap();
    let just_before = Timestamp { nanos: written.nanos - 1000, ..written }.normalized();
    assert_eq!(pair.got_at("c/a", written).await, Ok(Some(document)));
    assert_eq!(pair.got_at("c/a", just_before).await, Ok(None));
}

#[tokio::test]
async fn listings_and_partitions_keep_to_their_read_time() {
    let pair = Pair::start(|config| config.partition_size = 2).await;
    pair.write(numbered(4)).await.unwrap();
    let time = pair.now().await;
    pair.write((0..4).map(|n| delete(&format!("c/{n:03}"))).chain([set("d/a", [])])).await.unwrap();

    let request = fs::ListDocumentsRequest {
        parent: ROOT.into(),
        collection_id: "c".into(),
        consistency_selector: Some(fs::list_documents_request::ConsistencySelector::ReadTime(time)),
        ..Default::default()
    };
    let page = pair.firestore().list_documents(request).await.unwrap().into_inner();
    assert_eq!(page.documents.len(), 4);

    for (time, expected) in [(Some(time), "c"), (None, "d")] {
        use fs::list_collection_ids_request::ConsistencySelector::ReadTime;
        let request = fs::ListCollectionIdsRequest {
            parent: ROOT.into(),
            consistency_selector: time.map(ReadTime),
            ..Default::default()
        };
        let page = pair.firestore().list_collection_ids(request).await.unwrap().into_inner();
        assert_eq!(page.collection_ids, [expected]);
    }

    use fs::partition_query_request::{ConsistencySelector::ReadTime, QueryType};
    let request = fs::PartitionQueryRequest {
        parent: ROOT.into(),
        partition_count: 9,
        query_type: Some(QueryType::StructuredQuery(everything())),
        consistency_selector: Some(ReadTime(time)),
        ..Default::default()
    };
    let points = pair.firestore().partition_query(request).await.unwrap().into_inner().partitions;
    assert_eq!(points[0].values, [value(fs::value::ValueType::ReferenceValue(name("c/002")))]);
}

#[tokio::test]
async fn a_time_before_the_history_is_refused_in_the_services_words() {
    let pair = Pair::start(|_| {}).await;
    let now = pair.now().await;
    let ago = |minutes: i64| Timestamp { seconds: now.seconds - minutes * 60, ..now };
    assert_eq!(pair.queried_at(ago(59)).await, Ok(Vec::new()));
    let refusal = pair.firestore().run_query(query_at(Some(ago(61)))).await.unwrap_err();
    assert_eq!((refusal.code(), refusal.message()), (Code::FailedPrecondition, TOO_OLD));
}

#[tokio::test]
async fn an_expired_snapshot_stays_expired_and_later_ones_are_whole() {
    let pair = Pair::start(|_| {}).await;
    pair.write(numbered(2)).await.unwrap();
    let earlier = pair.now().await;
    pair.write_one(delete("c/000")).await;
    pair.expire_snapshots();
    let (later, documents) = (pair.now().await, pair.sandbox.documents());
    pair.write_one(delete("c/001")).await;
    assert_eq!(pair.queried_at(earlier).await, Err(Code::FailedPrecondition));
    assert_eq!(pair.got_at("c/001", earlier).await, Err(Code::FailedPrecondition));
    assert_eq!((documents.len(), pair.queried_at(later).await), (1, Ok(documents)));
}

#[tokio::test(start_paused = true)]
async fn only_a_pinned_stream_keeps_its_snapshot_and_ends_when_that_expires() {
    let pair = Pair::start(|config| config.stream_rate = Some(1.0)).await;
    pair.write(numbered(4)).await.unwrap();
    let time = pair.now().await;
    let open = async |time| pair.firestore().run_query(query_at(time)).await.unwrap().into_inner();
    let (mut pinned, mut unpinned) = (open(Some(time)).await, open(None).await);
    let next = async |stream: &mut tonic::Streaming<fs::RunQueryResponse>| {
        let reply = stream.message().await.map_err(|status| status.message().to_owned())?;
        Ok::<_, String>(reply.unwrap().document.unwrap().name)
    };
    pair.write_one(delete("c/001")).await;
    for (in_snapshot, in_present) in [("c/000", "c/000"), ("c/001", "c/002")] {
        assert_eq!(next(&mut pinned).await, Ok(name(in_snapshot)));
        assert_eq!(next(&mut unpinned).await, Ok(name(in_present)));
    }
    pair.expire_snapshots();
    assert_eq!(next(&mut pinned).await, Err(TOO_OLD.into()));
    assert_eq!(next(&mut unpinned).await, Ok(name("c/003")));
}

#[tokio::test]
async fn discarded_writes_leave_no_history() {
    let pair = Pair::start(|config| config.discard = true).await;
    pair.write(numbered(2)).await.unwrap();
    let time = pair.now().await;
    pair.write_one(delete("c/000")).await;
    assert_eq!(pair.queried_at(time).await, Ok(Vec::new()));
}
