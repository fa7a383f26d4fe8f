//! The messages of `google.bigtable.testproxy`, as far as they are used.

use firehaul::bigtable::proto;
use googleapis_tonic_google_rpc::google::rpc::Status;
use prost::Message;

#[derive(Message)]
pub(crate) struct CreateClient {
    #[prost(string, tag = "1")]
    pub(crate) client_id: String,
    #[prost(string, tag = "2")]
    pub(crate) data_target: String,
    #[prost(string, tag = "3")]
    pub(crate) project_id: String,
    #[prost(string, tag = "4")]
    pub(crate) instance_id: String,
    #[prost(string, tag = "5")]
    pub(crate) app_profile_id: String,
    #[prost(message, optional, tag = "6")]
    pub(crate) per_operation_timeout: Option<prost_types::Duration>,
}

/// The request of CloseClient and of RemoveClient.
#[derive(Message)]
pub(crate) struct EndClient {
    #[prost(string, tag = "1")]
    pub(crate) client_id: String,
}

#[derive(Message)]
pub(crate) struct ReadRow {
    #[prost(string, tag = "1")]
    pub(crate) client_id: String,
    #[prost(string, tag = "2")]
    pub(crate) row_key: String,
    #[prost(message, optional, tag = "3")]
    pub(crate) filter: Option<proto::RowFilter>,
    #[prost(string, tag = "4")]
    pub(crate) table_name: String,
}

/// A request that wraps one of the service's own.
#[derive(Message)]
#[prost(skip_debug)]
pub(crate) struct Forward<R: Message + Default> {
    #[prost(string, tag = "1")]
    pub(crate) client_id: String,
    #[prost(message, required, tag = "2")]
    pub(crate) request: R,
    /// Only ReadRows has it.
    #[prost(int32, tag = "3")]
    pub(crate) cancel_after_rows: i32,
}

/// Every data call's result. On the wire, ReadRow's optional row is a list of at most one.
#[derive(Message)]
#[prost(skip_debug)]
pub(crate) struct Outcome<T: Message + Default> {
    #[prost(message, required, tag = "1")]
    pub(crate) status: Status,
    #[prost(message, repeated, tag = "2")]
    pub(crate) items: Vec<T>,
}
