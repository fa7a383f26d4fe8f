//! Getting records from the source to the sink: new ones, an earlier run's, and those that lost a race.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::checkpoint::{Entry, Saved};
use super::disk::{blocking, joined};
use super::journal::{Journal, LazyPosition, Step};
use super::prepare::{Preparer, Ready, Reread};
use super::sink::Sink;
use super::source::{Chunk, JobSource};
use crate::writer::Conflict;
use crate::{Error, Record, Scan};

/// More workers than this outrun one sink.
const MAX_WORKERS: usize = 4;

/// How many documents or rows are read by key together.
pub(super) const KEYS_AT_ONCE: usize = 500;

/// A document that has lost this many races waits for the end of the scan, when it need not queue behind others.
const REREADS_BEFORE_WAITING: u8 = 3;
const MOST_WAITING: usize = 10_000;

/// How far back a document's history is followed.
const MOST_VERSIONS: usize = 100;

/// Allows for the two clocks' readings being no more exact than that.
const CLOCK_MARGIN: Duration = Duration::from_millis(20);

/// A transform that is still at one record this long after a stop is taken to be stuck.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Feed<S, K> {
    source: Arc<S>,
    preparer: Arc<Preparer<K>>,
    journal: Arc<Journal>,
    workers: TaskTracker,
}

impl<S: JobSource, K: Sink> Feed<S, K> {
    pub(super) fn new(source: S, preparer: Preparer<K>, journal: Arc<Journal>) -> Self {
        Self {
            source: source.into(),
            preparer: preparer.into(),
            journal,
            workers: TaskTracker::new(),
        }
    }

    /// Hands the sink what the `earlier` run left pending, and then what follows its position.
    pub(super) async fn run(
        &self,
        position: Option<S::Position>,
        earlier: Saved,
        mut conflicts: UnboundedReceiver<Conflict>,
    ) -> Result<(), Error> {
        let position = match position {
            Some(position) => Some(position),
            None => self.begin().await?,
        };
        // Version 1 of the checkpoint did not say when, and then any time will do.
        let any_time = SystemTime::UNIX_EPOCH..SystemTime::now();
        let window = earlier.ledger.doubtful_within.clone().unwrap_or(any_time);
        for entries in earlier.pending.chunks(KEYS_AT_ONCE) {
            let window = |entry: &Entry| {
                earlier.ledger.doubtful.contains(entry.number).then(|| window.clone())
            };
            self.reread(
                entries
                    .iter()
                    .map(|entry| Reread::new(Entry::clone(entry), 0, window(entry)))
                    .collect(),
            )
            .await?;
        }
        let next = earlier.position.map_or(0, |position| position.next);
        let mut chunks = self.prepared(position, next);
        let (mut lost, mut waiting) = (Vec::new(), Vec::new());
        loop {
            tokio::select! {
                biased;
                1.. = conflicts.recv_many(&mut lost, KEYS_AT_ONCE) => {
                    let room = MOST_WAITING.saturating_sub(waiting.len());
                    waiting.extend(lost.extract_if(.., |conflict| conflict.rereads >= REREADS_BEFORE_WAITING).take(room));
                    self.retry(std::mem::take(&mut lost)).await?;
                }
                ready = chunks.next() => match ready {
                    Some(ready) => self.write(ready?).await?,
                    None => break,
                },
            }
        }
        if !self.preparer.effect.is_conditional {
            return Ok(());
        }
        loop {
            while !waiting.is_empty() {
                self.retry(waiting.split_off(waiting.len().saturating_sub(KEYS_AT_ONCE))).await?;
            }
            tokio::select! {
                1.. = conflicts.recv_many(&mut waiting, KEYS_AT_ONCE) => {}
                flushed = self.preparer.sink.flush() => return flushed,
            }
        }
    }

    /// Saves the position that the source starts from, if it has one.
    async fn begin(&self) -> Result<Option<S::Position>, Error> {
        let Some(position) = self.source.begin().await? else { return Ok(None) };
        self.journal.start_at(serde_json::to_value(&position).map_err(Error::handler)?);
        let sink = self.preparer.sink.clone();
        blocking(move || sink.save()).await.map(|()| Some(position))
    }

    /// Ends the workers, and says whether one was stuck in the transform.
    pub(super) async fn stop(&self) -> bool {
        self.preparer.stop.cancel();
        self.workers.close();
        timeout(PATIENCE, self.workers.wait()).await.is_err()
    }

    /// The source's chunks, numbered from `next` and prepared on several threads, in order.
    fn prepared(
        &self,
        position: Option<S::Position>,
        mut next: u64,
    ) -> BoxStream<'_, Result<Ready<K>, Error>> {
        // A plain export's chunks are so quick that waking a thread for each would slow it by a tenth.
        let is_light =
            !K::IS_REMOTE && self.preparer.scan.is_some() && self.preparer.transform.is_none();
        let prepare = move |mut chunk: Chunk<S::Position>| {
            let (first, preparer) = (next, self.preparer.clone());
            next += chunk.count();
            let position = chunk.position.take().map(|position| (next, self.saver(position)));
            let work = move || preparer.chunk(chunk, first);
            let task = match is_light {
                true => self.workers.spawn(async { work() }),
                false => self.workers.spawn_blocking(work),
            };
            joined(task).map_ok(|ready| Ready { step: Step { position, ..ready.step }, ..ready })
        };
        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        // An error waits its turn, so that all that came before it is written.
        let tasks = self.source.read(position).map_ok(prepare).map(async |task| task?.await);
        tasks.buffered(if is_light { 3 * workers } else { workers + 1 }).boxed()
    }

    fn saver(&self, position: S::Position) -> LazyPosition {
        let source = self.source.clone();
        Box::new(move || {
            source.sync().and_then(|()| serde_json::to_value(&position).map_err(Error::handler))
        })
    }

    async fn write(&self, Ready { prepared, reservation, step }: Ready<K>) -> Result<(), Error> {
        self.journal.add(step);
        self.preparer.sink.write(prepared, reservation).await
    }

    async fn retry(&self, conflicts: Vec<Conflict>) -> Result<(), Error> {
        let reread = |Conflict { record, rereads, window }| {
            Reread::new(self.journal.entry(record), rereads, window)
        };
        self.reread(conflicts.into_iter().map(reread).collect()).await
    }

    /// Reads pending records as they now are, and hands the sink what they now call for.
    async fn reread(&self, mut rereads: Vec<Reread>) -> Result<(), Error> {
        let Some((scan, model)) = self.preparer.scan.as_ref().filter(|_| !rereads.is_empty())
        else {
            return Ok(());
        };
        let keys = rereads
            .iter()
            .map(|reread| model.parse_key(&reread.entry.key))
            .collect::<Result<Vec<_>, _>>()?;
        let mut found = scan.reread(keys.clone()).await?;
        rereads
            .iter_mut()
            .zip(&keys)
            .for_each(|(reread, key)| reread.current = found.remove(key).unwrap_or_default());
        let doubtful = rereads
            .iter_mut()
            .filter(|reread| reread.window.is_some() && !reread.entry.evidence.is_empty());
        look_back(scan, doubtful.collect()).await?;
        let preparer = self.preparer.clone();
        let ready = joined(self.workers.spawn_blocking(move || preparer.rereads(rereads))).await?;
        self.write(ready).await
    }
}

impl<S, K> Drop for Feed<S, K> {
    fn drop(&mut self) {
        self.preparer.abandoned.cancel();
    }
}

/// Gives records whose changes went unanswered their history, and puts their windows on the service's clock.
async fn look_back(scan: &Scan, doubtful: Vec<&mut Reread>) -> Result<(), Error> {
    if doubtful.is_empty() {
        return Ok(());
    }
    let asked = SystemTime::now() - CLOCK_MARGIN;
    let service = SystemTime::try_from(scan.scanner.now().await?).map_err(Error::handler)?;
    let answered = SystemTime::now() + CLOCK_MARGIN;
    let shift = |time: SystemTime, here: SystemTime| match time.duration_since(here) {
        Ok(later) => service + later,
        Err(earlier) => service - earlier.duration(),
    };
    let mut lookups = Vec::new();
    for reread in doubtful {
        let Range { start, end } = reread.window.clone().expect("it is doubtful");
        reread.window = Some(shift(start, answered)..shift(end, asked));
        lookups.push(async move {
            reread.versions = versions(scan, reread).await?;
            Ok(())
        });
    }
    stream::iter(lookups).buffer_unordered(scan.pace.qos().max_parallelism()).try_collect().await
}

/// A record as it is, and then its earlier versions back to the one that was read, as far as the store has them.
async fn versions(scan: &Scan, reread: &Reread) -> Result<Vec<Record>, Error> {
    let mut versions = Vec::from_iter(reread.current.pieces.first().cloned());
    while let Some(oldest) = versions.last().filter(|_| versions.len() < MOST_VERSIONS)
        && let Some(previous) =
            scan.scanner.previous(oldest, reread.entry.evidence[0].before).await?
    {
        versions.push(previous);
    }
    Ok(versions)
}
