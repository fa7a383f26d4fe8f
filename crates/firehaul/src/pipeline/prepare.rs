//! From a source's records to what the sink takes, on any thread.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use tokio_util::sync::CancellationToken;
use tonic::Code;

use super::checkpoint::{Entry, Saved};
use super::journal::Step;
use super::sink::{Item, Sink, Slot};
use super::source::Chunk;
use super::{Effect, Emitter, Monitor, SharedTransform};
use crate::record::{Invalid, Piece, Record, Unparsed};
use crate::scan::Current;
use crate::store::{Applied, Doubt, Model, Origin};
use crate::write::{Rejection, Stamp, Subject};
use crate::writer::{FanOut, Ledger, Reservation, write_number};
use crate::{Error, Scan, Status};

pub(super) struct Preparer<K> {
    pub(super) sink: Arc<K>,
    pub(super) transform: Option<SharedTransform>,
    /// Present if the records come from a store.
    pub(super) scan: Option<(Scan, Arc<dyn Model>)>,
    pub(super) effect: Effect,
    /// Says which records an earlier run has left to do.
    earlier: Ledger,
    stamp: Stamp,
    /// Whether the journal needs the keys of pending records.
    keeps_entries: bool,
    /// Tells a worker to give up after the record that it is at.
    pub(super) stop: CancellationToken,
    /// Tells the transform to give up at once.
    pub(super) abandoned: CancellationToken,
}

/// A prepared chunk, and what the journal must know of it.
pub(super) struct Ready<K: Sink> {
    pub(super) prepared: K::Prepared,
    pub(super) reservation: Reservation,
    pub(super) step: Step,
}

/// A pending record that is read again by its key.
pub(super) struct Reread {
    pub(super) entry: Entry,
    rereads: u8,
    /// When a write to it that had no answer can have been applied, if there was one.
    pub(super) window: Option<Range<SystemTime>>,
    pub(super) current: Current,
    /// For [`Doubt::versions`].
    pub(super) versions: Vec<Record>,
}

impl Reread {
    pub(super) fn new(entry: Entry, rereads: u8, window: Option<Range<SystemTime>>) -> Self {
        Self { entry, rereads, window, current: Current::default(), versions: Vec::new() }
    }
}

impl<K: Sink> Preparer<K> {
    pub(super) fn new(
        sink: Arc<K>,
        transform: Option<SharedTransform>,
        scan: Option<Scan>,
        effect: Effect,
        earlier: &Saved,
        is_journaled: bool,
        monitor: &Monitor,
    ) -> Self {
        Self {
            sink,
            transform,
            keeps_entries: is_journaled && K::IS_REMOTE && scan.is_some(),
            scan: scan.map(|scan| (scan.clone(), scan.store.model())),
            effect,
            earlier: earlier.ledger.clone(),
            stamp: earlier.stamp,
            stop: monitor.interrupt.child_token(),
            abandoned: CancellationToken::new(),
        }
    }

    /// Prepares a chunk whose first record has this number. It leaves out what an earlier run finished.
    pub(super) fn chunk<P>(&self, chunk: Chunk<P>, first: u64) -> Result<Ready<K>, Error> {
        let micros = chunk.time.map_or(self.stamp.micros, Stamp::micros_of);
        let mut builder =
            Builder::new(self, Stamp { micros, ..self.stamp }, chunk.count() as usize);
        let mut next = first;
        for (input, block) in &chunk.blocks {
            if !self.earlier.wants(next..next + block.count()) {
                next += block.count();
                continue;
            }
            block.decode(&mut |line, record| {
                if !record.as_ref().is_ok_and(|record| record.piece == Piece::Later) {
                    builder.end_record();
                    if self.earlier.wants(next..next + 1) {
                        builder.begin_record(next, Origin { input: *input, line });
                    }
                    next += 1;
                }
                builder.add(record);
            });
        }
        builder.ready.reservation.end = next;
        builder.finish()
    }

    /// Prepares what pending records call for, now that they have been read again.
    pub(super) fn rereads(&self, rereads: Vec<Reread>) -> Result<Ready<K>, Error> {
        let mut builder = Builder::new(self, self.stamp, rereads.len());
        for reread in rereads {
            let applied = self.was_applied(&reread);
            let Reread { entry, rereads, current: Current { pieces, is_picked }, .. } = reread;
            let digest =
                pieces.iter().fold(None, |digest, piece| add_to_digest(digest, &json_line(piece)));
            let is_unchanged = entry.digest.is_some() && entry.digest == digest;
            let record = builder.begin_record(entry.number, Origin::default());
            (record.slot.rereads, record.slot.is_in_doubt) =
                (rereads, applied == Some(Applied::Unknown));
            record.is_backed_up = is_unchanged;
            // The writes that ended were for other data, but those that are unsafe to repeat must still not be.
            record.skips_ended &= is_unchanged || self.earlier.sent_unsafe;
            match applied {
                Some(Applied::NotYet | Applied::Unknown) => record.entry.evidence = entry.evidence,
                Some(Applied::Never) => builder.ready.reservation.not_applied.push(entry.number),
                Some(Applied::Yes) | None => {}
            }
            if applied == Some(Applied::Yes) || pieces.is_empty() && self.effect.deletes {
                builder.put(Item::AlreadyWritten, None);
            } else if is_picked {
                pieces.iter().for_each(|piece| builder.add(Ok(piece)));
            }
            builder.end_record();
        }
        builder.finish()
    }

    /// Whether a change that must take effect just once has done so, if there is any doubt.
    fn was_applied(&self, Reread { entry, window, versions, .. }: &Reread) -> Option<Applied> {
        let (window, (_, model)) =
            (window.clone().filter(|_| self.effect.is_cumulative)?, self.scan.as_ref()?);
        let change = |version: &Record| {
            let mut out = Emitter::new(self.stamp, &self.abandoned);
            self.transform.as_ref()?.0.apply(version, &mut out).ok().and(out.evidence)
        };
        let doubt = Doubt { versions, window, change: &change };
        let attempts = entry.evidence.iter().filter(|_| !versions.is_empty());
        Some(
            attempts
                .map(|evidence| model.was_applied(evidence, &doubt))
                .max()
                .unwrap_or(Applied::Unknown),
        )
    }
}

/// A chunk that is being prepared, a record at a time.
struct Builder<'p, K: Sink> {
    preparer: &'p Preparer<K>,
    stamp: Stamp,
    ready: Ready<K>,
    record: Option<OpenRecord>,
    error: Option<Error>,
}

/// The record that a builder is at.
struct OpenRecord {
    entry: Entry,
    slot: Slot<'static>,
    /// How many writes it has had so far, and which of them an earlier run ended.
    writes: u64,
    ended: Vec<u64>,
    skips_ended: bool,
    is_backed_up: bool,
    /// Whether `entry` is for the journal.
    is_kept: bool,
}

impl<'p, K: Sink> Builder<'p, K> {
    fn new(preparer: &'p Preparer<K>, stamp: Stamp, records: usize) -> Self {
        let prepared = K::room_for(records);
        let ready = Ready { prepared, reservation: Reservation::default(), step: Step::default() };
        Self { preparer, stamp, ready, record: None, error: None }
    }

    #[inline]
    fn begin_record(&mut self, number: u64, origin: Origin) -> &mut OpenRecord {
        self.record.insert(OpenRecord {
            entry: Entry { number, ..Entry::default() },
            slot: Slot { stamp: self.stamp, origin, source: None, rereads: 0, is_in_doubt: false },
            writes: 0,
            ended: Vec::new(),
            skips_ended: !self.preparer.earlier.ended.is_empty(),
            is_backed_up: false,
            is_kept: false,
        })
    }

    /// Takes the open record, or a piece of it.
    #[inline]
    fn add(&mut self, record: Result<&Record, Unparsed>) {
        let preparer = self.preparer;
        match (record, &preparer.transform) {
            _ if self.record.is_none() || self.error.is_some() => {}
            // It has no key by which to read it again.
            (Err(Unparsed { cause, .. }), _) if preparer.scan.is_some() => {
                self.error = Some(Error::Service(Status::new(Code::Internal, cause)));
            }
            (Err(Unparsed { text, cause }), _) => {
                self.put(Item::Failed(Rejection::new(cause, Subject::Text(text))), None);
            }
            (Ok(record), transform) => {
                match transform {
                    None => self.put(Item::Record(record), Some(record)),
                    Some(_) if preparer.stop.is_cancelled() => {
                        self.error = Some(Error::Interrupted)
                    }
                    Some(transform) => self.transform(record, transform),
                }
                if preparer.keeps_entries {
                    self.keep(record);
                }
            }
        }
    }

    fn transform(&mut self, record: &Record, SharedTransform(transform): &SharedTransform) {
        let mut out = Emitter::new(self.stamp, &self.preparer.abandoned);
        match record.check().and_then(|()| transform.apply(record, &mut out)) {
            Ok(()) => {
                out.results.iter().for_each(|result| self.put(Item::Record(result), Some(record)))
            }
            Err(cause) => self.fail(cause, record),
        }
        if let (Some(open), Some(evidence)) = (&mut self.record, out.evidence)
            && !open.slot.is_in_doubt
            && !open.entry.evidence.contains(&evidence)
        {
            open.entry.evidence.push(evidence);
        }
    }

    /// Importing the dead letter would write the record untransformed, so it is kept as text.
    #[cold]
    fn fail(&mut self, cause: Invalid, record: &Record) {
        self.put(Item::Failed(Rejection::new(cause, Subject::text_of(record))), Some(record));
    }

    /// Notes what the journal needs to know of a stored record.
    fn keep(&mut self, record: &Record) {
        let (Some(open), Some((_, model))) = (&mut self.record, &self.preparer.scan) else {
            return;
        };
        (open.entry.key, open.is_kept) = (model.key_text(record.stored_key()), true);
        let backs_up = self.preparer.effect.backup.is_some();
        if backs_up || open.writes > 1 || record.piece != Piece::Whole {
            let line = json_line(record);
            open.entry.digest = add_to_digest(open.entry.digest, &line);
            if backs_up && !open.is_backed_up {
                self.ready.step.backup.extend(line);
            }
        }
    }

    /// Adds the open record's next write.
    #[inline]
    fn put(&mut self, item: Item<'_>, source: Option<&Record>) {
        let (Preparer { sink, scan, earlier, .. }, Some(open)) = (self.preparer, &mut self.record)
        else {
            return;
        };
        let serial = write_number(open.entry.number, open.writes);
        if open.skips_ended && earlier.ended.contains(serial) {
            open.ended.push(open.writes);
        } else {
            let source = scan.as_ref().map(|(_, model)| &**model).zip(source);
            let slot = Slot { stamp: Stamp { serial, ..self.stamp }, source, ..open.slot };
            sink.prepare(&slot, item, &mut self.ready.prepared);
        }
        open.writes += 1;
    }

    #[inline]
    fn end_record(&mut self) {
        if self.record.as_ref().is_some_and(|open| open.writes == 0) {
            self.put(Item::Skipped, None);
        }
        let Some(OpenRecord { entry, writes, ended, is_kept, .. }) = self.record.take() else {
            return;
        };
        if writes > 1 || self.preparer.earlier.ended.contains(entry.number) {
            self.ready.reservation.fan_outs.push(FanOut { record: entry.number, writes, ended });
        }
        if is_kept {
            self.ready.step.entries.push(entry.into());
        }
    }

    fn finish(mut self) -> Result<Ready<K>, Error> {
        self.end_record();
        self.error.map_or(Ok(self.ready), Err)
    }
}

/// A stored record as a backup holds it.
fn json_line(record: &Record) -> Vec<u8> {
    let mut line = Vec::with_capacity(record.size_hint());
    crate::record::json::write_object(
        record.fields().filter(|field| field.key() != "__if__"),
        &mut line,
    );
    line.push(b'\n');
    line
}

fn add_to_digest(digest: Option<u64>, line: &[u8]) -> Option<u64> {
    Some(digest.unwrap_or(0).rotate_left(1) ^ siphasher::sip::SipHasher13::new().hash(line))
}
