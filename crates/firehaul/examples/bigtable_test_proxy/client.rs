//! The proxy's operations, on firehaul's public API.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use firehaul::bigtable::proto::mutate_rows_response::Entry;
use firehaul::bigtable::proto::{self, Row};
use firehaul::{Bigtable, Code, Error, QosBuilder, Settings, Writer};
use futures::{StreamExt, TryStreamExt};
use googleapis_tonic_google_rpc::google::rpc::Status;
use parking_lot::Mutex;
use prost::Message;
use tokio::time::timeout;

use crate::messages::{CreateClient, Outcome, ReadRow};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

pub(crate) struct Client {
    instance: String,
    settings: Settings,
    /// firehaul bounds attempts and not operations, so this is kept as any caller would: with `timeout`.
    timeout: Duration,
    tables: Mutex<HashMap<String, Bigtable>>,
}

impl Client {
    pub(crate) fn new(request: CreateClient) -> Arc<Self> {
        let timeout = request.per_operation_timeout.and_then(|given| given.try_into().ok());
        Arc::new(Self {
            instance: format!("bigtable://{}/{}", request.project_id, request.instance_id),
            settings: Settings::default()
                .emulator(request.data_target)
                .app_profile(request.app_profile_id),
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            tables: Mutex::default(),
        })
    }

    pub(crate) async fn read_row(&self, request: ReadRow) -> Outcome<Row> {
        self.operate(async |rows| {
            let reader = self.table(&request.table_name)?.reader(&QosBuilder::default())?;
            rows.extend(reader.read_row(request.row_key, request.filter).await?);
            Ok(())
        })
        .await
    }

    pub(crate) async fn read_rows(
        &self,
        request: proto::ReadRowsRequest,
        most: usize,
    ) -> Outcome<Row> {
        self.operate(async |rows| {
            let reader = self.table(&request.table_name)?.reader(&QosBuilder::default())?;
            let mut stream = reader.read_rows(request).take(most);
            while let Some(row) = stream.try_next().await? {
                rows.push(row);
            }
            Ok(())
        })
        .await
    }

    pub(crate) async fn sample_row_keys(
        &self,
        request: proto::SampleRowKeysRequest,
    ) -> Outcome<proto::SampleRowKeysResponse> {
        self.operate(async |samples| {
            let reader = self.table(&request.table_name)?.reader(&QosBuilder::default())?;
            *samples = reader.sample_row_keys().await?;
            Ok(())
        })
        .await
    }

    /// Lists the entries that were not written.
    pub(crate) async fn mutate_rows(&self, request: proto::MutateRowsRequest) -> Outcome<Entry> {
        let (failed, failures) = mpsc::channel();
        let writer = self.table(&request.table_name).and_then(|table| {
            Writer::builder(table)
                .qos(QosBuilder::default().request_timeout(self.timeout))
                .try_on_failure(move |failure| {
                    failed.send((failure.index(), relay(failure.status())))
                })
                .start()
        });
        let writer = match writer {
            Ok(writer) => writer,
            Err(error) => return Outcome { status: explain(&error), items: Vec::new() },
        };
        let writes: Vec<_> = request.entries.into_iter().map(|one| writer.prepare(one)).collect();
        let mut outcome = self
            .operate(async |_| {
                writer.write_all(writes).await?;
                writer.close().await.map(drop)
            })
            .await;
        // After a timeout the writer is still at work. Once it has stopped, every write has its outcome.
        writer.abort();
        let _interrupted = writer.close().await;
        let unsent = writer.unsent_indexes().into_iter().map(|at| (at, outcome.status.clone()));
        let entry = |(index, status)| Entry { index: index as i64, status: Some(status) };
        outcome.items = failures.try_iter().chain(unsent).map(entry).collect();
        outcome
    }

    async fn operate<T: Message + Default>(
        &self,
        operation: impl AsyncFnOnce(&mut Vec<T>) -> Result<(), Error>,
    ) -> Outcome<T> {
        let mut items = Vec::new();
        let status = match timeout(self.timeout, operation(&mut items)).await {
            Ok(Ok(())) => Status::default(),
            Ok(Err(error)) => explain(&error),
            Err(late) => status(Code::DeadlineExceeded, late),
        };
        Outcome { status, items }
    }

    fn table(&self, name: &str) -> Result<Bigtable, Error> {
        let mut tables = self.tables.lock();
        if let Some(table) = tables.get(name) {
            return Ok(table.clone());
        }
        let address = format!("{}/{}", self.instance, name.rsplit('/').next().unwrap_or_default());
        let table = Bigtable::open_with(address.parse()?, &self.settings)?;
        Ok(tables.entry(name.into()).or_insert(table).clone())
    }
}

fn status(code: Code, message: impl ToString) -> Status {
    Status { code: code as i32, message: message.to_string(), details: Vec::new() }
}

fn relay(cause: &firehaul::Status) -> Status {
    status(cause.code(), cause.message())
}

fn explain(error: &Error) -> Status {
    match error {
        Error::Service(cause) | Error::GaveUp(cause) => relay(cause),
        Error::Usage(message) => status(Code::InvalidArgument, message),
        other => status(Code::Unknown, other),
    }
}
