//! The file that holds what a delete removes.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::disk::{lock, sync_name};
use crate::Error;
use crate::format::compression::Compression;

/// It stands under its own name from the start, since after a crash it is the only copy of what it holds.
pub(super) struct Backup {
    path: PathBuf,
    file: File,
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

    /// Keeps the first `len` bytes. Nothing after them was deleted.
    pub(super) fn open(path: PathBuf, len: u64) -> Result<Self, Error> {
        let file =
            File::options().append(true).create(true).open(&path).map_err(Error::file(&path))?;
        lock(&file, &path)?;
        if file.metadata().map_err(Error::file(&path))?.len() < len {
            return Err(Error::Usage(format!(
                "cannot resume: the backup {} is gone or cut short",
                path.display()
            )));
        }
        file.set_len(len).map_err(Error::file(&path))?;
        sync_name(&path);
        let backup = Self { path, file };
        // A compressed file with no frame at all would not open.
        backup.add(&[]).map(|_| backup)
    }

    /// Appends lines durably, and gives the new length.
    pub(super) fn add(&self, lines: &[u8]) -> Result<u64, Error> {
        let add = || {
            let len = self.file.metadata()?.len();
            let written = Compression::of(&self.path).frame(&self.file).and_then(|mut frame| {
                frame.write_all(lines)?;
                frame.finish()
            });
            // Half a line would make the records before it harder to get back.
            written.inspect_err(|_| _ = self.file.set_len(len))?;
            self.file.sync_data()?;
            Ok(self.file.metadata()?.len())
        };
        add().map_err(Error::file(&self.path))
    }

    /// Tells whether a record is still as it was backed up. It is 0 for none.
    pub(super) fn digest(line: &[u8]) -> u64 {
        if line.is_empty() { 0 } else { siphasher::sip::SipHasher13::new().hash(line) }
    }
}
