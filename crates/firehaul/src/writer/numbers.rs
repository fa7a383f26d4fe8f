//! A set of write numbers, which lie in dense runs.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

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

    /// The least member that is at least `start`.
    pub(crate) fn first_from(&self, start: u64) -> Option<u64> {
        self.0.range(start / 64..).find_map(|(&word, &bits)| {
            let bits = if word == start / 64 { bits >> (start % 64) << (start % 64) } else { bits };
            (bits != 0).then(|| word * 64 + u64::from(bits.trailing_zeros()))
        })
    }
}
