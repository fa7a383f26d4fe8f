//! A scan joined to a writer: what copy, update and delete have in common.

use std::collections::{HashMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use firehaul_qos::Safety;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::backup::Backup;
use super::checkpoint::{Hazard, Identity};
use super::key_list::KeyList;
use super::writing::{Source, WriteJob};
use super::{Monitor, Options};
use crate::read::{Piece, key_text};
use crate::writer::{Conflict, Encoder, Ledger, Stamp};
use crate::{Batch, Database, Error, Part, Prepared, Record, Scan, Selection, Summary};

/// How many documents or rows are read by key together.
const KEYS_AT_ONCE: usize = 500;

/// Up to this many pieces, each from its own range of keys, are dealt into the writer in turn.
const RANGES_MIXED: usize = 16;
const MIXING_TIME: Duration = Duration::from_secs(1);

/// A document that has lost this many races waits for the end of the scan, when it need not queue behind others.
const REREADS_BEFORE_WAITING: u8 = 3;
const MOST_WAITING: usize = 10_000;

/// What a job makes of each record that it reads.
pub(super) trait Step: Send + Sync + 'static {
    fn write(&self, record: &Record, encoder: &Encoder, stamp: &Stamp) -> Prepared;

    /// For a key that was read once, and has since gone.
    fn write_missing(&self, _key: &[u8], _encoder: &Encoder, _stamp: &Stamp) -> Prepared {
        Prepared::skipped()
    }
}

pub(super) struct Transfer {
    pub(super) command: &'static str,
    pub(super) source: Database,
    pub(super) target: Database,
    /// As the user gave it.
    pub(super) selection: Selection,
    /// The same documents or rows, in the shape that the step needs.
    pub(super) reading: Selection,
    pub(super) step: Arc<dyn Step>,
    /// Whether a write depends on what was read, so that no record may be taken twice.
    pub(super) is_computed: bool,
    pub(super) backup: Option<std::path::PathBuf>,
}

/// How far the scan has come, and which of the records behind that are not done with.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Frontier {
    /// The number of the next record.
    next: u64,
    taken: VecDeque<Taken>,
    ahead: Ahead,
    backup_len: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Ahead {
    #[default]
    Everything,
    Parts(Vec<Option<Part>>),
    /// The rest of the key list, from this byte.
    Keys(u64),
}

/// A record's number, its key, which piece of a wide row it is, and the digest of what was backed up.
#[derive(Clone, Serialize, Deserialize)]
struct Taken(u64, String, usize, u64);

struct Tracker {
    frontier: Mutex<Frontier>,
    hazard: Option<Hazard>,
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

/// A record that has been read, and its write.
struct Item {
    key: String,
    piece: usize,
    write: Prepared,
    /// Empty unless there is a backup.
    json: Vec<u8>,
}

/// Records, and where the scan stands after them.
struct Chunk {
    items: Vec<Item>,
    advance: Box<dyn FnOnce(&mut Ahead) + Send>,
}

impl Transfer {
    pub(super) async fn run(self, options: &Options, monitor: &Monitor) -> Result<Summary, Error> {
        let scan = Scan::new(&self.source, &self.reading, &options.qos)?;
        // Whether a document still passes the filters shows only in its fields.
        let keys_only = self.reading.keys_only && self.reading.filters.is_empty();
        let by_key = Scan::new(
            &self.source,
            &Selection { keys_only, ..self.reading.clone() },
            &options.qos,
        )?;
        let identity = Identity::new(self.command).naming("source", self.source.to_string());
        let identity = identity
            .naming("selection", &self.selection)
            .requiring("backup", self.backup.as_deref().map(super::disk::absolute));
        let hazard = match self.backup {
            Some(_) => Some(Hazard::Backup),
            None => self.is_computed.then_some(Hazard::UnsafeWrites),
        };
        let tracker = Arc::new(Tracker { frontier: Mutex::default(), hazard });
        let mut target = options.rehearsal.clone().unwrap_or(self.target);
        if self.selection.group {
            target = target.above_collection();
        }
        if let Some(path) = self.backup.as_ref().filter(|_| !options.resume) {
            Backup::check(path, options.overwrite)?;
        }
        let job = WriteJob::start(target, &[], Some(identity), tracker.clone(), options, monitor)?;
        let backup_len = tracker.frontier.lock().backup_len;
        let feed = Feed {
            maker: Arc::new(Maker {
                step: self.step,
                writer: job.writer.clone(),
                stamp: job.stamp,
                backs_up: self.backup.is_some(),
            }),
            backup: self
                .backup
                .map(|path| Backup::open(path, backup_len))
                .transpose()?
                .map(Arc::new),
            key_list: (self.is_computed && scan.may_repeat())
                .then(|| Arc::new(KeyList::beside(monitor.checkpoint()))),
            is_tracked: monitor.checkpoint().is_some(),
            checks_filters: self.reading.select.is_empty(),
            source: self.source,
            tracker,
            scan,
            by_key,
        };
        let conflicts = self.is_computed.then(|| job.writer.reclaim_conflicts());
        let work = async {
            if let Some((ledger, frontier)) = &job.earlier {
                feed.replay(&frontier.taken, self.is_computed.then_some(ledger)).await?;
            }
            let keys = Selection { keys_only: true, ..self.reading };
            let chunks = feed.chunks(Scan::new(&feed.source, &keys, &options.qos)?).await?;
            feed.run(chunks, conflicts).await
        };
        let summary = job.run(work).await?;
        feed.key_list.iter().for_each(|list| list.remove());
        Ok(summary)
    }
}

/// Turns records into items, on any thread.
struct Maker {
    step: Arc<dyn Step>,
    writer: crate::Writer,
    stamp: Stamp,
    backs_up: bool,
}

impl Maker {
    fn item(&self, record: &Record, key: String, piece: usize) -> Item {
        let (mut write, mut json) =
            (self.step.write(record, self.writer.encoder(), &self.stamp), Vec::new());
        if self.backs_up {
            record.write_json(&mut json);
            json.push(b'\n');
            // The checkpoint is then saved before it is sent, and so always accounts for its backup.
            write.raise_safety(Safety::Guarded);
        }
        Item { key, piece, write, json }
    }

    fn items(&self, batch: &Batch) -> Result<Vec<Item>, Error> {
        let mut items = Vec::<Item>::with_capacity(batch.count() as usize);
        batch.for_each(|record| {
            let key = key_text(record);
            let piece =
                items.last().filter(|last| last.key == key).map_or(0, |last| last.piece + 1);
            items.push(self.item(record, key, piece));
        })?;
        Ok(items)
    }
}

#[derive(Clone)]
struct Feed {
    source: Database,
    scan: Scan,
    by_key: Scan,
    checks_filters: bool,
    maker: Arc<Maker>,
    tracker: Arc<Tracker>,
    is_tracked: bool,
    backup: Option<Arc<Backup>>,
    key_list: Option<Arc<KeyList>>,
}

impl Feed {
    /// Reads records as they are now. One that no longer passes the filters is skipped.
    async fn fetch(&self, wanted: Vec<(String, usize)>) -> Result<Vec<Item>, Error> {
        let keys =
            wanted.iter().map(|(key, _)| self.source.key(key)).collect::<Result<Vec<_>, _>>()?;
        let found: HashMap<_, _> = self.by_key.get(keys.clone()).try_collect().await?;
        let Maker { step, writer, stamp, .. } = &*self.maker;
        let item = |((key, piece), bytes): ((String, usize), Vec<u8>)| {
            let write = match found.get(&bytes).and_then(|records| records.get(piece)) {
                Some(record) if !self.checks_filters || self.by_key.still_picks(record) => {
                    return self.maker.item(record, key, piece);
                }
                Some(_) => Prepared::skipped(),
                None => step.write_missing(&bytes, writer.encoder(), stamp),
            };
            Item { key, piece, write, json: Vec::new() }
        };
        Ok(wanted.into_iter().zip(keys).map(item).collect())
    }

    /// Does again what the earlier run had read and not finished. With its `ledger`, writes that it may have
    /// applied end in doubt, since working them out again would apply them twice.
    async fn replay(
        &self,
        taken: &VecDeque<Taken>,
        ledger: Option<&Arc<Ledger>>,
    ) -> Result<(), Error> {
        for taken in Vec::from_iter(taken).chunks(KEYS_AT_ONCE) {
            let mut items = self
                .fetch(taken.iter().map(|Taken(_, key, piece, _)| (key.clone(), *piece)).collect())
                .await?;
            for (item, Taken(number, _, _, digest)) in items.iter_mut().zip(taken) {
                if Backup::digest(&item.json) == *digest {
                    item.json.clear();
                }
                if ledger.is_some_and(|ledger| ledger.doubtful.contains(*number)) {
                    item.write.raise_safety(Safety::Unsafe);
                }
            }
            if let Some(len) = self.back_up(&items).await? {
                self.tracker.frontier.lock().backup_len = len;
            }
            self.maker
                .writer
                .write_all(Vec::from_iter(items.into_iter().map(|item| item.write)))
                .await?;
        }
        Ok(())
    }

    /// What lies beyond the frontier.
    async fn chunks(&self, keys: Scan) -> Result<BoxStream<'static, Result<Chunk, Error>>, Error> {
        let ahead = self.tracker.frontier.lock().ahead.clone();
        let parts = match (ahead, &self.key_list) {
            (Ahead::Parts(parts), _) => parts.into_iter().flatten().collect(),
            (Ahead::Keys(start), Some(list)) => return self.listed(list, start),
            (_, Some(list)) => {
                list.fill(&keys).await?;
                return self.listed(list, 0);
            }
            (_, None) => self.scan.plan_all().await?,
        };
        self.tracker.frontier.lock().ahead =
            Ahead::Parts(parts.iter().cloned().map(Some).collect());
        let maker = self.maker.clone();
        let chunk = |Piece { part, rest, content }: Piece<Vec<Item>>| {
            let advance = move |ahead: &mut Ahead| {
                if let Ahead::Parts(parts) = ahead {
                    parts[part] = rest;
                }
            };
            Chunk { items: content.unwrap_or_default(), advance: Box::new(advance) }
        };
        Ok(self.scan.read_all(parts, move |batch| maker.items(&batch)).map_ok(chunk).boxed())
    }

    fn listed(
        &self,
        list: &KeyList,
        start: u64,
    ) -> Result<BoxStream<'static, Result<Chunk, Error>>, Error> {
        let feed = self.clone();
        let chunks = stream::iter(list.read(start, KEYS_AT_ONCE)?).map_ok(move |(keys, end)| {
            let feed = feed.clone();
            // A task of its own, so that its call is not left waiting while the writer is full.
            let items = tokio::spawn(async move {
                feed.fetch(keys.into_iter().map(|key| (key, 0)).collect()).await
            });
            async move {
                let advance = Box::new(move |ahead: &mut Ahead| *ahead = Ahead::Keys(end));
                Ok(Chunk { items: items.await.expect("a read does not panic")?, advance })
            }
        });
        Ok(chunks.try_buffered(4).boxed())
    }

    async fn run(
        &self,
        chunks: BoxStream<'static, Result<Chunk, Error>>,
        conflicts: Option<mpsc::UnboundedReceiver<Conflict>>,
    ) -> Result<(), Error> {
        let mut groups =
            pin!(tokio_stream::StreamExt::chunks_timeout(chunks, RANGES_MIXED, MIXING_TIME));
        let mut conflicts = conflicts.unwrap_or_else(|| mpsc::unbounded_channel().1);
        let (mut lost, mut waiting) = (Vec::new(), Vec::new());
        loop {
            tokio::select! {
                biased;
                1.. = conflicts.recv_many(&mut lost, KEYS_AT_ONCE) => {
                    let room = MOST_WAITING.saturating_sub(waiting.len());
                    waiting.extend(lost.extract_if(.., |conflict| conflict.rereads >= REREADS_BEFORE_WAITING).take(room));
                    self.reread(&mut lost).await?;
                }
                group = groups.next() => match group {
                    Some(group) => self.submit(group.into_iter().collect::<Result<_, _>>()?).await?,
                    None => break,
                },
            }
        }
        loop {
            while !waiting.is_empty() {
                self.reread(&mut waiting.split_off(waiting.len().saturating_sub(KEYS_AT_ONCE)))
                    .await?;
            }
            tokio::select! {
                1.. = conflicts.recv_many(&mut waiting, KEYS_AT_ONCE) => {}
                flushed = self.maker.writer.flush() => return flushed,
            }
        }
    }

    async fn reread(&self, conflicts: &mut Vec<Conflict>) -> Result<(), Error> {
        if !conflicts.is_empty() {
            let items = self
                .fetch(
                    conflicts
                        .iter()
                        .map(|conflict| {
                            (self.maker.writer.database().key_of(&conflict.path).into(), 0)
                        })
                        .collect(),
                )
                .await?;
            conflicts
                .drain(..)
                .zip(items)
                .for_each(|(conflict, item)| self.maker.writer.resubmit(&conflict, item.write));
        }
        Ok(())
    }

    async fn submit(&self, group: Vec<Chunk>) -> Result<(), Error> {
        let (mut ranges, advances): (VecDeque<_>, Vec<_>) =
            group.into_iter().map(|chunk| (chunk.items.into_iter(), chunk.advance)).unzip();
        // Neighbouring keys share a server, so writing one range at a time would make a hot spot.
        let mut items = Vec::with_capacity(ranges.iter().map(ExactSizeIterator::len).sum());
        while !ranges.is_empty() {
            ranges.retain_mut(|range| range.next().map(|item| items.push(item)).is_some());
        }
        let backup_len = self.back_up(&items).await?;
        let writes: Vec<_> = {
            let mut frontier = self.tracker.frontier.lock();
            advances.into_iter().for_each(|advance| advance(&mut frontier.ahead));
            frontier.backup_len = backup_len.unwrap_or(frontier.backup_len);
            let track = |Item { key, piece, write, json }| {
                if self.is_tracked {
                    let number = frontier.next;
                    frontier.taken.push_back(Taken(number, key, piece, Backup::digest(&json)));
                    frontier.next += 1;
                }
                write
            };
            items.into_iter().map(track).collect()
        };
        self.maker.writer.write_all(writes).await
    }

    /// Makes the items' records durable, and gives the backup's new length.
    async fn back_up(&self, items: &[Item]) -> Result<Option<u64>, Error> {
        let Some(backup) = self.backup.clone() else { return Ok(None) };
        let lines = items.iter().map(|item| &item.json[..]).collect::<Vec<_>>().concat();
        tokio::task::spawn_blocking(move || backup.add(&lines))
            .await
            .expect("a backup does not panic")
            .map(Some)
    }
}
