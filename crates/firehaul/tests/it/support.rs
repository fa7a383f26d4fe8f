//! A sandbox on in-memory connections, and one way to speak of both stores.

use std::sync::Arc;
use std::time::Duration;

use firehaul::firestore::proto::value::ValueType;
use firehaul::job::{StoreSource, StoreTarget};
use firehaul::{
    Database, Failure, QosBuilder, Record, Settings, Summary, Writer, WriterBuilder, firestore,
};
use firehaul_sandbox::{Action, Call, Config, Sandbox};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

pub(crate) const ROOT: &str = "projects/p/databases/(default)/documents";
pub(crate) const TABLE: &str = "projects/p/instances/i/tables/t";
pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);
pub(crate) const SECOND: Duration = Duration::from_secs(1);

/// Makes a test for each store out of each `async fn(Store)`, on the paused clock.
macro_rules! on_both_stores {
    ($(async fn $name:ident($store:ident) $body:block)+) => {$(
        mod $name {
            use super::*;

            async fn claim($store: $crate::support::Store) $body

            #[tokio::test(start_paused = true)]
            async fn firestore() {
                claim($crate::support::Store::Firestore).await;
            }

            #[tokio::test(start_paused = true)]
            async fn bigtable() {
                claim($crate::support::Store::Bigtable).await;
            }
        }
    )+};
}
pub(crate) use on_both_stores;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Store {
    Firestore,
    Bigtable,
}

impl Store {
    pub(crate) fn address(self) -> &'static str {
        match self {
            Self::Firestore => "firestore://p/c",
            Self::Bigtable => "bigtable://p/i/t",
        }
    }

    /// Gives a key the value that [`Rig::value`] reads.
    /// How many round trips come before a writer's first increment. A table's schema takes one.
    pub(crate) fn calls_before_adding(self) -> u32 {
        matches!(self, Self::Bigtable).into()
    }

    pub(crate) fn set(self, key: impl ToString, value: impl ToString) -> Record {
        let (key, value) = (key.to_string(), value.to_string());
        record(match self {
            Self::Firestore => json!({"__name__": key, "v": value}),
            Self::Bigtable => json!({"__key__": key, "cf": {"v": value}}),
        })
    }

    /// Adds to the sum that [`Rig::sum`] reads.
    pub(crate) fn add(self, key: impl ToString, amount: i64) -> Record {
        let (key, n) = (key.to_string(), json!({"__increment__": amount}));
        record(match self {
            Self::Firestore => json!({"__name__": key, "__op__": "merge", "n": n}),
            Self::Bigtable => json!({"__key__": key, "sums": {"n": n}}),
        })
    }

    pub(crate) fn delete(self, key: impl ToString) -> Record {
        let field = if self == Self::Firestore { "__name__" } else { "__key__" };
        record(json!({field: key.to_string(), "__op__": "delete"}))
    }
}

/// What handlers and scripts have seen.
pub(crate) struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T: Send + 'static> Log<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    pub(crate) fn sink(&self) -> impl Fn(T) + Send + Sync + use<T> {
        let items = self.0.clone();
        move |item| items.lock().push(item)
    }

    pub(crate) fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock())
    }
}

pub(crate) struct Rig {
    pub(crate) store: Store,
    pub(crate) sandbox: Arc<Sandbox>,
    pub(crate) failures: Log<Failure>,
}

impl Rig {
    pub(crate) async fn start(store: Store) -> Self {
        Self::with(store, Config::default()).await
    }

    pub(crate) async fn with(store: Store, config: Config) -> Self {
        let sandbox = Arc::new(Sandbox::start(config).await.unwrap());
        Self { store, sandbox, failures: Log::new() }
    }

    pub(crate) fn settings(&self) -> Settings {
        let sandbox = self.sandbox.clone();
        Settings::default()
            .emulator(sandbox.address())
            .connector(move |_| std::future::ready(Ok(sandbox.pipe())))
    }

    pub(crate) fn database(&self) -> Database {
        open(self.store.address(), &self.settings())
    }

    pub(crate) fn source(&self) -> StoreSource {
        let mut source = StoreSource::new(self.store.address().parse().unwrap());
        source.settings = self.settings();
        source
    }

    pub(crate) fn target(&self) -> StoreTarget {
        let mut target = StoreTarget::new(self.store.address().parse().unwrap());
        target.settings = self.settings();
        target
    }

    /// A writer that stops at its first failure.
    pub(crate) fn strict(&self) -> WriterBuilder {
        Writer::builder(self.database())
    }

    /// A writer whose failures go to [`Self::failures`].
    pub(crate) fn builder(&self) -> WriterBuilder {
        self.strict().on_failure(self.failures.sink())
    }

    pub(crate) fn writer(&self) -> Writer {
        self.builder().start().unwrap()
    }

    pub(crate) fn writer_with(&self, qos: QosBuilder) -> Writer {
        self.builder().qos(qos).start().unwrap()
    }

    /// Sets the keys `0..count`.
    pub(crate) fn numbered(&self, count: usize) -> impl Iterator<Item = Record> + use<> {
        let store = self.store;
        (0..count).map(move |number| store.set(number, number))
    }

    /// Scripts and logs the requests that hold writes.
    pub(crate) fn script(
        &self,
        mut script: impl FnMut(&Call) -> Action + Send + 'static,
    ) -> Log<(Instant, Call)> {
        let log = Log::new();
        let note = log.sink();
        self.sandbox.intercept(move |call| {
            if call.keys().is_empty() {
                return Action::Serve;
            }
            note((Instant::now(), call.clone()));
            script(call)
        });
        log
    }

    /// The first requests that hold writes meet these ends, and the rest are served.
    pub(crate) fn first<const N: usize>(&self, actions: [Action; N]) -> Log<(Instant, Call)> {
        let mut actions = actions.into_iter();
        self.script(move |_| actions.next().unwrap_or(Action::Serve))
    }

    pub(crate) fn field(&self, key: &str, name: &str) -> Option<ValueType> {
        self.document(key)?.fields.remove(name)?.value_type
    }

    pub(crate) fn document(&self, key: &str) -> Option<firestore::proto::Document> {
        self.sandbox.document(&format!("{ROOT}/c/{key}"))
    }

    pub(crate) fn value(&self, key: &str) -> Option<String> {
        match self.store {
            Store::Firestore => match self.field(key, "v")? {
                ValueType::StringValue(text) => Some(text),
                other => panic!("{other:?} is not text"),
            },
            Store::Bigtable => {
                String::from_utf8(self.sandbox.row(TABLE, key)?.remove(0).value).ok()
            }
        }
    }

    pub(crate) fn sum(&self, key: &str) -> i64 {
        if let Some(ValueType::IntegerValue(sum)) = self.field(key, "n") {
            return sum;
        }
        let cells = self.sandbox.row(TABLE, key).into_iter().flatten();
        cells.map(|cell| i64::from_be_bytes(cell.value.try_into().unwrap())).sum()
    }

    /// How many documents or rows there are.
    pub(crate) fn stored(&self) -> u64 {
        (self.sandbox.documents().len() + self.sandbox.rows(TABLE).len()) as u64
    }
}

pub(crate) fn open(address: &str, settings: &Settings) -> Database {
    Database::open_with(address.parse().unwrap(), settings).unwrap()
}

pub(crate) fn record(json: impl ToString) -> Record {
    json.to_string().parse().unwrap()
}

pub(crate) fn qos() -> QosBuilder {
    QosBuilder::default()
}

/// The ids of a request's documents, or its row keys.
pub(crate) fn keys(call: &Call) -> Vec<String> {
    call.keys().iter().map(|key| key.rsplit('/').next().unwrap().to_owned()).collect()
}

pub(crate) fn holds(call: &Call, key: &str) -> bool {
    keys(call).iter().any(|held| held == key)
}

/// Queues the records at once, so that they share requests.
pub(crate) async fn queue(writer: &Writer, records: impl IntoIterator<Item = Record>) {
    let prepared: Vec<_> = records.into_iter().map(|record| writer.prepare(record)).collect();
    writer.write_all(prepared).await.unwrap();
}

/// Writes the records, closes the writer and gives its [`counts`].
pub(crate) async fn run(writer: Writer, records: impl IntoIterator<Item = Record>) -> [u64; 4] {
    queue(&writer, records).await;
    counts(writer.close().await.unwrap())
}

/// Written, failed, in doubt and unsent, which must add up.
#[track_caller]
pub(crate) fn counts(summary: Summary) -> [u64; 4] {
    let counts = [summary.written, summary.failed, summary.in_doubt, summary.unsent];
    assert_eq!(counts.iter().sum::<u64>(), summary.read, "{summary:?}");
    counts
}
