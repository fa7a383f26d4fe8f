//! What a transfer keeps in its checkpoint.

use std::collections::VecDeque;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Part;
use crate::job::backup::Mark;
use crate::job::checkpoint::Hazard;
use crate::job::writing::Source;
use crate::writer::Ledger;

/// How far the scan has come, and which of the records behind that are not done with.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Frontier {
    /// The number of the next record.
    pub(super) next: u64,
    pub(super) taken: VecDeque<Taken>,
    pub(super) ahead: Ahead,
    pub(super) backup: Mark,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Ahead {
    #[default]
    Everything,
    Parts(Vec<Option<Part>>),
    /// The rest of the key list, from this byte.
    Keys(u64),
}

/// A record's number, its key, which piece of a wide row it is, and the digest of what was backed up.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Taken(pub(super) u64, pub(super) String, pub(super) usize, pub(super) u64);

pub(super) struct Tracker {
    pub(super) frontier: Mutex<Frontier>,
    pub(super) hazard: Option<Hazard>,
}

impl Source for Tracker {
    type Position = Frontier;

    fn position(&self, ledger: &Ledger) -> Frontier {
        let mut frontier = self.frontier.lock();
        frontier.taken.retain(|&Taken(number, ..)| ledger.wants(number..number + 1));
        frontier.clone()
    }

    fn resume(&self, position: &Frontier) {
        self.frontier.lock().clone_from(position);
    }

    fn hazard(&self) -> Option<Hazard> {
        self.hazard
    }
}
