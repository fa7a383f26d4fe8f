//! Reading a job's input in many places at once.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::Files;
use super::unchanged::{Checksum, LocalFile};
use crate::format::{Place, PlacedBlocks, TextCutter};
use crate::pipeline::source::Run;
use crate::record::{Block, Record, Unparsed};
use crate::scan::scattered;

/// A chunk takes a block of about this size from each lane in turn, until it has the second size.
const BLOCK_BYTES: usize = 4 << 10;
const CHUNK_BYTES: usize = 1 << 20;

/// Where to start reading a file.
#[derive(Clone)]
pub(super) struct Bookmark {
    pub(super) file: usize,
    /// The length of its byte-order mark.
    pub(super) text_start: u64,
    pub(super) cutter: TextCutter,
    pub(super) place: Place,
    /// The number of the record at that place.
    pub(super) record: u64,
}

/// A stretch of the input.
pub(super) struct Lane {
    pub(super) records: Range<u64>,
    /// One for each file that it lies in. The first may be a little before its first record.
    pub(super) bookmarks: Vec<Bookmark>,
}

pub(super) struct Lanes<'a> {
    files: &'a Files,
    /// Those that are unfinished, in the order of their turns.
    open: VecDeque<OpenLane>,
}

struct OpenLane {
    index: usize,
    file: usize,
    /// Those that it has yet to give.
    records: Range<u64>,
    bookmarks: std::vec::IntoIter<Bookmark>,
    reader: Option<Reader>,
}

struct Reader {
    local: Arc<LocalFile>,
    blocks: PlacedBlocks,
    next_record: u64,
}

impl<'a> Lanes<'a> {
    /// Leaves out the records before `first`.
    pub(super) fn open(files: &'a Files, lanes: Vec<Lane>, first: u64) -> Self {
        let open = |(index, Lane { records, bookmarks })| OpenLane {
            index,
            file: 0,
            records: records.start.max(first)..records.end,
            bookmarks: bookmarks.into_iter(),
            reader: None,
        };
        Self { files, open: scattered(lanes.into_iter().enumerate().map(open).collect()).into() }
    }

    /// At most one from each lane. An error comes with the index of its file.
    pub(super) fn next_runs(&mut self) -> Result<Option<Vec<Run>>, (usize, io::Error)> {
        let (mut runs, mut bytes) = (Vec::new(), 0);
        for _ in 0..self.open.len() {
            let Some(mut lane) = self.open.pop_front_if(|_| bytes < CHUNK_BYTES) else { break };
            if let Some(run) = self.next_run(&mut lane).map_err(|cause| (lane.file, cause))? {
                bytes += run.block.size().unwrap_or(BLOCK_BYTES);
                runs.push(run);
                self.open.push_back(lane);
            }
        }
        Ok(Some(runs).filter(|runs| !runs.is_empty()))
    }

    fn next_run(&self, lane: &mut OpenLane) -> io::Result<Option<Run>> {
        while !lane.records.is_empty() {
            let Some(reader) = &mut lane.reader else {
                let bookmark = lane.bookmarks.next().ok_or(io::ErrorKind::UnexpectedEof)?;
                lane.file = bookmark.file;
                lane.reader = Some(self.read_from(bookmark)?);
                continue;
            };
            let block = reader.blocks.next();
            reader.local.check()?;
            let Some((block, _)) = block.transpose()? else {
                lane.reader = None;
                continue;
            };
            let (block, first) = (self.files.shaped(lane.file, block), reader.next_record);
            reader.next_record += block.count();
            if let Some(block) = Slice::of(block, first, lane.records.clone()) {
                let first = lane.records.start;
                lane.records.start += block.count();
                return Ok(Some(Run {
                    block,
                    input: lane.file,
                    lane: lane.index,
                    first: Some(first),
                }));
            }
        }
        Ok(None)
    }

    fn read_from(
        &self,
        Bookmark { file, text_start, cutter, place, record }: Bookmark,
    ) -> io::Result<Reader> {
        let mut readers =
            self.open.iter().filter(|lane| lane.file == file).flat_map(|lane| &lane.reader);
        let local = match readers.next() {
            Some(reader) => reader.local.clone(),
            None => self
                .files
                .open_local(file, Checksum::default())?
                .expect("only local files are surveyed"),
        };
        let blocks = cutter(local.read_at(text_start + place.offset), place, BLOCK_BYTES);
        Ok(Reader { local, blocks, next_record: record })
    }
}

/// Some of a block's records, by their places in it.
pub(super) struct Slice(Box<dyn Block>, Range<u64>);

impl Slice {
    /// What a block that starts with record number `first` has of the `wanted` ones, if anything.
    pub(super) fn of(
        block: Box<dyn Block>,
        first: u64,
        wanted: Range<u64>,
    ) -> Option<Box<dyn Block>> {
        let places =
            wanted.start.saturating_sub(first)..wanted.end.saturating_sub(first).min(block.count());
        match places {
            _ if places == (0..block.count()) => Some(block),
            _ if places.is_empty() => None,
            _ => Some(Box::new(Self(block, places))),
        }
    }
}

impl Block for Slice {
    fn count(&self) -> u64 {
        self.1.end - self.1.start
    }

    fn size(&self) -> Option<usize> {
        self.0.size()
    }

    fn decode(&self, each: &mut dyn FnMut(u64, Result<&Record, Unparsed>)) {
        let mut places = 0..;
        self.0.decode(&mut |line, record| {
            if places.next().is_some_and(|place| self.1.contains(&place)) {
                each(line, record);
            }
        });
    }
}
