//! A run of the command that the sandbox's script can stop at an exact request.

use std::io::read_to_string;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use firehaul_sandbox::{Action, Call, Message};

use crate::stopping::signal;
use crate::support::{Ended, Scene, eventually};

/// Keeps a job from finishing before it has noticed a signal.
pub(crate) const TIME_TO_NOTICE: Duration = Duration::from_millis(50);

/// It only turns a hang into a failure.
const LONGEST_RUN: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub(crate) struct Process(Arc<Mutex<Option<Child>>>);

impl Process {
    /// Runs the command to its end, and calls `meanwhile` with its process id every few milliseconds.
    pub(crate) fn run(&self, command: &mut Command, mut meanwhile: impl FnMut(u32)) -> Ended {
        let (id, stdout, stderr) = {
            let mut slot = self.0.lock().unwrap();
            let child = slot.insert(command.spawn().unwrap());
            (child.id(), child.stdout.take().unwrap(), child.stderr.take().unwrap())
        };
        let stdout = std::thread::spawn(|| read_to_string(stdout).unwrap());
        let stderr = std::thread::spawn(|| read_to_string(stderr).unwrap());
        let started = Instant::now();
        let status = loop {
            if let Some(status) = self.0.lock().unwrap().as_mut().unwrap().try_wait().unwrap() {
                break status.code();
            }
            if started.elapsed() > LONGEST_RUN {
                self.signal("KILL");
                panic!("it never ended: {}", stderr.join().unwrap());
            }
            meanwhile(id);
            std::thread::sleep(Duration::from_millis(4));
        };
        Ended { status, stdout: stdout.join().unwrap(), stderr: stderr.join().unwrap() }
    }

    /// Does nothing once the process has ended, since its id may then be another's.
    pub(crate) fn signal(&self, name: &str) {
        let mut slot = self.0.lock().unwrap();
        let Some(child) = slot.as_mut() else { return };
        match child.try_wait().unwrap() {
            Some(_) => {}
            None if name == "KILL" => child.kill().unwrap(),
            None => signal(child, name),
        }
    }
}

/// A way to stop a job at one of its requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stop {
    /// The request is answered a moment after this signal.
    Signal(&'static str),
    /// The request is never applied.
    KillBefore,
    /// The request is applied, and never answered.
    KillAfter,
}

pub(crate) const STOPS: [Stop; 3] = [Stop::Signal("TERM"), Stop::KillBefore, Stop::KillAfter];

impl Stop {
    /// Stops the process, and says what becomes of the request.
    pub(crate) fn strike(self, process: &Process) -> Action {
        process.signal(if let Self::Signal(name) = self { name } else { "KILL" });
        match self {
            Self::KillAfter => {
                Action::ApplyThenFail(tonic::Status::unavailable("nobody hears this"))
            }
            _ => self.afterwards(),
        }
    }

    /// What becomes of the stopped run's later requests.
    pub(crate) fn afterwards(self) -> Action {
        if let Self::Signal(_) = self { Action::Delay(TIME_TO_NOTICE) } else { Action::Hang }
    }
}

impl Scene {
    /// Runs the command, and stops it at the first request that `is_moment` picks.
    #[track_caller]
    pub(crate) fn stop_at(
        &self,
        command: &mut Command,
        stop: Stop,
        mut is_moment: impl FnMut(&Call) -> bool + Send + 'static,
    ) -> Ended {
        let (process, has_struck) = (Process::default(), Arc::new(AtomicBool::new(false)));
        let (target, struck) = (process.clone(), has_struck.clone());
        self.sandbox.intercept(move |call| {
            if struck.load(SeqCst) {
                return stop.afterwards();
            }
            struck.store(is_moment(call), SeqCst);
            if struck.load(SeqCst) { stop.strike(&target) } else { Action::Serve }
        });
        let ended = process.run(command, |_| {});
        self.drop_connections();
        self.sandbox.intercept(|_| Action::Serve);
        assert!(has_struck.load(SeqCst), "it ended before it could be stopped: {ended:#?}");
        if let Stop::Signal(_) = stop { ended.exits(130) } else { ended }
    }

    /// From here on, every request is the next run's.
    pub(crate) fn drop_connections(&self) {
        self.sandbox.restart();
        eventually(|| self.sandbox.stats().in_flight == 0);
    }
}

/// Whether the request writes anything, which a probe does not.
pub(crate) fn is_write(call: &Call) -> bool {
    !call.keys().is_empty()
}

/// Whether the request reads a range of records, or records by key.
pub(crate) fn is_read(call: &Call) -> bool {
    matches!(
        call.message,
        Message::RunQuery(_) | Message::BatchGetDocuments(_) | Message::ReadRows(_)
    )
}

/// Picks the `count`th request of a kind.
pub(crate) fn nth(count: usize, kind: fn(&Call) -> bool) -> impl FnMut(&Call) -> bool + Send {
    let mut seen = 0;
    move |call| {
        seen += usize::from(kind(call));
        kind(call) && seen == count
    }
}
