//! Where an export goes. A file appears under its name only when it is whole.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::disk::{Lock, absolute, rename_durably};
use crate::Error;
use crate::format::compression::{Compression, Frame};

/// Where records go.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Output {
    /// A file, compressed if its name ends in `.gz` or `.zst`; or a named pipe or a device.
    File(PathBuf),
    /// Standard output.
    Stdout,
}

/// `-` is standard output.
impl From<PathBuf> for Output {
    fn from(path: PathBuf) -> Self {
        if path == Path::new("-") { Self::Stdout } else { Self::File(path) }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Stdout => f.write_str("standard output"),
        }
    }
}

impl Output {
    /// The file's real place, unless the output is a stream.
    pub(super) fn place(&self) -> Result<Option<PathBuf>, Error> {
        let Self::File(path) = self else { return Ok(None) };
        match fs::metadata(path) {
            Ok(found) if found.is_dir() => {
                Err(Error::Usage(format!("{self} is a folder; name a file in it")))
            }
            Ok(found) if !found.is_file() => Ok(None),
            // A shell has already opened whatever this leads to.
            _ if ["/dev/stdout", "/dev/stderr", "/dev/fd"]
                .iter()
                .any(|stream| path.starts_with(stream)) =>
            {
                Ok(None)
            }
            _ => Ok(Some(absolute(path).into())),
        }
    }
}

/// An output that is being written.
pub(super) struct Sink {
    name: String,
    compression: Compression,
    frame: Option<Frame<Box<dyn Write + Send>>>,
    /// Absent for standard output.
    file: Option<Arc<File>>,
    draft: Option<Draft>,
}

/// The file that stands beside the real one until it is whole.
struct Draft {
    path: PathBuf,
    place: PathBuf,
    overwrite: bool,
    _lock: Lock,
}

impl Draft {
    fn check_place(place: &Path, overwrite: bool) -> Result<(), Error> {
        match overwrite || !place.exists() {
            true => Ok(()),
            false => Err(Error::Usage(format!(
                "{} exists; name another file, or give --overwrite",
                place.display()
            ))),
        }
    }
}

impl Sink {
    /// Opens the output. If it is a file, the first `kept` bytes of an earlier run's draft stay.
    pub(super) fn open(output: &Output, overwrite: bool, kept: u64) -> Result<Self, Error> {
        let mut sink = Self {
            name: output.to_string(),
            compression: Compression::None,
            frame: None,
            file: None,
            draft: None,
        };
        let Output::File(named) = output else { return Ok(sink) };
        sink.compression = Compression::of(named);
        let Some(place) = output.place()? else {
            sink.file =
                Some(File::options().append(true).open(named).map_err(Error::file(named))?.into());
            return Ok(sink);
        };
        Draft::check_place(&place, overwrite)?;
        let draft = Draft {
            _lock: Lock::take(&place)?,
            path: place.with_added_extension("firehaul-partial"),
            place,
            overwrite,
        };
        if fs::metadata(&draft.path).map_or(0, |found| found.len()) < kept {
            let path = draft.path.display();
            return Err(Error::Usage(format!(
                "cannot resume: {path} is gone or cut short; run the job without --resume"
            )));
        }
        let open = || {
            let file = File::options().append(true).create(true).open(&draft.path)?;
            file.set_len(kept)?;
            // Replacing a private file must not make its data public.
            if let Ok(replaced) = fs::metadata(&draft.place) {
                file.set_permissions(replaced.permissions())?;
            }
            Ok(file)
        };
        sink.file = Some(open().map_err(Error::file(named))?.into());
        sink.draft = Some(draft);
        Ok(sink)
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let mut write = || {
            let frame = match (&mut self.frame, &self.file) {
                (Some(frame), _) => frame,
                (none, Some(file)) => {
                    none.insert(self.compression.frame(Box::new(file.clone()) as _)?)
                }
                (none, None) => none.insert(self.compression.frame(Box::new(io::stdout()) as _)?),
            };
            frame.write_all(bytes)
        };
        write().map_err(Error::file(&self.name))
    }

    /// Makes what has been written whole and durable, and gives its length.
    pub(super) fn sync(&mut self) -> Result<u64, Error> {
        let mut sync = || {
            self.frame.take().map_or(Ok(()), Frame::finish)?;
            let (Some(file), Some(_)) = (&self.file, &self.draft) else { return Ok(0) };
            file.sync_data()?;
            Ok(file.metadata()?.len())
        };
        sync().map_err(Error::file(&self.name))
    }

    /// Gives the file its name.
    pub(super) fn finish(&mut self) -> Result<(), Error> {
        // A compressed file with no frame at all would not open.
        self.write(&[])?;
        self.sync()?;
        let Some(draft) = &self.draft else { return Ok(()) };
        Draft::check_place(&draft.place, draft.overwrite)?;
        rename_durably(&draft.path, &draft.place).map_err(Error::file(&self.name))
    }

    /// Removes a draft that nothing will resume.
    pub(super) fn discard(self) {
        self.draft.inspect(|draft| _ = fs::remove_file(&draft.path));
    }
}
