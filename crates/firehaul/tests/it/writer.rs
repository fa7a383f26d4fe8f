//! A writer's life: flushing, stopping, and its handlers.

use std::sync::Arc;

use firehaul::{Error, Record, Rules, Settings, Success, Writer};
use firehaul_sandbox::{Action, Config, Fate};
use futures::{FutureExt, SinkExt, StreamExt, stream};
use tokio::time::{Instant, sleep};
use tonic::Status;

use crate::support::*;

fn failed_indexes(error: &Error) -> Vec<u64> {
    let Error::FailedWrites { failures, .. } = error else { panic!("{error}") };
    failures.iter().map(|failure| failure.index()).collect()
}

fn rejected() -> Fate {
    Fate::Fail(Status::invalid_argument("no good"))
}

#[tokio::test(start_paused = true)]
async fn a_flush_waits_for_earlier_writes_of_every_clone_and_not_for_later_ones() {
    let rig = Rig::start(Store::Firestore).await;
    rig.first([Action::Delay(SECOND), Action::Delay(20 * SECOND)]);
    let (writer, start) = (rig.writer(), Instant::now());
    let flush = |clone: Writer| tokio::spawn(async move { clone.flush().await });
    queue(&writer, [rig.store.set("early", 1)]).await;
    let early = [flush(writer.clone()), flush(writer.clone())];
    sleep(100 * MILLISECOND).await;
    queue(&writer.clone(), [rig.store.set("late", 1)]).await;
    let late = flush(writer.clone());
    for flush in early {
        flush.await.unwrap().unwrap();
        assert_eq!((start.elapsed().as_secs(), rig.stored()), (1, 1));
    }
    late.await.unwrap().unwrap();
    assert_eq!(rig.stored(), 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn clones_on_several_threads_each_see_their_own_writes_after_a_flush_over_tcp() {
    let rig = Arc::new(Rig::start(Store::Bigtable).await);
    let table = open(rig.store.address(), &Settings::default().emulator(rig.sandbox.address()));
    let writer = Writer::builder(table).qos(qos().buffer_max_count(8)).start().unwrap();
    let feed = async |key: u8, rig: Arc<Rig>, writer: Writer| {
        for round in 0..20 {
            queue(&writer, (0..=round).map(|value| rig.store.set(key, value))).await;
            writer.flush().await.unwrap();
            assert_eq!(rig.value(&key.to_string()), Some(round.to_string()));
        }
    };
    let tasks = (0..4).map(|key| tokio::spawn(feed(key, rig.clone(), writer.clone())));
    futures::future::try_join_all(tasks).await.unwrap();
    assert_eq!(run(writer, []).await, [4 * 210, 0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_closed_writer_takes_nothing_from_any_clone() {
    let rig = Rig::start(Store::Firestore).await;
    let writer = rig.writer();
    run(writer.clone(), rig.numbered(2)).await;
    assert!(matches!(writer.write(rig.store.set("a", 1)).await, Err(Error::Closed)));
    assert!(matches!(writer.clone().send(rig.store.set("a", 1)).await, Err(Error::Closed)));
    assert_eq!(run(writer, []).await, [2, 0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_writer_finishes_its_writes_and_ends() {
    let rig = Rig::start(Store::Firestore).await;
    let (alive, ended) = tokio::sync::oneshot::channel::<()>();
    let writer = rig.builder().on_success(move |_| assert!(!alive.is_closed())).start().unwrap();
    queue(&writer, rig.numbered(100)).await;
    drop(writer);
    ended.await.unwrap_err();
    assert_eq!(rig.stored(), 100);
}

#[test]
fn a_writer_that_outlives_its_runtime_leaves_nobody_waiting() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let writer = runtime.block_on(async {
        let rig = Rig::start(Store::Firestore).await;
        let writer = rig.writer();
        queue(&writer, rig.numbered(3)).await;
        writer
    });
    drop(runtime);
    assert!(matches!(writer.close().now_or_never(), Some(Err(_))));
    assert_eq!(counts(writer.summary()), [0, 0, 3, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_can_be_forwarded_into_a_writer() {
    let rig = Rig::with(Store::Bigtable, Config { latency: SECOND, ..Config::default() }).await;
    let mut writer = rig.writer_with(qos().buffer_max_count(10));
    writer.send(rig.store.set("sent", 1)).await.unwrap();
    assert_eq!(rig.stored(), 1);
    stream::iter(rig.numbered(100)).map(Ok).forward(writer.clone()).await.unwrap();
    assert_eq!((counts(writer.summary()), rig.stored()), ([101, 0, 0, 0], 101));
}

#[tokio::test(start_paused = true)]
async fn with_no_handler_a_bad_record_stops_the_writer_after_what_came_before_it() {
    let rig = Rig::start(Store::Firestore).await;
    let writer = rig.strict().start().unwrap();
    queue(&writer, rig.numbered(50).chain([Record::new()])).await;
    let error = writer.write(rig.store.set("after", 1)).await.unwrap_err();
    assert_eq!(failed_indexes(&error), [50]);
    assert!(error.to_string().contains("`id` = FIELD or `auto_id`"), "{error}");
    assert_eq!((counts(writer.summary()), rig.stored()), ([50, 1, 0, 0], 50));
}

#[tokio::test(start_paused = true)]
async fn with_no_handler_nothing_follows_a_failed_write_and_the_error_lists_it() {
    let rig = Rig::start(Store::Firestore).await;
    rig.first([Action::Entries(vec![(2, rejected()), (0, rejected())])]);
    let writer = rig.strict().start().unwrap();
    queue(&writer, rig.numbered(3).chain(rig.numbered(1))).await;
    let error = writer.flush().await.unwrap_err();
    assert_eq!(failed_indexes(&error), [0, 2]);
    assert!(
        error.to_string().contains(r#""c/2" failed with INVALID_ARGUMENT: no good"#),
        "{error}"
    );
    assert_eq!((counts(writer.summary()), rig.stored()), ([1, 2, 0, 1], 1));
}

#[tokio::test(start_paused = true)]
async fn a_failure_handler_that_fails_or_panics_stops_the_writer_and_loses_nothing() {
    for (panics, message) in [(false, "the disk is full"), (true, "a handler panicked")] {
        let rig = Rig::start(Store::Firestore).await;
        rig.first([Action::Entries(vec![(0, rejected()), (2, rejected())])]);
        let handler = move |_| if panics { panic!("as planned") } else { Err("the disk is full") };
        let writer = rig.strict().try_on_failure(handler).start().unwrap();
        queue(&writer, rig.numbered(3).chain(rig.numbered(1))).await;
        let error = writer.close().await.unwrap_err();
        assert_eq!(failed_indexes(&error), [0, 2]);
        assert!(error.to_string().starts_with(message), "{error}");
        let unsent = writer.unsent_indexes();
        assert_eq!((counts(writer.summary()), writer.take_unsent().len()), ([1, 2, 0, 1], 1));
        assert_eq!(unsent, [3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_success_handler_that_panics_stops_the_writer_with_true_counts() {
    let rig = Rig::start(Store::Firestore).await;
    let writer = rig.builder().on_success(|_| panic!("as planned")).start().unwrap();
    queue(&writer, rig.numbered(3).chain(rig.numbered(1))).await;
    assert!(matches!(writer.close().await, Err(Error::Handler(_))));
    assert_eq!(counts(writer.summary()), [3, 0, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn the_dead_letter_of_a_generated_id_keeps_that_id_and_the_operation() {
    let rig = Rig::start(Store::Firestore).await;
    let calls = rig.first([Action::Entries(vec![(0, rejected())])]);
    let mut rules = Rules::default();
    (rules.auto_id, rules.op) = (true, firehaul::Op::Create);
    run(rig.builder().rules(rules).start().unwrap(), [record(r#"{"v":"1"}"#)]).await;
    run(rig.writer(), [record(rig.failures.take()[0].dead_letter())]).await;
    let calls: Vec<_> =
        calls.take().iter().map(|(_, call)| format!("{:?}", call.message)).collect();
    assert_eq!((&calls[0], rig.stored()), (&calls[1], 1));
}

on_both_stores! {
    async fn each_request_reports_what_it_wrote(store) {
        let (rig, successes) = (Rig::start(store).await, Log::<Success>::new());
        let calls = rig.first([Action::Entries(vec![(0, Fate::Fail(Status::aborted("busy")))])]);
        run(rig.builder().on_success(successes.sink()).start().unwrap(), rig.numbered(3)).await;
        let [first, second] = successes.take()[..] else { panic!("there were two requests") };
        assert_eq!((first.count, second.count, first.bytes), (2, 1, 2 * second.bytes));
        // Each write has two bytes of framing.
        let calls = calls.take();
        assert_eq!((calls[0].1.size - calls[1].1.size) as u64, first.bytes + 4);
    }

    async fn what_an_abort_leaves_unsent_completes_the_job_in_a_new_writer(store) {
        let rig = Rig::with(store, Config { latency: SECOND, ..Config::default() }).await;
        let writer = rig.writer();
        queue(&writer, (0..30).flat_map(|n| [store.set(n % 3, n), store.add("sum", 1)])).await;
        sleep(SECOND * store.calls_before_adding() + 2500 * MILLISECOND).await;
        writer.abort();
        assert!(matches!(writer.close().await, Err(Error::Interrupted)));
        assert_eq!(rig.sum("sum"), 3);
        let next = rig.writer();
        next.write_all(writer.take_unsent()).await.unwrap();
        assert_eq!(run(next, []).await[0] + counts(writer.summary())[0], 60);
        assert_eq!((rig.sum("sum"), rig.value("2").unwrap()), (30, "29".into()));
    }

    async fn more_than_a_hundred_requests_fly_at_once_on_several_connections(store) {
        let rig = Rig::with(store, Config { latency: SECOND, ..Config::default() }).await;
        let writer = rig.writer_with(qos().max_parallelism(150).batch_initial_count(1).batch_max_count(1));
        assert_eq!(run(writer, rig.numbered(1200)).await, [1200, 0, 0, 0]);
        let stats = rig.sandbox.stats();
        assert!((101..=150).contains(&stats.peak_in_flight) && stats.connections > 1, "{stats:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_with_a_dot_fails_an_update_and_is_one_field_in_a_merge() {
    let rig = Rig::start(Store::Firestore).await;
    let (writer, fields) = (rig.writer(), serde_json::json!({"a.b": 1}));
    writer.merge("ada", &fields).await.unwrap();
    writer.update("ada", &fields).await.unwrap();
    assert_eq!(counts(writer.close().await.unwrap()), [1, 1, 0, 0]);
    assert!(rig.field("ada", "a.b").is_some());
    assert!(rig.failures.take()[0].to_string().contains(r#"{"a": {"b": …}}"#));
}
