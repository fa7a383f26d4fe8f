//! The numbers of records and writes, and sets of them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

/// A record's number takes this many bits, and the rest say which of its writes is meant.
const RECORD_BITS: u32 = 44;

/// The number of a record's first write is the record's own.
#[inline]
pub(crate) fn write_number(record: u64, place: u64) -> u64 {
    place << RECORD_BITS | record
}

#[inline]
pub(crate) fn record_of(write: u64) -> u64 {
    write & ((1 << RECORD_BITS) - 1)
}

/// One bit for each number, and no memory for the stretches between them.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Numbers(BTreeMap<u64, u64>);

impl Numbers {
    #[inline]
    pub(crate) fn insert(&mut self, number: u64) {
        match self.0.last_entry() {
            Some(last) if *last.key() == number / 64 => *last.into_mut() |= 1 << (number % 64),
            _ => *self.0.entry(number / 64).or_default() |= 1 << (number % 64),
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, number: u64) {
        if let Entry::Occupied(mut word) = self.0.entry(number / 64) {
            *word.get_mut() &= !(1 << (number % 64));
            if *word.get() == 0 {
                word.remove();
            }
        }
    }

    pub(crate) fn contains(&self, number: u64) -> bool {
        self.first_from(number) == Some(number)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = u64> {
        std::iter::successors(self.first_from(0), |last| self.first_from(last + 1))
    }

    /// The least member that is at least `start`.
    pub(crate) fn first_from(&self, start: u64) -> Option<u64> {
        self.0.range(start / 64..).find_map(|(&word, &bits)| {
            let bits = if word == start / 64 { bits >> (start % 64) << (start % 64) } else { bits };
            (bits != 0).then(|| word * 64 + u64::from(bits.trailing_zeros()))
        })
    }
}
