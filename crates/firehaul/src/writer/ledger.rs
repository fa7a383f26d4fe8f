//! What a writer must remember for another process to take over from it.

use std::time::{Duration, Instant, SystemTime};

use firehaul_qos::{Engine, Safety};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use tonic::Code;

use super::numbers::Numbers;
use super::state::Queued;
use crate::Status;
use crate::transport::now;

/// Where each write of a job stands. Writes are numbered in the order of their source.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// Every write from here on is still to do.
    pub(crate) next: u64,
    /// Those before `next` that are still to do.
    pub(crate) pending: Numbers,
    /// Those of them that may have been applied, and that a repeat could harm.
    pub(crate) doubtful: Numbers,
    /// No write from here on has been sent.
    pub(crate) horizon: u64,
    /// Until then, an attempt that has had no answer may still land.
    pub(crate) quiet_at: Option<SystemTime>,
    /// The keys of writes that are done with, but had such an attempt.
    pub(crate) held_keys: Vec<u64>,
    /// Whether starting afresh could apply something twice.
    pub(crate) sent_unsafe: bool,
    pub(crate) sent_generated_ids: bool,
    pub(crate) written: u64,
    pub(crate) failed: u64,
    pub(crate) in_doubt: u64,
    #[serde(default)]
    pub(crate) skipped: u64,
    pub(crate) retries: u64,
}

impl Ledger {
    /// Whether any write with a number in this range is still to do.
    pub(crate) fn wants(&self, numbers: std::ops::Range<u64>) -> bool {
        numbers.end > self.next
            || self.pending.first_from(numbers.start).is_some_and(|first| first < numbers.end)
    }
}

/// A writer's running ledger, which starts where an earlier run's ended.
pub(super) struct Books {
    /// The counts in it are the earlier run's.
    pub(super) ledger: Ledger,
    /// The number of the next write that is taken: first the earlier run's pending ones, then new ones.
    cursor: u64,
    earlier_horizon: u64,
    earlier_quiet_at: Instant,
    /// The keys that wait for the earlier run's attempts. Only a key's first write needs to.
    guarded_keys: HashSet<u64>,
    quiet_at: Instant,
    held: Vec<(u64, Instant)>,
}

impl Books {
    pub(super) fn open(mut ledger: Ledger, engine: &mut Engine<Queued, Status>) -> Self {
        /// The longest request timeout, in case the clock was set back.
        const LONGEST: Duration = Duration::from_secs(3600);
        let left = ledger.quiet_at.and_then(|time| time.duration_since(SystemTime::now()).ok());
        let quiet_at = now() + left.unwrap_or_default().min(LONGEST);
        let held: Vec<_> = ledger
            .held_keys
            .drain(..)
            .filter(|_| left.is_some())
            .map(|key| (key, quiet_at))
            .collect();
        held.iter().for_each(|&(key, until)| engine.hold(key, until));
        Self {
            cursor: 0,
            earlier_horizon: ledger.horizon,
            earlier_quiet_at: quiet_at,
            guarded_keys: HashSet::default(),
            quiet_at,
            held,
            ledger,
        }
    }

    /// Numbers the next write.
    #[inline]
    pub(super) fn take_number(&mut self) -> u64 {
        let ledger = &mut self.ledger;
        let replayed =
            (self.cursor < ledger.next).then(|| ledger.pending.first_from(self.cursor)).flatten();
        let number = replayed.unwrap_or_else(|| {
            ledger.pending.insert(ledger.next);
            ledger.next += 1;
            ledger.next - 1
        });
        self.cursor = number + 1;
        number
    }

    /// Gives a write to the engine, with whatever the earlier run may have done to it.
    #[inline]
    pub(super) fn submit(
        &mut self,
        now: Instant,
        queued: Queued,
        engine: &mut Engine<Queued, Status>,
    ) {
        let was_tried = queued.index < self.earlier_horizon
            && match queued.write.safety {
                Safety::Safe => {
                    now < self.earlier_quiet_at && self.guarded_keys.insert(queued.write.key)
                }
                Safety::Guarded | Safety::Unsafe => self.ledger.doubtful.contains(queued.index),
            };
        if was_tried {
            queued.lands_until.set(Some(self.earlier_quiet_at).filter(|&until| until > now));
            let cause = Status::new(Code::Unknown, "the job was cut off before the answer came");
            engine.submit_unanswered(now, queued, cause, self.earlier_quiet_at);
        } else {
            engine.submit(now, queued);
        }
    }

    /// An attempt may have been applied. If it had no answer at all, it may yet be until `lands_until`.
    pub(super) fn on_doubt(&mut self, queued: &Queued, lands_until: Option<Instant>) {
        if queued.write.safety != Safety::Safe {
            self.ledger.doubtful.insert(queued.index);
        }
        queued.lands_until.set(queued.lands_until.get().max(lands_until));
        self.quiet_at = lands_until.map_or(self.quiet_at, |until| until.max(self.quiet_at));
    }

    /// The engine has handed a write back.
    #[inline]
    pub(super) fn on_end(&mut self, queued: &Queued) {
        if let Some(until) = queued.lands_until.get() {
            self.held.push((queued.write.key, until));
        }
    }

    /// A write needs no more work, from this run or another.
    #[inline]
    pub(super) fn settle(&mut self, number: u64) {
        self.ledger.pending.remove(number);
        self.ledger.doubtful.remove(number);
    }

    /// The ledger as it stands, if nothing more is sent after `last_deadline` less a request's timeout.
    pub(super) fn snapshot(&mut self, last_deadline: Option<Instant>) -> Ledger {
        let now = now();
        self.held.retain(|&(_, until)| until > now);
        let left = last_deadline
            .map_or(self.quiet_at, |last| last.max(self.quiet_at))
            .saturating_duration_since(now);
        Ledger {
            horizon: self.ledger.next.max(self.earlier_horizon),
            quiet_at: (!left.is_zero()).then(|| SystemTime::now() + left),
            held_keys: self.held.iter().map(|&(key, _)| key).collect(),
            ..self.ledger.clone()
        }
    }
}
