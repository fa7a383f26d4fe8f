//! The fields of Datastore's `EntityProto`, in which an export holds a document.

use prost::encoding::{WireType, decode_key};

use crate::record::Invalid;
use crate::wire::{Malformed, Wire, next_field};

pub(super) mod document {
    pub(crate) const KEY: u32 = 13;
    pub(crate) const PROPERTY: u32 = 14;
    pub(crate) const UNINDEXED_PROPERTY: u32 = 15;
}

pub(super) mod key {
    pub(crate) const APP: u32 = 13;
    pub(crate) const PATH: u32 = 14;
    pub(crate) const NAMESPACE: u32 = 20;
    pub(crate) const DATABASE: u32 = 23;
    /// The first of a step's three fields (collection, numeric id, name), in a key and in a reference.
    pub(crate) const STEP: u32 = 2;
    pub(crate) const REFERENCE_STEP: u32 = 15;
}

pub(super) mod property {
    pub(crate) const MEANING: u32 = 1;
    pub(crate) const NAME: u32 = 3;
    pub(crate) const MULTIPLE: u32 = 4;
    pub(crate) const VALUE: u32 = 5;
}

pub(super) mod value {
    pub(crate) const INTEGER: u32 = 1;
    pub(crate) const BOOLEAN: u32 = 2;
    pub(crate) const STRING: u32 = 3;
    pub(crate) const DOUBLE: u32 = 4;
    pub(crate) const POINT: u32 = 5;
    pub(crate) const LATITUDE: u32 = 6;
    pub(crate) const LONGITUDE: u32 = 7;
    pub(crate) const REFERENCE: u32 = 12;
}

pub(super) mod meaning {
    pub(crate) const NONE: u64 = 0;
    pub(crate) const TIMESTAMP: u64 = 7;
    pub(crate) const POINT: u64 = 9;
    pub(crate) const BLOB: u64 = 14;
    pub(crate) const TEXT: u64 = 15;
    pub(crate) const SHORT_BLOB: u64 = 16;
    pub(crate) const MAP: u64 = 19;
    pub(crate) const EMPTY_ARRAY: u64 = 24;
    pub(crate) const VECTOR: u64 = 31;
}

impl From<Malformed> for Invalid {
    fn from(_: Malformed) -> Self {
        Self::new("the record is not a document as an export holds one")
    }
}

#[inline(always)]
pub(super) fn text(bytes: &[u8]) -> Result<&str, Malformed> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| Malformed)
}

/// As [`next_field`], and gives a proto2 group as its content.
#[inline(always)]
pub(super) fn next<'a>(message: &mut &'a [u8]) -> Result<Option<(u32, Wire<'a>)>, Malformed> {
    match message.first() {
        Some(key) if key & 7 == WireType::StartGroup as u8 => group(message).map(Some),
        _ => next_field(message),
    }
}

fn group<'a>(message: &mut &'a [u8]) -> Result<(u32, Wire<'a>), Malformed> {
    let (number, _) = decode_key(message).map_err(|_| Malformed)?;
    let (content, mut depth) = (*message, 0_usize);
    loop {
        let (len, mut after) = (content.len() - message.len(), *message);
        match decode_key(&mut after).map_err(|_| Malformed)? {
            (ended, WireType::EndGroup) if depth == 0 => {
                *message = after;
                return (ended == number)
                    .then_some((number, Wire::Bytes(&content[..len])))
                    .ok_or(Malformed);
            }
            (_, WireType::EndGroup) => (depth, *message) = (depth - 1, after),
            (_, WireType::StartGroup) => (depth, *message) = (depth + 1, after),
            _ => _ = next_field(message)?,
        }
    }
}
