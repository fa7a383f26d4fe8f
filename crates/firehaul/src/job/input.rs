//! Where a job's records come from.

use std::fmt;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use same_file::Handle;

use super::disk::absolute;
use crate::format::{Content, Stream};
use crate::{Error, Timestamp};

/// Where records come from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Input {
    /// A file, compressed if its name ends in `.gz` or `.zst`; or a named pipe.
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
    /// Fails if the input cannot be read.
    pub(super) fn locate(&self) -> Result<Located, Error> {
        Ok(Located { input: self.clone(), fingerprint: self.fingerprint()? })
    }

    fn fingerprint(&self) -> Result<Option<Fingerprint>, Error> {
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
}

/// An input that is known to be there.
pub(super) struct Located {
    pub(super) input: Input,
    /// A stream has none.
    pub(super) fingerprint: Option<Fingerprint>,
}

/// What shows that a file has not changed.
#[derive(serde::Serialize)]
pub(super) struct Fingerprint {
    #[serde(skip)]
    pub(super) place: String,
    bytes: u64,
    modified: String,
}

impl Content for Located {
    fn name(&self) -> &Path {
        match &self.input {
            Input::File(path) => path,
            Input::Stdin => Path::new("-"),
        }
    }

    fn open(&self) -> io::Result<Stream> {
        Ok(match &self.input {
            Input::File(path) => Box::new(File::open(path)?),
            Input::Stdin => Box::new(io::stdin()),
        })
    }

    fn size(&self) -> Option<u64> {
        self.fingerprint.as_ref().map(|print| print.bytes)
    }

    fn is_local_file(&self) -> bool {
        self.fingerprint.is_some()
    }

    fn open_sibling(&self, path: &[&str]) -> io::Result<Stream> {
        Ok(Box::new(File::open(self.name().with_file_name(PathBuf::from_iter(path)))?))
    }
}
