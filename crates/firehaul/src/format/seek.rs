//! Reading a text format from the middle.

use std::io;
use std::sync::Arc;

use super::{Blocks, Stream};
use crate::record::Block;

/// A place between two records of UTF-8 text.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    /// In bytes from the start of the text, which comes after any byte-order mark.
    pub(crate) offset: u64,
    pub(crate) line: u64,
}

impl Place {
    pub(crate) const START: Self = Self { offset: 0, line: 1 };
}

/// Each with the place after it.
pub(crate) type PlacedBlocks = Box<dyn Iterator<Item = io::Result<(Box<dyn Block>, Place)>> + Send>;

/// Cuts a file's text from a place on into blocks of about this many bytes. The records are those that reading the
/// whole file gives from there.
pub(crate) type TextCutter = Arc<dyn Fn(Stream, Place, usize) -> PlacedBlocks + Send + Sync>;

pub(super) fn without_places(blocks: PlacedBlocks) -> Blocks {
    Box::new(blocks.map(|block| block.map(|(block, _)| block)))
}
