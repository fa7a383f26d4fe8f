//! Paths, renames and locks that hold across crashes and processes.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::Error;

/// A path that means the same from any folder.
pub(super) fn resolve(path: &Path) -> PathBuf {
    let (folder, name) =
        (path.parent().map(|folder| Path::new(".").join(folder)), path.file_name());
    let resolved =
        fs::canonicalize(path).ok().or_else(|| Some(fs::canonicalize(folder?).ok()?.join(name?)));
    resolved.unwrap_or_else(|| path.into())
}

/// The same as text, to compare and to show. A name that is not UTF-8 cannot be opened by it.
pub(super) fn absolute(path: &Path) -> String {
    resolve(path).display().to_string()
}

pub(super) fn rename_durably(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    sync_name(to);
    Ok(())
}

/// Makes a file's name durable, on systems that let a folder be opened and synced.
pub(super) fn sync_name(path: &Path) {
    let _ = File::open(Path::new(".").join(path).with_file_name("."))
        .and_then(|folder| folder.sync_all());
}

/// Keeps other runs off `guarded` for as long as `file` is open.
pub(super) fn lock(file: &File, guarded: &Path) -> Result<(), Error> {
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => {
            Error::Usage(format!("another run is using {}; let it end first", guarded.display()))
        }
        TryLockError::Error(error) => Error::file(guarded)(error),
    })
}

/// Keeps other processes off a file that is replaced by renaming. The system lets go of it however this one ends.
pub(super) struct Lock {
    path: PathBuf,
    _file: same_file::Handle,
}

impl Lock {
    pub(super) fn take(guarded: &Path) -> Result<Self, Error> {
        let path = guarded.with_added_extension("firehaul-lock");
        loop {
            let file = File::create(&path).map_err(Error::file(guarded))?;
            lock(&file, guarded)?;
            // The last holder removes the file, and may have done so since it was opened here.
            let held = same_file::Handle::from_file(file).map_err(Error::file(&path))?;
            if same_file::Handle::from_path(&path).is_ok_and(|named| named == held) {
                return Ok(Self { path, _file: held });
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
