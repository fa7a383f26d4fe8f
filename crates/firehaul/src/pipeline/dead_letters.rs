//! What a job does with the records that failed or are in doubt.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::append::{AppendFile, Mark};
use super::disk::absolute;
use super::{Monitor, Options};
use crate::message::{message, option};
use crate::{Error, Failure};

/// The dead-letter file of an earlier run, and where that run had got to in it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Marked {
    pub(super) path: String,
    #[serde(flatten)]
    pub(super) mark: Mark,
}

pub(super) struct DeadLetters {
    file: Mutex<Option<LetterFile>>,
    monitor: Monitor,
    /// Whether the job goes on after a failure. If not, nothing is added here.
    pub(super) goes_on: bool,
}

enum LetterFile {
    Regular(AppendFile),
    /// A pipe or a device, which cannot be synced or cut back.
    Stream(File, PathBuf),
}

impl DeadLetters {
    /// Opens the file before anything is written, so that a path that cannot be used shows at once.
    pub(super) fn open(
        earlier: Option<&Marked>,
        is_rehearsal: bool,
        options: &Options,
        monitor: &Monitor,
    ) -> Result<Self, Error> {
        let path = options.dead_letter.as_deref();
        let mut kept = None;
        // The letters after the mark are dropped, since their records are about to be tried again.
        if let Some(Marked { path: marked, mark }) = earlier {
            let same = path.filter(|path| absolute(path) == *marked);
            let marked = same.unwrap_or(marked.as_ref());
            match marked.is_file().then(|| AppendFile::resume(marked, marked, *mark, false)) {
                Some(resumed) if same.is_some() => kept = resumed?.map(LetterFile::Regular),
                // It is not this run's file, so it may be in another job's hands.
                _ => {}
            }
        }
        let file = kept
            .map(Ok)
            .or_else(|| path.map(|path| create(path, options.overwrite)))
            .transpose()?;
        let goes_on = file.is_some() || is_rehearsal || monitor.takes_failures();
        Ok(Self { file: file.into(), monitor: monitor.clone(), goes_on })
    }

    pub(super) fn add(&self, failure: &Failure) -> Result<(), Error> {
        let write = |mut file: &File| {
            file.write_all((failure.spelled_dead_letter(self.monitor.spelling) + "\n").as_bytes())
        };
        let mut has_file = true;
        match &*self.file.lock() {
            Some(LetterFile::Regular(file)) => file.append(write)?,
            Some(LetterFile::Stream(file, name)) => write(file).map_err(Error::file(name))?,
            None => has_file = false,
        }
        self.monitor.report(failure, has_file);
        Ok(())
    }

    /// Makes the letters so far durable.
    pub(super) fn sync(&self) -> Result<Option<Marked>, Error> {
        let Some(LetterFile::Regular(file)) = &mut *self.file.lock() else { return Ok(None) };
        Ok(Some(Marked { mark: file.sync()?, path: absolute(&file.name) }))
    }

    /// Lets go of the file, which a task that outlives the job must not keep locked.
    pub(super) fn close(&self) {
        self.file.lock().take();
    }
}

fn create(path: &Path, overwrite: bool) -> Result<LetterFile, Error> {
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        let stream = File::options().append(true).open(path).map_err(Error::file(path))?;
        return Ok(LetterFile::Stream(stream, path.into()));
    }
    let check = || match !overwrite && fs::metadata(path).is_ok_and(|found| found.len() > 0) {
        true => Err(Error::Usage(message!(
            "{} is not empty; name another dead-letter file, or give {}",
            path.display(),
            option("overwrite").on()
        ))),
        false => Ok(()),
    };
    AppendFile::create(path, check).map(LetterFile::Regular)
}
