//! A store into a file.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::checkpoint::{Checkpoint, Found, Identity};
use super::output::{Extent, Sink};
use super::reshape::Reshape;
use super::{Monitor, Options, Output, Progress};
use crate::read::{Piece, key_text};
use crate::{Batch, Database, Error, Part, Scan, Selection, Summary};

/// The most reading that a crash can cost.
pub(super) const SAVE_PERIOD: Duration = Duration::from_millis(500);

#[derive(Default, Serialize, Deserialize)]
struct Saved {
    /// What is left of each part, once there is a plan.
    parts: Option<Vec<Option<Part>>>,
    /// The output without those parts, and how many documents or rows are in it.
    draft: Extent,
    written: u64,
    #[serde(default)]
    skipped: u64,
    retries: u64,
}

struct Lines {
    count: u64,
    skipped: u64,
    text: Vec<u8>,
}

/// Writes what `selection` picks at `source` to `output`. Parts of the key range are read side by
/// side and interleaved, unless the selection has an order or a limit, or `max_parallelism` is 1.
///
/// Of the options, `qos`, `formats`, `jq`, `on_note`, `overwrite`, `checkpoint` and `resume` apply. After an error, `monitor` has the counts.
pub async fn export(
    source: Database,
    selection: &Selection,
    output: Output,
    options: &Options,
    monitor: &Monitor,
) -> Result<Summary, Error> {
    let scan = Scan::new(&source, selection, &options.qos)?;
    let identity = Identity::new("export")
        .naming("source", source.to_string())
        .requiring("selection", selection);
    let reshape = Reshape::of(options);
    let identity = output
        .identify(identity, options)?
        .map(|identity| identity.requiring("filter", reshape.code()));
    let opened = identity.map(|identity| Checkpoint::open(identity, options));
    let opened = opened.transpose()?.flatten();
    let (checkpoint, saved) = match opened.unzip() {
        (checkpoint, Some(Found::Resumed(saved))) => (checkpoint, saved),
        (checkpoint, _) => (checkpoint, Saved::default()),
    };
    let sink = Sink::open(&output, options, monitor, saved.draft).await?;
    let tally = Tally::new(&scan, &saved);
    let watched = tally.clone();
    monitor.watch(move || Progress {
        summary: watched.summary(),
        limit: watched.scan.pace.limit(),
        metrics: watched.scan.metrics(),
        ..Progress::default()
    });
    let mut saver =
        Saver { sink, checkpoint, saved, tally: tally.clone(), monitor: monitor.clone() };
    saver.save()?;
    let plan = async {
        if saver.saved.parts.is_some() { Ok(None) } else { scan.plan_all().await.map(Some) }
    };
    let result = match monitor.unless_interrupted(plan).await.unwrap_or(Err(Error::Interrupted)) {
        Ok(plan) => {
            let parts = plan
                .unwrap_or_else(|| saver.saved.parts.iter().flatten().flatten().cloned().collect());
            saver.saved.parts = Some(parts.iter().cloned().map(Some).collect());
            transfer(&scan, parts, reshape, saver, monitor).await
        }
        Err(error) => saver.end(Err(error)),
    };
    tally.end();
    result.map(|()| tally.summary())
}

async fn transfer(
    scan: &Scan,
    parts: Vec<Part>,
    reshape: Reshape,
    saver: Saver,
    monitor: &Monitor,
) -> Result<(), Error> {
    let (sender, receiver) = mpsc::channel(4);
    let tally = saver.tally.clone();
    let saving = tokio::task::spawn_blocking(move || saver.run(receiver));
    let read = async {
        let mut pieces = scan.read_all(parts, move |batch| to_lines(&batch, &reshape));
        while let Some(piece) = pieces.try_next().await? {
            let room = sender.reserve().await.map_err(|_| Error::Closed)?;
            tally.counts.lock().read += piece.content.as_ref().map_or(0, |lines| lines.count);
            room.send(Message::Piece(piece));
        }
        Ok(())
    };
    let read = async {
        tokio::select! { read = read => read, () = sender.closed() => Err(Error::Closed) }
    };
    let ending = monitor.unless_interrupted(read).await.unwrap_or(Err(Error::Interrupted));
    // If the saver has gone, it has an error of its own to tell.
    let _ = sender.send(Message::End(ending)).await;
    saving.await.expect("saving does not panic")
}

fn to_lines(batch: &Batch, reshape: &Reshape) -> Result<Lines, Error> {
    let (mut text, mut skipped, mut failure) = (Vec::new(), 0, None);
    batch.for_each(|record| match reshape.apply(record) {
        Ok(Some(record)) => {
            if text.is_empty() {
                text.reserve(
                    record.size_hint().saturating_mul(batch.count() as usize).min(1 << 20),
                );
            }
            record.write_json(&mut text);
            text.push(b'\n');
        }
        Ok(None) => skipped += 1,
        Err(cause) => {
            _ = failure.get_or_insert_with(|| Error::Filter { key: key_text(record), cause })
        }
    })?;
    // The pieces of a wide row count as one.
    let skipped = batch.count().min(skipped);
    failure.map_or(Ok(Lines { count: batch.count() - skipped, skipped, text }), Err)
}

enum Message {
    Piece(Piece<Lines>),
    End(Result<(), Error>),
}

/// Writes the output and the checkpoint, on a thread that may block.
struct Saver {
    sink: Sink,
    checkpoint: Option<Checkpoint>,
    saved: Saved,
    tally: Tally,
    monitor: Monitor,
}

impl Saver {
    fn run(mut self, mut messages: mpsc::Receiver<Message>) -> Result<(), Error> {
        let mut due = Instant::now() + SAVE_PERIOD;
        let read = loop {
            let piece = match messages.blocking_recv() {
                Some(Message::Piece(piece)) => piece,
                Some(Message::End(read)) => break read,
                None => break Err(Error::Interrupted),
            };
            let mut step = self.add(piece);
            if step.is_ok() && self.checkpoint.is_some() && Instant::now() >= due {
                step = self.save();
                due = Instant::now() + SAVE_PERIOD;
            }
            if let Err(error) = step {
                // The draft may end in half a line, so the last checkpoint stands.
                return self.give_up(error);
            }
        };
        self.end(read)
    }

    fn add(&mut self, Piece { part, rest, content }: Piece<Lines>) -> Result<(), Error> {
        if let Some(lines) = content {
            self.sink.write(&lines.text)?;
            let mut counts = self.tally.counts.lock();
            counts.written += lines.count;
            counts.skipped += lines.skipped;
        }
        self.saved.parts.as_mut().expect("there is a plan")[part] = rest;
        Ok(())
    }

    fn save(&mut self) -> Result<(), Error> {
        self.saved.draft = self.sink.sync()?;
        let Some(checkpoint) = &self.checkpoint else { return Ok(()) };
        Summary {
            written: self.saved.written,
            skipped: self.saved.skipped,
            retries: self.saved.retries,
            ..
        } = self.tally.summary();
        checkpoint.save(&self.saved, None)?;
        self.monitor.set_checkpoint(Some(checkpoint.path()));
        Ok(())
    }

    fn end(mut self, read: Result<(), Error>) -> Result<(), Error> {
        if let Err(error) = read {
            // The read's error is the one to tell, and the last checkpoint stands if this one fails.
            let _ = self.save();
            return self.give_up(error);
        }
        // Converting or uploading may take long, and a resume should not have to read again.
        if let Err(error) = self.save().and_then(|()| self.sink.finish()) {
            return self.give_up(error);
        }
        self.monitor.set_checkpoint(None);
        self.checkpoint.as_ref().map_or(Ok(()), Checkpoint::remove)
    }

    fn give_up(self, error: Error) -> Result<(), Error> {
        if self.checkpoint.is_none() || self.saved.draft.len == 0 {
            self.sink.discard();
        }
        Err(error)
    }
}

/// The counts of a job that reads.
#[derive(Clone)]
struct Tally {
    counts: Arc<Mutex<Summary>>,
    scan: Scan,
    started: Instant,
}

impl Tally {
    fn new(scan: &Scan, &Saved { written, skipped, retries, .. }: &Saved) -> Self {
        let counts = Arc::new(Mutex::new(Summary {
            read: written,
            written,
            skipped,
            retries,
            ..Summary::default()
        }));
        Self { counts, scan: scan.clone(), started: Instant::now() }
    }

    fn summary(&self) -> Summary {
        let counts = *self.counts.lock();
        let seconds = if counts.seconds > 0.0 {
            counts.seconds
        } else {
            self.started.elapsed().as_secs_f64()
        };
        Summary { retries: counts.retries + self.scan.pace.retries(), seconds, ..counts }
    }

    fn end(&self) {
        let mut counts = self.counts.lock();
        counts.unsent = counts.read - counts.written;
        counts.seconds = self.started.elapsed().as_secs_f64();
    }
}
