//! What is particular to Bigtable.

use std::time::SystemTime;

use firehaul::bigtable::InTable;
use firehaul::bigtable::proto::mutate_rows_request::Entry;
use firehaul::bigtable::proto::{self, mutation};
use firehaul::{Address, Error, Limit, Rules, Writer};
use firehaul_sandbox::{Action, Call, Config, Fate, Message};
use googleapis_tonic_google_bigtable_admin_v2::google::bigtable::admin::v2 as admin;
use tokio::time::{Instant, sleep};
use tonic::Status;

use crate::support::Store::Bigtable;
use crate::support::*;

pub(crate) fn entries(call: &Call) -> &[Entry] {
    let Message::MutateRows(request) = &call.message else { panic!("{call:?}") };
    &request.entries
}

pub(crate) fn set_cell(qualifier: &[u8], timestamp_micros: i64, value: &[u8]) -> proto::Mutation {
    let (column_qualifier, value) = (qualifier.into(), value.into());
    let cell =
        mutation::SetCell { family_name: "cf".into(), column_qualifier, timestamp_micros, value };
    proto::Mutation { mutation: Some(mutation::Mutation::SetCell(cell)) }
}

fn raw(key: &str, timestamp: i64) -> Entry {
    let mutations = vec![set_cell(b"v", timestamp, b"raw")];
    Entry { row_key: key.into(), mutations, ..Default::default() }
}

/// Each cell as `family:qualifier@timestamp=value`.
fn cells(rig: &Rig, key: &str) -> Vec<String> {
    let cells = rig.sandbox.row(TABLE, key).into_iter().flatten();
    cells
        .map(|cell| {
            let (qualifier, value) = (cell.qualifier.escape_ascii(), cell.value.escape_ascii());
            format!("{}:{qualifier}@{}={value}", cell.family, cell.timestamp)
        })
        .collect()
}

fn writer_at(rig: &Rig, micros: i64) -> Writer {
    let mut rules = Rules::default();
    rules.timestamp = Some(micros);
    rig.builder().rules(rules).start().unwrap()
}

async fn strict_rig() -> Rig {
    Rig::with(Bigtable, Config { strict_tables: true, ..Config::default() }).await
}

fn creating(rig: &Rig) -> Writer {
    Writer::builder(open(Bigtable.address(), &rig.settings().create_table(true))).start().unwrap()
}

#[tokio::test(start_paused = true)]
async fn cells_are_set_added_to_and_deleted_by_version_column_family_and_row() {
    let rig = Rig::start(Bigtable).await;
    let steps: [(&str, &[&str]); 8] = [
        (
            r#""a":{"n":1.50,"yes":true,"none":null},"b:wide":{"__int64__":7}"#,
            &["a:n@5000=1.50", "a:yes@5000=true", r"b:wide@5000=\x00\x00\x00\x00\x00\x00\x00\x07"],
        ),
        (r#""a":{"yes":{"__delete__":true}},"b":{"__delete__":true}"#, &["a:n@5000=1.50"]),
        (r#""__op__":"delete""#, &[]),
        (
            r#""a":{"v":[{"value":"new","timestamp":2000},{"value":"old","timestamp":1000}]}"#,
            &["a:v@2000=new", "a:v@1000=old"],
        ),
        (r#""a":{"v":[{"value":{"__delete__":true},"timestamp":1000}]}"#, &["a:v@2000=new"]),
        (r#""__op__":"delete""#, &[]),
        (r#""s":{"n":{"__increment__":2}}"#, &[r"s:n@5000=\x00\x00\x00\x00\x00\x00\x00\x02"]),
        (r#""s":{"n":{"__increment__":3}}"#, &[r"s:n@5000=\x00\x00\x00\x00\x00\x00\x00\x05"]),
    ];
    for (fields, expected) in steps {
        let step = record(format!(r#"{{"__key__":"r",{fields}}}"#));
        assert_eq!(run(writer_at(&rig, 5000), [step]).await, [1, 0, 0, 0], "{fields}");
        assert_eq!(cells(&rig, "r"), expected, "{fields}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cell_is_stamped_once_in_whole_milliseconds_so_a_retry_adds_no_version() {
    let millis = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let rig = Rig::start(Bigtable).await;
    let (calls, before) =
        (rig.first([Action::ApplyThenFail(Status::unavailable("lost"))]), millis());
    run(rig.writer(), rig.numbered(1)).await;
    let [cell] = &rig.sandbox.row(TABLE, "0").unwrap()[..] else { panic!("there is one version") };
    assert!(cell.timestamp % 1000 == 0 && (before..=millis()).contains(&(cell.timestamp / 1000)));
    let calls = calls.take();
    assert_eq!(entries(&calls[0].1), entries(&calls[1].1));
}

#[tokio::test(start_paused = true)]
async fn two_thousand_writes_to_one_row_keep_their_order_and_take_few_round_trips() {
    let config = Config { latency: 50 * MILLISECOND, reorder: true, ..Config::default() };
    let rig = Rig::with(Bigtable, config).await;
    let (calls, writer, start) = (rig.first([]), writer_at(&rig, 1000), Instant::now());
    for number in 0..2000 {
        writer.write(Bigtable.set("hot", number)).await.unwrap();
        if number % 10 == 0 {
            sleep(MILLISECOND).await;
        }
    }
    assert_eq!(run(writer, []).await, [2000, 0, 0, 0]);
    assert!(start.elapsed() < 5 * SECOND, "{:?}", start.elapsed());
    let calls = calls.take();
    let sent = calls.iter().flat_map(|(_, call)| entries(call)).flat_map(|entry| &entry.mutations);
    assert!(sent.cloned().eq((0..2000).map(|n| set_cell(b"v", 1000, n.to_string().as_bytes()))));
    assert_eq!(rig.value("hot").unwrap(), "1999");
}

#[tokio::test(start_paused = true)]
async fn a_merged_entry_that_is_refused_splits_and_loses_only_its_bad_write() {
    let rig = Rig::start(Bigtable).await;
    let (calls, writer) = (rig.first([]), rig.writer());
    let writes = [1000, 2000, 2500, 3000].map(|time| writer.prepare(raw("r", time)));
    writer.write_all(writes).await.unwrap();
    assert_eq!(run(writer, []).await, [3, 1, 0, 0]);
    assert_eq!(entries(&calls.take()[0].1)[0].mutations.len(), 4);
    assert_eq!(cells(&rig, "r"), ["cf:v@3000=raw", "cf:v@2000=raw", "cf:v@1000=raw"]);
    assert_eq!(rig.failures.take()[0].bigtable_entry(), Some(raw("r", 2500)));
}

#[tokio::test(start_paused = true)]
async fn a_raw_entry_on_the_servers_clock_is_neither_merged_nor_sent_twice() {
    let rig = Rig::start(Bigtable).await;
    let calls = rig.first([Action::ApplyThenFail(Status::unavailable("lost"))]);
    let writer = rig.writer();
    writer.write_all([-1, 1000].map(|time| writer.prepare(raw("r", time)))).await.unwrap();
    assert_eq!(run(writer, []).await, [1, 0, 1, 0]);
    let sent: Vec<_> = calls.take().iter().flat_map(|(_, call)| entries(call).to_vec()).collect();
    assert_eq!(sent, [raw("r", -1), raw("r", 1000)]);
}

#[tokio::test(start_paused = true)]
async fn an_increment_that_lands_and_is_called_unavailable_counts_once() {
    let rig = Rig::start(Bigtable).await;
    let calls = rig.first([]);
    run(rig.writer(), [Bigtable.add("a", 1)]).await;
    let raw = Entry { idempotency: None, ..entries(&calls.take()[0].1)[0].clone() };

    let writer = rig.writer();
    for (write, sum) in [(writer.prepare(Bigtable.add("a", 1)), 2), (writer.prepare(raw), 3)] {
        rig.first([Action::Entries(vec![(0, Fate::ApplyThenFail(Status::unavailable("moved")))])]);
        writer.write(write).await.unwrap();
        writer.flush().await.unwrap();
        assert_eq!(rig.sum("a"), sum);
    }
    assert_eq!((writer.summary().written, writer.summary().retries), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_raw_entry_on_the_servers_clock_that_is_called_unavailable_is_in_doubt() {
    let rig = Rig::start(Bigtable).await;
    let moved = Fate::ApplyThenFail(Status::unavailable("moved"));
    let calls = rig.first([Action::Entries(vec![(0, moved)])]);
    let writer = rig.writer();
    writer.write(raw("r", -1)).await.unwrap();
    assert_eq!(run(writer, []).await, [0, 0, 1, 0]);
    assert_eq!((calls.take().len(), cells(&rig, "r").len()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn an_increment_says_when_it_was_first_sent_and_is_not_sent_after_its_token_expires() {
    let rig = Rig::start(Bigtable).await;
    let moved = || Fate::ApplyThenFail(Status::unavailable("moved"));
    let calls = rig.script(move |_| Action::Entries(vec![(0, moved())]));
    let (patient, before) = (qos().give_up_after(3600 * SECOND), SystemTime::now());
    assert_eq!(run(rig.writer_with(patient), [Bigtable.add("a", 1)]).await, [0, 0, 1, 0]);
    assert_eq!(rig.sum("a"), 1);

    let calls = calls.take();
    let [(first_sent, first), .., (last_sent, _)] = &calls[..] else { panic!("it was sent once") };
    assert!((600 * SECOND..900 * SECOND).contains(&(*last_sent - *first_sent)));
    let token = entries(first)[0].idempotency.clone().unwrap();
    let start = SystemTime::try_from(token.start_time.unwrap()).unwrap();
    assert!((before..SystemTime::now()).contains(&start));
    assert!(calls.iter().all(|(_, call)| entries(call)[0].idempotency.as_ref() == Some(&token)));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_breaks_keeps_its_statuses_and_leaves_the_rest_in_doubt() {
    for status in [
        Status::unavailable("cut"),
        Status::resource_exhausted("cut"),
        Status::invalid_argument("cut"),
    ] {
        let rig = Rig::start(Bigtable).await;
        rig.first([Action::CutAfter(2, status)]);
        assert_eq!(run(rig.writer(), (0..5).map(|key| Bigtable.add(key, 1))).await, [2, 0, 3, 0]);
        assert_eq!(rig.sandbox.stats().applied, 5);
    }
}

#[tokio::test(start_paused = true)]
async fn one_writer_reaches_several_tables_and_a_failure_names_its_own() {
    let rig = Rig::start(Bigtable).await;
    let writer = rig.writer();
    let writes = [("t", 1000), ("other", 2000), ("other", 2500), ("no/table", 1000)];
    let writes = writes.map(|(table, time)| writer.prepare(InTable(table.into(), raw("r", time))));
    writer.write_all(writes).await.unwrap();
    assert_eq!(run(writer, []).await, [2, 2, 0, 0]);
    assert_eq!(cells(&rig, "r"), ["cf:v@1000=raw"]);
    let other = rig.sandbox.row("projects/p/instances/i/tables/other", "r").unwrap();
    assert_eq!(other.iter().map(|cell| cell.timestamp).collect::<Vec<_>>(), [2000]);
    let failure = rig.failures.take().pop().unwrap();
    assert_eq!(failure.table(), Some("other"));
    assert!(failure.dead_letter().contains(r#""table":"other""#));
}

#[test]
fn a_table_that_cannot_exist_is_a_wrong_address() {
    let parse = |table: &str| format!("bigtable://p/i/{table}").parse::<Address>();
    assert!(parse(&"t".repeat(50)).is_ok());
    for table in [&"t".repeat(51), "-t", ".t", "a b", ""] {
        assert!(matches!(parse(table), Err(Error::Usage(_))), "{table}");
    }
}

#[tokio::test(start_paused = true)]
async fn requests_carry_the_app_profile_and_the_routing_headers() {
    let rig = Rig::start(Bigtable).await;
    let calls = rig.first([]);
    let table = open(Bigtable.address(), &rig.settings().app_profile("bulk"));
    run(Writer::builder(table).start().unwrap(), rig.numbered(1)).await;
    let (_, call) = calls.take().remove(0);
    assert_eq!(
        call.header("x-goog-request-params"),
        Some("table_name=projects%2Fp%2Finstances%2Fi%2Ftables%2Ft&app_profile_id=bulk")
    );
    assert_eq!(call.header("google-cloud-resource-prefix"), Some(TABLE));
    assert_eq!(call.timeout(), Some(30 * SECOND));
    assert!(
        matches!(call.message, Message::MutateRows(request) if request.app_profile_id == "bulk")
    );
}

#[tokio::test(start_paused = true)]
async fn a_retry_carries_the_newest_routing_cookie_and_a_new_write_carries_none() {
    let rig = Rig::start(Bigtable).await;
    let busy = || Status::aborted("busy");
    let entry_busy = Action::Entries(vec![(0, firehaul_sandbox::Fate::Fail(busy()))]);
    let (calls, writer) = (rig.first([Action::Fail(busy()), entry_busy]), rig.writer());
    queue(&writer, rig.numbered(1)).await;
    writer.flush().await.unwrap();
    run(writer, rig.numbered(1)).await;
    let calls = calls.take();
    let cookies: Vec<_> =
        calls.iter().map(|(_, call)| call.header("x-goog-cbt-cookie-routing")).collect();
    // A cookie is the number of the request that set it, and the first request was the greeting.
    assert_eq!(cookies, [None, Some("2"), Some("3"), None]);
}

#[tokio::test(start_paused = true)]
async fn the_servers_rate_hints_set_the_pace() {
    let config = Config {
        capacity: Some(100.0),
        burst: 1000 * SECOND,
        latency: SECOND / 10,
        flow_control_period: SECOND,
        ..Config::default()
    };
    let rig = Rig::with(Bigtable, config).await;
    let writer = rig.writer_with(qos().max_parallelism(1).batch_max_count(100));
    queue(&writer, rig.numbered(5000)).await;
    let mut limits = Vec::new();
    while writer.summary().written < 5000 {
        sleep(SECOND / 30).await;
        limits.push(writer.status().limit);
    }
    assert!(limits.contains(&Limit::FlowControl));
    // Without hints it takes five seconds, and the server refuses nothing either way.
    assert!(writer.summary().seconds > 7.0 && rig.sandbox.stats().refused == 0);
}

#[tokio::test(start_paused = true)]
async fn a_missing_table_stops_the_writer_and_a_missing_family_costs_its_records() {
    let rig = strict_rig().await;
    let writer = rig.writer();
    queue(&writer, rig.numbered(3)).await;
    let error = writer.close().await.unwrap_err().to_string();
    assert!(error.contains("`create_table`"), "{error}");
    assert_eq!(counts(writer.summary()), [0, 0, 0, 3]);

    run(creating(&rig), rig.numbered(1)).await;
    assert_eq!(
        run(rig.writer(), rig.numbered(5).chain([Bigtable.add("a", 1)])).await,
        [5, 1, 0, 0]
    );
    assert!(rig.failures.take()[0].to_string().contains("create the family"));
}

#[tokio::test(start_paused = true)]
async fn writers_that_create_one_table_at_once_both_succeed_and_add_families_later() {
    let config = Config { strict_tables: true, latency: SECOND, ..Config::default() };
    let rig = Rig::with(Bigtable, config).await;
    let (first, second) = (creating(&rig), creating(&rig));
    queue(&first, [Bigtable.set("a", 1)]).await;
    assert_eq!(run(second, [Bigtable.set("b", 1)]).await, [1, 0, 0, 0]);
    first.flush().await.unwrap();
    assert_eq!(run(first, [Bigtable.add("sum", 2), Bigtable.add("sum", 3)]).await, [3, 0, 0, 0]);
    assert_eq!((rig.stored(), rig.sum("sum")), (3, 5));
}

#[tokio::test(start_paused = true)]
async fn a_silent_admin_service_does_not_hold_an_abort_once_for_each_request() {
    let rig = strict_rig().await;
    rig.sandbox.intercept(|_| Action::Hang);
    let (writer, start) = (creating(&rig), Instant::now());
    for record in rig.numbered(20) {
        writer.write(record).await.unwrap();
        sleep(10 * MILLISECOND).await;
    }
    writer.abort();
    writer.close().await.unwrap_err();
    assert!(start.elapsed() < 130 * SECOND, "{:?}", start.elapsed());
    assert_eq!(counts(writer.summary()), [0, 0, 0, 20]);
}

#[tokio::test(start_paused = true)]
async fn writes_wait_for_a_new_table_or_family_to_be_known_everywhere_but_not_for_ever() {
    for message in ["Table not found", "Requested column family not found."] {
        let rig = strict_rig().await;
        let unknown = move || Action::Fail(Status::not_found(message));
        rig.first([unknown(), unknown(), unknown(), unknown()]);
        assert_eq!(run(creating(&rig), [Bigtable.add("a", 1)]).await, [1, 0, 0, 0]);

        rig.script(move |_| unknown());
        let (writer, start) = (creating(&rig), Instant::now());
        queue(&writer, rig.numbered(1)).await;
        writer.close().await.unwrap_err();
        assert!(start.elapsed() < 180 * SECOND, "{:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_probed_where_the_writes_go_and_creates_no_table() {
    let rig = strict_rig().await;
    let table = open(Bigtable.address(), &rig.settings().create_table(true));
    let (writer, calls) = (Writer::builder(table).on_failure(drop).start().unwrap(), Log::new());
    let other = |key| InTable("other".into(), Bigtable.add(key, 1));
    writer.write(other(0)).await.unwrap();
    writer.flush().await.unwrap();
    let (note, mut outage) = (calls.sink(), 0..6);
    rig.sandbox.intercept(move |call| {
        note((call.is_probe(), call.header("x-goog-request-params").unwrap().to_owned()));
        match outage.next() {
            Some(_) => Action::Fail(Status::unavailable("down")),
            None if call.is_probe() => Action::Fail(Status::not_found("no such table")),
            None => Action::Serve,
        }
    });
    writer.write(other(1)).await.unwrap();
    sleep(SECOND).await;
    writer.write(other(2)).await.unwrap();
    assert_eq!(run(writer, []).await, [2, 0, 1, 0]);
    let calls = calls.take();
    assert!(calls.iter().any(|(is_probe, _)| *is_probe));
    assert!(calls.iter().all(|(_, routing)| routing.contains("%2Fother")), "{calls:?}");
}

async fn connected(rig: &Rig) -> Writer {
    let table = rig.database();
    table.connect().await.unwrap();
    Writer::builder(table).on_failure(rig.failures.sink()).start().unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_aggregate_takes_the_state_that_an_export_gives_even_twice_and_refuses_a_plain_value() {
    let rig = Rig::start(Bigtable).await;
    run(writer_at(&rig, 1000), [Bigtable.add("r", 5)]).await;
    let row = |cell: &str| record(format!(r#"{{"__key__":"r","sums":{{"n":{cell}}}}}"#));
    let exported = row(r#"[{"value":{"__bytes__":"AAAAAAAAAAc="},"timestamp":1000}]"#);
    rig.first([Action::ApplyThenFail(Status::unavailable("lost"))]);
    assert_eq!(run(connected(&rig).await, [exported, row(r#""12345678""#)]).await, [1, 1, 0, 0]);
    assert_eq!(rig.sum("r"), 7);
    assert!(rig.failures.take()[0].to_string().contains("__increment__"));
}

#[tokio::test]
async fn a_table_that_keeps_microseconds_takes_them() {
    let rig = Rig::start(Bigtable).await;
    let row = |versions: &str| record(format!(r#"{{"__key__":"r","cf":{{"v":[{versions}]}}}}"#));
    let rows = [
        row(r#"{"value":"a","timestamp":1001},{"value":"b","timestamp":1002}"#),
        row(r#"{"value":{"__delete__":true},"timestamp":1001}"#),
    ];
    assert_eq!(run(connected(&rig).await, rows.clone()).await, [0, 2, 0, 0]);
    let create = admin::CreateTableRequest {
        parent: "projects/p/instances/i".into(),
        table_id: "t".into(),
        table: Some(admin::Table { granularity: 2, ..Default::default() }),
        ..Default::default()
    };
    let url = format!("http://{}", rig.sandbox.address());
    let channel = tonic::transport::Endpoint::new(url).unwrap().connect().await.unwrap();
    admin::bigtable_table_admin_client::BigtableTableAdminClient::new(channel)
        .create_table(create)
        .await
        .unwrap();
    assert_eq!(run(connected(&rig).await, rows).await, [2, 0, 0, 0]);
    assert_eq!(cells(&rig, "r"), ["cf:v@1002=b"]);
}

#[tokio::test(start_paused = true)]
async fn connecting_does_without_a_schema_that_it_cannot_have() {
    for action in [Action::Hang, Action::Fail(Status::permission_denied("no"))] {
        let (rig, start) = (Rig::start(Bigtable).await, Instant::now());
        rig.on("GetTable", move |_| action.clone());
        assert_eq!(run(connected(&rig).await, rig.numbered(1)).await, [1, 0, 0, 0]);
        assert!(start.elapsed() < 6 * SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn what_the_emulator_refuses_as_internal_fails_and_is_not_in_doubt() {
    for message in
        ["invalid timestamp 1001", "illegal attempt to use AddToCell on non-aggregate cell"]
    {
        let rig = Rig::start(Bigtable).await;
        rig.first([Action::Entries(vec![(
            0,
            firehaul_sandbox::Fate::Fail(Status::internal(message)),
        )])]);
        assert_eq!(run(rig.writer(), [Bigtable.add("a", 1)]).await, [0, 1, 0, 0]);
    }
}
