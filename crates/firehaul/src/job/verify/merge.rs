//! Two sorted sides, key by key.

use std::iter::Peekable;
use std::sync::Arc;
use std::{fmt, io};

use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::pipeline::{Entries, no_room};
use crate::record::compare::FieldDifference;
use crate::store::{Comparison, Model};

/// A key on which the two sides disagree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Difference {
    /// Only the first side has it.
    Missing(String),
    /// Only the second side has it.
    Extra(String),
    /// Both have it, with different content.
    Differs {
        /// The document's path below the address, or the row key.
        key: String,
        /// The first field or column that differs.
        field: String,
        /// What the first side has there, cut short if long.
        first: String,
        /// What the second side has there.
        second: String,
    },
}

/// How many keys came out each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Verified {
    /// Distinct keys on either side: the sum of the next four.
    pub read: u64,
    /// Equal on both sides.
    pub same: u64,
    /// On the first side alone.
    pub missing: u64,
    /// On the second side alone.
    pub extra: u64,
    /// On both, with different content.
    pub different: u64,
    /// The time taken.
    pub seconds: f64,
}

type OnDifference = dyn Fn(Difference) -> Result<(), Error> + Send + Sync;

#[derive(Clone, Default)]
pub(super) struct Listener(pub(super) Option<Arc<OnDifference>>);

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map(|_| ..).fmt(f)
    }
}

pub(super) fn compare(
    sides: [Entries; 2],
    model: &dyn Model,
    Listener(listener): &Listener,
    stop: &CancellationToken,
) -> Result<Verified, Error> {
    let mut sides = sides.map(Iterator::peekable);
    let mut counts = Verified::default();
    while let Some(key) = next_key(&mut sides).map_err(no_room)? {
        if counts.read % 1024 == 0 && stop.is_cancelled() {
            return Err(Error::Interrupted);
        }
        let [mut first, mut second] = sides.each_mut().map(|side| values(side, &key));
        let comparison = model.compare(&mut first, &mut second);
        let key = || model.key_text(&key).into_owned();
        drop((first, second));
        // A side that broke off may have had more for this key.
        next_error(&mut sides).map_err(no_room)?;
        let (count, difference) = match comparison {
            Comparison::Neither => continue,
            Comparison::Both(None) => (&mut counts.same, None),
            Comparison::OnlyFirst => (&mut counts.missing, Some(Difference::Missing(key()))),
            Comparison::OnlySecond => (&mut counts.extra, Some(Difference::Extra(key()))),
            Comparison::Both(Some(FieldDifference { field, values: [first, second] })) => (
                &mut counts.different,
                Some(Difference::Differs { key: key(), field, first, second }),
            ),
        };
        *count += 1;
        counts.read += 1;
        difference
            .zip(listener.as_ref())
            .map_or(Ok(()), |(difference, listener)| listener(difference))?;
    }
    Ok(counts)
}

fn next_key(sides: &mut [Peekable<Entries>; 2]) -> io::Result<Option<Vec<u8>>> {
    next_error(sides)?;
    Ok(sides.iter_mut().filter_map(|side| Some(&side.peek()?.as_ref().ok()?.0)).min().cloned())
}

fn next_error(sides: &mut [Peekable<Entries>; 2]) -> io::Result<()> {
    sides.iter_mut().try_for_each(|side| side.next_if(Result::is_err).transpose().map(drop))
}

/// Takes the values that a side has for this key.
fn values<'a>(side: &'a mut Peekable<Entries>, key: &'a [u8]) -> impl Iterator<Item = Vec<u8>> {
    let has_key =
        move |entry: &io::Result<(Vec<u8>, _)>| entry.as_ref().is_ok_and(|(own, _)| own == key);
    std::iter::from_fn(move || Some(side.next_if(has_key)?.ok()?.1))
}
