//! As many connections as the streams in flight need.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::TryFutureExt;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};

use super::fault::causes;
use super::socket::{self, CONNECT_TIMEOUT, Connector, Resettable};
use super::{CLIENT, Delivery, Fault, Route};
use crate::{Error, Status};

/// Google's front ends allow 100, and queue the rest unseen while their deadlines run.
const STREAMS_PER_CONNECTION: usize = 50;

/// What a stream may send ahead of its reader.
const STREAM_WINDOW: u32 = 512 << 10;

pub(super) struct Pool {
    pub(super) connector: Connector,
    endpoint: Endpoint,
    channels: Mutex<Vec<(Channel, Lease)>>,
}

/// Counts one stream against its connection while it lives.
#[derive(Clone, Default)]
pub(super) struct Lease(Arc<Health>);

#[derive(Default)]
struct Health {
    /// When the latest request that has been answered was sent. TCP has delivered all that went before it.
    delivered_until: Mutex<Option<Instant>>,
    reset: CancellationToken,
}

impl Lease {
    pub(super) fn on_answer(&self, sent: Instant) {
        let mut delivered_until = self.0.delivered_until.lock();
        *delivered_until = (*delivered_until).max(Some(sent));
    }

    /// Resets the connection if a request that timed out may still be in its socket.
    pub(super) fn on_fault(&self, fault: &Fault) {
        let is_silence = fault.delivery == Delivery::TimedOut && !fault.from_server;
        if is_silence && *self.0.delivered_until.lock() <= fault.sent {
            self.0.reset.cancel();
        }
    }
}

impl Pool {
    pub(super) fn new(route: &Route, connector: Option<Connector>) -> Result<Self, Error> {
        let unusable =
            |error: tonic::transport::Error| format!("cannot use {route}: {}", causes(&error));
        let parse = |url| Endpoint::from_shared(url).map_err(|error| Error::usage(unusable(error)));
        let endpoint = match route {
            Route::Emulator(host) => parse(format!("http://{host}"))?,
            Route::Service(url) => parse(url.clone())?
                .tls_config(
                    ClientTlsConfig::new().with_native_roots().timeout(Duration::from_secs(10)),
                )
                .map_err(|error| {
                    Error::Service(Status::new(tonic::Code::Unavailable, unusable(error)))
                })?
                // Pings find a connection that died silently. Emulators hang up on clients that ping.
                .http2_keep_alive_interval(Duration::from_secs(30))
                .keep_alive_timeout(Duration::from_secs(10)),
        };
        let endpoint = endpoint
            .user_agent(CLIENT)
            .expect("the name is plain text")
            .connect_timeout(CONNECT_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW)
            // Room for every stream, so that one that is not being read cannot hold up the others.
            .initial_connection_window_size(STREAM_WINDOW * (STREAMS_PER_CONNECTION as u32 + 1));
        let connector = connector.unwrap_or_else(socket::tcp);
        Ok(Self { connector, endpoint, channels: Mutex::default() })
    }

    pub(super) fn lease(&self) -> (Channel, Lease) {
        let mut channels = self.channels.lock();
        channels.retain(|(_, lease)| !lease.0.reset.is_cancelled());
        let streams = |(_, lease): &&(Channel, Lease)| Arc::strong_count(&lease.0) - 1;
        if let Some(free) = channels
            .iter()
            .min_by_key(streams)
            .filter(|least| streams(least) < STREAMS_PER_CONNECTION)
        {
            return free.clone();
        }
        let (connect, lease) = (self.connector.clone(), Lease::default());
        let reset = lease.0.reset.clone();
        let connector = tower::service_fn(move |url: http::Uri| {
            let reset = reset.clone();
            connect(url.to_string()).map_ok(|io| TokioIo::new(Resettable::new(io, reset)))
        });
        let added = (self.endpoint.connect_with_connector_lazy(connector), lease);
        channels.push(added.clone());
        added
    }
}
