//! ReadRows and SampleRowKeys.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use firehaul_qos::QosBuilder;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http::HeaderMap;
use prost::Message;

use super::merge::{Merger, violation};
use super::proto::{
    ReadRowsRequest, Row, RowFilter, RowSet, SampleRowKeysRequest, SampleRowKeysResponse,
};
use super::row::FlatRow;
use super::{Bigtable, keep_cookies, row_set};
use crate::read::{Cursor, Pace, Resumable, Step};
use crate::store::Store;
use crate::transport::{Call, Connection};
use crate::wire::Malformed;
use crate::{Error, Status};

const READ_ROWS: &str = "/google.bigtable.v2.Bigtable/ReadRows";
const SAMPLE_ROW_KEYS: &str = "/google.bigtable.v2.Bigtable/SampleRowKeys";

/// Bigtable's reads, in the service's own messages. A broken or silent stream is resumed, and no row is lost or
/// repeated. Clones share one throttle, rate and bound on open streams.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let sandbox = firehaul_sandbox::Sandbox::start(Default::default()).await?;
/// # let settings = firehaul::Settings::default().emulator(sandbox.address());
/// use firehaul::bigtable::proto::ReadRowsRequest;
/// use firehaul::{Bigtable, QosBuilder};
/// use futures::TryStreamExt;
///
/// let table = Bigtable::open_with("bigtable://demo/main/events".parse()?, &settings)?;
/// let reader = table.reader(&QosBuilder::default())?;
/// let last_ten = ReadRowsRequest { reversed: true, rows_limit: 10, ..Default::default() };
/// let mut rows = reader.read_rows(last_ten);
/// while let Some(row) = rows.try_next().await? {
///     println!("{}", row.key.escape_ascii());
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Reader {
    pub(super) table: Bigtable,
    pub(super) pace: Arc<Pace>,
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("table", &self.table).finish_non_exhaustive()
    }
}

impl Bigtable {
    /// Checks the options. Nothing is read yet.
    pub fn reader(&self, qos: &QosBuilder) -> Result<Reader, Error> {
        Ok(Reader {
            table: self.clone(),
            pace: Pace::new(qos, self.profile(), Store::address(self))?,
        })
    }
}

impl Reader {
    /// The rows that a request asks for, in order. The stream ends after an error.
    ///
    /// An empty table name or app profile means the handle's. As for the service, a request with no keys and no
    /// ranges reads every row, and a limit of 0 is no limit. Views are not supported.
    pub fn read_rows(&self, request: ReadRowsRequest) -> BoxStream<'static, Result<Row, Error>> {
        if !request.authorized_view_name.is_empty() || !request.materialized_view_name.is_empty() {
            let refusal = Error::usage("views cannot be read; name a table");
            return stream::iter([Err(refusal)]).boxed();
        }
        self.cursor(request).items().map_ok(FlatRow::into_proto).boxed()
    }

    /// One row, or `None` if it is missing or the filter leaves it no cell.
    pub async fn read_row(
        &self,
        key: impl Into<Vec<u8>>,
        filter: Option<RowFilter>,
    ) -> Result<Option<Row>, Error> {
        let rows = Some(RowSet { row_keys: vec![key.into()], row_ranges: Vec::new() });
        let request = ReadRowsRequest { rows, filter, rows_limit: 1, ..Default::default() };
        // Reading to the end lets the call finish, where dropping it would cancel it.
        Ok(self.read_rows(request).try_collect::<Vec<_>>().await?.pop())
    }

    /// Keys that cut the table into pieces of about equal size, in order. They need not be the keys of rows, and
    /// the last may be empty, for the end of the table.
    pub async fn sample_row_keys(&self) -> Result<Vec<SampleRowKeysResponse>, Error> {
        let read = Samples { operation: self.operation("", ""), samples: Vec::new(), ended: false };
        let mut cursor = Cursor::new(read, &self.pace);
        cursor.next().await?;
        Ok(std::mem::take(&mut cursor.read.samples))
    }

    pub(super) fn cursor(&self, request: ReadRowsRequest) -> Cursor<RowRead> {
        let read = RowRead {
            operation: self.operation(&request.table_name, &request.app_profile_id),
            merger: Merger::new(request.reversed),
            request,
            delivered: 0,
            end_of_page: None,
            ended: false,
        };
        Cursor::new(read, &self.pace)
    }

    fn operation(&self, table_name: &str, app_profile: &str) -> Operation {
        let or = |given: &str, own: String| if given.is_empty() { own } else { given.into() };
        Operation {
            table: self.table.clone(),
            table_name: or(table_name, self.table.name()),
            app_profile: or(app_profile, self.table.0.app_profile.clone()),
            cookies: HeaderMap::new(),
        }
    }
}

/// What the calls of one read have in common.
struct Operation {
    table: Bigtable,
    table_name: String,
    app_profile: String,
    cookies: HeaderMap,
}

impl Operation {
    fn call(&self, method: &'static str, request: &impl Message, timeout: Duration) -> Call {
        let mut headers = self.table.headers_for(&self.table_name, &self.app_profile);
        headers.extend(self.cookies.clone());
        Call { method, headers, body: request.encode_to_vec().into(), timeout }
    }
}

pub(super) struct RowRead {
    operation: Operation,
    /// As it was first given.
    request: ReadRowsRequest,
    merger: Merger,
    delivered: i64,
    /// What `delivered` comes to if this call is for one page, and fills it.
    end_of_page: Option<i64>,
    ended: bool,
}

impl RowRead {
    /// The request for the rows that have not been popped, if there can be any.
    pub(super) fn rest(&self) -> Option<ReadRowsRequest> {
        if self.ended || self.is_at_limit() {
            return None;
        }
        let mut rest = self.request.clone();
        if let Some(last) = self.merger.last_key() {
            rest.rows = Some(row_set::beyond(rest.rows.as_ref(), last, rest.reversed)?);
        }
        if rest.rows_limit > 0 {
            rest.rows_limit -= self.delivered;
        }
        Some(rest)
    }

    fn call(&mut self, page: Option<i64>, timeout: Duration) -> Option<Call> {
        let rest = self.rest()?;
        let page = page.filter(|&rows| rest.rows_limit == 0 || rows < rest.rows_limit);
        self.end_of_page = page.map(|rows| self.delivered + rows);
        let request = ReadRowsRequest {
            table_name: self.operation.table_name.clone(),
            app_profile_id: self.operation.app_profile.clone(),
            rows_limit: page.unwrap_or(rest.rows_limit),
            ..rest
        };
        Some(self.operation.call(READ_ROWS, &request, timeout))
    }

    fn is_at_limit(&self) -> bool {
        self.request.rows_limit > 0 && self.delivered == self.request.rows_limit
    }
}

impl Resumable for RowRead {
    type Item = FlatRow;

    fn connection(&self) -> &Connection {
        &self.operation.table.0.connection
    }

    fn request(&mut self, timeout: Duration) -> Option<Call> {
        self.merger.restart();
        self.call(None, timeout)
    }

    fn page(&mut self, items: usize, timeout: Duration) -> Option<Call> {
        self.call(items.try_into().ok(), timeout)
    }

    #[inline]
    fn push(&mut self, message: Bytes) -> Result<(), Status> {
        self.merger.push(message);
        Ok(())
    }

    #[inline]
    fn pop(&mut self) -> Result<Step<FlatRow>, Status> {
        let step = self.merger.pop()?;
        if matches!(step, Step::Item(_)) {
            if self.is_at_limit() {
                return Err(violation("it has more rows than were asked for"));
            }
            self.delivered += 1;
        }
        Ok(step)
    }

    fn end(&mut self) -> Result<(), Status> {
        self.merger.end()?;
        self.ended = self.end_of_page.is_none_or(|end| self.delivered < end);
        Ok(())
    }

    fn observe(&mut self, headers: &HeaderMap) {
        keep_cookies(&mut self.operation.cookies, headers);
    }
}

/// Samples differ from call to call, so a broken call starts over, and none counts until one has ended.
struct Samples {
    operation: Operation,
    samples: Vec<SampleRowKeysResponse>,
    ended: bool,
}

impl Resumable for Samples {
    type Item = Infallible;

    fn connection(&self) -> &Connection {
        &self.operation.table.0.connection
    }

    fn request(&mut self, timeout: Duration) -> Option<Call> {
        if self.ended {
            return None;
        }
        self.samples.clear();
        let request = SampleRowKeysRequest {
            table_name: self.operation.table_name.clone(),
            app_profile_id: self.operation.app_profile.clone(),
            ..Default::default()
        };
        Some(self.operation.call(SAMPLE_ROW_KEYS, &request, timeout))
    }

    fn push(&mut self, message: Bytes) -> Result<(), Status> {
        self.samples.push(Message::decode(message).map_err(|_| Malformed)?);
        Ok(())
    }

    fn pop(&mut self) -> Result<Step<Infallible>, Status> {
        Ok(Step::Empty)
    }

    fn end(&mut self) -> Result<(), Status> {
        self.ended = true;
        Ok(())
    }

    fn observe(&mut self, headers: &HeaderMap) {
        keep_cookies(&mut self.operation.cookies, headers);
    }
}
