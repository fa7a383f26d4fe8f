//! gRPC calls to one service: connections, credentials, and what a failure means.

mod auth;
#[cfg(feature = "gcs")]
pub(crate) mod bucket;
mod codec;
mod fault;
mod pool;

use std::fmt;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::FutureExt;
use googleapis_tonic_google_rpc::google::rpc;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::Mutex;
use tonic::metadata::MetadataMap;
use tonic::{Code, Streaming};

use self::auth::Auth;
pub(crate) use self::auth::default_project;
use self::codec::{Outgoing, RawCodec};
pub(crate) use self::fault::{Fate, Fault, retry_delay};
pub(crate) use self::pool::Connector;
use self::pool::{Lease, Pool};
use crate::{Error, Settings, Status};

/// How long a target that refuses connections gets to start listening.
const FIRST_CONTACT_PATIENCE: Duration = Duration::from_millis(1500);
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(8);

const CLIENT: &str = concat!("firehaul/", env!("CARGO_PKG_VERSION"));

/// The time on tokio's clock, which tests can pause.
pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// Where calls go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// Plain text to this host and port. No credentials are looked for.
    Emulator(String),
    /// TLS to this URL, with credentials.
    Service(String),
}

impl Route {
    /// Explicit settings come first, then the emulator's variable, then Google's endpoint.
    pub(crate) fn choose(
        settings: &Settings,
        emulator_variable: &str,
        default_host: &str,
    ) -> Result<Self, Error> {
        let emulator = |host: &str| {
            Self::Emulator(host.trim_start_matches("http://").trim_end_matches('/').into())
        };
        match (&settings.emulator, &settings.endpoint, std::env::var(emulator_variable)) {
            (Some(host), ..) => Ok(emulator(host)),
            (None, Some(url), _) if url.starts_with("https://") => Ok(Self::Service(url.clone())),
            (None, Some(host), _) if !host.contains("://") => {
                Ok(Self::Service(format!("https://{host}")))
            }
            (None, Some(url), _) => Err(Error::Usage(format!(
                "the endpoint {url} would carry credentials in plain text; use https, or set {emulator_variable}"
            ))),
            (None, None, Ok(host)) if !host.trim().is_empty() => Ok(emulator(host.trim())),
            (None, None, _) => Ok(Self::Service(format!("https://{default_host}"))),
        }
    }

    pub(crate) fn is_emulator(&self) -> bool {
        matches!(self, Self::Emulator(_))
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Emulator(host) => write!(f, "the emulator at {host}"),
            Self::Service(url) => write!(f, "the service at {url}"),
        }
    }
}

/// One request, already encoded.
pub(crate) struct Call {
    pub(crate) method: &'static str,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    /// The whole call's deadline, which the server is told too.
    pub(crate) timeout: Duration,
}

/// The headers that steer a request to its database.
pub(crate) fn routing_headers(resource: &str, parameters: &[(&str, &str)]) -> HeaderMap {
    const RESERVED: &percent_encoding::AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    let pair =
        |(name, value): &(&str, &str)| format!("{name}={}", utf8_percent_encode(value, RESERVED));
    let parameters = parameters.iter().map(pair).collect::<Vec<_>>().join("&");
    [
        ("google-cloud-resource-prefix", resource),
        ("x-goog-request-params", &parameters),
        ("x-goog-api-client", CLIENT),
    ]
    .into_iter()
    .map(|(name, value)| {
        (HeaderName::from_static(name), HeaderValue::from_str(value).expect("ids were checked"))
    })
    .collect()
}

pub(crate) struct Connection {
    route: Route,
    pool: Pool,
    auth: Auth,
    contact: Mutex<Contact>,
}

enum Contact {
    NotTried,
    Failed(Instant, Status),
    Made,
}

impl Connection {
    /// Connects on first use.
    pub(crate) fn new(route: Route, settings: &Settings) -> Result<Self, Error> {
        let auth = Auth::new(&route, settings);
        Ok(Self {
            pool: Pool::new(&route, settings.connector.clone())?,
            auth,
            route,
            contact: Mutex::new(Contact::NotTried),
        })
    }

    pub(crate) fn route(&self) -> &Route {
        &self.route
    }

    /// Makes sure that there are credentials and that something answers. Until that has happened once, a
    /// silent target is a wrong address and not an outage, and nothing is sent to it.
    pub(crate) async fn make_contact(&self, headers: &HeaderMap) -> Result<(), Status> {
        let asked = now();
        let mut contact = self.contact.lock().await;
        match &*contact {
            Contact::Made => return Ok(()),
            Contact::Failed(at, status) if *at >= asked => return Err(status.clone()),
            _ => {}
        }
        let result = self.greet(headers).await;
        *contact =
            result.clone().map_or_else(|status| Contact::Failed(now(), status), |()| Contact::Made);
        result
    }

    async fn greet(&self, headers: &HeaderMap) -> Result<(), Status> {
        self.auth.headers().await.map_err(|fault| fault.status)?;
        let patient_until = now() + FIRST_CONTACT_PATIENCE;
        loop {
            // Any answer will do, "unimplemented" included, and this call touches no data.
            let method = "/grpc.health.v1.Health/Check";
            let call = Call {
                method,
                headers: headers.clone(),
                body: Bytes::new(),
                timeout: FIRST_CONTACT_TIMEOUT,
            };
            let Some(fault) = self.send(call, false).await.err().filter(|fault| !fault.from_server)
            else {
                return Ok(());
            };
            if now() >= patient_until {
                let advice = match self.route {
                    Route::Emulator(_) => "start it, or unset its variable to use the real service",
                    Route::Service(_) => "check the network and the endpoint",
                };
                let message =
                    format!("cannot reach {} ({}); {advice}", self.route, fault.status.message());
                return Err(Status::new(Code::Unavailable, message));
            }
            tokio::time::sleep(FIRST_CONTACT_PATIENCE / 6).await;
        }
    }

    /// Sends a request and waits for the headers of its reply.
    pub(crate) async fn call(&self, call: Call) -> Result<Replies, Fault> {
        self.contact_for(&call).await?;
        self.send(call, false).await
    }

    /// As `call`, but it may last for ever: its timeout bounds each wait for a message.
    pub(crate) async fn stream(&self, call: Call) -> Result<Replies, Fault> {
        self.contact_for(&call).await?;
        self.send(call, true).await
    }

    async fn contact_for(&self, call: &Call) -> Result<(), Fault> {
        self.make_contact(&call.headers).await.map_err(|status| Fault::local(Fate::Fatal, status))
    }

    /// Makes a call that has one reply.
    pub(crate) async fn unary<Reply: prost::Message + Default>(
        &self,
        call: Call,
    ) -> Result<Reply, Fault> {
        let mut replies = self.call(call).await?;
        let reply = replies.next_message().await?;
        replies.next().await?;
        reply.ok_or_else(|| {
            replies.fault(tonic::Status::unavailable("the service ended the call with no reply"))
        })
    }

    async fn send(&self, call: Call, is_endless: bool) -> Result<Replies, Fault> {
        let (authorization, grant) = self.auth.headers().await?;
        let mut headers = call.headers;
        headers.extend(authorization);
        let body = Outgoing::new(call.body);
        let mut request = tonic::Request::new(body.clone());
        *request.metadata_mut() = MetadataMap::from_headers(headers);
        if !is_endless {
            request.set_timeout(call.timeout);
        }
        let deadline = now() + call.timeout;
        let (channel, lease) = self.pool.lease();
        let mut client = tonic::client::Grpc::new(channel).max_decoding_message_size(usize::MAX);
        let response = within(deadline, async {
            client.ready().await.map_err(|error| tonic::Status::from_error(error.into()))?;
            client.server_streaming(request, PathAndQuery::from_static(call.method), RawCodec).await
        });
        match response.await {
            Ok(response) => {
                let (headers, stream, _) = response.into_parts();
                Ok(Replies {
                    stream,
                    headers: headers.into_headers(),
                    body,
                    deadline,
                    patience: is_endless.then_some(call.timeout),
                    grant,
                    _lease: lease,
                })
            }
            Err(status) => Err(Fault::of_call(status, &body, deadline, &grant)),
        }
    }
}

async fn within<T>(
    deadline: Instant,
    work: impl Future<Output = tonic::Result<T>>,
) -> tonic::Result<T> {
    tokio::time::timeout_at(deadline.into(), work)
        .await
        .unwrap_or_else(|late| Err(tonic::Status::from_error(late.into())))
}

/// The messages of one call.
pub(crate) struct Replies {
    stream: Streaming<Bytes>,
    /// The reply's headers and, once it has ended, its trailers.
    pub(crate) headers: HeaderMap,
    body: Outgoing,
    deadline: Instant,
    /// How long each wait may last, if the call as a whole has no deadline.
    patience: Option<Duration>,
    grant: auth::Grant,
    _lease: Lease,
}

impl Replies {
    /// The next message, still encoded.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        self.deadline = self.patience.map_or(self.deadline, |patience| now() + patience);
        let message = within(self.deadline, self.stream.message()).await;
        self.take(message).await
    }

    /// As `next`, if that needs no wait.
    #[inline]
    pub(crate) async fn next_if_ready(&mut self) -> Option<Result<Option<Bytes>, Fault>> {
        // Without `unconstrained`, tokio's budget would make a message that is here look late.
        match tokio::task::unconstrained(self.stream.message()).now_or_never()? {
            Ok(Some(message)) => Some(Ok(Some(message))),
            ending => {
                self.deadline = self.patience.map_or(self.deadline, |patience| now() + patience);
                Some(self.take(ending).await)
            }
        }
    }

    async fn take(
        &mut self,
        message: tonic::Result<Option<Bytes>>,
    ) -> Result<Option<Bytes>, Fault> {
        match message {
            Ok(Some(message)) => {
                self.grant.accepted();
                Ok(Some(message))
            }
            Ok(None) => {
                self.grant.accepted();
                let trailers = self.stream.trailers().await.ok().flatten();
                self.headers.extend(trailers.unwrap_or_default().into_headers());
                Ok(None)
            }
            Err(status) => Err(self.fault(status)),
        }
    }

    pub(crate) async fn next_message<Reply: prost::Message + Default>(
        &mut self,
    ) -> Result<Option<Reply>, Fault> {
        let message = self.next().await?.map(Reply::decode).transpose();
        message.map_err(|error| {
            self.fault(tonic::Status::internal(format!("the reply is malformed: {error}")))
        })
    }

    /// Takes this call's token out of one write's status, which may go into a dead letter.
    pub(crate) fn redact(&self, status: &mut rpc::Status) {
        if !status.message.is_empty() {
            status.message = self.grant.redact(&status.message);
        }
    }

    /// When the request left.
    pub(crate) fn sent(&self) -> Option<Instant> {
        self.body.recall()
    }

    fn fault(&self, status: tonic::Status) -> Fault {
        Fault::of_call(status, &self.body, self.deadline, &self.grant)
    }
}
