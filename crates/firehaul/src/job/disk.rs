//! Paths, renames and locks that hold across crashes and processes.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::Error;

/// A path that means the same from any folder, as text.
pub(super) fn absolute(path: &Path) -> String {
    let (folder, name) =
        (path.parent().map(|folder| Path::new(".").join(folder)), path.file_name());
    let resolved =
        fs::canonicalize(path).ok().or_else(|| Some(fs::canonicalize(folder?).ok()?.join(name?)));
    resolved.as_deref().unwrap_or(path).display().to_string()
}

pub(super) fn rename_durably(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    // Not every system lets a folder be opened and synced, and there the rename is all that can be done.
    let _ = File::open(Path::new(".").join(to).with_file_name("."))
        .and_then(|folder| folder.sync_all());
    Ok(())
}

/// Keeps other processes off a file. The system lets go of it however this one ends.
pub(super) struct Lock {
    path: PathBuf,
    _file: same_file::Handle,
}

impl Lock {
    pub(super) fn take(guarded: &Path) -> Result<Self, Error> {
        let path = guarded.with_added_extension("firehaul-lock");
        loop {
            let file = File::create(&path).map_err(Error::file(guarded))?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    return Err(Error::Usage(format!(
                        "another run is using {}; let it end first",
                        guarded.display()
                    )));
                }
                locked => locked.map_err(|error| Error::file(&path)(error.into()))?,
            }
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
