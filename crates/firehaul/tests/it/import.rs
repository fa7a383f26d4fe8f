//! `job::Import`. Files are read on a thread of their own, so these run on the real clock, and never wait on it.

use std::fs;
use std::path::{Path, PathBuf};

use firehaul::job::{FileSource, Import, Job, Monitor, Options};
use firehaul::{Error, Summary};
use firehaul_sandbox::{Action, Fate};
use serde_json::{Value, json};
use tempfile::TempDir;
use tonic::Status;

use crate::support::*;

fn file(folder: &TempDir, name: &str, lines: impl IntoIterator<Item: ToString>) -> PathBuf {
    let path = folder.path().join(name);
    fs::write(&path, lines.into_iter().map(|line| line.to_string() + "\n").collect::<String>())
        .unwrap();
    path
}

fn with_dead_letters(path: &Path) -> Options {
    let mut options = Options::default();
    options.dead_letter = Some(path.into());
    options
}

/// Each dead letter's line and code, by line.
fn errors(path: &Path) -> Vec<(u64, String)> {
    let error = |line| {
        let error = &serde_json::from_str::<Value>(line).unwrap()["__error__"];
        (error["line"].as_u64().unwrap(), error["code"].as_str().unwrap().to_owned())
    };
    let text = fs::read_to_string(path).unwrap();
    let mut errors: Vec<_> = text.lines().map(error).collect();
    errors.sort();
    errors
}

async fn run(job: Import, options: &Options) -> Result<Summary, Error> {
    Ok(Job::from(job).run(options, &Monitor::default()).await?.summary)
}

async fn import(rig: &Rig, inputs: &[&PathBuf], options: &Options) -> Result<Summary, Error> {
    run(Import::new(FileSource::new(inputs), rig.target()), options).await
}

#[tokio::test]
async fn files_land_in_order_and_their_cells_share_the_jobs_start_time() {
    let (folder, store) = (TempDir::new().unwrap(), Store::Bigtable);
    let first = file(&folder, "1.jsonl", (0..5000).map(|n| store.set(n % 10, format!("{n:0200}"))));
    let second = file(&folder, "2.jsonl", [store.set(0, "last")]);
    let rig = Rig::start(store).await;
    assert_eq!(
        counts(import(&rig, &[&first, &second], &Options::default()).await.unwrap()),
        [5001, 0, 0, 0]
    );
    assert_eq!(
        [rig.value("0"), rig.value("9")],
        [Some("last".into()), Some(format!("{:0200}", 4999))]
    );
    let times: Vec<_> =
        rig.sandbox.rows(TABLE).into_values().flatten().map(|cell| cell.timestamp).collect();
    assert_eq!(times, [times[0]; 10]);
}

#[tokio::test]
async fn each_bad_line_or_id_is_dead_lettered_with_its_line_number() {
    let folder = TempDir::new().unwrap();
    let ids = ["good", "a/b", "a/b/c", ".", "..", "__x__", "", &"x".repeat(1501)];
    let lines = ids.map(|id| json!({"id": id}).to_string()).into_iter();
    let rest = [
        r#"{"id":"m","m":[[1]]}"#,
        r#"{"id":"cut"#,
        r#"{"id":"n","n":9223372036854775808}"#,
        r#"{"id":7}"#,
    ];
    let input = file(&folder, "in.jsonl", lines.chain(rest.map(String::from)));
    let (rig, letters) = (Rig::start(Store::Firestore).await, folder.path().join("dead.jsonl"));
    let mut options = with_dead_letters(&letters);
    let mut job = Import::new(FileSource::new([input]), rig.target());
    job.rules.id = Some("id".into());
    assert_eq!(counts(run(job.clone(), &options).await.unwrap()), [2, 10, 0, 0]);
    assert_eq!(
        errors(&letters),
        (2..=11).map(|line| (line, "INVALID_ARGUMENT".into())).collect::<Vec<_>>()
    );
    assert_eq!(rig.stored(), 2);

    options.dead_letter = None;
    let error = run(job, &options).await.unwrap_err().to_string();
    assert!(error.contains("in.jsonl:2: "), "{error}");
}

#[tokio::test]
async fn dead_letters_import_again_as_they_are_unless_they_are_in_doubt() {
    for store in [Store::Firestore, Store::Bigtable] {
        let (folder, rig) = (TempDir::new().unwrap(), Rig::start(store).await);
        let input = file(&folder, "in.jsonl", [store.set("failed", 1), store.add("doubted", 1)]);
        rig.script(|call| {
            let fate = |key: String| match &*key {
                "failed" => Fate::Fail(Status::invalid_argument("not now")),
                _ => Fate::ApplyThenFail(Status::internal("oops")),
            };
            Action::Entries(keys(call).into_iter().map(fate).enumerate().collect())
        });
        let [first, second] = ["first", "second"].map(|name| folder.path().join(name));
        assert_eq!(
            counts(import(&rig, &[&input], &with_dead_letters(&first)).await.unwrap()),
            [0, 1, 1, 0]
        );
        rig.first([]);
        assert_eq!(
            counts(import(&rig, &[&first], &with_dead_letters(&second)).await.unwrap()),
            [1, 1, 0, 0]
        );
        assert_eq!((rig.value("failed").unwrap(), rig.sum("doubted")), ("1".into(), 1));
        assert_eq!(errors(&second), [(2, "IN_DOUBT".into())]);
    }
}

#[tokio::test]
async fn an_interrupt_stops_the_job_and_the_monitor_has_the_final_counts() {
    let (folder, rig) = (TempDir::new().unwrap(), Rig::start(Store::Firestore).await);
    let input = file(&folder, "in.jsonl", rig.numbered(10_000));
    let (monitor, mut options) = (Monitor::default(), Options::default());
    options.qos = qos().buffer_max_count(200);
    let watcher = monitor.clone();
    rig.script(move |call| {
        if holds(call, "1000") {
            watcher.interrupt();
        }
        Action::Serve
    });
    let job = Job::from(Import::new(FileSource::new([input]), rig.target()));
    let result = job.run(&options, &monitor).await;
    assert!(matches!(result, Err(Error::Interrupted)), "{result:?}");
    let progress = monitor.progress();
    assert!(matches!(counts(progress.summary), [written, 0, 0, _] if written == rig.stored()));
    assert!(progress.summary.read < 2000 && (9000..12_000).contains(&progress.expected.unwrap()));
}

#[tokio::test]
async fn a_missing_input_or_dead_letters_in_the_way_stop_the_job_before_any_write() {
    let (folder, rig) = (TempDir::new().unwrap(), Rig::start(Store::Firestore).await);
    let [input, other] = ["in", "other"].map(|name| file(&folder, name, rig.numbered(1)));
    let missing = folder.path().join("missing");
    assert!(matches!(
        import(&rig, &[&input, &missing], &Options::default()).await,
        Err(Error::File { .. })
    ));
    for path in [&input, &other] {
        assert!(matches!(
            import(&rig, &[&input], &with_dead_letters(path)).await,
            Err(Error::Usage(_))
        ));
        assert!(fs::metadata(path).unwrap().len() > 0);
    }
    assert_eq!(rig.sandbox.stats().requests, 0);
}
