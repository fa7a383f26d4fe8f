use std::time::Duration;

use base64::Engine;
use bt::bigtable_client::BigtableClient;
use bt::mutate_rows_request::Entry;
use bt::mutation::{self, Mutation};
use bt::row_filter::Filter;
use bt::row_range::{EndKey, StartKey};
use firehaul_sandbox::{Action, Fate};
use googleapis_tonic_google_bigtable_admin_v2::google::bigtable::admin::v2 as admin;
use googleapis_tonic_google_rpc::google::rpc;
use prost::Message;
use tonic::{Code, Request};

use crate::support::{Pair, bt, drain};

const TABLE: &str = "projects/p/instances/i/tables/t";

fn set(family: &str, qualifier: &str, timestamp_micros: i64, value: &str) -> Mutation {
    let (family_name, column_qualifier) = (family.into(), qualifier.into());
    Mutation::SetCell(mutation::SetCell {
        family_name,
        column_qualifier,
        timestamp_micros,
        value: value.into(),
    })
}

fn add(family: &str, number: i64) -> Mutation {
    use bt::value::Kind::{IntValue, RawTimestampMicros, RawValue};
    let [column_qualifier, timestamp, input] =
        [RawValue("n".into()), RawTimestampMicros(0), IntValue(number)]
            .map(|kind| Some(bt::Value { kind: Some(kind), r#type: None }));
    Mutation::AddToCell(mutation::AddToCell {
        family_name: family.into(),
        column_qualifier,
        timestamp,
        input,
    })
}

fn entry(key: &str, mutations: impl IntoIterator<Item = Mutation>) -> Entry {
    let mutations =
        mutations.into_iter().map(|kind| bt::Mutation { mutation: Some(kind) }).collect();
    Entry { row_key: key.into(), mutations, idempotency: None }
}

fn numbered(count: usize) -> impl Iterator<Item = Entry> {
    (0..count).map(|index| entry(&index.to_string(), [set("cf", "q", 0, "v")]))
}

fn rows(entries: impl IntoIterator<Item = Entry>) -> bt::MutateRowsRequest {
    bt::MutateRowsRequest {
        table_name: TABLE.into(),
        entries: entries.into_iter().collect(),
        ..Default::default()
    }
}

fn with_features<T>(message: T) -> Request<T> {
    let flags = bt::FeatureFlags {
        reverse_scans: true,
        mutate_rows_rate_limit2: true,
        routing_cookie: true,
        retry_info: true,
        ..Default::default()
    };
    let header = base64::engine::general_purpose::URL_SAFE.encode(flags.encode_to_vec());
    let mut request = Request::new(message);
    request.metadata_mut().insert("bigtable-features", header.parse().unwrap());
    request
}

impl Pair {
    fn bigtable(&self) -> BigtableClient<tonic::transport::Channel> {
        BigtableClient::new(self.channel.clone())
    }

    /// The index and code of each status, or the code of the request.
    async fn mutate(
        &self,
        entries: impl IntoIterator<Item = Entry>,
    ) -> Result<Vec<(i64, Code)>, Code> {
        let (replies, code) = drain(self.bigtable().mutate_rows(rows(entries)).await).await;
        let statuses = replies.into_iter().flat_map(|reply| reply.entries);
        let statuses = statuses.map(|entry| (entry.index, entry.status.unwrap().code.into()));
        if code == Code::Ok { Ok(statuses.collect()) } else { Err(code) }
    }

    fn values(&self, key: &str) -> Vec<Vec<u8>> {
        self.sandbox.row(TABLE, key).into_iter().flatten().map(|cell| cell.value).collect()
    }

    async fn chunks(&self, request: bt::ReadRowsRequest) -> Vec<bt::read_rows_response::CellChunk> {
        let request = with_features(bt::ReadRowsRequest { table_name: TABLE.into(), ..request });
        let (replies, code) = drain(self.bigtable().read_rows(request).await).await;
        assert_eq!(code, Code::Ok);
        replies.into_iter().flat_map(|reply| reply.chunks).collect()
    }
}

#[tokio::test]
async fn deletes_remove_what_is_there_at_their_position() {
    let pair = Pair::start(|_| {}).await;
    let time_range =
        Some(bt::TimestampRange { start_timestamp_micros: 2000, end_timestamp_micros: 3000 });
    let column = mutation::DeleteFromColumn {
        family_name: "a".into(),
        column_qualifier: "q".into(),
        time_range,
    };
    let family = mutation::DeleteFromFamily { family_name: "b".into() };
    let cells = [
        set("a", "q", 1000, "1"),
        set("a", "q", 2000, "2"),
        set("a", "q", 3000, "3"),
        set("b", "q", 0, "4"),
    ];
    let then = [
        Mutation::DeleteFromColumn(column),
        Mutation::DeleteFromFamily(family),
        set("b", "r", -1, "5"),
    ];
    pair.mutate([entry("r", cells.into_iter().chain(then))]).await.unwrap();
    assert_eq!(pair.values("r"), [b"3", b"1", b"5"]);
    let server_time = pair.sandbox.row(TABLE, "r").unwrap()[2].timestamp;
    assert!(server_time > 0 && server_time % 1000 == 0);
    pair.mutate([entry("r", [Mutation::DeleteFromRow(mutation::DeleteFromRow {})])]).await.unwrap();
    assert_eq!((pair.sandbox.rows(TABLE).len(), pair.sandbox.stats().deletes), (0, 1));
}

#[tokio::test]
async fn a_wide_row_is_deleted_cell_by_cell_in_seconds() {
    let pair = Pair::start(|_| {}).await;
    let qualifiers = || (0..100_000).map(|index: u32| index.to_string());
    pair.mutate([entry("r", qualifiers().map(|name| set("cf", &name, 0, &name)))]).await.unwrap();
    let delete = |qualifier: String| {
        Mutation::DeleteFromColumn(mutation::DeleteFromColumn {
            family_name: "cf".into(),
            column_qualifier: qualifier.into(),
            time_range: None,
        })
    };
    let start = std::time::Instant::now();
    pair.mutate([entry("r", qualifiers().skip(1).map(delete))]).await.unwrap();
    assert!(start.elapsed() < Duration::from_secs(20), "{:?}", start.elapsed());
    assert_eq!(pair.values("r"), [b"0"]);
}

#[tokio::test]
async fn an_aggregate_adds_again_unless_it_has_a_token() {
    let pair = Pair::start(|_| {}).await;
    let idempotency = Some(bt::Idempotency { token: "12345678".into(), start_time: None });
    let (plain, guarded) =
        (entry("r", [add("sum", 1)]), Entry { idempotency, ..entry("r", [add("sum", 10)]) });
    pair.mutate([plain.clone(), plain, guarded.clone(), guarded]).await.unwrap();
    let half_bad = entry("r", [add("sum", 100), set("sum", "n", 0, "text")]);
    assert_eq!(pair.mutate([half_bad]).await, Ok(vec![(0, Code::InvalidArgument)]));
    assert_eq!(pair.values("r"), [12i64.to_be_bytes()]);
}

#[tokio::test]
async fn some_faults_fail_an_entry_and_others_the_request() {
    let pair = Pair::start(|_| {}).await;
    let cell = || set("cf", "q", 0, "");
    let good = || entry(&"k".repeat(4096), [set("cf", &"q".repeat(16384), 0, "")]);
    for bad in [
        vec![],
        vec![entry("a", [set("cf", "q", 1, "")]), good()],
        vec![entry("a", vec![cell(); 100_000]), good()],
    ] {
        assert_eq!(pair.mutate(bad).await, Err(Code::InvalidArgument));
    }
    assert_eq!(pair.sandbox.stats().applied, 0);
    let long_qualifier = set("cf", &"q".repeat(16385), 0, "");
    for bad in [
        entry("", [cell()]),
        entry(&"k".repeat(4097), [cell()]),
        entry("a", []),
        entry("a", [long_qualifier]),
        entry("a", [set("c f", "", 0, "")]),
    ] {
        assert_eq!(
            pair.mutate([bad, good()]).await,
            Ok(vec![(0, Code::InvalidArgument), (1, Code::Ok)])
        );
    }
}

#[tokio::test]
async fn strict_tables_and_families_must_be_created() {
    use admin::modify_column_families_request::{Modification, modification::Mod};
    use admin::r#type::{Aggregate, Kind, aggregate};
    let pair = Pair::start(|config| config.strict_tables = true).await;
    let mut client =
        admin::bigtable_table_admin_client::BigtableTableAdminClient::new(pair.channel.clone());
    let write = || pair.mutate([entry("r", [add("most", 7), add("most", 3)])]);
    assert_eq!(write().await, Err(Code::NotFound));

    let create = admin::CreateTableRequest {
        parent: "projects/p/instances/i".into(),
        table_id: "t".into(),
        ..Default::default()
    };
    client.create_table(create.clone()).await.unwrap();
    assert_eq!(client.create_table(create).await.unwrap_err().code(), Code::AlreadyExists);
    assert_eq!(write().await, Err(Code::NotFound));

    let max = Aggregate {
        aggregator: Some(aggregate::Aggregator::Max(aggregate::Max {})),
        ..Default::default()
    };
    let family = admin::ColumnFamily {
        value_type: Some(admin::Type { kind: Some(Kind::AggregateType(max.into())) }),
        gc_rule: None,
    };
    let modifications = vec![Modification {
        id: "most".into(),
        r#mod: Some(Mod::Create(family.clone())),
        update_mask: None,
    }];
    client
        .modify_column_families(admin::ModifyColumnFamiliesRequest {
            name: TABLE.into(),
            modifications,
            ..Default::default()
        })
        .await
        .unwrap();
    let table =
        client.get_table(admin::GetTableRequest { name: TABLE.into(), view: 0 }).await.unwrap();
    assert_eq!(table.get_ref().column_families["most"], family);
    write().await.unwrap();
    assert_eq!(pair.values("r"), [7i64.to_be_bytes()]);
}

#[tokio::test]
async fn statuses_come_in_pieces_in_any_order_and_can_be_left_out() {
    let pair = Pair::start(|config| config.reorder = true).await;
    assert_eq!(drain(pair.bigtable().mutate_rows(rows(numbered(250))).await).await.0.len(), 3);
    pair.sandbox.intercept(|_| Action::Entries(vec![(1, Fate::Omit)]));
    let mut indexes: Vec<_> =
        pair.mutate(numbered(20)).await.unwrap().iter().map(|status| status.0).collect();
    assert!(!indexes.is_sorted());
    indexes.sort();
    assert_eq!(indexes, Vec::from_iter((0..20).filter(|index| *index != 1)));
}

#[tokio::test(start_paused = true)]
async fn hints_cookies_and_retry_delays_go_only_to_clients_that_ask() {
    let pair = Pair::start(|config| {
        (config.capacity, config.retry_delay) = (Some(100.0), Some(Duration::from_secs(3)))
    })
    .await;
    let factor = async |request| {
        let (replies, _) = drain(pair.bigtable().mutate_rows(request).await).await;
        replies[0].rate_limit_info.map(|hint| hint.factor)
    };
    assert_eq!(factor(Request::new(rows(numbered(1)))).await, None);
    assert_eq!(factor(with_features(rows(numbered(1)))).await, Some(1.3));
    assert_eq!(factor(with_features(rows(numbered(500)))).await, Some(0.7));

    pair.sandbox.configure(|config| config.refuse_whole_requests = true);
    let plain = pair.bigtable().mutate_rows(rows(numbered(1))).await.unwrap_err();
    assert!(
        plain.details().is_empty() && !plain.metadata().contains_key("x-goog-cbt-cookie-routing")
    );
    let asked = pair.bigtable().mutate_rows(with_features(rows(numbered(1)))).await.unwrap_err();
    assert_eq!(asked.metadata().get("x-goog-cbt-cookie-routing").unwrap(), "5");
    let details = rpc::Status::decode(asked.details()).unwrap().details;
    assert_eq!(
        rpc::RetryInfo::decode(&details[0].value[..]).unwrap().retry_delay.unwrap().seconds,
        3
    );
}

#[tokio::test]
async fn a_scan_gives_each_row_of_its_set_once() {
    let pair = Pair::start(|config| config.partition_size = 4).await;
    pair.mutate(numbered(10)).await.unwrap();
    let range = |start, end| bt::RowRange { start_key: Some(start), end_key: end };
    let row_ranges = vec![
        range(StartKey::StartKeyClosed("8".into()), None),
        range(StartKey::StartKeyOpen("1".into()), Some(EndKey::EndKeyClosed("4".into()))),
        range(StartKey::StartKeyClosed("3".into()), Some(EndKey::EndKeyOpen("6".into()))),
    ];
    let set = bt::RowSet { row_keys: vec!["9".into(), "0".into()], row_ranges };
    for (reversed, rows_limit, expected) in
        [(false, 0, "0234589"), (true, 0, "9854320"), (true, 3, "985")]
    {
        let chunks = pair
            .chunks(bt::ReadRowsRequest {
                rows: Some(set.clone()),
                reversed,
                rows_limit,
                ..Default::default()
            })
            .await;
        assert_eq!(
            chunks.into_iter().flat_map(|chunk| chunk.row_key).collect::<Vec<_>>(),
            expected.as_bytes()
        );
    }
    let request = bt::SampleRowKeysRequest { table_name: TABLE.into(), ..Default::default() };
    let (samples, _) = drain(pair.bigtable().sample_row_keys(request).await).await;
    assert_eq!(
        Vec::from_iter(samples.iter().map(|sample| &sample.row_key[..])),
        [&b"4"[..], b"8", b""]
    );
}

#[tokio::test]
async fn filters_pick_cells_and_long_values_are_split() {
    let pair = Pair::start(|config| config.chunk_size = 2).await;
    let cells = [
        set("a", "q", 2000, "newer"),
        set("a", "q", 1000, "1"),
        set("a", "r", 0, "2"),
        set("ab", "q", 0, "3"),
    ];
    pair.mutate([entry("r", cells)]).await.unwrap();
    let cases = [
        (
            vec![Filter::FamilyNameRegexFilter("a|b".into()), Filter::CellsPerColumnLimitFilter(1)],
            vec![("ne", 5), ("we", 5), ("r", 0), ("2", 0)],
        ),
        (
            vec![Filter::CellsPerRowLimitFilter(1), Filter::StripValueTransformer(true)],
            vec![("", 0)],
        ),
        (vec![Filter::FamilyNameRegexFilter("b".into())], vec![]),
    ];
    for (filters, expected) in cases {
        let filters =
            filters.into_iter().map(|filter| bt::RowFilter { filter: Some(filter) }).collect();
        let filter =
            Some(bt::RowFilter { filter: Some(Filter::Chain(bt::row_filter::Chain { filters })) });
        let chunks = pair.chunks(bt::ReadRowsRequest { filter, ..Default::default() }).await;
        let pieces =
            chunks.iter().map(|chunk| (str::from_utf8(&chunk.value).unwrap(), chunk.value_size));
        assert_eq!(Vec::from_iter(pieces), expected);
        assert!(
            chunks
                .iter()
                .rev()
                .enumerate()
                .all(|(index, chunk)| chunk.row_status.is_some() == (index == 0))
        );
    }
}
