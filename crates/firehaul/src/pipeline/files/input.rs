//! The files that a job is given, and those that they come to.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use same_file::Handle;

use super::unchanged::Fingerprint;
use super::{FileSource, Location, folder, naming, remote};
use crate::Error;
use crate::format::Content;
use crate::pipeline::disk::absolute;
use crate::pipeline::{Monitor, Options};

impl Location {
    /// The files that it comes to. A folder's leave out the places in `own`, which the job itself writes.
    pub(super) async fn locate(
        &self,
        end: &FileSource,
        own: &[String],
        options: &Options,
        monitor: &Monitor,
    ) -> Result<Vec<Located>, Error> {
        match self {
            Self::File(path) if path.is_dir() => {
                let mut files = folder::walk(path).map_err(Error::file(path))?;
                files.retain(|file| own.is_empty() || !own.contains(&absolute(&path.join(file))));
                let chosen = folder::choose(&self.to_string(), files, &end.format, monitor)?;
                chosen.iter().map(|file| Located::file(&path.join(file))).collect()
            }
            Self::File(path) => {
                let located = Located::file(path)?;
                naming::check_input(path, &end.format).map(|()| vec![located])
            }
            Self::Url(url) => remote::locate(url, end, own, options, monitor).await,
            Self::Standard => {
                Ok(vec![Located { input: Self::Standard, fingerprint: None, remote: None }])
            }
        }
    }

    pub(in crate::pipeline) fn is(&self, other: &Path) -> bool {
        let own = match self {
            Self::File(path) if path.is_file() => Handle::from_path(path),
            Self::File(_) | Self::Url(_) => return false,
            Self::Standard => Handle::stdin(),
        };
        matches!((own, Handle::from_path(other)), (Ok(own), Ok(other)) if own == other)
    }
}

/// An input that is known to be there.
pub(crate) struct Located {
    pub(crate) input: Location,
    /// A stream has none.
    pub(super) fingerprint: Option<Fingerprint>,
    /// The content of an object in a bucket.
    pub(super) remote: Option<Arc<dyn Content>>,
}

impl Located {
    /// Fails if the file cannot be read.
    fn file(path: &Path) -> Result<Self, Error> {
        let inspect = || match std::fs::metadata(path)? {
            // Opening a named pipe would wait for its writer.
            found if !found.is_file() => Ok(None),
            found => {
                File::open(path).and_then(|_| Fingerprint::of(absolute(path), &found)).map(Some)
            }
        };
        let fingerprint = inspect().map_err(Error::file(path))?;
        Ok(Self { input: Location::File(path.into()), fingerprint, remote: None })
    }
}
