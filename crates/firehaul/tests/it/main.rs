//! The write path, through the public API and against the sandbox.

mod bigtable;
mod bigtable_reads;
mod bigtable_scan;
mod encoding;
mod faults;
mod firestore;
mod firestore_scan;
mod import;
mod limits;
mod promises;
mod replay;
mod support;
mod writer;
