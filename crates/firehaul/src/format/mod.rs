//! File formats. None of them knows a store or a connection.

pub(crate) mod compression;
pub(crate) mod json;
mod lines;

use std::io::{self, Read};

use crate::record::{Invalid, Record};

/// A run of records, cut from the input but not yet parsed, so that parsing can use every core.
pub(crate) trait Block: Send {
    /// How many times [`decode`](Self::decode) calls back.
    fn count(&self) -> u64;

    /// Gives each record with its line number.
    fn decode(&self, each: &mut dyn FnMut(u64, Result<&Record, Unparsed>));
}

/// Input that is not a record.
pub(crate) struct Unparsed {
    pub(crate) text: Vec<u8>,
    pub(crate) cause: Invalid,
}

pub(crate) type Blocks = Box<dyn Iterator<Item = io::Result<Box<dyn Block>>> + Send>;

/// Cuts `input` into blocks. A record of more than `max_record` bytes is refused without being held.
pub(crate) fn blocks(input: Box<dyn Read + Send>, max_record: usize) -> Blocks {
    let text = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(input);
    Box::new(lines::Splitter::new(text, max_record))
}
