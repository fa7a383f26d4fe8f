//! Seeing a job through: progress, signals, the summary and the exit status.

use std::io::Write;
use std::time::Duration;

use firehaul::job::Monitor;
use firehaul::{Error, Summary};
use indicatif::HumanCount;

use crate::console::{Console, Meter, rounded};

#[derive(Clone, Copy)]
pub(crate) enum Exit {
    Done = 0,
    Stopped = 1,
    Usage = 2,
    Incomplete = 3,
    Interrupted = 130,
}

/// Runs a job while showing its progress. The first signal lets it drain, and the second ends the process.
pub(crate) async fn watch<T>(
    console: &Console,
    monitor: &Monitor,
    job: impl Future<Output = T>,
) -> T {
    let mut signals = Signals::new();
    let on_signals = async {
        signals.next().await;
        console.say("Stopping after the requests in flight. Press Ctrl-C again to quit at once.");
        monitor.interrupt();
        signals.next().await;
        std::process::exit(Exit::Interrupted as i32)
    };
    let show_progress = async {
        let mut meter = Meter::default();
        loop {
            tokio::time::sleep(console.refresh_period()).await;
            console.show(&monitor.progress(), &mut meter);
        }
    };
    let result = tokio::select! { result = job => result, never = on_signals => never, never = show_progress => never };
    console.clear_progress();
    result
}

pub(crate) fn has_failures(monitor: &Monitor) -> bool {
    let summary = monitor.progress().summary;
    summary.failed + summary.in_doubt > 0
}

/// Prints how a job ended.
pub(crate) fn conclude(
    console: &Console,
    monitor: &Monitor,
    result: Result<(), Error>,
    advice: Option<String>,
    json: bool,
) -> Exit {
    let (verb, exit) = match &result {
        Ok(()) if has_failures(monitor) => ("Finished", Exit::Incomplete),
        Ok(()) => ("Done", Exit::Done),
        Err(Error::Usage(message)) => {
            console.say(format_args!("error: {message}"));
            return Exit::Usage;
        }
        Err(Error::Interrupted) => ("Interrupted", Exit::Interrupted),
        Err(error) => {
            console.say(format_args!("error: {error}"));
            match error {
                Error::FailedWrites { cause: Some(cause), .. }
                    if matches!(**cause, Error::Interrupted) =>
                {
                    ("Interrupted", Exit::Interrupted)
                }
                _ => ("Stopped", Exit::Stopped),
            }
        }
    };
    let summary = monitor.progress().summary;
    console.say(format_args!("{verb}: {}.", describe(&summary)));
    advice.inspect(|advice| console.say(advice));
    if json {
        let line = serde_json::to_string(&summary).expect("a summary is numbers");
        // The exit status still tells the truth if nobody reads this.
        let _ = writeln!(std::io::stdout(), "{line}");
    }
    exit
}

fn describe(summary: &Summary) -> String {
    let mut text =
        format!("{} read, {} written", HumanCount(summary.read), HumanCount(summary.written));
    let others = [
        (summary.failed, "failed"),
        (summary.in_doubt, "in doubt"),
        (summary.unsent, "unsent"),
        (summary.retries, "retried"),
    ];
    for (count, name) in others.into_iter().filter(|&(count, _)| count > 0) {
        text += &format!(", {} {name}", HumanCount(count));
    }
    text + &format!(" in {}", rounded(Duration::from_secs_f64(summary.seconds)))
}

/// Ctrl-C and, where there is such a thing, SIGTERM. They are caught from the moment that this is made.
pub(crate) struct Signals {
    #[cfg(unix)]
    kinds: [tokio::signal::unix::Signal; 2],
}

impl Signals {
    #[cfg(unix)]
    pub(crate) fn new() -> Self {
        use tokio::signal::unix::{SignalKind, signal};
        let catch = |kind| signal(kind).expect("the signal can be caught");
        Self { kinds: [SignalKind::interrupt(), SignalKind::terminate()].map(catch) }
    }

    #[cfg(unix)]
    pub(crate) async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.kinds;
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    }

    #[cfg(not(unix))]
    pub(crate) fn new() -> Self {
        Self {}
    }

    #[cfg(not(unix))]
    pub(crate) async fn next(&mut self) {
        tokio::signal::ctrl_c().await.expect("Ctrl-C can be caught");
    }
}
