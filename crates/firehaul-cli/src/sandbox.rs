//! `firehaul sandbox`.

use std::io::Write;
use std::time::Duration;

use firehaul_sandbox::{Config, Load, Sandbox};
use indicatif::HumanCount;
use tokio::time::timeout;

use crate::console::Console;
use crate::run::Exit;
use crate::signals::Signals;
use crate::words::counted;

pub(crate) const EXAMPLES: &str = "\
It prints the two variables to export in the shell that runs your jobs.

Examples:
  firehaul sandbox
  firehaul sandbox --capacity 500 --latency 20ms --lost 0.01
  firehaul sandbox --capacity 4000 --queue --app-rate 800 --latency 15ms";

const SAMPLE_PERIOD: Duration = Duration::from_millis(50);

pub(crate) async fn serve(config: Config) -> Exit {
    let (console, mut signals, port) = (Console::new(), Signals::new(), config.port);
    console.clear_progress();
    let sandbox = match Sandbox::start(config).await {
        Ok(sandbox) => sandbox,
        Err(error) => {
            console.say(format_args!(
                "error: cannot listen on 127.0.0.1:{port}: {error}; pick another --port"
            ));
            return Exit::Stopped;
        }
    };
    let address = sandbox.address();
    let _ = writeln!(
        std::io::stdout(),
        "export FIRESTORE_EMULATOR_HOST={address}\nexport BIGTABLE_EMULATOR_HOST={address}"
    );
    console.say("Serving until Ctrl-C. Nothing is saved.");
    let mut usage = Usage::default();
    while timeout(SAMPLE_PERIOD, signals.next()).await.is_err() {
        usage.add(sandbox.take_load());
    }
    let stats = sandbox.stats();
    console.say(format_args!(
        "{}: {} applied, {} refused.",
        counted(stats.requests, "request"),
        counted(stats.applied, "write"),
        HumanCount(stats.refused)
    ));
    if usage.busy.served > 0 {
        console.say(format_args!(
            "While they worked, clients took {:.1}% of the spare capacity.",
            100.0 * usage.busy.share()
        ));
    }
    if let Some(wait) = usage.busy.wait(0.99) {
        console.say(format_args!(
            "99% of the application's requests waited at most {} ms.",
            wait.as_millis()
        ));
    }
    Exit::Done
}

/// The load on a queue from its clients' first work to their last.
#[derive(Default)]
struct Usage {
    busy: Load,
    since: Load,
}

impl Usage {
    fn add(&mut self, load: Load) {
        if self.busy.served + load.served > 0 {
            self.since.add(&load);
        }
        if load.served > 0 {
            self.busy.add(&std::mem::take(&mut self.since));
        }
    }
}
