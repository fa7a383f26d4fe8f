//! A set of write numbers, which lie in dense runs.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

/// One bit for each number, and no memory for the stretches between them.
#[derive(Clone, Debug, Default)]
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

    pub(crate) fn first(&self) -> Option<u64> {
        self.0.first_key_value().map(|(word, bits)| word * 64 + u64::from(bits.trailing_zeros()))
    }
}
