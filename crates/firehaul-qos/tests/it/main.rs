//! The engine, through its public API and in virtual time.

mod batching;
mod chaos;
mod failures;
mod options;
mod ordering;
mod outage;
mod pacing;
mod reads;
mod rig;
