//! The keys that a query picks, listed before any is changed. A change can move a document further along a
//! query's order, where the scan would meet it again.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Seek};
use std::path::PathBuf;
use std::sync::OnceLock;

use futures::TryStreamExt;

use crate::job::sorter::{Sorter, read_item, write_item};
use crate::read::key_text;
use crate::{Error, Scan};

/// Sorting by this much of a hash first keeps neighbouring keys apart.
const SCATTER_BYTES: usize = 2;

pub(super) struct KeyList {
    /// Absent for a job that cannot be resumed.
    path: Option<PathBuf>,
    filled: OnceLock<File>,
}

impl KeyList {
    pub(super) fn beside(checkpoint: Option<PathBuf>) -> Self {
        Self {
            path: checkpoint.map(|path| path.with_added_extension("firehaul-keys")),
            filled: OnceLock::new(),
        }
    }

    fn unusable(&self) -> impl Fn(io::Error) -> Error + use<> {
        let place = self.path.clone().unwrap_or_else(std::env::temp_dir);
        move |cause| Error::file(&place)(cause)
    }

    /// Lists each key once.
    pub(super) async fn fill(&self, keys: &Scan) -> Result<(), Error> {
        let (mut sorter, mut batches) = (Sorter::default(), keys.batches());
        while let Some(batch) = batches.try_next().await? {
            let mut keys = Vec::new();
            batch.for_each(|record| keys.push(key_text(record)))?;
            for key in keys {
                let hash = crate::writer::hash_key(key.as_bytes()).to_le_bytes();
                sorter
                    .push(&[&hash[..SCATTER_BYTES], key.as_bytes()].concat(), &[])
                    .map_err(Error::file(std::env::temp_dir()))?;
            }
        }
        let path = self.path.clone();
        let write = move || {
            let create = |path| {
                File::options().read(true).write(true).create(true).truncate(true).open(path)
            };
            let (mut out, mut last) =
                (BufWriter::new(path.map_or_else(tempfile::tempfile, create)?), Vec::new());
            for entry in sorter.finish()? {
                let (key, _) = entry?;
                if key != last {
                    write_item(&mut out, &key[SCATTER_BYTES..])?;
                }
                last = key;
            }
            let file = out.into_inner()?;
            file.sync_data().map(|()| file)
        };
        let file = tokio::task::spawn_blocking(write).await.expect("sorting does not panic");
        let _ = self.filled.set(file.map_err(self.unusable())?);
        Ok(())
    }

    /// The keys from byte `start` on, in groups, each with the byte at which it ends.
    pub(super) fn read(
        &self,
        start: u64,
        at_once: usize,
    ) -> Result<impl Iterator<Item = Result<(Vec<String>, u64), Error>> + use<>, Error> {
        let unusable = self.unusable();
        let file = self
            .filled
            .get()
            .map_or_else(|| File::open(self.path.clone().unwrap_or_default()), File::try_clone);
        let mut input = BufReader::new(file.map_err(&unusable)?);
        input.seek(io::SeekFrom::Start(start)).map_err(&unusable)?;
        let mut group = move || {
            let keys = std::iter::from_fn(|| read_item(&mut input).transpose()).take(at_once);
            let keys = keys
                .map(|key| String::from_utf8(key?).map_err(io::Error::other))
                .collect::<io::Result<Vec<_>>>()?;
            Ok((!keys.is_empty()).then_some((keys, input.stream_position()?)))
        };
        Ok(std::iter::from_fn(move || group().map_err(&unusable).transpose()))
    }

    pub(super) fn remove(&self) {
        self.path.iter().for_each(|path| _ = fs::remove_file(path));
    }
}
