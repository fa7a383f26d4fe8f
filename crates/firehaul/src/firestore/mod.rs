//! Cloud Firestore.

mod encode;
mod field;
pub(crate) mod name;
mod scan;
mod values;
mod write;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
/// The service's own messages.
pub use googleapis_tonic_google_firestore_v1::google::firestore::v1 as proto;
use http::HeaderMap;

pub(crate) use self::encode::name_in_write;
use crate::transport::{Call, Connection, Route, routing_headers};
use crate::{Address, Error, Settings, store};

/// A Firestore database, opened at its root, a collection or a document. Clones share their connections.
#[derive(Clone)]
pub struct Firestore(Arc<Inner>);

struct Inner {
    address: Address,
    connection: Connection,
    headers: HeaderMap,
    /// `projects/P/databases/D`
    database: String,
    /// `projects/P/databases/D/documents/`
    root: String,
    /// The root and the address's path, with a slash at the end.
    prefix: String,
    extent: name::Extent,
}

impl Firestore {
    /// Opens a `firestore://` address with the default [`Settings`].
    pub fn open(address: &str) -> Result<Self, Error> {
        Self::open_with(address.parse()?, &Settings::default())
    }

    /// Opens a `firestore://` address. The first request connects.
    pub fn open_with(address: Address, settings: &Settings) -> Result<Self, Error> {
        if settings.app_profile.is_some() || settings.create_table {
            return Err(Error::Usage("--app-profile and --create-table are for Bigtable".into()));
        }
        let route = route(settings)?;
        let address = store::resolve(address, &route)?;
        let Address::Firestore { project, database: id, path } = &address else {
            return Err(Error::Usage(format!("{address} is not a firestore:// address")));
        };
        let database = format!("projects/{project}/databases/{id}");
        let root = format!("{database}/documents/");
        let (prefix, extent) = match path.as_str() {
            "" => (root.clone(), name::Extent::default()),
            path => (format!("{root}{path}/"), name::measure(path, 0).map_err(Error::Usage)?),
        };
        let headers = routing_headers(&database, &[("project_id", project), ("database_id", id)]);
        let connection = Connection::new(route, settings)?;
        Ok(Self(Arc::new(Inner { address, connection, headers, database, root, prefix, extent })))
    }

    /// The full name of the document at `path` below the address, as raw requests need it.
    pub fn name(&self, path: &str) -> String {
        format!("{}{path}", self.0.prefix).trim_end_matches('/').to_owned()
    }

    fn call(&self, method: &'static str, body: impl Into<Bytes>, timeout: Duration) -> Call {
        Call { method, headers: self.0.headers.clone(), body: body.into(), timeout }
    }
}

pub(crate) fn route(settings: &Settings) -> Result<Route, Error> {
    Route::choose(settings, "FIRESTORE_EMULATOR_HOST", "firestore.googleapis.com")
}
