//! Where an export goes. A file appears under its name only when it is whole.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::CrcReader;
use serde::{Deserialize, Serialize};

use super::checkpoint::{Checkpoint, Identity};
use super::disk::{Lock, rename_durably, resolve};
use super::{Monitor, Options};
use crate::Error;
use crate::format::compression::{Compression, Frame};
use crate::format::{Convert, Spool, Writing};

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
    /// Adds the output to a job's identity. A job that writes to a stream has none.
    pub(super) fn identify(
        &self,
        identity: Identity,
        options: &Options,
    ) -> Result<Option<Identity>, Error> {
        let Some(place) = self.place()? else {
            return Checkpoint::rule_out(options, "an export to a stream").map(|()| None);
        };
        let identity = identity.naming("output", place.display().to_string());
        Ok(Some(identity.requiring("way of writing files", &options.formats)))
    }

    fn name(&self) -> &Path {
        match self {
            Self::File(path) => path,
            Self::Stdout => Path::new("-"),
        }
    }

    /// The file's real place, unless the output is a stream.
    fn place(&self) -> Result<Option<PathBuf>, Error> {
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
            _ => Ok(Some(resolve(path))),
        }
    }
}

/// How much of a draft a checkpoint accounts for.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Extent {
    pub(super) len: u64,
    /// Of the last bytes, to tell this draft from one that another job has left under the same name.
    tail_crc: u32,
}

impl Extent {
    fn of(mut draft: &File, len: u64) -> io::Result<Self> {
        let start = draft.seek(SeekFrom::Start(len.saturating_sub(64 << 10)))?;
        let mut tail = CrcReader::new(draft.take(len - start));
        let len = start + io::copy(&mut tail, &mut io::sink())?;
        Ok(Self { len, tail_crc: tail.crc().sum() })
    }
}

/// An output that is being written. It takes JSON Lines, whatever its format.
pub(super) struct Sink {
    name: String,
    compression: Compression,
    destination: Destination,
    /// For a format that is made at the end.
    conversion: Option<(Spool, Convert)>,
    frame: Option<Frame<Box<dyn Write + Send>>>,
}

enum Destination {
    Stdout,
    /// A named pipe or a device.
    Stream(Arc<File>),
    File(Draft),
}

/// The file that stands beside the real one until it is whole.
struct Draft {
    file: Arc<File>,
    path: PathBuf,
    place: PathBuf,
    overwrite: bool,
    _lock: Lock,
}

impl Draft {
    /// Keeps the `kept` part of an earlier run's draft.
    fn open(place: PathBuf, overwrite: bool, kept: Extent) -> Result<Self, Error> {
        Self::check_place(&place, overwrite)?;
        let (_lock, path) = (Lock::take(&place)?, place.with_added_extension("firehaul-partial"));
        let found = File::open(&path).and_then(|file| Extent::of(&file, kept.len));
        if found.unwrap_or_default() != kept {
            let path = path.display();
            return Err(Error::Usage(format!(
                "cannot resume: {path} is gone or has changed; run the job without --resume"
            )));
        }
        let file = Self::stand_in(&path, &place, kept.len).map_err(Error::file(&place))?;
        Ok(Self { file: file.into(), path, place, overwrite, _lock })
    }

    fn stand_in(path: &Path, place: &Path, kept: u64) -> io::Result<File> {
        let file = File::options().read(true).append(true).create(true).open(path)?;
        file.set_len(kept)?;
        // Replacing a private file must not make its data public.
        if let Ok(replaced) = fs::metadata(place) {
            file.set_permissions(replaced.permissions())?;
        }
        Ok(file)
    }

    fn check_place(place: &Path, overwrite: bool) -> Result<(), Error> {
        match overwrite || !place.exists() {
            true => Ok(()),
            false => Err(Error::Usage(format!(
                "{} exists; name another file, or give --overwrite",
                place.display()
            ))),
        }
    }

    /// Gives the real name to the file at `whole`.
    fn publish(&self, whole: &Path) -> Result<(), Error> {
        Self::check_place(&self.place, self.overwrite)?;
        rename_durably(whole, &self.place).map_err(Error::file(&self.place))
    }
}

impl Sink {
    /// Opens the output. If it is a file, the `kept` part of an earlier run's draft stays.
    pub(super) async fn open(
        output: &Output,
        options: &Options,
        monitor: &Monitor,
        kept: Extent,
    ) -> Result<Self, Error> {
        let name = output.to_string();
        let convert = match options.formats.format_of(output.name()).writing() {
            Writing::Direct => None,
            Writing::Converted(convert) => Some(convert),
            Writing::Never => {
                return Err(Error::Usage(format!(
                    "{name} would be in a format that firehaul only reads; choose another"
                )));
            }
        };
        let destination = match (output, output.place()?) {
            (_, Some(place)) => Destination::File(Draft::open(place, options.overwrite, kept)?),
            (Output::File(path), None) => {
                let opened = File::options().append(true).open(path);
                Destination::Stream(opened.map_err(Error::file(path))?.into())
            }
            (Output::Stdout, None) => Destination::Stdout,
        };
        let spool = |convert| {
            let file = match &destination {
                Destination::File(draft) => draft.file.clone(),
                _ => Spool::temporary()?,
            };
            let (on_note, interrupt) = (options.on_note.clone(), monitor.interrupt.clone());
            Ok((Spool { file, options: options.formats.clone(), on_note, interrupt }, convert))
        };
        let conversion = convert.map(spool).transpose().map_err(Error::file(&name))?;
        let compression = Compression::of(output.name());
        Ok(Self { name, compression, destination, conversion, frame: None })
    }

    fn writer(&self) -> Box<dyn Write + Send> {
        match &self.destination {
            Destination::Stdout => Box::new(io::stdout()),
            Destination::Stream(file) | Destination::File(Draft { file, .. }) => {
                Box::new(file.clone())
            }
        }
    }

    pub(super) fn write(&mut self, lines: &[u8]) -> Result<(), Error> {
        let mut write = || {
            let frame = match (self.frame.take(), &self.conversion) {
                (Some(frame), _) => frame,
                (None, Some((spool, _))) => {
                    Spool::COMPRESSION.frame(Box::new(spool.file.clone()) as _)?
                }
                (None, None) => self.compression.frame(self.writer())?,
            };
            self.frame.insert(frame).write_all(lines)
        };
        write().map_err(Error::file(&self.name))
    }

    /// Makes what has been written whole and durable, and gives its extent.
    pub(super) fn sync(&mut self) -> Result<Extent, Error> {
        let mut sync = || {
            self.frame.take().map_or(Ok(()), Frame::finish)?;
            let Destination::File(Draft { file, .. }) = &self.destination else {
                return Ok(Extent::default());
            };
            file.sync_data()?;
            Extent::of(file, file.metadata()?.len())
        };
        sync().map_err(Error::file(&self.name))
    }

    /// Converts the records if need be, and gives the file its name. It blocks.
    pub(super) fn finish(&mut self) -> Result<(), Error> {
        // A compressed file with no frame at all would not open.
        self.write(&[])?;
        self.sync()?;
        match (&self.destination, &self.conversion) {
            (Destination::File(draft), None) => draft.publish(&draft.path),
            (Destination::File(draft), Some(_)) => {
                let path = draft.place.with_added_extension("firehaul-new");
                let convert = || {
                    let file =
                        Draft::stand_in(&path, &draft.place, 0).map_err(Error::file(&self.name))?;
                    self.convert(&file)?;
                    file.sync_data().map_err(Error::file(&self.name))?;
                    draft.publish(&path)
                };
                let converted = convert();
                let _ = fs::remove_file(if converted.is_ok() { &draft.path } else { &path });
                converted
            }
            _ => self.convert(self.writer()),
        }
    }

    fn convert(&self, output: impl Write + Send) -> Result<(), Error> {
        let Some((spool, convert)) = &self.conversion else { return Ok(()) };
        let write = || {
            let mut output = BufWriter::with_capacity(128 << 10, self.compression.frame(output)?);
            convert(spool, &mut output)?;
            output.into_inner()?.finish()
        };
        write().map_err(|cause| match spool.interrupt.is_cancelled() {
            true => Error::Interrupted,
            false => Error::file(&self.name)(cause),
        })
    }

    /// Removes a draft that nothing will resume.
    pub(super) fn discard(self) {
        if let Destination::File(draft) = &self.destination {
            let _ = fs::remove_file(&draft.path);
        }
    }
}
