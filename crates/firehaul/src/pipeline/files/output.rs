//! The file or stream that a job writes, in its format.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

use super::draft::Draft;
use super::{FileTarget, Location, naming, remote};
use crate::Error;
use crate::format::compression::{Compression, Frame};
use crate::format::{Convert, Spool, Writing};
use crate::pipeline::append::Mark;
use crate::pipeline::disk::{open_stream, resolve};
use crate::pipeline::local_sink::{LocalSink, Outlet};
use crate::pipeline::sink::{Opening, Target};
use crate::pipeline::{Monitor, Region};

impl Location {
    /// The real place of a local file that is no stream.
    fn place(&self) -> Result<Option<PathBuf>, Error> {
        let Self::File(path) = self else { return Ok(None) };
        match fs::metadata(path) {
            Ok(found) if found.is_dir() => {
                Err(Error::usage(format!("{self} is a folder; name a file in it")))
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

    fn error(&self, cause: io::Error) -> Error {
        if *self == Self::Standard { Error::stdout(cause) } else { Error::file(self.name())(cause) }
    }
}

/// A [`FileTarget`] whose name and options fit each other.
pub(crate) struct CheckedFile {
    end: FileTarget,
    place: Option<PathBuf>,
    writing: Writing,
}

impl FileTarget {
    pub(crate) fn check(self, monitor: &Monitor) -> Result<CheckedFile, Error> {
        let (place, name) = (self.output.place()?, self.output.name());
        let writing = self.format.writing(name).ok_or_else(|| {
            Error::usage(format!(
                "{} would be in a format that firehaul only reads; choose another",
                self
            ))
        })?;
        naming::check_csv([name], &self.format)?;
        naming::check_output(name, &self.format, monitor)?;
        Ok(CheckedFile { end: self, place, writing })
    }
}

impl Target for CheckedFile {
    type Sink = LocalSink<OutputFile>;

    fn region(&self) -> Result<Region, &'static str> {
        match (&self.end.output, &self.place) {
            (Location::File(_) | Location::Standard, None) => Err("an export to a stream"),
            (output, _) => Ok(Region::whole(output.absolute())),
        }
    }

    fn file(&self) -> Option<PathBuf> {
        self.place.clone()
    }

    async fn open(self, opening: Opening<'_>) -> Result<Self::Sink, Error> {
        let Self { end: FileTarget { output, format, storage }, place, writing } = self;
        let Opening { options, monitor, output: kept, .. } = opening;
        let medium = match (&output, place) {
            (Location::Url(url), _) => {
                let upload = remote::prepare_upload(url, &storage, &opening).await?;
                Medium::File(Draft::for_upload(url, upload, options, kept)?)
            }
            (_, Some(place)) => Medium::File(Draft::open(place, options.overwrite, kept)?),
            (Location::File(path), None) => Medium::Stream(open_stream(path).await?.into()),
            (Location::Standard, None) => Medium::Stdout,
        };
        let spool = |convert| {
            let file = match &medium {
                Medium::File(draft) => draft.file.file.clone(),
                _ => Spool::temporary()?,
            };
            let on_note = monitor.note_listener();
            let interrupt = opening.interrupt.clone();
            Ok((Spool { file, options: format, on_note, interrupt }, convert))
        };
        let conversion =
            writing.convert.map(spool).transpose().map_err(|cause| output.error(cause))?;
        let outlet =
            OutputFile { output, medium, conversion, frame: None, monitor: monitor.clone() };
        let encode = move |record: &_, out: &mut _| {
            (writing.encode)(record, out);
            Ok(())
        };
        Ok(LocalSink::new(outlet, Box::new(encode), opening))
    }
}

/// An output that is being written.
pub(crate) struct OutputFile {
    output: Location,
    medium: Medium,
    /// For a format that is made at the end.
    conversion: Option<(Spool, Convert)>,
    frame: Option<Frame<Box<dyn Write + Send>>>,
    monitor: Monitor,
}

enum Medium {
    Stdout,
    /// A named pipe or a device.
    Stream(Arc<File>),
    File(Draft),
}

impl OutputFile {
    fn writer(&self) -> Box<dyn Write + Send> {
        match &self.medium {
            Medium::Stdout => Box::new(io::stdout()),
            Medium::Stream(file) => Box::new(file.clone()),
            Medium::File(draft) => Box::new(draft.file.file.clone()),
        }
    }

    fn frame(&mut self) -> io::Result<&mut Frame<Box<dyn Write + Send>>> {
        let frame = match (self.frame.take(), &self.conversion) {
            (Some(frame), _) => frame,
            (None, Some((spool, _))) => {
                Spool::COMPRESSION.frame(Box::new(spool.file.clone()) as _)?
            }
            (None, None) => Compression::of(self.output.name()).frame(self.writer())?,
        };
        Ok(self.frame.insert(frame))
    }

    fn convert(&self, output: impl Write + Send) -> Result<(), Error> {
        let Some((spool, convert)) = &self.conversion else { return Ok(()) };
        let write = || {
            let frame = Compression::of(self.output.name()).frame(output)?;
            let mut output = BufWriter::with_capacity(128 << 10, frame);
            convert(spool, &mut output)?;
            output.into_inner()?.finish()
        };
        write().map_err(|cause| {
            if spool.interrupt.is_cancelled() {
                Error::Interrupted
            } else {
                self.output.error(cause)
            }
        })
    }
}

impl Outlet for OutputFile {
    type Output = ();

    fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.frame()
            .and_then(|frame| frame.write_all(bytes))
            .map_err(|cause| self.output.error(cause))
    }

    fn sync(&mut self) -> Result<Mark, Error> {
        self.frame
            .take()
            .map_or(Ok(()), Frame::finish)
            .map_err(|cause| self.output.error(cause))?;
        match &mut self.medium {
            Medium::File(draft) => draft.file.sync(),
            _ => Ok(Mark::default()),
        }
    }

    /// Converts the records if need be, and gives the file its name.
    fn finish(&mut self) -> Result<(), Error> {
        self.monitor.set_finishing();
        // A compressed file with no frame at all would not open.
        self.frame().map(drop).map_err(|cause| self.output.error(cause))?;
        self.sync()?;
        match (&self.medium, &self.conversion) {
            (Medium::File(draft), None) => draft.publish(),
            (Medium::File(draft), Some(_)) => draft.publish_converted(|file| self.convert(file)),
            _ => self.convert(self.writer()),
        }
    }

    fn release(&mut self, can_resume: bool) {
        match &self.medium {
            Medium::File(draft) if !can_resume || draft.file.len().is_ok_and(|len| len == 0) => {
                draft.remove()
            }
            Medium::File(_) => {}
            // What has gone to a stream stays there, and should at least be readable.
            _ => _ = self.sync(),
        }
    }
}
