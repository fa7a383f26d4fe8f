//! The keys of a query that is not in key order: first those that the job has taken, and then the rest.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::pipeline::append::{AppendFile, Mark};
use crate::pipeline::disk::blocking;
use crate::pipeline::sorter::{Sorter, no_room, read_item, write_item};
use crate::{Batch, Error, Scan};

/// A place in the list, in bytes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Keys {
    /// The end of the keys whose records have been read.
    taken: u64,
    /// The end of the rest, once they have been listed.
    listed: Option<u64>,
}

impl Keys {
    /// Moves past the next key.
    pub(super) fn take(&mut self, key: &[u8]) {
        self.taken += (size_of::<u32>() + key.len()) as u64;
    }
}

pub(super) struct KeyList {
    file: AppendFile,
    place: Mutex<Keys>,
}

impl KeyList {
    pub(super) fn open(path: Option<&Path>, place: Keys) -> Result<Self, Error> {
        let resume = |path: &Path| {
            let kept = Mark::at(place.listed.unwrap_or(place.taken));
            let gone =
                || Error::usage(format!("cannot resume: {} is gone or cut short", path.display()));
            AppendFile::resume(path, path, kept, true)?.ok_or_else(gone)
        };
        Ok(Self { file: path.map_or_else(AppendFile::temporary, resume)?, place: place.into() })
    }

    /// Adds the keys of records that are being taken.
    pub(super) fn add(&self, batch: &Batch) -> Result<Keys, Error> {
        let mut keys = Vec::new();
        batch.for_each(|record| {
            write_item(&mut keys, record.stored_key()).expect("a key is short")
        })?;
        self.file.append(|mut file| file.write_all(&keys))?;
        let mut place = self.place.lock();
        place.taken += keys.len() as u64;
        Ok(*place)
    }

    pub(super) fn is_listed(&self) -> bool {
        self.place.lock().listed.is_some()
    }

    /// Adds the keys that the scan now picks and that have not been taken, in its order and up to its limit.
    pub(super) async fn list_the_rest(self: &Arc<Self>, scan: &Scan) -> Result<(), Error> {
        // Keys that are equal keep their order, so those that were taken, which have no rank, come first.
        let list = self.clone();
        let (mut by_key, taken) = blocking(move || list.sort_taken()).await?;
        let (mut rank, mut sorted) = (0u64, Ok(()));
        let add = |key: &[u8]| {
            rank += 1;
            sorted = std::mem::replace(&mut sorted, Ok(()))
                .and_then(|()| by_key.push(key, &rank.to_be_bytes()));
        };
        scan.list_keys(add).await?;
        sorted.map_err(no_room)?;
        let list = self.clone();
        let room = scan.selection.limit.map_or(u64::MAX, |limit| limit.saturating_sub(taken));
        blocking(move || list.add_untaken(by_key, room as usize)).await
    }

    fn sort_taken(&self) -> Result<(Sorter, u64), Error> {
        let mut sorter = Sorter::default();
        let mut count = 0;
        let mut keys = self.reader(0)?;
        while let Some(key) = read_item(&mut keys).map_err(Error::file(&self.file.name))? {
            sorter.push(&key, &[]).map_err(no_room)?;
            count += 1;
        }
        Ok((sorter, count))
    }

    fn add_untaken(&self, by_key: Sorter, room: usize) -> Result<(), Error> {
        let by_rank = || {
            let (mut by_rank, mut last) = (Sorter::default(), None);
            for entry in by_key.into_sorted()? {
                let (key, rank) = entry?;
                if last.as_ref() != Some(&key) && !rank.is_empty() {
                    by_rank.push(&rank, &key)?;
                }
                last = Some(key);
            }
            by_rank.into_sorted()
        };
        let mut rest = by_rank().map_err(no_room)?.take(room);
        self.file.append(|file| {
            let mut out = BufWriter::new(file);
            rest.try_for_each(|entry| write_item(&mut out, &entry?.1))?;
            out.flush()
        })?;
        self.place.lock().listed = Some(self.file.len().map_err(Error::file(&self.file.name))?);
        Ok(())
    }

    /// The place that it has come to, and the keys from there on.
    pub(super) fn untaken(
        &self,
    ) -> Result<(Keys, impl Iterator<Item = Result<Vec<u8>, Error>> + use<>), Error> {
        let place = *self.place.lock();
        let (mut keys, name) = (self.reader(place.taken)?, self.file.name.clone());
        let next = move || read_item(&mut keys).map_err(Error::file(&name)).transpose();
        Ok((place, std::iter::from_fn(next)))
    }

    pub(super) fn sync(&self) -> Result<(), Error> {
        self.file.file.sync_data().map_err(Error::file(&self.file.name))
    }

    fn reader(&self, start: u64) -> Result<BufReader<Arc<File>>, Error> {
        (&*self.file.file).seek(SeekFrom::Start(start)).map_err(Error::file(&self.file.name))?;
        Ok(BufReader::new(self.file.file.clone()))
    }
}
