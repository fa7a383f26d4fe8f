//! Names only: what is at an address, and keys as text.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use firehaul_qos::QosBuilder;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::{Batch, Scan, Selection};
use crate::bigtable::encode::{BASE64_NAME, unescape_name};
use crate::firestore::Listed;
use crate::record::Quoted;
use crate::{Database, Error, Record, Value};

impl Database {
    /// The collections of a database or a document, a collection's documents, or a table's row keys, in order. A
    /// row key that is not one line of text is given as `__base64__` and its base64.
    pub fn list(
        &self,
        qos: &QosBuilder,
    ) -> Result<BoxStream<'static, Result<Listed, Error>>, Error> {
        if let Self::Firestore(store) = self {
            return Ok(store.reader(qos)?.list());
        }
        let keys = Selection { keys_only: true, ..Selection::default() };
        let listed = async |batch: Batch| {
            let mut keys = Vec::new();
            batch.for_each(|record| {
                keys.push(Ok(Listed { id: key_text(record), missing: false }))
            })?;
            Ok(stream::iter(keys))
        };
        let scan = Scan::new(self, &keys, &qos.clone().max_parallelism(1))?;
        Ok(scan.batches().and_then(listed).try_flatten().boxed())
    }

    /// The key that an id from [`list`](Self::list) stands for, as [`Scan::get`] takes it.
    pub fn key(&self, id: &str) -> Result<Vec<u8>, Error> {
        match self {
            Self::Firestore(_) => Ok(id.into()),
            Self::Bigtable(_) => unescape_name(id.as_bytes()).map(Vec::from).ok_or_else(|| {
                Error::Usage(format!("{} must be base64 after {BASE64_NAME}", Quoted(id)))
            }),
        }
    }
}

/// The key of a record that a scan gave, as [`Database::key`] takes it back.
pub(crate) fn key_text(record: &Record) -> String {
    match record.fields().next().map(|key| (key.key(), key.value())) {
        Some(("__name__", Value::Str(path))) => path.into(),
        Some((_, Value::Str(key))) => row_key_text(key.as_bytes()),
        Some((_, Value::Bytes(key))) => row_key_text(key),
        _ => unreachable!("its key comes first"),
    }
}

pub(crate) fn row_key_text(key: &[u8]) -> String {
    match str::from_utf8(key) {
        Ok(key) if !key.starts_with(BASE64_NAME) && !key.contains(char::is_control) => key.into(),
        _ => format!("{BASE64_NAME}{}", STANDARD.encode(key)),
    }
}
