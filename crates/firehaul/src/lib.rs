//! Moves data in and out of Firestore and Bigtable as fast as the database will take it, and no faster.
//!
//! - To write from a program, open a [`Database`] and start a [`Writer`]. It takes `Serialize` types,
//!   [`Record`]s, and the services' own messages in [`firestore::proto`] and [`bigtable::proto`].
//! - To set the pace, the batches or the order, give it a [`QosBuilder`].
//! - To read, make a [`Scan`] of a [`Selection`], or use a [`firestore::Reader`] or a [`bigtable::Reader`].
//! - To import, export, copy, update, delete or verify as the command does, see [`job`].
//! - To call anything else at a bounded rate, use a [`RateLimiter`].
//!
//! Every record ends in exactly one way: written, failed, in doubt or unsent. Writes to one key land in the order
//! given, nothing is applied twice, and overload slows a job without failing it.
//!
//! # Features
//! - `arrow`: the module `arrow`, which converts record batches.
//! - `parquet`: Parquet files, in and out. It turns on `arrow`.
//! - `rehearse`: `job::Rehearsal`, which embeds the sandbox.
//! - `jq`: `Filter`, and with it `job::update`.
//! - `gcs`: `gs://` URLs as inputs and outputs.
//! - `clap`: the options as command-line flags.

#![cfg_attr(docsrs, feature(doc_cfg))]

mod address;
#[cfg(feature = "arrow")]
pub mod arrow;
pub mod bigtable;
mod database;
mod error;
pub mod firestore;
mod format;
pub mod job;
#[cfg(feature = "jq")]
mod jq;
mod limit;
mod message;
mod metrics;
pub mod pipeline;
mod read;
mod record;
mod scan;
mod status;
mod store;
mod transport;
mod wire;
mod write;
mod writer;

pub use firehaul_qos::{EngineStatus, Limit, OrderingMode, QosBuilder};
pub use google_cloud_auth::credentials::Credentials;
pub use prost_types::Timestamp;
pub use tonic::Code;

pub use self::address::{Address, AddressKind};
pub use self::bigtable::Bigtable;
pub use self::database::Database;
pub use self::error::Error;
pub use self::firestore::Firestore;
pub use self::format::{CsvOptions, DateOrder, Decimal, Format, FormatOptions, Totals};
#[cfg(feature = "jq")]
pub use self::jq::Filter;
pub use self::limit::{Permit, RateLimiter};
pub use self::message::{Message, OptionRef, Spelling, Suggestion};
pub use self::metrics::{Distribution, Metrics};
pub use self::read::{Batch, Found, Listed, Part, Selection, Snapshot};
pub use self::record::{
    Field, Fields, GeoPoint, Invalid, Record, Reference, Time, Transform, Value, Vector,
};
pub use self::scan::Scan;
pub use self::status::Status;
pub use self::store::{Prepared, Writable};
pub use self::transport::{Route, Settings};
pub use self::write::{Failure, Op, Rules};
pub use self::writer::{Success, Summary, Writer, WriterBuilder};

/// So that the manual's examples are compiled.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
#[doc = include_str!("../../../docs/reading-firestore.md")]
#[doc = include_str!("../../../docs/sandbox.md")]
mod manual {}
