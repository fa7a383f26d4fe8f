//! Writes that lost a race, handed back to be worked out again.

use tokio::sync::mpsc;
use tonic::Code;

use super::state::State;
use super::{Prepared, Write, Writer};
use crate::Status;
use crate::transport::now;

/// After this many, a document's conflict is a failure like any other.
const MOST_REREADS: u8 = 50;

/// A write whose document has changed or gone since it was read. It stays pending.
pub(crate) struct Conflict {
    index: u64,
    /// The document's path from the root.
    pub(crate) path: String,
    pub(crate) rereads: u8,
}

impl State {
    /// Takes back a failed write if it is a conflict and someone wants those.
    pub(super) fn reclaim(&mut self, index: u64, write: &Write, cause: &Status) -> bool {
        let is_conflict = !write.is_row
            && matches!(
                cause.code(),
                Code::FailedPrecondition | Code::NotFound | Code::AlreadyExists
            );
        let Some(conflicts) =
            self.conflicts.as_ref().filter(|_| is_conflict && write.rereads < MOST_REREADS)
        else {
            return false;
        };
        // If nobody is listening, the job is ending, and the next run meets the write again.
        let _ =
            conflicts.send(Conflict { index, path: write.key_text(), rereads: write.rereads + 1 });
        self.summary.read -= 1;
        self.summary.retries += 1;
        true
    }
}

impl Writer {
    /// From now on, conflicts come here and are not failures. Each must be [resubmitted](Self::resubmit).
    pub(crate) fn reclaim_conflicts(&self) -> mpsc::UnboundedReceiver<Conflict> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.handle.0.state.lock().conflicts = Some(sender);
        receiver
    }

    /// Puts a new write in a conflict's place, whose room it takes.
    pub(crate) fn resubmit(&self, conflict: &Conflict, mut prepared: Prepared) {
        if let Some(Ok(write)) = &mut prepared.content {
            write.rereads = conflict.rereads;
        }
        self.change(|state| {
            if state.ended.is_none() {
                state.admit_as(conflict.index, now(), prepared);
            }
        });
    }
}
