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
use super::{Fate, Fault, Route};
use crate::{Settings, Status};

pub(super) const SIGN_IN: &str = "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS to a credentials file";

const NOTHING_FOUND: &str =
    "no credentials file was found, and no metadata server answered with a token";

/// Off Google's network, the search for a metadata server hangs rather than fails.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(8);

/// How many fresh tokens in a row the service may reject before the credentials count as wrong.
const RENEWALS: u32 = 2;

pub(super) struct Auth(Option<Arc<Mutex<State>>>);

struct State {
    credentials: Option<Credentials>,
    /// Credentials that the caller made cannot be made again.
    given: bool,
    generation: u64,
    renewals_left: u32,
    last_token: Option<HeaderValue>,
}

impl Auth {
    pub(super) fn new(route: &Route, settings: &Settings) -> Self {
        let credentials = settings.credentials.clone();
        let state = State {
            given: credentials.is_some(),
            credentials,
            generation: 0,
            renewals_left: 0,
            last_token: None,
        };
        Self((!route.is_emulator()).then(|| Arc::new(Mutex::new(state))))
    }

    pub(super) async fn headers(&self) -> Result<(HeaderMap, Grant), Fault> {
        let Some(shared) = &self.0 else {
            // Firestore's emulator takes batch writes only from its "owner".
            return Ok((
                HeaderMap::from_iter([(AUTHORIZATION, HeaderValue::from_static("Bearer owner"))]),
                Grant(None),
            ));
        };
        let fault = |fate, cause: &str| {
            Fault::local(
                fate,
                Status::new(
                    Code::Unauthenticated,
                    format!("no usable credentials ({cause}); {SIGN_IN}"),
                ),
            )
        };
        let (credentials, generation, given) = {
            let mut state = shared.lock();
            let credentials =
                state.credentials.clone().map_or_else(|| Builder::default().build(), Ok);
            let credentials =
                credentials.map_err(|error| fault(Fate::Fatal, &error.to_string()))?;
            (state.credentials.insert(credentials).clone(), state.generation, state.given)
        };
        let no_token = |fate, cause: &str| match given || credentials_file().is_some() {
            true => fault(fate, cause),
            false => fault(fate, &format!("{NOTHING_FOUND}: {cause}")),
        };
        match tokio::time::timeout(TOKEN_TIMEOUT, credentials.headers(Extensions::new())).await {
            Ok(Ok(CacheableResource::New { data: headers, .. })) => {
                let token = headers.get(AUTHORIZATION).cloned();
                let last = std::mem::replace(&mut shared.lock().last_token, token.clone());
                if last.is_some() && last != token {
                    tracing::info!("the access token was renewed");
                }
                Ok((headers, Grant(Some(Granted { shared: shared.clone(), generation, token }))))
            }
            Ok(Ok(CacheableResource::NotModified)) => {
                Err(fault(Fate::Fatal, "they gave no headers"))
            }
            Ok(Err(error)) if error.is_transient() => {
                Err(no_token(Fate::NeverLeft, &causes(&error)))
            }
            Ok(Err(error)) => Err(no_token(Fate::Fatal, &causes(&error))),
            Err(_) => Err(no_token(Fate::NeverLeft, "no token came in time")),
        }
    }
}

/// The token that one call carried.
pub(super) struct Grant(Option<Granted>);

struct Granted {
    shared: Arc<Mutex<State>>,
    generation: u64,
    token: Option<HeaderValue>,
}

impl Grant {
    pub(super) fn accepted(&self) {
        if let Some(granted) = &self.0 {
            granted.shared.lock().renewals_left = RENEWALS;
        }
    }

    /// Drops a token that the service no longer takes, and says whether a new one is worth a try.
    pub(super) fn rejected(&self) -> bool {
        let Some(granted) = &self.0 else { return false };
        let mut state = granted.shared.lock();
        if state.generation == granted.generation && state.renewals_left > 0 {
            state.credentials = state.credentials.take().filter(|_| state.given);
            state.generation += 1;
            state.renewals_left -= 1;
            tracing::info!("the service rejected the access token; asking for another");
        }
        state.generation != granted.generation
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

/// The file that Application Default Credentials come from, by <https://google.aip.dev/auth/4110>.
fn credentials_file() -> Option<PathBuf> {
    let (root, folder) = if cfg!(windows) { ("APPDATA", "") } else { ("HOME", ".config") };
    std::env::var_os("GOOGLE_APPLICATION_CREDENTIALS").map(PathBuf::from).or_else(|| {
        let folder = PathBuf::from(std::env::var_os(root)?).join(folder);
        Some(folder.join("gcloud/application_default_credentials.json"))
            .filter(|path| path.exists())
    })
}

/// The project that the environment names or, for the real service, the credentials file.
pub(crate) fn default_project(route: &Route) -> Option<String> {
    let named =
        |variable: &&str| std::env::var(variable).ok().filter(|project| !project.is_empty());
    ["GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT"]
        .iter()
        .find_map(named)
        .or_else(|| {
            let path = credentials_file().filter(|_| !route.is_emulator())?;
            let file: serde_json::Value =
                serde_json::from_slice(&std::fs::read(path).ok()?).ok()?;
            Some(file["project_id"].as_str()?.to_owned())
        })
}
