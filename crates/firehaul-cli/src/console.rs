//! Standard error: messages, and a progress bar or, off a terminal, progress lines.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fmt::Display;
use std::io::Write;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use firehaul::Address;
use firehaul::job::Progress;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};

/// The rate shown is the mean over this long.
const RATE_WINDOW_SECONDS: f64 = 5.0;

/// There is one standard error, so all that is printed there must know of one bar.
static BAR: LazyLock<ProgressBar> =
    LazyLock::new(|| ProgressBar::no_length().with_style(style("")));

#[derive(Clone)]
pub(crate) struct Console {
    bar: ProgressBar,
    heading: Arc<OnceLock<String>>,
    /// What progress says of the records that are done with.
    pub(crate) verb: &'static str,
}

impl Console {
    pub(crate) fn new() -> Self {
        Self { bar: BAR.clone(), heading: Arc::default(), verb: "written" }
    }

    /// Says what the job is about to do, and where.
    pub(crate) fn announce(&self, heading: impl Display) {
        self.say(&heading);
        self.heading.get_or_init(|| heading.to_string());
    }

    pub(crate) fn heading(&self) -> Option<&str> {
        self.heading.get().map(String::as_str)
    }

    /// Prints a line. A message may quote data, which must not be able to drive the terminal.
    pub(crate) fn say(&self, message: impl Display) {
        let line =
            message.to_string().replace(|c: char| c.is_control() && c != '\n', "\u{fffd}") + "\n";
        // A closed standard error is no reason to stop a job.
        let _ = self.bar.suspend(|| std::io::stderr().write_all(line.as_bytes()));
        self.park_cursor();
    }

    /// The bar fills its line. At the end of it, the echo of Ctrl-C would wrap, and strand the bar above.
    fn park_cursor(&self) {
        if !self.bar.is_hidden() {
            let _ = std::io::stderr().write_all(b"\r");
        }
    }

    pub(crate) fn say_nothing_at(&self, address: &Address, is_filtered: bool) {
        match is_filtered {
            true => self.say(format_args!("Nothing at {address} matches.")),
            false => self.say(format_args!("There is nothing at {address}. Is the address right?")),
        }
    }

    pub(crate) fn refresh_period(&self) -> Duration {
        Duration::from_millis(if self.bar.is_hidden() { 5000 } else { 200 })
    }

    pub(crate) fn show(&self, progress: &Progress, meter: &mut Meter) {
        let summary = &progress.summary;
        let done = summary.written + summary.failed + summary.in_doubt;
        let rate = meter.rate(summary.seconds, done - progress.carried_over);
        let mut parts = vec![format!("{} {}", HumanCount(summary.written), self.verb)];
        if done > summary.written {
            parts.push(format!("{} not written", HumanCount(done - summary.written)));
        }
        if summary.skipped > 0 {
            parts.push(format!("{} passed over", HumanCount(summary.skipped)));
        }
        parts.push(match rate < 10.0 {
            true => format!("{rate:.1}/s"),
            false => format!("{}/s", HumanCount(rate.round() as u64)),
        });
        let total = progress.expected.map(|expected| expected.max(summary.read));
        if let Some(left) =
            total.and_then(|total| Duration::try_from_secs_f64((total - done) as f64 / rate).ok())
        {
            parts.push(format!("ETA {}", rounded(left.max(Duration::from_secs(1)))));
        }
        parts.extend(progress.limit.map(|limit| format!("limited by {limit}")));
        let message = parts.join(", ");
        match total {
            Some(total) if self.bar.is_hidden() => {
                self.say(format_args!("{}%: {message}", done * 100 / total))
            }
            None if self.bar.is_hidden() => self.say(message),
            _ => {
                self.bar.set_style(style(if total.is_some() {
                    "{bar:12.cyan/dim} {percent}% {wide_msg}"
                } else {
                    "{spinner} {wide_msg}"
                }));
                self.bar.update(|bar| {
                    bar.set_len(total.unwrap_or(done));
                    bar.set_pos(done);
                });
                self.bar.set_message(message);
                self.bar.tick();
                self.park_cursor();
            }
        }
    }

    pub(crate) fn clear_progress(&self) {
        self.bar.finish_and_clear();
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is well formed")
}

/// Recent counts, each with its time.
pub(crate) struct Meter(VecDeque<(f64, u64)>);

impl Default for Meter {
    fn default() -> Self {
        Self([(0.0, 0)].into())
    }
}

impl Meter {
    fn rate(&mut self, seconds: f64, done: u64) -> f64 {
        self.0.push_back((seconds, done));
        while self.0[1].0 <= seconds - RATE_WINDOW_SECONDS {
            self.0.pop_front();
        }
        let (then, before) = self.0[0];
        if seconds > then { (done - before) as f64 / (seconds - then) } else { 0.0 }
    }
}

/// An argument as a POSIX shell takes it back, in characters that [`Console::say`] leaves alone.
pub(crate) fn shell_word(word: &OsStr) -> String {
    let is_shown = |text: &&str| !text.contains(|c: char| c.is_control() && c != '\n');
    if let Some(text) = word.to_str().filter(is_shown) {
        return shlex::try_quote(text).expect("it has no NUL").into();
    }
    let escape = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"./_".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("\\{byte:03o}"),
    };
    format!("\"$(printf '{}')\"", word.as_encoded_bytes().iter().map(escape).collect::<String>())
}

/// "1 write", "2,000 writes".
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// A duration with no more digits than anyone wants.
pub(crate) fn rounded(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..10 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 10..3600 => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
        seconds => humantime::format_duration(Duration::from_secs(seconds / 60 * 60)).to_string(),
    }
}
