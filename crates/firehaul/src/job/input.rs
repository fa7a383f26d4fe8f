//! A job's inputs, read on a thread of their own.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use same_file::Handle;

use super::disk::absolute;
use crate::format::compression::Compression;
use crate::format::{self, Blocks};
use crate::{Error, Timestamp};

/// Where records come from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Input {
    /// A file of JSON Lines, compressed if its name ends in `.gz` or `.zst`; or a named pipe.
    File(PathBuf),
    /// Standard input.
    Stdin,
}

/// `-` is standard input.
impl From<PathBuf> for Input {
    fn from(path: PathBuf) -> Self {
        if path == Path::new("-") { Self::Stdin } else { Self::File(path) }
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Stdin => f.write_str("-"),
        }
    }
}

impl Input {
    /// What shows that a regular file has not changed; `None` for a stream. Fails if the input cannot be read.
    pub(super) fn fingerprint(&self) -> Result<Option<Fingerprint>, Error> {
        let Self::File(path) = self else { return Ok(None) };
        let inspect = || match std::fs::metadata(path)? {
            found if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            // Opening a named pipe would wait for its writer.
            found if !found.is_file() => Ok(None),
            found => {
                File::open(path)?;
                let modified = Timestamp::from(found.modified()?).to_string();
                Ok(Some(Fingerprint { place: absolute(path), bytes: found.len(), modified }))
            }
        };
        inspect().map_err(Error::file(path))
    }

    pub(super) fn is(&self, other: &Path) -> bool {
        let own = match self {
            Self::File(path) if path.is_file() => Handle::from_path(path),
            Self::File(_) => return false,
            Self::Stdin => Handle::stdin(),
        };
        matches!((own, Handle::from_path(other)), (Ok(own), Ok(other)) if own == other)
    }

    pub(super) fn blocks(&self, max_record: usize, meter: &Arc<Meter>) -> io::Result<Blocks> {
        let (input, compression): (Box<dyn Read + Send>, _) = match self {
            Self::File(path) => (Box::new(File::open(path)?), Compression::of(path)),
            Self::Stdin => (Box::new(io::stdin()), Compression::None),
        };
        Ok(format::blocks(compression.reader(Metered { input, meter: meter.clone() })?, max_record))
    }
}

#[derive(serde::Serialize)]
pub(super) struct Fingerprint {
    #[serde(skip)]
    pub(super) place: String,
    pub(super) bytes: u64,
    modified: String,
}

/// How much of the input has been read, from which the number of records is guessed.
#[derive(Default)]
pub(super) struct Meter {
    /// Zero if some input is a stream.
    pub(super) total_bytes: AtomicU64,
    bytes: AtomicU64,
    expected: AtomicU64,
}

impl Meter {
    pub(super) fn records_so_far(&self, records: u64) {
        let share = self.bytes.load(Relaxed) as f64 / self.total_bytes.load(Relaxed) as f64;
        self.expected.store((records as f64 / share).round() as u64, Relaxed);
    }

    pub(super) fn expected(&self) -> Option<u64> {
        Some(self.expected.load(Relaxed)).filter(|&records| records > 0)
    }
}

struct Metered {
    input: Box<dyn Read + Send>,
    meter: Arc<Meter>,
}

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|&len| _ = self.meter.bytes.fetch_add(len as u64, Relaxed))
    }
}
