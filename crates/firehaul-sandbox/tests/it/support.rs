//! A sandbox with a client on an in-memory connection, and short ways to build requests.

use std::sync::Arc;

use firehaul_sandbox::{Config, Sandbox};
use fs::value::ValueType;
pub(crate) use googleapis_tonic_google_bigtable_v2::google::bigtable::v2 as bt;
pub(crate) use googleapis_tonic_google_firestore_v1::google::firestore::v1 as fs;
use hyper_util::rt::TokioIo;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status, Streaming};

pub(crate) const DATABASE: &str = "projects/p/databases/(default)";
pub(crate) const ROOT: &str = "projects/p/databases/(default)/documents";

pub(crate) struct Pair {
    pub(crate) sandbox: Arc<Sandbox>,
    pub(crate) channel: Channel,
}

impl Pair {
    pub(crate) async fn start(change: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::default();
        change(&mut config);
        let sandbox = Arc::new(Sandbox::start(config).await.unwrap());
        let server = sandbox.clone();
        let connect = move |_| std::future::ready(std::io::Result::Ok(TokioIo::new(server.pipe())));
        let channel = Endpoint::from_static("http://127.0.0.1")
            .connect_with_connector_lazy(tower::service_fn(connect));
        Self { sandbox, channel }
    }

    pub(crate) fn firestore(&self) -> fs::firestore_client::FirestoreClient<Channel> {
        fs::firestore_client::FirestoreClient::new(self.channel.clone())
    }

    /// The code of each write, or of the request.
    pub(crate) async fn write(
        &self,
        writes: impl IntoIterator<Item = fs::Write>,
    ) -> Result<Vec<Code>, Code> {
        let reply =
            self.firestore().batch_write(batch(writes)).await.map_err(|status| status.code())?;
        Ok(reply.get_ref().status.iter().map(|status| status.code.into()).collect())
    }

    pub(crate) async fn write_one(&self, write: fs::Write) -> Code {
        self.write([write]).await.unwrap()[0]
    }

    /// A stored document's fields as one map.
    pub(crate) fn fields(&self, path: &str) -> Option<fs::Value> {
        let fields = self.sandbox.document(&name(path))?.fields;
        Some(value(ValueType::MapValue(fs::MapValue { fields })))
    }
}

/// A stream's messages, and the code that it ends with.
pub(crate) async fn drain<T>(
    reply: Result<tonic::Response<Streaming<T>>, Status>,
) -> (Vec<T>, Code) {
    let mut messages = Vec::new();
    let end: Result<(), Status> = async {
        let mut stream = reply?.into_inner();
        while let Some(message) = stream.message().await? {
            messages.push(message);
        }
        Ok(())
    }
    .await;
    (messages, end.map_or_else(|status| status.code(), |()| Code::Ok))
}

pub(crate) fn name(path: &str) -> String {
    format!("{ROOT}/{path}")
}

pub(crate) fn batch(writes: impl IntoIterator<Item = fs::Write>) -> fs::BatchWriteRequest {
    fs::BatchWriteRequest {
        database: DATABASE.into(),
        writes: writes.into_iter().collect(),
        ..Default::default()
    }
}

pub(crate) fn set<const N: usize>(path: &str, fields: [(&str, fs::Value); N]) -> fs::Write {
    let fields = fields.map(|(name, value)| (name.to_owned(), value)).into();
    let document = fs::Document { name: name(path), fields, ..Default::default() };
    fs::Write { operation: Some(fs::write::Operation::Update(document)), ..Default::default() }
}

/// Sets `c/000`, `c/001` and so on.
pub(crate) fn numbered(count: usize) -> impl Iterator<Item = fs::Write> {
    (0..count).map(|index| set(&format!("c/{index:03}"), []))
}

pub(crate) fn value(kind: ValueType) -> fs::Value {
    fs::Value { value_type: Some(kind) }
}

pub(crate) fn int(number: i64) -> fs::Value {
    value(ValueType::IntegerValue(number))
}

pub(crate) fn map<const N: usize>(fields: [(&str, fs::Value); N]) -> fs::Value {
    let fields = fields.map(|(name, value)| (name.to_owned(), value)).into();
    value(ValueType::MapValue(fs::MapValue { fields }))
}
