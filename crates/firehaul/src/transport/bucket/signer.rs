//! A token for each try of a request. object_store would repeat the first try's, which expires in a long outage.

use std::fmt;

use http::StatusCode;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};

use crate::Error;
use crate::transport::Delivery;
use crate::transport::auth::Auth;

/// The kind of error after which object_store tries any request again.
const AGAIN: HttpErrorKind = HttpErrorKind::Request;

/// For an emulator it holds nothing.
#[derive(Clone)]
pub(super) struct Signer(pub(super) Option<Auth>);

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Signer").finish_non_exhaustive()
    }
}

impl HttpConnector for Signer {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Signed { signer: self.clone(), client }))
    }
}

#[derive(Debug)]
struct Signed {
    signer: Signer,
    client: HttpClient,
}

impl Signed {
    /// Each of our requests can be repeated, since those that must not replace an object carry that condition.
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.client.execute(request).await.map_err(|error| match error.kind() {
            HttpErrorKind::Timeout | HttpErrorKind::Interrupted => HttpError::new(AGAIN, error),
            _ => error,
        })
    }
}

#[async_trait::async_trait]
impl HttpService for Signed {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let Some(auth) = &self.signer.0 else { return self.send(request).await };
        let (headers, grant) = auth.headers().await.map_err(|fault| {
            let kind = if fault.delivery == Delivery::Fatal {
                HttpErrorKind::InvalidRequest
            } else {
                AGAIN
            };
            HttpError::new(kind, Error::Service(fault.status))
        })?;
        request.headers_mut().extend(headers);
        let response = self.send(request).await?;
        match response.status() {
            StatusCode::UNAUTHORIZED if grant.rejected() => {
                Err(HttpError::new_boxed(AGAIN, "the service rejected the token".into()))
            }
            status if status.is_success() => {
                grant.accepted();
                Ok(response)
            }
            _ => {
                let (head, body) = response.into_parts();
                let body = body.bytes().await.unwrap_or_default();
                let body = grant.redact(&String::from_utf8_lossy(&body));
                Ok(HttpResponse::from_parts(head, body.into()))
            }
        }
    }
}
