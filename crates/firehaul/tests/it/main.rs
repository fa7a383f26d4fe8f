//! The library, through the public API and against the sandbox.

mod arrow_round_trip;
mod arrow_types;
mod bigtable;
mod bigtable_reads;
mod bigtable_scan;
mod cell_types;
mod decoding;
mod encoding;
mod faults;
mod filter;
mod firestore;
mod firestore_reads;
mod firestore_scan;
mod import;
mod jobs;
mod layers;
mod limits;
mod metrics;
mod parquet;
mod promises;
mod rate_limiter;
mod scripted;
mod support;
mod transport;
mod tree;
mod writer;
