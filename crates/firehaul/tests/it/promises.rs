//! What a writer promises, on both stores.

use firehaul::{Code, Error, OrderingMode, Settings, Writer};
use firehaul_sandbox::{Action, Config, Fate};
use futures::FutureExt;
use tokio::time::{Instant, sleep};
use tonic::Status;

use crate::support::*;

// One outcome for each record.
on_both_stores! {
    async fn close_gives_any_number_of_writes_one_outcome_each(store) {
        for count in [0, 1, 500, 501, 30_000] {
            let rig = Rig::with(store, Config { discard: true, ..Config::default() }).await;
            assert_eq!(run(rig.writer(), rig.numbered(count)).await, [count as u64, 0, 0, 0]);
            assert_eq!(rig.sandbox.stats().applied, count as u64);
        }
    }

    async fn an_entry_with_no_status_is_sent_again_and_not_counted_as_written(store) {
        let rig = Rig::start(store).await;
        let calls = rig.first([Action::Entries(vec![(1, Fate::Omit)])]);
        assert_eq!(run(rig.writer(), rig.numbered(3)).await, [3, 0, 0, 0]);
        assert_eq!(rig.stored(), 3);
        assert_eq!(calls.take().iter().filter(|(_, call)| holds(call, "1")).count(), 2);
    }

    async fn a_write_that_keeps_aborting_fails_after_max_attempts(store) {
        let rig = Rig::with(store, Config { aborted: 1.0, ..Config::default() }).await;
        let calls = rig.first([]);
        assert_eq!(run(rig.writer_with(qos().max_attempts(3)), rig.numbered(1)).await, [0, 1, 0, 0]);
        assert_eq!(calls.take().len(), 3);
        assert_eq!(rig.failures.take()[0].code_name(), "ABORTED");
    }
}

// Order.
on_both_stores! {
    async fn a_retried_write_holds_back_its_own_key_and_no_other(store) {
        let rig = Rig::start(store).await;
        rig.first([Action::Entries(vec![(0, Fate::Fail(Status::aborted("busy")))])]);
        let writer = rig.writer_with(qos().initial_backoff(10 * SECOND));
        queue(&writer, [store.set("a", 1)]).await;
        sleep(100 * MILLISECOND).await;
        queue(&writer, [store.set("a", 2), store.set("b", 1)]).await;
        sleep(SECOND).await;
        assert_eq!((rig.value("a"), rig.value("b")), (None, Some("1".into())));
        assert_eq!(run(writer, []).await, [3, 0, 0, 0]);
        assert_eq!(rig.value("a").unwrap(), "2");
    }

    async fn a_late_attempt_cannot_overtake_the_next_write(store) {
        let rig = Rig::start(store).await;
        rig.first([Action::Late(25 * SECOND)]);
        let writer = rig.writer();
        queue(&writer, [store.set("a", "old")]).await;
        writer.flush().await.unwrap();
        assert_eq!(run(writer, [store.set("a", "new")]).await, [2, 0, 0, 0]);
        sleep(60 * SECOND).await;
        assert_eq!(rig.sandbox.stats().applied, 3);
        assert_eq!(rig.value("a").unwrap(), "new");
    }

    async fn without_ordering_a_key_does_not_wait_for_itself(store) {
        let rig = Rig::start(store).await;
        rig.first([Action::Delay(SECOND)]);
        let writer = rig.writer_with(qos().ordering(OrderingMode::None));
        queue(&writer, [store.set("a", 1)]).await;
        sleep(100 * MILLISECOND).await;
        queue(&writer, [store.set("a", 2)]).await;
        sleep(100 * MILLISECOND).await;
        assert_eq!(rig.value("a").unwrap(), "2");
        assert_eq!(run(writer, []).await, [2, 0, 0, 0]);
    }
}

// Nothing twice.
on_both_stores! {
    async fn an_increment_whose_fate_is_unknown_ends_in_doubt_and_is_not_sent_again(store) {
        for (action, sum) in [
            (Action::ApplyThenFail(Status::unavailable("lost")), 1),
            (Action::ApplyThenFail(Status::deadline_exceeded("slow")), 1),
            (Action::ApplyThenFail(Status::internal("oops")), 1),
            (Action::Entries(vec![(0, Fate::ApplyThenOmit)]), 1),
            (Action::Entries(vec![(0, Fate::ApplyThenFail(Status::deadline_exceeded("slow")))]), 1),
            (Action::Late(SECOND), 1),
            (Action::Hang, 0),
        ] {
            let rig = Rig::start(store).await;
            let calls = rig.first([action.clone()]);
            assert_eq!(run(rig.writer(), [store.add("a", 1)]).await, [0, 0, 1, 0], "{action:?}");
            sleep(60 * SECOND).await;
            assert_eq!((calls.take().len(), rig.sum("a")), (1, sum), "{action:?}");
            assert_eq!(rig.failures.take()[0].code_name(), "IN_DOUBT");
        }
    }

    async fn an_increment_on_a_connection_that_breaks_ends_in_doubt(store) {
        let rig = Rig::with(store, Config { latency: SECOND, ..Config::default() }).await;
        let writer = rig.writer();
        queue(&writer, [store.add("a", 1), store.set("b", 1)]).await;
        sleep(SECOND * store.calls_before_adding() + SECOND / 2).await;
        rig.sandbox.restart();
        assert_eq!(run(writer, []).await, [1, 0, 1, 0]);
        assert!(rig.sum("a") <= 1);
    }

    async fn a_refused_increment_is_sent_again_without_spending_attempts(store) {
        let rig = Rig::start(store).await;
        rig.first([
            Action::Fail(Status::resource_exhausted("full")),
            Action::Entries(vec![(0, Fate::Fail(Status::resource_exhausted("full")))]),
            Action::Entries(vec![(0, Fate::Fail(Status::unavailable("moving")))]),
        ]);
        let writer = rig.writer_with(qos().max_attempts(1));
        assert_eq!(run(writer.clone(), [store.add("a", 1)]).await, [1, 0, 0, 0]);
        assert_eq!((rig.sum("a"), writer.summary().retries), (1, 3));
    }
}

// Overload, outages and faults of the whole job.
on_both_stores! {
    async fn ten_seconds_of_refusals_slow_a_delete_and_fail_none_of_it(store) {
        let rig = Rig::start(store).await;
        run(rig.writer(), rig.numbered(300)).await;
        let writer = rig.writer();
        queue(&writer, (0..100).map(|key| store.delete(key))).await;
        writer.flush().await.unwrap();
        rig.sandbox.configure(|config| config.refused = 1.0);
        queue(&writer, (100..300).map(|key| store.delete(key))).await;
        sleep(10 * SECOND).await;
        assert_eq!(rig.stored(), 200);
        rig.sandbox.configure(|config| config.refused = 0.0);
        assert_eq!(run(writer, []).await, [300, 0, 0, 0]);
        assert_eq!(rig.stored(), 0);
    }

    async fn an_outage_is_probed_with_requests_that_risk_nothing(store) {
        let rig = Rig::with(store, Config { outage_for: 120 * SECOND, ..Config::default() }).await;
        let writer = rig.writer();
        queue(&writer, [store.set("first", 1)]).await;
        sleep(30 * SECOND).await;
        assert_eq!(run(writer, (0..50).map(|key| store.add(key, 1))).await, [51, 0, 0, 0]);
        assert!(rig.sandbox.stats().probes > 0);
    }

    async fn an_outage_past_give_up_after_stops_the_writer_with_its_writes_unsent(store) {
        let rig = Rig::with(store, Config { outage: true, ..Config::default() }).await;
        let (writer, start) = (rig.writer_with(qos().give_up_after(60 * SECOND)), Instant::now());
        queue(&writer, rig.numbered(5)).await;
        assert!(matches!(writer.close().await, Err(Error::GaveUp(_))));
        assert!((60..180).contains(&start.elapsed().as_secs()));
        assert_eq!(counts(writer.summary()), [0, 0, 0, 5]);
    }

    async fn retry_info_sets_the_least_wait(store) {
        for refuse_whole_requests in [false, true] {
            let retry_delay = Some(45 * SECOND);
            let config = Config { refused: 1.0, retry_delay, refuse_whole_requests, ..Config::default() };
            let rig = Rig::with(store, config).await;
            let (calls, writer) = (rig.first([]), rig.writer());
            queue(&writer, rig.numbered(1)).await;
            sleep(MILLISECOND).await;
            rig.sandbox.configure(|config| config.refused = 0.0);
            assert_eq!(run(writer, []).await, [1, 0, 0, 0]);
            let calls = calls.take();
            assert!(calls[1].0 - calls[0].0 >= 45 * SECOND);
        }
    }

    async fn a_fault_of_the_whole_job_stops_it_at_once_and_dead_letters_nothing(store) {
        for code in [Code::PermissionDenied, Code::Unauthenticated, Code::NotFound, Code::InvalidArgument] {
            let rig = Rig::start(store).await;
            rig.sandbox.intercept(move |_| Action::Fail(Status::new(code, "not here")));
            let (writer, start) = (rig.writer(), Instant::now());
            queue(&writer, rig.numbered(300).chain([store.add("a", 1)])).await;
            let error = writer.close().await.unwrap_err();
            assert!(matches!(&error, Error::Service(status) if status.code() == code), "{error}");
            assert!(start.elapsed() < 5 * SECOND);
            assert_eq!(counts(writer.summary()), [0, 0, 0, 301]);
        }
    }

    async fn a_hiccup_does_not_turn_a_wrong_target_into_dead_letters(store) {
        let rig = Rig::start(store).await;
        let mut hiccups = true;
        rig.sandbox.intercept(move |call| match call.is_probe() && std::mem::take(&mut hiccups) {
            true => Action::Fail(Status::unavailable("a hiccup")),
            false => Action::Fail(Status::invalid_argument("no such project")),
        });
        let writer = rig.writer();
        queue(&writer, rig.numbered(3)).await;
        assert!(matches!(writer.close().await, Err(Error::Service(_))));
        assert_eq!(counts(writer.summary()), [0, 0, 0, 3]);
    }

    async fn a_target_that_never_answered_stops_the_writer_within_seconds(store) {
        let refuse = |_| async { Err::<tokio::io::DuplexStream, _>(std::io::ErrorKind::ConnectionRefused.into()) };
        let settings = Settings::default().emulator("127.0.0.1:9").connector(refuse);
        let writer = Writer::builder(open(store.address(), &settings)).start().unwrap();
        let start = Instant::now();
        queue(&writer, [store.add("a", 1)]).await;
        let error = writer.close().await.unwrap_err().to_string();
        assert!(error.contains("cannot reach the emulator at 127.0.0.1:9"), "{error}");
        assert!(start.elapsed() < 5 * SECOND);
        assert_eq!(counts(writer.summary()), [0, 0, 0, 1]);
    }
}

// One bad record costs one record.
on_both_stores! {
    async fn a_request_refused_for_its_content_is_bisected(store) {
        for status in [
            Status::invalid_argument("poison"),
            Status::resource_exhausted("grpc: received message larger than max (5000000 vs. 4194304)"),
        ] {
            let rig = Rig::start(store).await;
            let calls = rig.script(move |call| match holds(call, "11") {
                true => Action::Fail(status.clone()),
                false => Action::Serve,
            });
            let writer = rig.writer_with(qos().max_added_latency(None));
            assert_eq!(run(writer, (0..16).map(|key| store.add(key, 1))).await, [15, 1, 0, 0]);
            assert_eq!(rig.failures.take()[0].index(), 11);
            assert_eq!((calls.take().len(), rig.sandbox.stats().applied), (1 + 2 * 4, 15));
        }
    }

    async fn a_batch_that_is_too_big_is_split_with_no_dead_letter(store) {
        let rig = Rig::start(store).await;
        rig.script(|call| match call.keys().len() > 3 {
            true => Action::Fail(Status::invalid_argument("Transaction too big")),
            false => Action::Serve,
        });
        assert_eq!(run(rig.writer(), (0..100).map(|key| store.delete(key))).await, [100, 0, 0, 0]);
    }

    async fn a_record_past_a_limit_is_never_sent(store) {
        let rig = Rig::start(store).await;
        let calls = rig.first([]);
        let records = [store.set("a", 1), store.set("k".repeat(5000), 1), store.set("b", 1)];
        assert_eq!(run(rig.writer(), records).await, [2, 1, 0, 0]);
        assert_eq!(keys(&calls.take()[0].1), ["a", "b"]);
    }
}

// Bounded memory.
on_both_stores! {
    async fn a_fast_producer_waits_for_a_slow_server_and_an_abort_loses_nothing(store) {
        let rig = Rig::with(store, Config { latency: SECOND, ..Config::default() }).await;
        let writer = rig.writer_with(qos().buffer_max_count(500).max_parallelism(1));
        for record in rig.numbered(10_000).take(5000) {
            writer.write(record).await.unwrap();
            let summary = writer.summary();
            assert!(summary.read - summary.written <= 500);
        }
        writer.abort();
        assert!(matches!(writer.close().await, Err(Error::Interrupted)));
        let [written, 0, 0, unsent] = counts(writer.summary()) else { panic!("something failed") };
        assert_eq!((written, written + unsent), (rig.stored(), 5000));
        assert_eq!(writer.take_unsent().len() as u64, unsent);
    }

    async fn bytes_bound_the_buffer_whether_records_are_good_or_bad(store) {
        for key in ["good", ""] {
            let rig = Rig::start(store).await;
            let writer = rig.writer_with(qos().buffer_max_bytes(100_000));
            let record = store.set(key, "x".repeat(10_000));
            let taken = (0..100).take_while(|_| writer.write(&record).now_or_never().is_some()).count();
            assert!((1..=10).contains(&taken), "{taken}");
        }
    }
}
