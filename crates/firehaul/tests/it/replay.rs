//! A server in memory that answers ReadRows from a script, for replies that the sandbox never gives.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;

use firehaul::bigtable::Reader;
use firehaul::bigtable::proto::{ReadRowsRequest, ReadRowsResponse, Row};
use firehaul::{Bigtable, Error, QosBuilder, Settings};
use futures::{StreamExt, stream};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tonic::server::Grpc;
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;

/// One call's replies. An error ends it.
pub(crate) type Replies = Vec<Result<ReadRowsResponse, Status>>;

#[derive(Default)]
struct Script {
    calls: VecDeque<Replies>,
    heard: Vec<Request<ReadRowsRequest>>,
}

/// Reads to the end, and gives what came out and the requests that were made.
pub(crate) async fn replay(
    request: ReadRowsRequest,
    calls: Vec<Replies>,
) -> (Vec<Result<Row, Error>>, Vec<Request<ReadRowsRequest>>) {
    let script = Arc::new(Mutex::new(Script { calls: calls.into(), heard: Vec::new() }));
    let rows = reader(script.clone()).read_rows(request).collect().await;
    (rows, std::mem::take(&mut script.lock().heard))
}

fn reader(script: Arc<Mutex<Script>>) -> Reader {
    let read_rows = tower::service_fn(move |request| {
        let mut script = script.lock();
        script.heard.push(request);
        let replies = script.calls.pop_front().ok_or(Status::unimplemented("one call too many"));
        // With a pause after each reply, an error cannot overtake those before it.
        let spaced = |replies: Replies| {
            stream::iter(replies).then(async |reply| {
                tokio::task::yield_now().await;
                reply
            })
        };
        ready(replies.map(spaced).map(Response::new))
    });
    let service = hyper::service::service_fn(move |call: http::Request<_>| {
        let read_rows = read_rows.clone();
        async move {
            Ok::<_, Infallible>(match call.uri().path().ends_with("/ReadRows") {
                true => Grpc::new(ProstCodec::default()).server_streaming(read_rows, call).await,
                false => Status::unimplemented("").into_http(),
            })
        }
    });
    let settings = Settings::default().emulator("127.0.0.1:9").connector(move |_| {
        let (client, server) = tokio::io::duplex(1 << 20);
        let http = http2::Builder::new(TokioExecutor::new());
        tokio::spawn(http.serve_connection(TokioIo::new(server), service.clone()));
        ready(Ok(client))
    });
    let table = Bigtable::open_with("bigtable://p/i/t".parse().unwrap(), &settings).unwrap();
    table.reader(&QosBuilder::default()).unwrap()
}
