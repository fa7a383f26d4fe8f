//! The real binary, run against a sandbox in this process.

mod bad_input;
#[cfg(unix)]
mod campaign;
mod csv;
#[cfg(unix)]
mod export;
mod import;
mod jobs;
mod look;
#[cfg(unix)]
mod monitoring;
#[cfg(unix)]
mod resume;
#[cfg(unix)]
mod running;
mod service;
#[cfg(unix)]
mod stopping;
mod support;
mod timeline;
mod verify;
