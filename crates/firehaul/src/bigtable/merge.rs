//! The chunks of ReadRows, merged into rows.

use std::ops::Range;

use bytes::Bytes;
use tonic::Code;

use super::field::{chunk, reply};
use super::row::{Cell, FlatRow};
use crate::Status;
use crate::read::Step;
use crate::wire::{Malformed, Wire, next_field, own_fields};

/// One `CellChunk`, still in its reply.
#[derive(Default)]
struct Chunk<'a> {
    key: &'a [u8],
    family: Option<&'a [u8]>,
    qualifier: Option<&'a [u8]>,
    timestamp: i64,
    /// The whole chunk, if there are labels in it.
    labelled: Option<&'a [u8]>,
    value: &'a [u8],
    value_size: usize,
    reset: bool,
    commit: bool,
}

impl<'a> Chunk<'a> {
    #[inline(always)]
    fn parse(whole: &'a [u8]) -> Result<Self, Malformed> {
        let (mut this, mut rest) = (Self::default(), whole);
        while let Some(field) = next_field(&mut rest)? {
            match field {
                (chunk::ROW_KEY, Wire::Bytes(key)) => this.key = key,
                (chunk::FAMILY, Wire::Bytes(name)) => this.family = Some(unwrapped(name)?),
                (chunk::QUALIFIER, Wire::Bytes(name)) => this.qualifier = Some(unwrapped(name)?),
                (chunk::TIMESTAMP, Wire::Varint(micros)) => this.timestamp = micros as i64,
                (chunk::LABEL, Wire::Bytes(_)) => this.labelled = Some(whole),
                (chunk::VALUE, Wire::Bytes(value)) => this.value = value,
                (chunk::VALUE_SIZE, Wire::Varint(size)) => this.value_size = size as usize,
                (chunk::RESET_ROW, Wire::Varint(flag)) => this.reset = flag != 0,
                (chunk::COMMIT_ROW, Wire::Varint(flag)) => this.commit = flag != 0,
                (..=chunk::COMMIT_ROW, _) => return Err(Malformed),
                _ => {}
            }
        }
        Ok(this)
    }

    fn describes_a_cell(&self) -> bool {
        self.family.or(self.qualifier).or(self.labelled).is_some() || self.timestamp != 0
    }
}

#[inline(always)]
fn unwrapped(mut wrapper: &[u8]) -> Result<&[u8], Malformed> {
    let mut content = &[][..];
    while let Some(field) = next_field(&mut wrapper)? {
        if let (chunk::WRAPPED, Wire::Bytes(bytes)) = field {
            content = bytes;
        }
    }
    Ok(content)
}

#[cold]
pub(super) fn violation(what: &str) -> Status {
    Status::new(Code::Internal, format!("the service's reply is invalid: {what}"))
}

#[inline(always)]
fn require(holds: bool, otherwise: &str) -> Result<(), Status> {
    if holds { Ok(()) } else { Err(violation(otherwise)) }
}

/// Takes replies, and gives one row at a time, so that it never stands ahead of its consumer.
pub(super) struct Merger {
    reply: Bytes,
    /// How much of `reply` is done with.
    offset: usize,
    has_chunks: bool,
    scanned: Option<Bytes>,
    rows: Rows,
}

struct Rows {
    reversed: bool,
    /// The last key that was committed or scanned. No row has the empty key.
    last_key: Vec<u8>,
    /// Has no cell between rows.
    open: FlatRow,
    /// The size of the last cell's whole value while pieces of it are to come, and otherwise 0.
    split_size: usize,
}

impl Merger {
    pub(super) fn new(reversed: bool) -> Self {
        let rows = Rows { reversed, last_key: Vec::new(), open: FlatRow::default(), split_size: 0 };
        Self { reply: Bytes::new(), offset: 0, has_chunks: false, scanned: None, rows }
    }

    /// The key through which the read is done.
    pub(super) fn last_key(&self) -> Option<&[u8]> {
        Some(&self.rows.last_key[..]).filter(|key| !key.is_empty())
    }

    /// Forgets all that a broken call left unfinished.
    pub(super) fn restart(&mut self) {
        self.push(Bytes::new());
        self.rows.discard();
    }

    #[inline]
    pub(super) fn push(&mut self, reply: Bytes) {
        (self.reply, self.offset, self.has_chunks, self.scanned) = (reply, 0, false, None);
    }

    pub(super) fn pop(&mut self) -> Result<Step<FlatRow>, Status> {
        let mut rest = &self.reply[self.offset..];
        while let Some(field) = next_field(&mut rest)? {
            match field {
                (reply::CHUNK, Wire::Bytes(chunk)) => {
                    self.has_chunks = true;
                    if self.rows.add(&Chunk::parse(chunk)?)? {
                        self.offset = self.reply.len() - rest.len();
                        return Ok(Step::Item(self.rows.commit()));
                    }
                }
                (reply::LAST_SCANNED_KEY, Wire::Bytes(key)) => {
                    self.scanned = (!key.is_empty()).then(|| self.reply.slice_ref(key));
                }
                (..=reply::LAST_SCANNED_KEY, _) => return Err(Malformed.into()),
                _ => {}
            }
        }
        // Once it is let go, the connection can use its buffer again.
        (self.reply, self.offset) = (Bytes::new(), 0);
        let Some(key) = self.scanned.take() else { return Ok(Step::Empty) };
        match self.rows.skip_to(&key) {
            Ok(()) => Ok(Step::Advanced),
            // Beside chunks, the key may stand before them or after, and they say as much as it does.
            Err(_) if self.has_chunks => Ok(Step::Empty),
            Err(status) => Err(status),
        }
    }

    pub(super) fn end(&self) -> Result<(), Status> {
        require(self.rows.open.cells.is_empty(), "it ended in the middle of a row")
    }
}

impl Rows {
    /// Says whether the chunk completes the row.
    #[inline(always)]
    fn add(&mut self, chunk: &Chunk<'_>) -> Result<bool, Status> {
        let is_first = self.open.cells.is_empty();
        if chunk.reset {
            require(!is_first, "a reset comes between rows")?;
            let has_data = !chunk.key.is_empty() || !chunk.value.is_empty() || chunk.value_size > 0;
            require(!has_data && !chunk.describes_a_cell(), "a reset carries data")?;
            self.discard();
            return Ok(false);
        }
        if is_first {
            require(!chunk.key.is_empty(), "a row has no key")?;
            require(chunk.family.is_some(), "a row starts with no family")?;
            self.check_order(chunk.key)?;
            self.open.key = self.open.append(chunk.key);
        } else if !chunk.key.is_empty() {
            require(chunk.key == self.open.key(), "a row starts before the last is committed")?;
        }
        match self.split_size {
            0 => self.start_cell(chunk)?,
            size => self.continue_cell(chunk, size)?,
        }
        self.split_size = chunk.value_size;
        require(!chunk.commit || chunk.value_size == 0, "a row is committed in mid-value")?;
        Ok(chunk.commit)
    }

    #[inline(always)]
    fn start_cell(&mut self, chunk: &Chunk<'_>) -> Result<(), Status> {
        require(chunk.family.is_none() || chunk.qualifier.is_some(), "a family has no qualifier")?;
        require(chunk.value_size == 0 || !chunk.value.is_empty(), "a split value starts empty")?;
        let row = &mut self.open;
        let (family, qualifier) = row
            .cells
            .last()
            .map_or((0..0, 0..0), |last| (last.family.clone(), last.qualifier.clone()));
        let mut name = |given: Option<&[u8]>, last: Range<usize>| match given {
            Some(name) if last == (0..0) || name != &row.bytes[last.clone()] => row.append(name),
            _ => last,
        };
        let family = name(chunk.family, family);
        let qualifier = name(chunk.qualifier, qualifier);
        if let Some(whole) = chunk.labelled {
            let labels = own_fields(whole).filter(|&(field, _)| field == chunk::LABEL);
            let cell = row.cells.len();
            row.labels.extend(labels.map(|(_, text)| (cell, String::from_utf8_lossy(text).into())));
        }
        let value = row.append(chunk.value);
        row.cells.push(Cell { family, qualifier, timestamp: chunk.timestamp, value });
        Ok(())
    }

    fn continue_cell(&mut self, chunk: &Chunk<'_>, size: usize) -> Result<(), Status> {
        require(!chunk.describes_a_cell(), "a cell starts in the middle of a value")?;
        let end = self.open.append(chunk.value).end;
        let value = &mut self.open.cells.last_mut().expect("a value has begun").value;
        value.end = end;
        let fits = match chunk.value_size {
            0 => value.len() == size,
            repeated => repeated == size && value.len() <= size,
        };
        require(fits, "the pieces of a value do not add up to its size")
    }

    #[inline]
    fn commit(&mut self) -> FlatRow {
        self.last_key.clear();
        self.last_key.extend_from_slice(self.open.key());
        let next = FlatRow::sized_like(&self.open);
        std::mem::replace(&mut self.open, next)
    }

    fn discard(&mut self) {
        (self.open, self.split_size) = (FlatRow::default(), 0);
    }

    fn skip_to(&mut self, key: &[u8]) -> Result<(), Status> {
        require(self.open.cells.is_empty(), "a scanned key comes in the middle of a row")?;
        self.check_order(key)?;
        self.last_key = key.into();
        Ok(())
    }

    #[inline]
    fn check_order(&self, key: &[u8]) -> Result<(), Status> {
        let last = &self.last_key[..];
        match self.reversed {
            false => require(key > last, "row keys must be strictly increasing"),
            true => require(key < last || last.is_empty(), "row keys must be strictly decreasing"),
        }
    }
}
