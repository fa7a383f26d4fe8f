//! Writes that lost a race, handed back so that their records can be read again.

use std::ops::Range;
use std::time::SystemTime;

use firehaul_qos::{Outcome, Safety};
use tonic::Code;

use super::state::{Queued, State};
use crate::Status;

/// After this many, a document's conflict is a failure like any other.
const MOST_REREADS: u8 = 50;

/// A write whose record has changed or gone since it was read. The record stays pending.
pub(crate) struct Conflict {
    pub(crate) record: u64,
    pub(crate) rereads: u8,
    /// If the change may be the write's own, since an attempt had no answer: when that can have been applied.
    pub(crate) window: Option<Range<SystemTime>>,
}

impl State {
    /// Hands a write back if it ended in a conflict and someone wants those.
    pub(super) fn hand_back(&mut self, queued: &Queued, outcome: &Outcome<Status>) -> bool {
        let (Some(conflicts), Outcome::Failed { cause, .. } | Outcome::InDoubt(cause)) =
            (&self.conflicts, outcome)
        else {
            return false;
        };
        let Queued { write, number, .. } = queued;
        let is_conflict = write.has_precondition
            && write.rereads < MOST_REREADS
            && matches!(
                cause.code(),
                Code::FailedPrecondition | Code::NotFound | Code::AlreadyExists
            );
        // The run that resumes this one can find out what became of it.
        let is_cut_off = self.can_resume
            && self.engine.halted().is_some()
            && write.safety == Safety::Guarded
            && matches!(outcome, Outcome::InDoubt(_));
        if is_cut_off {
            self.summary.unsent += 1;
        } else if is_conflict {
            let window = self.running.window(*number);
            // If nobody is listening, the job is ending, and the next run meets the record again.
            let _ =
                conflicts.send(Conflict { record: *number, rereads: write.rereads + 1, window });
            self.summary.read -= 1;
            self.summary.retries += 1;
        }
        is_cut_off || is_conflict
    }
}
