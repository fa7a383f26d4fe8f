//! A job's `--jq` filter, if it has one.

use std::borrow::Cow;

use super::Options;
use crate::writer::{Encoder, Stamp};
use crate::{Invalid, Prepared, Record};

#[derive(Clone)]
pub(super) struct Reshape {
    #[cfg(feature = "jq")]
    filter: Option<crate::Filter>,
}

impl Reshape {
    #[cfg_attr(not(feature = "jq"), expect(unused_variables))]
    pub(super) fn of(options: &Options) -> Self {
        Self {
            #[cfg(feature = "jq")]
            filter: options.jq.clone(),
        }
    }

    /// The filter's text.
    pub(super) fn code(&self) -> Option<String> {
        #[cfg(feature = "jq")]
        if let Some(filter) = &self.filter {
            return Some(filter.to_string());
        }
        None
    }

    /// Gives `None` for a record that is dropped.
    #[inline]
    pub(super) fn apply<'r>(&self, record: &'r Record) -> Result<Option<Cow<'r, Record>>, Invalid> {
        #[cfg(feature = "jq")]
        if let Some(filter) = &self.filter {
            return filter.apply(record).map(|result| result.map(Cow::Owned));
        }
        Ok(Some(Cow::Borrowed(record)))
    }

    #[inline]
    pub(super) fn prepare(&self, record: &Record, encoder: &Encoder, stamp: &Stamp) -> Prepared {
        match self.apply(record) {
            Ok(Some(record)) => encoder.record(&record, stamp),
            Ok(None) => Prepared::skipped(),
            Err(cause) => Prepared::unfiltered(cause, record),
        }
    }
}
