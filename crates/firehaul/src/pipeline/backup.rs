//! The file that holds what a job removes.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::time::SystemTime;

use super::append::{AppendFile, Mark, holds_something};
use super::files::{Digest, Manifest, Provenance};
use crate::Error;
use crate::format::compression::Compression;
use crate::message::{message, option};

/// It is the only copy of what it holds, so it stands under its own name from the start, and nothing replaces it.
pub(super) struct Backup {
    file: AppendFile,
    manifest: Option<Manifest>,
}

impl Backup {
    /// Goes on from where an earlier run marked it, or starts it.
    pub(super) fn open(path: &Path, earlier: Option<Mark>) -> Result<Self, Error> {
        let shown = path.display();
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return Err(Error::usage(format!(
                "{shown} is not a regular file, so a backup there would not be safe"
            )));
        }
        let of = |file| Self { file, manifest: None };
        let Some(mark) = earlier else {
            return AppendFile::create(path, || check_unused(path))
                .inspect(|_| Manifest::release(path))
                .map(of);
        };
        // Another job may have started in a backup that was empty, and only its creation time would show that.
        let mark = Mark { born: mark.born.or(Some(SystemTime::UNIX_EPOCH)), ..mark };
        let advice =
            if mark.len == 0 { "; this job has deleted nothing, so move it away" } else { "" };
        AppendFile::resume(path, path, mark, mark.len > 0)?.map(of).ok_or_else(|| {
            Error::usage(format!(
                "cannot resume: {shown} is gone or cut short, or is another job's backup{advice}"
            ))
        })
    }

    /// Writes a manifest with no count, so that a backup that is never finished still says where it belongs.
    pub(super) fn describe(&mut self, provenance: Provenance) -> Result<(), Error> {
        let manifest = self.manifest.insert(Manifest::new(provenance));
        manifest.is_backup = true;
        manifest.save_beside(&self.file.name)
    }

    /// Appends lines durably.
    pub(super) fn add(&mut self, lines: &[u8]) -> Result<(), Error> {
        if !lines.is_empty() {
            self.file.append_frame(lines)?;
            self.sync()?;
        }
        Ok(())
    }

    pub(super) fn sync(&mut self) -> Result<Mark, Error> {
        self.file.sync_in_place()
    }

    pub(super) fn finish(mut self) -> Result<(), Error> {
        self.file.finish_frames()?;
        let (path, Some(mut manifest)) = (&self.file.name, self.manifest) else { return Ok(()) };
        manifest.records = Some(count_lines(path).map_err(Error::file(path))?);
        manifest.digest = Some(Digest::of(path).map_err(Error::file(path))?);
        manifest.save_beside(path)
    }
}

fn count_lines(path: &Path) -> io::Result<u64> {
    let mut text =
        BufReader::with_capacity(128 << 10, Compression::of(path).reader(File::open(path)?)?);
    let mut lines = 0;
    while text.skip_until(b'\n')? > 0 {
        lines += 1;
    }
    Ok(lines)
}

fn check_unused(path: &Path) -> Result<(), Error> {
    if !holds_something(path) {
        return Ok(());
    }
    Err(Error::Usage(message!(
        "{} exists, and may be the only copy of what it holds; name another backup, or give {} to go on with it",
        path.display(),
        option("resume").on()
    )))
}
