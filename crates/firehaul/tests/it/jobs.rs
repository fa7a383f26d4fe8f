//! Jobs from a program, with its own sources and transforms. Their threads keep them on the real clock.

use std::fs;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use firehaul::job::{
    Checkpointing, Convert, Delete, Export, FileSource, FileTarget, Import, Job, Monitor, Options,
};
use firehaul::pipeline::{Chunk, Emitter, Pipeline, Source};
use firehaul::{Error, Invalid, Record, Value};
use firehaul_sandbox::Action;
use futures::stream::{self, BoxStream, StreamExt};
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::mpsc;

use crate::support::*;

fn lines(store: Store, count: usize) -> String {
    (0..count).map(|number| format!("{}\n", store.set(number, number))).collect()
}

fn checkpointed(folder: &TempDir) -> Options {
    let mut options = Options::default();
    options.checkpoint = Checkpointing::File(folder.path().join("saved"));
    options
}

/// Pages of ten records, each of which adds 1 to a key of its own.
struct Increments {
    pages: u64,
    /// The page at which the last read began.
    began_at: Arc<AtomicU64>,
}

impl Source for Increments {
    type Position = u64;

    fn read(&self, from: Option<u64>) -> BoxStream<'_, Result<Chunk<u64>, Error>> {
        self.began_at.store(from.unwrap_or(0), SeqCst);
        let page = |page: u64| {
            let records = (0..10).map(|at| Store::Firestore.add(page * 10 + at, 1));
            Ok(Chunk::new(records.collect(), page + 1))
        };
        stream::iter(from.unwrap_or(0)..self.pages).map(page).boxed()
    }
}

#[tokio::test]
async fn a_source_that_never_ends_is_resumed_from_its_position_and_repeats_nothing() {
    let (folder, rig) = (TempDir::new().unwrap(), Rig::start(Store::Firestore).await);
    let (mut options, began_at) = (checkpointed(&folder), Arc::new(AtomicU64::new(0)));
    options.qos = qos().buffer_max_count(100);
    let pipeline = |pages| Pipeline::new("log", Increments { pages, began_at: began_at.clone() });

    let monitor = Monitor::default();
    let watcher = monitor.clone();
    rig.script(move |call| {
        if holds(call, "500") {
            watcher.interrupt();
        }
        Action::Serve
    });
    let stopped = pipeline(u64::MAX).into_store(rig.target(), &options, &monitor).await;
    assert!(matches!(stopped, Err(Error::Interrupted)), "{stopped:?}");

    let afresh = pipeline(100).into_store(rig.target(), &options, &Monitor::default()).await;
    assert!(afresh.unwrap_err().to_string().contains("`resume`"));
    options.resume = true;
    let resumed = pipeline(100).into_store(rig.target(), &options, &Monitor::default()).await;
    assert_eq!(counts(resumed.unwrap()), [1000, 0, 0, 0]);
    assert!((0..1000).all(|key| rig.sum(&key.to_string()) == 1));
    assert!(began_at.load(SeqCst) >= 40);
}

#[tokio::test]
async fn a_closure_gives_none_or_several_records_and_its_error_costs_one() {
    let folder = TempDir::new().unwrap();
    let output = folder.path().join("out.jsonl");
    let repeat = |record: &Record, out: &mut Emitter<'_>| {
        let Some(Value::Str(key)) = record.get("__name__") else { panic!("{record}") };
        (0..key.parse::<usize>().unwrap() % 3).try_for_each(|_| out.emit(record.clone()))?;
        if key == "8" { Err(Invalid::new("not eight")) } else { Ok(()) }
    };
    let failures = Log::new();
    let note = failures.sink();
    let monitor = Monitor::default().on_failure(move |failure| note(failure.to_string()));
    let source = Increments { pages: 1, began_at: Arc::default() };
    let pipeline = Pipeline::new("log", source).transform(repeat);
    let summary =
        pipeline.into_file(FileTarget::new(&output), &Options::default(), &monitor).await.unwrap();

    assert_eq!((counts(summary), summary.skipped), ([7, 1, 0, 0], 4));
    assert_eq!(failures.take(), [r#""8": not eight"#]);
    let expected = [1, 2, 2, 4, 5, 5, 7].map(|key| format!("{}\n", Store::Firestore.add(key, 1)));
    assert_eq!(fs::read_to_string(output).unwrap(), expected.concat());
}

#[tokio::test]
async fn a_rehearsed_import_or_delete_changes_nothing() {
    for store in [Store::Firestore, Store::Bigtable] {
        let (folder, rig) = (TempDir::new().unwrap(), Rig::start(store).await);
        let input = folder.path().join("in.jsonl");
        fs::write(&input, lines(store, 20)).unwrap();
        run(rig.writer(), rig.numbered(5)).await;

        let mut import = Import::new(FileSource::new([input]), rig.target());
        import.to.rehearse = true;
        let mut delete = Delete::new(rig.source());
        delete.rehearse = true;
        for (job, written) in [(Job::from(import), 20), (delete.into(), 5)] {
            let report = job.run(&Options::default(), &Monitor::default()).await.unwrap();
            assert_eq!(counts(report.summary), [written, 0, 0, 0]);
            assert!(report.forecast.is_some());
            assert_eq!((rig.stored(), rig.sandbox.stats().applied), (5, 5));
        }
    }
}

#[test]
fn a_job_is_the_same_after_json_and_takes_no_option_that_it_would_ignore() {
    let from = json!({"address": "firestore://p/c", "selection": {"where": ["n > 1"]}});
    let export = json!({"export": {"from": from, "jq": ".n += 1", "to": {"output": "-"}}});
    let described = serde_json::to_value(serde_json::from_value::<Job>(export).unwrap()).unwrap();
    let Job::Export(again) = serde_json::from_value(described.clone()).unwrap() else { panic!() };
    assert_eq!(again.from.selection.filters, ["n > 1"]);
    assert_eq!(serde_json::to_value(Job::from(Export::clone(&again))).unwrap(), described);

    let filtered_delete = json!({"delete": {"from": from, "jq": "select(.n > 2)"}});
    let refusal = serde_json::from_value::<Job>(filtered_delete).unwrap_err();
    assert!(refusal.to_string().contains("unknown field `jq`"), "{refusal}");
}

#[tokio::test]
async fn a_conversion_whose_future_is_dropped_goes_no_further_and_can_be_resumed() {
    const RECORDS: usize = 100_000;
    let folder = TempDir::new().unwrap();
    let [input, output] = ["in.jsonl", "out.jsonl"].map(|name| folder.path().join(name));
    fs::write(&input, lines(Store::Firestore, RECORDS)).unwrap();
    let job = |seen: Option<mpsc::UnboundedSender<()>>| {
        let pass = move |record: &Record, out: &mut Emitter<'_>| {
            seen.iter().for_each(|seen| _ = seen.send(()));
            out.emit(record.clone())
        };
        let mut convert = Convert::new(FileSource::new([&input]), FileTarget::new(&output));
        convert.transform = Some(pass.into());
        Job::from(convert)
    };

    let (seen, mut transformed) = mpsc::unbounded_channel();
    let (mut options, monitor) = (checkpointed(&folder), Monitor::default());
    tokio::select! {
        _ = job(Some(seen)).run(&options, &monitor) => panic!("it ended"),
        _ = transformed.recv() => {}
    }
    // The channel closes once nothing holds the transform any more.
    let mut count = 0;
    while transformed.recv().await.is_some() {
        count += 1;
    }
    assert!(count < RECORDS / 2 && !output.exists(), "{count}");

    options.resume = true;
    job(None).run(&options, &Monitor::default()).await.unwrap();
    assert_eq!(fs::read(output).unwrap(), fs::read(&input).unwrap());
}

#[tokio::test]
async fn a_sources_own_error_stops_the_job_after_what_came_before_it() {
    struct Breaking;

    impl Source for Breaking {
        type Position = ();

        fn read(&self, _: Option<()>) -> BoxStream<'_, Result<Chunk<()>, Error>> {
            let first = Chunk::new(vec![Store::Bigtable.set("a", 1)], ());
            let rest = stream::once(pending());
            stream::iter([Ok(first), Err(Error::handler("the log is gone"))]).chain(rest).boxed()
        }
    }

    let (rig, monitor) = (Rig::start(Store::Bigtable).await, Monitor::default());
    let ended = Pipeline::new("log", Breaking)
        .into_store(rig.target(), &Options::default(), &monitor)
        .await;
    assert_eq!(ended.unwrap_err().to_string(), "the log is gone");
    assert_eq!((counts(monitor.progress().summary), rig.stored()), ([1, 0, 0, 0], 1));
}
