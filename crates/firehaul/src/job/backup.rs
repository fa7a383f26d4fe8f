//! The file that holds what a delete removes.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::disk::{lock, sync_name};
use crate::Error;
use crate::format::compression::Compression;

/// It stands under its own name from the start, since after a crash it is the only copy of what it holds.
pub(super) struct Backup {
    path: PathBuf,
    file: File,
}

/// Where a backup ends, as far as a checkpoint knows.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    len: u64,
    /// Of the last bytes, to tell this backup from one that another job has made under the same name.
    tail_digest: u64,
}

impl Mark {
    fn of(mut file: &File, len: u64) -> io::Result<Self> {
        let (start, mut tail) = (file.seek(SeekFrom::Start(len.saturating_sub(4096)))?, Vec::new());
        file.take(len - start).read_to_end(&mut tail)?;
        Ok(Self { len: start + tail.len() as u64, tail_digest: Backup::digest(&tail) })
    }
}

impl Backup {
    /// Whether a new job may start a backup here.
    pub(super) fn check(path: &Path, overwrite: bool) -> Result<(), Error> {
        let refuse = |why| Err(Error::Usage(format!("{} {why}", path.display())));
        match fs::metadata(path) {
            Ok(found) if !found.is_file() => {
                refuse("is not a regular file, so a backup there would not be safe")
            }
            Ok(found) if found.len() > 0 && !overwrite => refuse(
                "exists; give --resume to go on with it, name another backup, or give --overwrite",
            ),
            _ => Ok(()),
        }
    }

    /// Keeps what lies before `mark`. This job has deleted nothing that lies after it.
    pub(super) fn open(path: PathBuf, mark: Mark, overwrite: bool) -> Result<Self, Error> {
        let file = File::options().read(true).append(true).create(true).open(&path);
        let file = file.map_err(Error::file(&path))?;
        lock(&file, &path)?;
        let refuse = |why| Err(Error::Usage(format!("cannot resume: {} {why}", path.display())));
        if Mark::of(&file, mark.len).map_err(Error::file(&path))? != mark {
            return refuse("is gone or cut short, or is another job's backup");
        }
        if mark.len == 0 && !overwrite && file.metadata().map_err(Error::file(&path))?.len() > 0 {
            return refuse(
                "holds records that this job has not deleted, and may be another job's backup; move it away, or give --overwrite",
            );
        }
        file.set_len(mark.len).map_err(Error::file(&path))?;
        sync_name(&path);
        Ok(Self { path, file })
    }

    /// Appends lines durably, and gives the new end.
    pub(super) fn add(&self, lines: &[u8]) -> Result<Mark, Error> {
        let add = || {
            let len = self.file.metadata()?.len();
            let written = Compression::of(&self.path).frame(&self.file).and_then(|mut frame| {
                frame.write_all(lines)?;
                frame.finish()
            });
            // Half a line would make the records before it harder to get back.
            written.inspect_err(|_| _ = self.file.set_len(len))?;
            self.file.sync_data()?;
            Mark::of(&self.file, self.file.metadata()?.len())
        };
        add().map_err(Error::file(&self.path))
    }

    /// Tells whether a record is still as it was backed up. It is 0 for none.
    pub(super) fn digest(line: &[u8]) -> u64 {
        if line.is_empty() { 0 } else { siphasher::sip::SipHasher13::new().hash(line) }
    }
}
