//! A fresh project on the emulator, reached directly and through the proxy.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Buf, Bytes};
use firehaul::firestore::proto::firestore_client::FirestoreClient;
use firehaul::firestore::proto::{Document, RunQueryRequest};
use firehaul::{Database, Firestore, QosBuilder, Record, Settings, Writer};
use futures::TryStreamExt;
use http::Request;
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;

use crate::scripted::{PREFIX, reply, serve};

pub(crate) struct Rig {
    project: String,
    channel: Channel,
    proxy: Settings,
    /// How many streams were cut after some of their messages, and before others.
    pub(crate) cuts: Arc<AtomicUsize>,
}

pub(crate) fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

pub(crate) fn qos() -> QosBuilder {
    let moment = Duration::from_millis(1);
    QosBuilder::default().initial_backoff(moment).throttle_duration(moment)
}

impl Rig {
    pub(crate) async fn holding(lines: impl IntoIterator<Item = impl ToString>) -> Self {
        let host = std::env::var("FIRESTORE_EMULATOR_HOST")
            .expect("start Google's Firestore emulator, and set FIRESTORE_EMULATOR_HOST");
        let channel = Endpoint::new(format!("http://{host}")).unwrap().connect().await.unwrap();
        let dice = Arc::new(Mutex::new(fastrand::Rng::with_seed(setting("SEED", 0))));
        let cuts = Arc::new(AtomicUsize::new(0));
        let (upstream, count) = (channel.clone(), cuts.clone());
        let proxy = serve(move |request| {
            let (upstream, count, mut dice) = (upstream.clone(), count.clone(), dice.lock().fork());
            async move {
                let (mut messages, status) = forward(upstream, request).await;
                if status.code() != tonic::Code::Ok || dice.u8(..4) == 0 {
                    return reply(messages, status);
                }
                let kept = dice.usize(..=messages.len());
                count.fetch_add(usize::from((1..messages.len()).contains(&kept)), Relaxed);
                messages.truncate(kept);
                reply(messages, Status::unavailable("the proxy cut the stream"))
            }
        });
        let rig = Self { project: format!("demo-{:x}", fastrand::u64(..)), channel, proxy, cuts };
        rig.put(lines).await;
        rig
    }

    pub(crate) async fn put(&self, lines: impl IntoIterator<Item = impl ToString>) {
        let database = Database::open(&format!("firestore://{}", self.project)).unwrap();
        let writer = Writer::builder(database).start().unwrap();
        let records = lines.into_iter().map(|line| line.to_string().parse::<Record>().unwrap());
        writer
            .write_all(Vec::from_iter(records.map(|record| writer.prepare(record))))
            .await
            .unwrap();
        writer.close().await.unwrap();
    }

    /// Opens a path through the proxy.
    pub(crate) fn at(&self, path: &str) -> Firestore {
        let address =
            format!("firestore://{}/{path}", self.project).trim_end_matches('/').to_owned();
        Firestore::open_with(address.parse().unwrap(), &self.proxy).unwrap()
    }

    /// What one call gives, with none of firehaul in between.
    pub(crate) async fn uncut(&self, request: RunQueryRequest) -> Result<Vec<Document>, Status> {
        let mut request = tonic::Request::new(request);
        request.metadata_mut().insert("authorization", "Bearer owner".parse().unwrap());
        let responses = FirestoreClient::new(self.channel.clone()).run_query(request).await?;
        responses
            .into_inner()
            .try_filter_map(async |response| Ok(response.document))
            .try_collect()
            .await
    }
}

async fn forward(upstream: Channel, request: Request<Bytes>) -> (Vec<Vec<u8>>, Status) {
    let request = request.map(|body| tonic::body::Body::new(Full::new(body)));
    let (head, body) = upstream.oneshot(request).await.unwrap().into_parts();
    let body = body.collect().await.unwrap();
    let status = Status::from_header_map(body.trailers().unwrap_or(&head.headers)).unwrap();
    let (mut bytes, mut messages) = (body.to_bytes(), Vec::new());
    while bytes.has_remaining() {
        let len = bytes.split_to(PREFIX).slice(1..).get_u32();
        messages.push(bytes.split_to(len as usize).into());
    }
    (messages, Status::new(status.code(), status.message()))
}
