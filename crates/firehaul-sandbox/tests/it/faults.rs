use std::sync::Arc;
use std::time::Duration;

use firehaul_sandbox::{Action, Config, Fate, Sandbox};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Request, Status};

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn overload_gets_the_capacity_and_one_burst() {
    for whole in [false, true] {
        let pair = Pair::start(|config| {
            (config.capacity, config.refuse_whole_requests) = (Some(100.0), whole)
        })
        .await;
        let mut last = Ok(Vec::new());
        for _ in 0..100 {
            sleep(SECOND / 10).await;
            last = pair.write(numbered(50)).await;
        }
        let stats = pair.sandbox.stats();
        assert!((1050..=1090).contains(&stats.applied), "{stats:?}");
        assert_eq!(stats.applied + stats.refused, 5000);
        assert_eq!(last.is_err(), whole);
        assert_eq!(last.map_or_else(|code| code, |codes| codes[49]), Code::ResourceExhausted);
    }
}

#[tokio::test]
async fn shares_of_writes_fail_and_the_seed_decides_which() {
    let run = async |seed| {
        let faults = Config { seed, aborted: 0.2, refused: 0.1, missing: 0.1, ..Config::default() };
        Pair::start(|config| *config = faults).await.write(numbered(500)).await.unwrap()
    };
    let codes = run(1).await;
    let count = |code| codes.iter().filter(|each| **each == code).count();
    assert!((425..475).contains(&codes.len()));
    assert!((55..110).contains(&count(Code::Aborted)));
    assert!((25..70).contains(&count(Code::ResourceExhausted)));
    assert_eq!(codes, run(1).await);
    assert_ne!(codes, run(2).await);
}

#[tokio::test]
async fn a_lost_reply_leaves_its_writes_applied() {
    let pair = Pair::start(|config| config.lost = 1.0).await;
    assert_eq!(pair.write(numbered(3)).await, Err(Code::Unavailable));
    assert_eq!(pair.sandbox.documents().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn late_work_lands_only_before_its_deadline() {
    for (action, seconds, applied) in [
        (Action::Late(SECOND * 5), 6, 1),
        (Action::Late(SECOND * 5), 4, 0),
        (Action::Delay(SECOND * 5), 4, 0),
    ] {
        let pair = Pair::start(|_| {}).await;
        pair.sandbox.intercept(move |_| action.clone());
        let mut request = Request::new(batch(numbered(1)));
        request.set_timeout(SECOND * seconds);
        pair.firestore().batch_write(request).await.unwrap_err();
        assert_eq!(pair.sandbox.stats().applied, 0);
        sleep(SECOND * 60).await;
        assert_eq!(pair.sandbox.stats().applied, applied);
    }
    let pair = Pair::start(|config| (config.late, config.late_times_out) = (1.0, true)).await;
    timeout(SECOND * 60, pair.write(numbered(1))).await.unwrap_err();
    assert_eq!(pair.sandbox.stats().applied, 1);
}

#[tokio::test(start_paused = true)]
async fn a_probe_meets_only_an_outage() {
    let (outage_after, outage_for) = (SECOND * 10, SECOND * 10);
    let faults = Config {
        latency: SECOND,
        capacity: Some(0.0),
        lost: 1.0,
        outage_after,
        outage_for,
        ..Config::default()
    };
    let pair = Pair::start(|config| *config = faults).await;
    let start = Instant::now();
    for expected in [Ok(vec![]), Err(Code::Unavailable), Ok(vec![])] {
        assert_eq!(pair.write([]).await, expected);
        sleep(SECOND * 11).await;
    }
    assert_eq!(start.elapsed().as_secs(), 33);
    pair.sandbox.configure(|config| config.outage = true);
    assert_eq!(pair.write([]).await, Err(Code::Unavailable));
}

#[tokio::test(start_paused = true)]
async fn a_connection_carries_a_hundred_requests_at_once() {
    let pair = Pair::start(|config| config.latency = SECOND).await;
    pair.write([]).await.unwrap();
    let start = Instant::now();
    futures::future::try_join_all(numbered(150).map(|write| pair.write([write]))).await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 2);
    let stats = pair.sandbox.stats();
    assert_eq!((stats.peak_in_flight, stats.in_flight, stats.connections), (100, 0, 1));
}

#[tokio::test]
async fn a_script_decides_the_fate_of_each_write() {
    let pair = Pair::start(|_| {}).await;
    pair.sandbox.intercept(|call| {
        assert_eq!((call.method(), &call.keys()[0]), ("BatchWrite", &name("c/000")));
        let (fail, anyway) =
            (Fate::Fail(Status::aborted("")), Fate::ApplyThenFail(Status::internal("")));
        Action::Entries(vec![(1, fail), (2, anyway), (3, Fate::Omit), (4, Fate::ApplyThenOmit)])
    });
    assert_eq!(pair.write(numbered(5)).await, Ok(vec![Code::Ok, Code::Aborted, Code::Internal]));
    let stored: Vec<_> =
        pair.sandbox.documents().into_iter().map(|document| document.name).collect();
    assert_eq!(stored, ["c/000", "c/002", "c/004"].map(name));
}

#[tokio::test(start_paused = true)]
async fn a_restart_breaks_requests_and_keeps_the_data() {
    let pair = Pair::start(|_| {}).await;
    pair.write(numbered(1)).await.unwrap();
    pair.sandbox.intercept(|call| if call.is_probe() { Action::Serve } else { Action::Hang });
    let restart = async {
        sleep(SECOND).await;
        pair.sandbox.restart();
        sleep(SECOND).await;
    };
    tokio::join!(pair.write(numbered(2)), restart).0.unwrap_err();
    pair.write([]).await.unwrap();
    let stats = pair.sandbox.stats();
    assert_eq!((pair.sandbox.documents().len(), stats.connections, stats.in_flight), (1, 2, 0));
}

#[tokio::test]
async fn a_script_can_write_just_before_the_request_that_it_is_shown() {
    use firehaul_sandbox::Message::BatchWrite;
    let pair = Pair::start(|config| config.refused = 1.0).await;
    let sandbox = Arc::downgrade(&pair.sandbox);
    pair.sandbox.intercept(move |_| {
        let sandbox = sandbox.upgrade().unwrap();
        sandbox.write(BatchWrite(batch([set("c/a", [("n", int(1))])]))).unwrap();
        sandbox.configure(|config| config.refused = 0.0);
        Action::Serve
    });
    let condition_type = Some(fs::precondition::ConditionType::Exists(false));
    let current_document = Some(fs::Precondition { condition_type });
    let create = fs::Write { current_document, ..set("c/a", []) };
    assert_eq!(pair.write_one(create.clone()).await, Code::AlreadyExists);
    let refusal = pair.sandbox.write(BatchWrite(batch([create]))).unwrap_err();
    assert_eq!((refusal.code(), pair.sandbox.stats().applied), (Code::AlreadyExists, 0));
}

#[tokio::test]
async fn it_serves_on_loopback_until_dropped() {
    let sandbox = Sandbox::start(Config::default()).await.unwrap();
    assert!(sandbox.address().ip().is_loopback());
    let url = format!("http://{}", sandbox.address());
    let channel = tonic::transport::Endpoint::new(url).unwrap().connect().await.unwrap();
    let mut client = fs::firestore_client::FirestoreClient::new(channel);
    client.batch_write(batch(numbered(1))).await.unwrap();
    assert_eq!(
        client.commit(fs::CommitRequest::default()).await.unwrap_err().code(),
        Code::Unimplemented
    );
    drop(sandbox);
    client.batch_write(batch(numbered(1))).await.unwrap_err();
}

#[test]
fn flags_have_the_same_defaults_and_refuse_a_bad_share() {
    use clap::{Args, Command, FromArgMatches};
    let parse = |flags: &[&str]| {
        let command = Config::augment_args(Command::new("sandbox").no_binary_name(true));
        Config::from_arg_matches(&command.try_get_matches_from(flags).ok()?).ok()
    };
    assert_eq!(parse(&[]), Some(Config::default()));
    assert_eq!(parse(&["--latency", "1s"]), Some(Config { latency: SECOND, ..Config::default() }));
    assert_eq!(parse(&["--lost", "10"]), None);
}
