//! HTTP/2 connections and gRPC framing. Above this, a call is bytes in and a stream of bytes out.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures::FutureExt;
use futures::future::BoxFuture;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::server::{Grpc, ServerStreamingService};
use tonic::{Request, Response, Status};

use crate::service;
use crate::state::{Shared, lock};
use crate::stream::Replies;

const STREAMS_PER_CONNECTION: u32 = 100;
const MAX_MESSAGE_BYTES: usize = 256 << 20;

pub(crate) struct Connections {
    shared: Arc<Shared>,
    runtime: Handle,
    tasks: Mutex<JoinSet<hyper::Result<()>>>,
}

impl Connections {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, runtime: Handle::current(), tasks: Mutex::default() }
    }

    pub(crate) async fn accept(self: Arc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((socket, _)) if socket.set_nodelay(true).is_ok() => self.serve(socket),
                // Out of descriptors, or the client has gone already: both pass.
                _ => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }

    pub(crate) fn serve(&self, io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let shared = self.shared.clone();
        shared.lock().stats.connections += 1;
        let service = service_fn(move |request: http::Request<_>| {
            let method = Method { shared: shared.clone(), path: request.uri().path().to_owned() };
            // On the wire, a unary reply is a stream of one message.
            let mut grpc = Grpc::new(Raw).max_decoding_message_size(MAX_MESSAGE_BYTES);
            async move { Ok::<_, Infallible>(grpc.server_streaming(method, request).await) }
        });
        let connection = http2::Builder::new(TokioExecutor::new())
            .max_concurrent_streams(STREAMS_PER_CONNECTION)
            .initial_stream_window_size(16 << 20)
            .initial_connection_window_size(64 << 20)
            // Clients cancel many streams at once when they time out or stop.
            .max_pending_accept_reset_streams(usize::MAX)
            .serve_connection(TokioIo::new(io), service);
        let mut tasks = lock(&self.tasks);
        while tasks.try_join_next().is_some() {}
        tasks.spawn_on(connection, &self.runtime);
    }

    pub(crate) fn drop_all(&self) {
        lock(&self.tasks).abort_all();
    }
}

struct Method {
    shared: Arc<Shared>,
    path: String,
}

impl ServerStreamingService<Bytes> for Method {
    type Response = Bytes;
    type ResponseStream = Replies;
    type Future = BoxFuture<'static, Result<Response<Replies>, Status>>;

    fn call(&mut self, request: Request<Bytes>) -> Self::Future {
        service::answer(self.shared.clone(), self.path.clone(), request).boxed()
    }
}

/// Passes messages through as they are.
struct Raw;

impl Codec for Raw {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put(message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}
