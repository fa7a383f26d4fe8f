//! An embedded Firestore and Bigtable for bulk jobs, with the real limits, a capacity and faults.
//!
//! Google's emulators say what a request means, but they never run out of capacity, never fail, skip
//! size limits and cannot partition a query. The sandbox does those things, for just the requests
//! that bulk jobs send. It shares no code with firehaul's clients, so it checks them independently.
//!
//! ```
//! use firehaul_sandbox::{Action, Config, Sandbox};
//!
//! # #[tokio::main] async fn main() -> std::io::Result<()> {
//! let sandbox = Sandbox::start(Config { capacity: Some(1000.0), ..Config::default() }).await?;
//! sandbox.intercept(|call| match call.method() {
//!     "RunQuery" => Action::Fail(tonic::Status::permission_denied("not today")),
//!     _ => Action::Serve,
//! });
//! println!("FIRESTORE_EMULATOR_HOST={}", sandbox.address());
//! # Ok(()) }
//! ```

/// Returns INVALID_ARGUMENT with the given message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(tonic::Status::invalid_argument(format!($($message)+)));
        }
    };
}

mod bigtable;
mod call;
mod cluster;
mod config;
mod faults;
mod firestore;
mod service;
mod state;
mod stream;
mod transport;

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

pub use crate::bigtable::Cell;
pub use crate::call::{Action, Call, Fate, Message};
pub use crate::cluster::{Cluster, Load};
pub use crate::config::Config;
use crate::faults::Faults;
pub use crate::firestore::Document;
use crate::state::Shared;
pub use crate::state::Stats;
use crate::transport::Connections;

/// A running server for both stores, on one loopback port. It stops when dropped.
pub struct Sandbox {
    address: SocketAddr,
    shared: Arc<Shared>,
    connections: Arc<Connections>,
    listener: JoinHandle<()>,
}

impl Sandbox {
    /// Binds 127.0.0.1 and serves on the current tokio runtime.
    pub async fn start(config: Config) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, config.port)).await?;
        let address = listener.local_addr()?;
        let shared = Arc::new(Shared::new(config));
        let connections = Arc::new(Connections::new(shared.clone()));
        let listener = tokio::spawn(connections.clone().accept(listener));
        Ok(Self { address, shared, connections, listener })
    }

    /// What to put in `FIRESTORE_EMULATOR_HOST` and `BIGTABLE_EMULATOR_HOST`.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Changes the settings of the running server, apart from its port and seed.
    ///
    /// A snapshot that has expired stays so. To expire every snapshot up to now, set
    /// [`Config::history`] to zero in one call, and back in the next.
    pub fn configure(&self, change: impl FnOnce(&mut Config)) {
        let mut state = self.shared.lock();
        let Faults { cluster, config, started, .. } = &mut state.faults;
        cluster.advance(config, started.elapsed());
        change(config);
        state.expire_history();
    }

    /// Serves one more HTTP/2 connection in the background, such as one wrapped in TLS.
    pub fn serve(&self, io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        self.connections.serve(io);
    }

    /// The client's end of a new in-memory connection, which works on tokio's paused clock.
    pub fn pipe(&self) -> DuplexStream {
        let (client, server) = tokio::io::duplex(1 << 20);
        self.serve(server);
        client
    }

    /// Drops every connection, as a restarting server does. The data stays.
    pub fn restart(&self) {
        self.connections.drop_all();
    }

    /// Shows each later request to `script`, which decides what becomes of it.
    pub fn intercept(&self, script: impl FnMut(&Call) -> Action + Send + 'static) {
        self.shared.set_script(Box::new(script));
    }

    /// Applies a BatchWrite or MutateRows request at once, as another client of the database would.
    ///
    /// It meets no script and no fault, and is left out of the stats. A script may call it, to get
    /// in just before the request that it is shown. The error is that of the first write to fail.
    pub fn write(&self, request: Message) -> Result<(), tonic::Status> {
        service::write_directly(&mut self.shared.lock(), request)
    }

    /// What has happened so far.
    pub fn stats(&self) -> Stats {
        self.shared.lock().stats
    }

    /// Under [`Config::queue`], how the nodes have been used since this was last called.
    pub fn take_load(&self) -> Load {
        let Faults { cluster, config, started, .. } = &mut self.shared.lock().faults;
        cluster.take_load(config, started.elapsed())
    }

    /// The document named `projects/P/databases/D/documents/…`.
    pub fn document(&self, name: &str) -> Option<Document> {
        self.shared.lock().documents.present().get(&firestore::Path::parse(name).ok()?)
    }

    /// Every document of every database, in name order.
    pub fn documents(&self) -> Vec<Document> {
        self.shared.lock().documents.present().all()
    }

    /// A row of `projects/P/instances/I/tables/T`, by family, qualifier and newest cell first.
    pub fn row(&self, table: &str, key: impl AsRef<[u8]>) -> Option<Vec<Cell>> {
        self.shared.lock().tables.get(table)?.rows.get(key.as_ref()).map(bigtable::cells)
    }

    /// Every row of a table, by key.
    pub fn rows(&self, table: &str) -> BTreeMap<Vec<u8>, Vec<Cell>> {
        let state = self.shared.lock();
        let rows = state.tables.get(table).into_iter().flat_map(|table| &table.rows);
        rows.map(|(key, row)| (key.clone(), bigtable::cells(row))).collect()
    }
}

impl std::fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sandbox").field("address", &self.address).finish_non_exhaustive()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.listener.abort();
        self.connections.drop_all();
    }
}
