//! LevelDB's log format: records cut into checksummed fragments, none of which crosses a block.

use std::io::{self, Read};

use crate::format::malformed;

const BLOCK: usize = 32 << 10;
const HEADER: usize = 7;

const WHOLE: u8 = 1;
const FIRST: u8 = 2;
const MIDDLE: u8 = 3;
const LAST: u8 = 4;

/// A document takes at most 1 MiB, but here each item of an array repeats the array's name.
pub(super) const MAX_RECORD: usize = 16 << 20;

/// How much is kept of a record over the limit: enough for a document's key.
const KEPT_OF_LONG_RECORD: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kept {
    Whole,
    /// The record is over [`MAX_RECORD`].
    Start,
}

pub(super) struct Log<R> {
    input: R,
    block: Vec<u8>,
    /// Where the block starts in the file, and where the next fragment starts in the block.
    offset: u64,
    at: usize,
}

impl<R: Read> Log<R> {
    pub(super) fn new(input: R) -> Self {
        Self { input, block: Vec::with_capacity(BLOCK), offset: 0, at: 0 }
    }

    /// Appends the next record to `out`. `None` is the end of the file.
    pub(super) fn next(&mut self, out: &mut Vec<u8>) -> io::Result<Option<Kept>> {
        let (start, mut kept, mut is_open) = (out.len(), Kept::Whole, false);
        loop {
            let Some((kind, data)) = self.fragment(is_open)? else { return Ok(None) };
            if kept == Kept::Whole && out.len() - start + data.len() > MAX_RECORD {
                kept = Kept::Start;
                out.truncate(start + KEPT_OF_LONG_RECORD);
            } else if kept == Kept::Whole {
                out.extend_from_slice(data);
            }
            match (kind, is_open) {
                (WHOLE, false) | (LAST, true) => return Ok(Some(kept)),
                (FIRST, false) | (MIDDLE, true) => is_open = true,
                _ => return Err(self.damaged("the parts of a record are out of order")),
            }
        }
    }

    fn fragment(&mut self, is_record_open: bool) -> io::Result<Option<(u8, &[u8])>> {
        loop {
            if self.at == self.block.len() || BLOCK - self.at < HEADER {
                self.offset += self.block.len() as u64;
                self.at = 0;
                self.block.clear();
                if (&mut self.input).take(BLOCK as u64).read_to_end(&mut self.block)? == 0 {
                    return if is_record_open { Err(self.cut_short()) } else { Ok(None) };
                }
            }
            let rest = &self.block[self.at..];
            let &[a, b, c, d, low, high, kind] =
                rest.first_chunk().ok_or_else(|| self.cut_short())?;
            // Zeros pad a block between records. Within one they stand where a part has been lost.
            if kind == 0 && !is_record_open && rest.iter().all(|&byte| byte == 0) {
                self.at = self.block.len();
                continue;
            }
            let end = HEADER + usize::from(u16::from_le_bytes([low, high]));
            let Some(checked) = rest.get(HEADER - 1..end) else {
                return Err(match self.at + end > BLOCK {
                    true => self.damaged("a record has an impossible length"),
                    false => self.cut_short(),
                });
            };
            let sum = crc32c::crc32c(checked).rotate_right(15).wrapping_add(0xa282_ead8);
            if sum != u32::from_le_bytes([a, b, c, d]) {
                return Err(self.damaged("a checksum does not match"));
            }
            let data = self.at + HEADER..self.at + end;
            self.at = data.end;
            return Ok(Some((kind, &self.block[data])));
        }
    }

    fn damaged(&self, how: &str) -> io::Error {
        let at = self.offset + self.at as u64;
        malformed(format!("it is damaged at byte {at}, where {how}; copy the export again"))
    }

    fn cut_short(&self) -> io::Error {
        let len = self.offset + self.block.len() as u64;
        malformed(format!("it is cut short, at {len} bytes; copy the export again"))
    }
}
