//! The keyword `types`, on the way out of Bigtable and on the way in.

use std::cell::Cell;
use std::sync::Arc;

use firehaul::{Batch, CellTypes, Database, Error, Invalid, Record, Rules};
use pyo3::prelude::*;

use crate::error::{Raise, usage};

thread_local! {
    static ENCODED: Cell<Record> = Cell::default();
}

/// The keyword as it was given.
#[derive(FromPyObject)]
pub(crate) enum Types {
    Text(String),
    Pairs(Vec<(String, String)>),
}

impl Types {
    pub(crate) fn parse(self, database: &Database) -> PyResult<CellTypes> {
        if !matches!(database, Database::Bigtable(_)) {
            return Err(usage("types is for Bigtable; Firestore's values have their own"));
        }
        let types = match self {
            Self::Text(text) => text.parse(),
            Self::Pairs(pairs) => {
                CellTypes::new(pairs.iter().map(|(name, kind)| (&**name, &**kind)))
            }
        };
        types.map_err(Error::usage).or_raise()
    }
}

/// Gives Bigtable's rows their types, and leaves Firestore's documents as they are.
#[derive(Clone)]
pub(crate) struct Decoder(Option<Arc<CellTypes>>);

impl Decoder {
    pub(crate) fn new(types: Option<Types>, database: &Database) -> PyResult<Self> {
        let types = types.map(|types| types.parse(database)).transpose()?;
        let is_bigtable = matches!(database, Database::Bigtable(_));
        Ok(Self(is_bigtable.then(|| types.unwrap_or_default().into())))
    }

    /// None for Firestore.
    pub(crate) fn cell_types(&self) -> Option<&CellTypes> {
        self.0.as_deref()
    }

    pub(crate) fn decode<'r>(
        &self,
        record: &'r Record,
        spare: &'r mut Record,
    ) -> Result<&'r Record, Error> {
        let Some(types) = &self.0 else { return Ok(record) };
        types.decode(record, spare).map_err(Error::usage)?;
        Ok(spare)
    }
}

/// Records that arrived together, and how to read them.
pub(crate) struct TypedBatch {
    pub(crate) batch: Batch,
    pub(crate) decoder: Decoder,
}

impl TypedBatch {
    /// Lends each record in turn, up to the first error.
    pub(crate) fn for_each(
        &self,
        mut each: impl FnMut(&Record) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mut spare, mut outcome) = (Record::new(), Ok(()));
        self.batch.for_each(|record| {
            if outcome.is_ok() {
                outcome = self.decoder.decode(record, &mut spare).and_then(&mut each);
            }
        })?;
        outcome
    }
}

/// Turns typed values into their cells' bytes.
pub(crate) struct Encoder {
    pub(crate) types: CellTypes,
    pub(crate) rules: Rules,
}

impl Encoder {
    pub(crate) fn with_encoded<T>(
        &self,
        record: &Record,
        work: impl FnOnce(&Record) -> T,
    ) -> Result<T, Invalid> {
        let (Rules { family, id, .. }, mut encoded) = (&self.rules, ENCODED.take());
        let outcome = self.types.encode(record, family.as_deref(), id.as_deref(), &mut encoded);
        let outcome = outcome.map(|()| work(&encoded));
        ENCODED.set(encoded);
        outcome
    }
}
