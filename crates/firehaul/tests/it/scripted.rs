//! A gRPC server in memory whose every reply is up to the test.

use std::convert::Infallible;

use bytes::Bytes;
use firehaul::Settings;
use futures::stream;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tonic::Status;

/// A flag byte and a length come before each gRPC message.
pub(crate) const PREFIX: usize = 5;

/// Settings that lead to `script`, which turns a request into encoded messages and the status that ends them.
pub(crate) fn serve<F>(
    script: impl Fn(Request<Bytes>) -> F + Clone + Send + Sync + 'static,
) -> Settings
where
    F: Future<Output = (Vec<Vec<u8>>, Status)> + Send + 'static,
{
    let respond = move |request: Request<Incoming>| {
        let script = script.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await?.to_bytes();
            let (messages, status) = match head.uri.path().contains("Health") {
                true => (Vec::new(), Status::unimplemented("")),
                false => script(Request::from_parts(head, body)).await,
            };
            let mut trailers = HeaderMap::new();
            status.add_header(&mut trailers).unwrap();
            let framed = |message: Vec<u8>| {
                Frame::data(Bytes::from(
                    [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat(),
                ))
            };
            let frames = messages.into_iter().map(framed).chain([Frame::trailers(trailers)]);
            let body = StreamBody::new(stream::iter(frames.map(Ok::<_, Infallible>)));
            Ok::<_, hyper::Error>(
                Response::builder().header("content-type", "application/grpc").body(body).unwrap(),
            )
        }
    };
    Settings::default().emulator("127.0.0.1:9").connector(move |_| {
        let (client, server) = tokio::io::duplex(1 << 20);
        let http = http2::Builder::new(TokioExecutor::new());
        tokio::spawn(http.serve_connection(TokioIo::new(server), service_fn(respond.clone())));
        std::future::ready(Ok(client))
    })
}
