//! An output file before it is whole.

use std::fmt::Display;
use std::fs::{self, File};
use std::hash::Hasher;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::CrcReader;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::checkpoint::state_folder;
use super::disk::{Lock, rename_durably};
use super::{Checkpointing, Options};
use crate::Error;

/// Sends a whole local file to where it belongs. It blocks.
pub(super) type Upload = Box<dyn Fn(&Path) -> Result<(), Error> + Send>;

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

/// The file that stands beside the real one until it is whole.
pub(super) struct Draft {
    pub(super) file: Arc<File>,
    path: PathBuf,
    place: PathBuf,
    overwrite: bool,
    upload: Option<Upload>,
    _lock: Lock,
    _temporary_folder: Option<TempDir>,
}

impl Draft {
    /// Keeps the `kept` part of an earlier run's draft.
    pub(super) fn open(place: PathBuf, overwrite: bool, kept: Extent) -> Result<Self, Error> {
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
        Ok(Self {
            file: file.into(),
            path,
            place,
            overwrite,
            upload: None,
            _lock,
            _temporary_folder: None,
        })
    }

    /// The draft of what goes to `url` is kept with the checkpoint.
    pub(super) fn for_upload(
        url: &str,
        upload: Upload,
        options: &Options,
        kept: Extent,
    ) -> Result<Self, Error> {
        let (mut hasher, mut temporary) = (siphasher::sip::SipHasher13::new(), None);
        hasher.write(url.as_bytes());
        let name = format!("upload-{:016x}", hasher.finish());
        let place = match &options.checkpoint {
            Checkpointing::File(checkpoint) => checkpoint.with_file_name(name),
            Checkpointing::StateFolder => state_folder()?.join(name),
            Checkpointing::Off => {
                let folder = TempDir::new().map_err(Error::file(std::env::temp_dir()))?;
                temporary.insert(folder).path().join(name)
            }
        };
        let draft = Self {
            upload: Some(upload),
            _temporary_folder: temporary,
            ..Self::open(place, true, kept)?
        };
        // What is bound for a private bucket must not be open to this machine's other users.
        #[cfg(unix)]
        draft
            .file
            .set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))
            .map_err(Error::file(&draft.path))?;
        Ok(draft)
    }

    /// Makes what has been written durable.
    pub(super) fn sync(&self) -> io::Result<Extent> {
        self.file.sync_data()?;
        Extent::of(&self.file, self.file.metadata()?.len())
    }

    /// Opens `path`, with the permissions of `model`.
    fn stand_in(path: &Path, model: &Path, kept: u64) -> io::Result<File> {
        let file = File::options().read(true).append(true).create(true).open(path)?;
        file.set_len(kept)?;
        // Replacing a private file must not make its data public.
        if let Ok(replaced) = fs::metadata(model) {
            file.set_permissions(replaced.permissions())?;
        }
        Ok(file)
    }

    fn check_place(place: &Path, overwrite: bool) -> Result<(), Error> {
        if overwrite || !place.exists() { Ok(()) } else { Err(exists(place.display())) }
    }

    /// Makes the draft the output.
    pub(super) fn publish(&self) -> Result<(), Error> {
        self.publish_file(&self.path)
    }

    /// Makes the output from what `convert` writes.
    pub(super) fn publish_converted(
        &self,
        convert: impl FnOnce(&File) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let path = self.place.with_added_extension("firehaul-new");
        let publish = || {
            let file = Self::stand_in(&path, &self.path, 0).map_err(Error::file(&path))?;
            convert(&file)?;
            file.sync_data().map_err(Error::file(&path))?;
            self.publish_file(&path)
        };
        let published = publish();
        let _ = fs::remove_file(&path);
        published
    }

    fn publish_file(&self, whole: &Path) -> Result<(), Error> {
        if let Some(upload) = &self.upload {
            upload(whole)?;
        } else {
            Self::check_place(&self.place, self.overwrite)?;
            rename_durably(whole, &self.place).map_err(Error::file(&self.place))?;
        }
        self.remove();
        Ok(())
    }

    pub(super) fn remove(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub(super) fn exists(name: impl Display) -> Error {
    Error::Usage(format!("{name} exists; name another file, or give --overwrite"))
}
