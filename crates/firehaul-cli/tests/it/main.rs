//! The real binary, run against a sandbox in this process.

mod bad_input;
mod import;
#[cfg(unix)]
mod running;
mod service;
mod support;
