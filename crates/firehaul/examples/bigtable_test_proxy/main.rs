//! Serves the test-proxy protocol of Google's `cloud-bigtable-clients-test` on loopback, so that its tests of
//! MutateRows, ReadRows, ReadRow and SampleRowKeys can be run against firehaul.
//!
//! `cargo run -p firehaul --example bigtable_test_proxy -- [PORT]`

mod client;
mod messages;

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use prost::Message;
use tokio::net::TcpListener;
use tonic::Status;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

use crate::client::Client;
use crate::messages::{CreateClient, EndClient, Forward, ReadRow};

const SERVICE: &str = "/google.bigtable.testproxy.CloudBigtableV2TestProxy/";
const DEFAULT_PORT: u16 = 9999;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let port = std::env::args().nth(1).map_or(Ok(DEFAULT_PORT), |port| port.parse())?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("{}", listener.local_addr()?);
    let proxy = Arc::new(Proxy::default());
    loop {
        let (socket, proxy) = (listener.accept().await?.0, proxy.clone());
        let service = hyper::service::service_fn(move |call| {
            let proxy = proxy.clone();
            async move { Ok::<_, Infallible>(proxy.serve(call).await) }
        });
        let server = http2::Builder::new(TokioExecutor::new());
        tokio::spawn(server.serve_connection(TokioIo::new(socket), service));
    }
}

/// The open clients. A running call holds its own client, and so outlives the closing of it.
#[derive(Default)]
struct Proxy(Mutex<HashMap<String, Arc<Client>>>);

impl Proxy {
    async fn serve(&self, call: Request<Incoming>) -> Response<Body> {
        let method = call.uri().path().trim_start_matches(SERVICE).to_owned();
        match &*method {
            "CreateClient" => {
                let create = |request: CreateClient| async {
                    self.0.lock().insert(request.client_id.clone(), Client::new(request));
                    Ok(())
                };
                unary(call, create).await
            }
            "CloseClient" | "RemoveClient" => {
                let end = |request: EndClient| async move {
                    self.0.lock().remove(&request.client_id);
                    Ok(())
                };
                unary(call, end).await
            }
            "ReadRow" => {
                let read = |request: ReadRow| async {
                    Ok(self.client(&request.client_id)?.read_row(request).await)
                };
                unary(call, read).await
            }
            "ReadRows" => {
                let read = |given: Forward<_>| async move {
                    let most = usize::try_from(given.cancel_after_rows).ok().filter(|&n| n > 0);
                    let client = self.client(&given.client_id)?;
                    Ok(client.read_rows(given.request, most.unwrap_or(usize::MAX)).await)
                };
                unary(call, read).await
            }
            "SampleRowKeys" => {
                let sample = |given: Forward<_>| async move {
                    Ok(self.client(&given.client_id)?.sample_row_keys(given.request).await)
                };
                unary(call, sample).await
            }
            "BulkMutateRows" => {
                let write = |given: Forward<_>| async move {
                    Ok(self.client(&given.client_id)?.mutate_rows(given.request).await)
                };
                unary(call, write).await
            }
            _ => Status::unimplemented(format!("firehaul has no {method}")).into_http(),
        }
    }

    fn client(&self, id: &str) -> tonic::Result<Arc<Client>> {
        self.0.lock().get(id).cloned().ok_or_else(|| Status::not_found("no such client is open"))
    }
}

async fn unary<In, Out, F>(call: Request<Incoming>, answer: impl Fn(In) -> F) -> Response<Body>
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    F: Future<Output = tonic::Result<Out>>,
{
    let service = tower::service_fn(|request: tonic::Request<In>| {
        let reply = answer(request.into_inner());
        async { reply.await.map(tonic::Response::new) }
    });
    Grpc::new(ProstCodec::default()).unary(service, call).await
}
