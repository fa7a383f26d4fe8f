//! What becomes of each of a job's requests: the stop, the other faults, and the application's turns.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use fastrand::Rng;
use firehaul_sandbox::{Action, Call, Message, Sandbox};
use tonic::Status;

use super::history::Application;
use super::plan::{Ending, Interruption, Progress};
use super::shape::Snapshots;
use crate::application::last_id;
use crate::process::{Process, Stop, is_read, is_write};
use crate::service::cloud::Issuer;

/// Longer than the time between two periodic saves, and shorter than a request's timeout.
const PAUSE: Duration = Duration::from_millis(550);

/// So that a job that has to start something again after a fault gets through in the end.
const MOST_FAULTS_IN_A_RUN: usize = 3;

/// When the application writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Others {
    Idle,
    WriteBetweenRuns,
    WriteAlways,
}

/// What lasts from one run of a job to the next.
pub(super) struct Script {
    pub(super) sandbox: Weak<Sandbox>,
    pub(super) checkpoint: PathBuf,
    pub(super) rng: Rng,
    pub(super) application: Application,
    pub(super) others: Others,
    pub(super) snapshots: Snapshots,
    pub(super) loses_replies: bool,
    /// Absent where no token is used.
    pub(super) issuer: Option<Arc<Mutex<Issuer>>>,
    pub(super) last_expired_token: usize,
    /// Until a job with `--at now` has its time, a change might be in its snapshot or not.
    pub(super) has_pinned: bool,
    pub(super) run: Option<Run>,
}

#[derive(Default)]
pub(super) struct Run {
    pub(super) process: Process,
    /// Absent for the run that is left to finish.
    pub(super) interruption: Option<Interruption>,
    pub(super) progress: Progress,
    pub(super) streamed_before: u64,
    pub(super) has_reached_moment: bool,
    pub(super) signal_due: Option<Instant>,
    pub(super) paused_until: Option<Instant>,
    pub(super) lands_at: Option<Instant>,
    pub(super) faults: Vec<&'static str>,
    /// The keys that it tried to write.
    pub(super) sent: Vec<String>,
}

impl Script {
    pub(super) fn may_change_data(&self) -> bool {
        self.others != Others::Idle && (self.snapshots != Snapshots::Pinned || self.has_pinned)
    }

    pub(super) fn answer(&mut self, call: &Call) -> Action {
        let Some(mut run) = self.run.take() else { return Action::Hang };
        let action = self.answer_in(&mut run, call);
        self.run = Some(run);
        action
    }

    fn answer_in(&mut self, run: &mut Run, call: &Call) -> Action {
        run.sent.extend(call.keys().iter().map(|name| last_id(name).to_owned()));
        if let Some(action) = run.after_stop() {
            return action;
        }
        if self.has_expired_token(call) {
            return Action::Fail(Status::unauthenticated("expired"));
        }
        let sandbox = self.sandbox.upgrade().unwrap();
        run.progress.requests += 1;
        run.progress.writes += usize::from(is_write(call));
        run.progress.records_read = (sandbox.stats().streamed - run.streamed_before) as usize;
        self.has_pinned |= is_pinned(call) && self.checkpoint.exists();
        if self.others == Others::WriteAlways && self.may_change_data() {
            self.application.change_any(usize::from(self.rng.u8(..3) == 0));
            call.keys().iter().for_each(|name| self.application.race_for(last_id(name)));
        }
        run.stop_if_due()
            .or_else(|| run.pause())
            .or_else(|| self.fault(run, call))
            .unwrap_or(Action::Serve)
    }

    /// The issuer numbers its tokens.
    fn has_expired_token(&self, call: &Call) -> bool {
        let number = || {
            call.header("authorization")
                .unwrap()
                .rsplit('-')
                .next()
                .unwrap()
                .parse::<usize>()
                .unwrap()
        };
        self.issuer.is_some() && number() <= self.last_expired_token
    }

    /// Now and then, a fault that the job must get over by itself.
    fn fault(&mut self, run: &mut Run, call: &Call) -> Option<Action> {
        if run.faults.len() >= MOST_FAULTS_IN_A_RUN {
            return None;
        }
        let (lost, can_lose) = (Status::unavailable("lost"), self.loses_replies && is_write(call));
        let (name, action) = match (self.rng.u8(..100), &self.issuer) {
            (0..6, _) if can_lose => ("lost reply", Action::ApplyThenFail(lost)),
            (6..9, _) if can_lose => ("lost request", Action::Fail(lost)),
            (9..20, _) if self.snapshots == Snapshots::Expire && is_read(call) => {
                self.application.store.expire_snapshots();
                ("expired snapshots", Action::Serve)
            }
            // Only a token that has worked is expected to be renewed.
            (20..23, Some(issuer))
                if run.progress.writes > 2 && !run.faults.contains(&"expired token") =>
            {
                self.last_expired_token = issuer.lock().unwrap().requests.len();
                ("expired token", Action::Serve)
            }
            (23, _) => {
                self.sandbox.upgrade().unwrap().restart();
                ("server restart", Action::Serve)
            }
            _ => return None,
        };
        run.faults.push(name);
        Some(action)
    }
}

impl Run {
    /// Stops the process if its moment has come, and says what becomes of the request at hand.
    pub(super) fn stop_if_due(&mut self) -> Option<Action> {
        let Interruption { moment, ending, .. } = self.interruption?;
        if self.has_reached_moment || !moment.has_come(self.progress) {
            return None;
        }
        self.has_reached_moment = true;
        match ending {
            Ending::Exactly(stop) => Some(stop.strike(&self.process)),
            Ending::KillAndLandLate(delay) => {
                self.process.signal("KILL");
                self.lands_at = Some(Instant::now() + delay);
                Some(Action::Late(delay))
            }
            Ending::Later(_, delay) => {
                self.signal_due = Some(Instant::now() + delay);
                None
            }
        }
    }

    pub(super) fn signal_if_due(&mut self) {
        if self.signal_due.take_if(|due| *due <= Instant::now()).is_some() {
            self.process.signal(self.interruption.unwrap().ending.signal());
        }
    }

    fn after_stop(&self) -> Option<Action> {
        let is_stopped = self.has_reached_moment && self.signal_due.is_none();
        match self.interruption.filter(|_| is_stopped)?.ending.signal() {
            "KILL" => Some(Stop::KillBefore.afterwards()),
            name => Some(Stop::Signal(name).afterwards()),
        }
    }

    fn pause(&mut self) -> Option<Action> {
        self.interruption
            .filter(|planned| planned.pauses && planned.moment.is_half_way(self.progress))?;
        let until = self.paused_until.get_or_insert_with(|| Instant::now() + PAUSE);
        until.checked_duration_since(Instant::now()).map(Action::Delay)
    }
}

/// The other side of a verify takes a time of its own, which says nothing of the application's database.
fn is_pinned(call: &Call) -> bool {
    let Message::RunQuery(request) = &call.message else { return false };
    request.consistency_selector.is_some() && request.parent.starts_with("projects/p/")
}
