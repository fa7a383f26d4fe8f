//! Cloud Bigtable.

mod admin;
mod decode;
pub(crate) mod encode;
pub(crate) mod field;
mod merge;
mod read;
mod row;
mod row_set;
mod scan;
mod write;

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use bytes::Bytes;
/// The service's own messages.
pub use googleapis_tonic_google_bigtable_v2::google::bigtable::v2 as proto;
use http::{HeaderMap, HeaderValue};
use prost::Message;

use self::admin::Admin;
pub use self::read::Reader;
use crate::transport::{Call, Connection, Route, routing_headers};
use crate::{Address, Error, Settings, store};

const EMULATOR_VARIABLE: &str = "BIGTABLE_EMULATOR_HOST";

/// A Bigtable table. Clones share their connections.
#[derive(Clone)]
pub struct Bigtable(Arc<Inner>);

struct Inner {
    address: Address,
    connection: Connection,
    /// `projects/P/instances/I`
    instance: String,
    table: String,
    app_profile: String,
    features: HeaderValue,
    /// Present if missing tables and families are to be created.
    admin: Option<Admin>,
}

/// Sends a record or an entry to another table of the writer's instance.
#[derive(Clone, Debug)]
pub struct InTable<T>(pub Arc<str>, pub T);

impl Bigtable {
    /// Opens a `bigtable://` address with the default [`Settings`].
    pub fn open(address: &str) -> Result<Self, Error> {
        Self::open_with(address.parse()?, &Settings::default())
    }

    /// Opens a `bigtable://` address. The first request connects.
    pub fn open_with(address: Address, settings: &Settings) -> Result<Self, Error> {
        let route = Route::choose(settings, EMULATOR_VARIABLE, "bigtable.googleapis.com")?;
        let address = store::resolve(address, &route)?;
        let Address::Bigtable { project, instance, table } = &address else {
            return Err(Error::Usage(format!("{address} is not a bigtable:// address")));
        };
        let features = proto::FeatureFlags {
            reverse_scans: true,
            mutate_rows_rate_limit: true,
            mutate_rows_rate_limit2: true,
            last_scanned_row_responses: true,
            routing_cookie: true,
            retry_info: true,
            ..Default::default()
        };
        Ok(Self(Arc::new(Inner {
            connection: Connection::new(route, settings)?,
            instance: format!("projects/{project}/instances/{instance}"),
            table: table.clone(),
            app_profile: settings.app_profile.clone().unwrap_or_default(),
            features: URL_SAFE
                .encode(features.encode_to_vec())
                .try_into()
                .expect("base64 is plain text"),
            admin: settings.create_table.then(|| Admin::new(settings)).transpose()?,
            address,
        })))
    }

    /// The table's full name, as raw requests need it.
    pub fn name(&self) -> String {
        self.table_name(None)
    }

    fn table_name(&self, table: Option<&str>) -> String {
        format!("{}/tables/{}", self.0.instance, table.unwrap_or(&self.0.table))
    }

    fn headers(&self, table_name: &str) -> HeaderMap {
        self.headers_for(table_name, &self.0.app_profile)
    }

    fn headers_for(&self, table_name: &str, app_profile: &str) -> HeaderMap {
        let parameters = [("table_name", table_name), ("app_profile_id", app_profile)];
        let mut headers = routing_headers(&self.0.instance, &parameters);
        headers.insert("bigtable-features", self.0.features.clone());
        headers
    }

    fn call(
        &self,
        method: &'static str,
        table_name: &str,
        body: impl Into<Bytes>,
        timeout: Duration,
    ) -> Call {
        Call { method, headers: self.headers(table_name), body: body.into(), timeout }
    }
}

/// Adds the routing cookies among `headers` to `cookies`, in place of older ones of the same name.
fn keep_cookies(cookies: &mut HeaderMap, headers: &HeaderMap) {
    for (name, value) in
        headers.iter().filter(|(name, _)| name.as_str().starts_with("x-goog-cbt-cookie"))
    {
        cookies.insert(name, value.clone());
    }
}
