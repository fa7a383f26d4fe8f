//! Counts the reads that a job is billed for, and holds it to `max_reads`.

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Error;
use crate::message::{message, option};

/// Shared by all the reads of one run.
#[derive(Default)]
pub(crate) struct Allowance {
    state: Mutex<State>,
    settled: Notify,
}

#[derive(Default)]
struct State {
    limit: Option<u64>,
    /// With all that open calls may still bring.
    spent: u64,
    open_calls: usize,
}

impl Allowance {
    pub(crate) fn set_limit(&self, limit: Option<u64>) {
        self.state.lock().limit = limit;
    }

    pub(crate) fn is_limited(&self) -> bool {
        self.state.lock().limit.is_some()
    }

    pub(crate) fn spent(&self) -> u64 {
        self.state.lock().spent
    }

    /// Sets aside up to `wanted` reads for a call. If none is left, it waits for open calls to give some back.
    pub(super) async fn reserve(&self, wanted: u64) -> Result<u64, Error> {
        loop {
            let settled = self.settled.notified();
            if let Some(granted) = self.state.lock().reserve(wanted)? {
                return Ok(granted);
            }
            settled.await;
        }
    }

    /// A call for which `reserved` reads were set aside has cost `billed`.
    pub(super) fn settle(&self, reserved: u64, billed: u64) {
        let mut state = self.state.lock();
        state.spent = state.spent - reserved + billed;
        state.open_calls -= 1;
        self.settled.notify_waiters();
    }
}

impl State {
    fn reserve(&mut self, wanted: u64) -> Result<Option<u64>, Error> {
        let limit = self.limit.unwrap_or(u64::MAX);
        match wanted.min(limit.saturating_sub(self.spent)) {
            0 if self.open_calls > 0 => Ok(None),
            0 => Err(Error::LimitReached(message!(
                "stopped after {limit} billed reads, which is all that {} allows one run",
                option("max_reads")
            ))),
            granted => {
                self.spent += granted;
                self.open_calls += 1;
                Ok(Some(granted))
            }
        }
    }
}
