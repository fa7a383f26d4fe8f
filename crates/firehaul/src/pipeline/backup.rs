//! The file that holds what a job removes.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::time::SystemTime;

use super::append::{AppendFile, Mark};
use crate::Error;
use crate::format::compression::Compression;
use crate::message::{message, option};

/// It is the only copy of what it holds, so it stands under its own name from the start, and nothing replaces it.
pub(super) struct Backup(AppendFile);

impl Backup {
    /// Goes on from where an earlier run marked it, or starts it.
    pub(super) fn open(path: &Path, earlier: Option<Mark>) -> Result<Self, Error> {
        let shown = path.display();
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return Err(Error::usage(format!(
                "{shown} is not a regular file, so a backup there would not be safe"
            )));
        }
        let Some(mark) = earlier else {
            return AppendFile::create(path, || check_unused(path)).map(Self);
        };
        // Another job may have started in a backup that was empty, and only its creation time would show that.
        let mark = Mark { born: mark.born.or(Some(SystemTime::UNIX_EPOCH)), ..mark };
        let advice =
            if mark.len == 0 { "; this job has deleted nothing, so move it away" } else { "" };
        AppendFile::resume(path, path, mark, mark.len > 0)?.map(Self).ok_or_else(|| {
            Error::usage(format!(
                "cannot resume: {shown} is gone or cut short, or is another job's backup{advice}"
            ))
        })
    }

    /// Appends lines durably.
    pub(super) fn add(&mut self, lines: &[u8]) -> Result<(), Error> {
        if !lines.is_empty() {
            self.add_frame(lines)?;
        }
        Ok(())
    }

    pub(super) fn sync(&mut self) -> Result<Mark, Error> {
        self.0.sync()
    }

    pub(super) fn finish(mut self) -> Result<(), Error> {
        // A compressed file with no frame at all would not open.
        if self.sync()?.len == 0 { self.add_frame(&[]) } else { Ok(()) }
    }

    fn add_frame(&mut self, lines: &[u8]) -> Result<(), Error> {
        self.0.append(|file| {
            let mut frame = Compression::of(&self.0.name).frame(file)?;
            frame.write_all(lines)?;
            frame.finish()
        })?;
        self.sync().map(drop)
    }
}

fn check_unused(path: &Path) -> Result<(), Error> {
    let is_unused = || {
        let file = File::open(path)?;
        Ok::<_, std::io::Error>(
            file.metadata()?.len() == 0 || Compression::of(path).reader(file)?.read(&mut [0])? == 0,
        )
    };
    if is_unused().unwrap_or(false) {
        return Ok(());
    }
    Err(Error::Usage(message!(
        "{} exists, and may be the only copy of what it holds; name another backup, or give {} to go on with it",
        path.display(),
        option("resume").on()
    )))
}
