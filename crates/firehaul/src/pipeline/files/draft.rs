//! An output file before it is whole.

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::Error;
use crate::message::{message, option};
use crate::pipeline::append::{AppendFile, Mark};
use crate::pipeline::checkpoint::state_folder;
use crate::pipeline::disk::rename_durably;
use crate::pipeline::{Checkpointing, Options};
use crate::record::digest;

/// Sends a whole local file to where it belongs. It blocks.
pub(super) type Upload = Box<dyn Fn(&Path) -> Result<(), Error> + Send>;

/// The file that stands beside the real one until it is whole.
pub(super) struct Draft {
    pub(super) file: AppendFile,
    path: PathBuf,
    place: PathBuf,
    overwrite: bool,
    upload: Option<Upload>,
    _temporary_folder: Option<TempDir>,
}

impl Draft {
    /// Keeps the `kept` part of an earlier run's draft.
    pub(super) fn open(place: PathBuf, overwrite: bool, kept: Mark) -> Result<Self, Error> {
        if !overwrite && place.exists() {
            return Err(exists(place.display()));
        }
        let path = place.with_added_extension("firehaul-partial");
        let Some(file) = AppendFile::resume(&path, &place, kept, true)? else {
            return Err(Error::Usage(message!(
                "cannot resume: {} is gone or has changed; run the job without {}",
                path.display(),
                option("resume")
            )));
        };
        copy_permissions(&place, &file.file).map_err(Error::file(&place))?;
        Ok(Self { file, path, place, overwrite, upload: None, _temporary_folder: None })
    }

    /// The draft of what goes to `url` is kept with the checkpoint.
    pub(super) fn for_upload(
        url: &str,
        upload: Upload,
        options: &Options,
        kept: Mark,
    ) -> Result<Self, Error> {
        let name = format!("upload-{:016x}", digest(url.as_bytes()));
        let mut temporary = None;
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
        fs::set_permissions(&draft.path, std::os::unix::fs::PermissionsExt::from_mode(0o600))
            .map_err(Error::file(&draft.path))?;
        Ok(draft)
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
            let file = File::create(&path).map_err(Error::file(&path))?;
            copy_permissions(&self.path, &file).map_err(Error::file(&path))?;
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
            if !self.overwrite && self.place.exists() {
                let cause = message!(
                    "it was made while the job ran; move it away, or resume with {}",
                    option("overwrite").on()
                );
                return Err(Error::file(&self.place)(io::Error::other(cause)));
            }
            rename_durably(whole, &self.place).map_err(Error::file(&self.place))?;
        }
        self.remove();
        Ok(())
    }

    pub(super) fn remove(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Replacing a private file must not make its data public.
fn copy_permissions(replaced: &Path, file: &File) -> io::Result<()> {
    fs::metadata(replaced).map_or(Ok(()), |replaced| file.set_permissions(replaced.permissions()))
}

pub(super) fn exists(name: impl Display) -> Error {
    Error::Usage(message!("{name} exists; name another file, or give {}", option("overwrite").on()))
}
