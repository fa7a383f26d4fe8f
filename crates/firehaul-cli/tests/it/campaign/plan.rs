//! When and how each run of a job is stopped.

use std::time::Duration;

use fastrand::Rng;

use super::Trial;
use crate::process::Stop;

const SIGNALS: [&str; 3] = ["TERM", "INT", "HUP"];

/// What a job does that a stop can be tied to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Traffic {
    Writes,
    Reads,
    ReadsAndWrites,
    /// It makes no requests.
    Files,
}

/// How far a run has come.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    pub(super) requests: usize,
    pub(super) writes: usize,
    pub(super) records_read: usize,
    /// By how much its files have grown.
    pub(super) bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Moment {
    /// At this request of any kind, which finds the job connecting or planning.
    Request(usize),
    Write(usize),
    /// At the first request after this many records. A run that has nothing left to read is stopped at a write.
    Read {
        records: usize,
        or_write: usize,
    },
    Growth(usize),
}

impl Moment {
    pub(super) fn has_come(self, progress: Progress) -> bool {
        match self {
            Self::Request(count) => progress.requests >= count,
            Self::Write(count) => progress.writes >= count,
            Self::Read { records, or_write } => {
                progress.records_read >= records || progress.writes >= or_write
            }
            Self::Growth(bytes) => progress.bytes >= bytes,
        }
    }

    pub(super) fn is_half_way(
        self,
        Progress { requests, writes, records_read, bytes }: Progress,
    ) -> bool {
        self.has_come(Progress {
            requests: requests * 2,
            writes: writes * 2,
            records_read: records_read * 2,
            bytes,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Ending {
    /// At the very request.
    Exactly(Stop),
    /// A kill, after which the request takes this long to land.
    KillAndLandLate(Duration),
    /// This signal a while after the moment, which may find the job in the middle of a save.
    Later(&'static str, Duration),
}

impl Ending {
    pub(super) fn signal(self) -> &'static str {
        match self {
            Self::Exactly(Stop::Signal(name)) | Self::Later(name, _) => name,
            _ => "KILL",
        }
    }
}

pub(super) const FULL_DISK: &str = "full disk";

/// Whether a fault of this name ends a run.
pub(super) fn is_stop(name: &str) -> bool {
    SIGNALS.contains(&name) || ["KILL", FULL_DISK].contains(&name)
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Interruption {
    pub(super) moment: Moment,
    pub(super) ending: Ending,
    /// Whether the sandbox holds the run up half way, for long enough that a periodic save falls due.
    pub(super) pauses: bool,
    /// Whether a run with a full disk comes first.
    pub(super) follows_full_disk: bool,
}

fn any_signal(rng: &mut Rng) -> &'static str {
    rng.choice(SIGNALS).unwrap()
}

fn any_ending(rng: &mut Rng) -> Ending {
    let delay = Duration::from_micros(rng.u64(..10_000));
    match rng.u8(..7) {
        0..2 => Ending::Exactly(Stop::Signal(any_signal(rng))),
        2 => Ending::Exactly(Stop::KillBefore),
        3 => Ending::Exactly(Stop::KillAfter),
        4 => Ending::KillAndLandLate(delay * 30),
        5 => Ending::Later(any_signal(rng), delay),
        _ => Ending::Later("KILL", delay),
    }
}

/// Every plan has a signal and a kill while there is work both done and left, since most faults need one of those.
/// A job that only reads gets one stop far on, which it reaches if it lists its keys before it reads their records.
pub(super) fn plan(trial: &mut Trial, traffic: Traffic) -> Vec<Interruption> {
    let (records, scale, rng) = (trial.records(), trial.scale, &mut trial.rng);
    let write = |rng: &mut Rng| rng.usize(2..=3 * scale);
    let read =
        |rng: &mut Rng, range| Moment::Read { records: rng.usize(range), or_write: write(rng) };
    let busy = |rng: &mut Rng| match traffic {
        Traffic::Writes | Traffic::ReadsAndWrites => Moment::Write(write(rng)),
        Traffic::Reads => read(rng, 20..records / 5),
        Traffic::Files => Moment::Growth(rng.usize(2000..records * 200)),
    };
    let any = |rng: &mut Rng| match (traffic, rng.u8(..4)) {
        (Traffic::Files, 0) => Moment::Growth(1),
        (_, 0) => Moment::Request(rng.usize(1..=4)),
        (Traffic::ReadsAndWrites, 1..3) => read(rng, 1..records / 2),
        _ => busy(rng),
    };
    let mut stops = vec![
        (busy(rng), Ending::Exactly(Stop::Signal(any_signal(rng)))),
        (busy(rng), Ending::Exactly(Stop::KillAfter)),
        (any(rng), any_ending(rng)),
    ];
    rng.shuffle(&mut stops);
    if traffic == Traffic::Reads {
        stops.push((read(rng, records / 4..records * 5 / 4), any_ending(rng)));
    }
    stops.push((any(rng), any_ending(rng)));
    let interruption = |(index, (moment, ending))| Interruption {
        moment,
        ending,
        pauses: rng.u8(..5) == 0,
        follows_full_disk: index > 0 && rng.u8(..6) == 0,
    };
    stops.into_iter().enumerate().map(interruption).collect()
}
