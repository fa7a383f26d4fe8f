//! Application Default Credentials. Emulators get a fixed word and never a token.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use google_cloud_auth::credentials::{Builder, CacheableResource, Credentials};
use http::header::AUTHORIZATION;
use http::{Extensions, HeaderMap, HeaderValue};
use parking_lot::Mutex;
use tonic::Code;

use super::fault::causes;
use super::{Delivery, Fault, Route, Service};
use crate::message::{Message, message, option};
use crate::{Settings, Status};

const FILE_VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";

const LOG_IN: &str = "run `gcloud auth application-default login`";

/// Off Google's network, the search for a metadata server hangs rather than fails.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(8);

/// How many fresh tokens in a row the service may reject before the credentials count as wrong.
const RENEWALS: u32 = 2;

#[derive(Clone)]
pub(super) struct Auth(Option<Arc<Shared>>);

struct Shared {
    origin: Origin,
    emulator_variable: &'static str,
    state: Mutex<State>,
}

struct State {
    credentials: Option<Credentials>,
    generation: u64,
    renewals_left: u32,
    last_token: Option<HeaderValue>,
}

/// Where the credentials come from, in the order of <https://google.aip.dev/auth/4110>.
pub(super) enum Origin {
    /// The caller made them, so they cannot be made again.
    Given,
    Variable(PathBuf),
    Gcloud(PathBuf),
    MetadataServer,
}

impl Origin {
    pub(super) fn of_default_credentials() -> Self {
        let (root, folder) = if cfg!(windows) { ("APPDATA", "") } else { ("HOME", ".config") };
        let of_gcloud = || {
            let folder = PathBuf::from(std::env::var_os(root)?).join(folder);
            let file = folder.join("gcloud/application_default_credentials.json");
            file.exists().then_some(Self::Gcloud(file))
        };
        let named = std::env::var_os(FILE_VARIABLE).map(|file| Self::Variable(file.into()));
        named.or_else(of_gcloud).unwrap_or(Self::MetadataServer)
    }

    /// What to do when they fail.
    fn advice(&self) -> String {
        match self {
            Self::Given => "check the credentials that were given".into(),
            Self::Variable(file) => format!(
                "{FILE_VARIABLE} names {}; point it at a valid service account key, or unset it and {LOG_IN}",
                file.display()
            ),
            _ => format!("{LOG_IN}, or set {FILE_VARIABLE} to a credentials file"),
        }
    }
}

impl Auth {
    pub(super) fn new(service: Service, route: &Route, settings: &Settings) -> Self {
        let shared = || {
            let credentials = settings.credentials.clone();
            Arc::new(Shared {
                origin: match credentials {
                    Some(_) => Origin::Given,
                    None => Origin::of_default_credentials(),
                },
                emulator_variable: service.emulator_variable,
                state: State { credentials, generation: 0, renewals_left: 0, last_token: None }
                    .into(),
            })
        };
        Self((!route.is_emulator()).then(shared))
    }

    pub(super) async fn headers(&self) -> Result<(HeaderMap, Grant), Fault> {
        let Some(shared) = &self.0 else {
            // Firestore's emulator takes batch writes only from its "owner".
            let owner = (AUTHORIZATION, HeaderValue::from_static("Bearer owner"));
            return Ok((HeaderMap::from_iter([owner]), Grant(None)));
        };
        let (credentials, generation) = shared.credentials()?;
        let grant = |token| Grant(Some(Granted { shared: shared.clone(), generation, token }));
        let no_token = |cause: &str| shared.fault(Delivery::NeverLeft, "no token came", cause);
        match tokio::time::timeout(TOKEN_TIMEOUT, credentials.headers(Extensions::new())).await {
            Ok(Ok(CacheableResource::New { data: headers, .. })) => {
                let token = headers.get(AUTHORIZATION).cloned();
                let last = std::mem::replace(&mut shared.state.lock().last_token, token.clone());
                if last.is_some() && last != token {
                    tracing::info!("the access token was renewed");
                }
                Ok((headers, grant(token)))
            }
            Ok(Ok(CacheableResource::NotModified)) => Err(shared.fault(
                Delivery::Fatal,
                "the credentials are unusable",
                "they gave no headers",
            )),
            // After one refusal Google's library never asks again, though the file may since have been renewed.
            Ok(Err(error)) if error.is_transient() || grant(None).rejected() => {
                Err(no_token(&causes(&error)))
            }
            Ok(Err(error)) => {
                let what = "the credentials were refused, and may have expired or been revoked";
                Err(shared.fault(Delivery::Fatal, what, &causes(&error)))
            }
            Err(_) => Err(no_token("timed out")),
        }
    }
}

impl Shared {
    fn credentials(&self) -> Result<(Credentials, u64), Fault> {
        let mut state = self.state.lock();
        let credentials = state.credentials.clone().map_or_else(|| Builder::default().build(), Ok);
        let credentials = credentials.map_err(|error| {
            let what = match error.is_loading() {
                true => "the credentials file cannot be read",
                false => "the credentials file holds no credentials",
            };
            self.fault(Delivery::Fatal, what, &causes(&error))
        })?;
        Ok((state.credentials.insert(credentials).clone(), state.generation))
    }

    fn fault(&self, delivery: Delivery, what: &str, cause: &str) -> Fault {
        let advice = self.origin.advice();
        let message = match self.origin {
            Origin::MetadataServer => format!(
                "no credentials file was found, and no metadata server answered with a token ({cause}); \
                 {advice}; for an emulator, set {}",
                self.emulator_variable
            ),
            _ => format!("{what} ({cause}); {advice}"),
        };
        Fault::local(delivery, Status::new(Code::Unauthenticated, message))
    }
}

/// The token that one call carried.
pub(super) struct Grant(Option<Granted>);

struct Granted {
    shared: Arc<Shared>,
    generation: u64,
    token: Option<HeaderValue>,
}

impl Grant {
    pub(super) fn accepted(&self) {
        if let Some(granted) = &self.0 {
            granted.shared.state.lock().renewals_left = RENEWALS;
        }
    }

    /// Drops a token that the service no longer takes, and says whether a new one is worth a try.
    pub(super) fn rejected(&self) -> bool {
        let Some(granted) = &self.0 else { return false };
        let mut state = granted.shared.state.lock();
        if state.generation == granted.generation && state.renewals_left > 0 {
            state.credentials.take_if(|_| !matches!(granted.shared.origin, Origin::Given));
            state.generation += 1;
            state.renewals_left -= 1;
            tracing::info!("the service rejected the access token; asking for another");
        }
        state.generation != granted.generation
    }

    pub(super) fn advice(&self) -> Message {
        match &self.0 {
            Some(granted) => granted.shared.origin.advice().into(),
            None => message!(
                "an emulator is sent no credentials; for a service, use {}",
                option("endpoint")
            ),
        }
    }

    /// A proxy may quote the header that it did not like.
    pub(super) fn redact(&self, message: &str) -> String {
        let header = self.0.as_ref().and_then(|granted| granted.token.as_ref()?.to_str().ok());
        match header.and_then(|header| header.split_whitespace().last()) {
            Some(token) => message.replace(token, "[token]"),
            None => message.into(),
        }
    }
}
