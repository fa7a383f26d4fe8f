//! The file of records that failed or are in doubt.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::Input;
use crate::{Error, Failure};

pub(super) struct DeadLetters {
    path: PathBuf,
    file: File,
}

impl DeadLetters {
    /// Opens the file before any write is sent, so that a path that cannot be written shows at once.
    pub(super) fn create(path: &Path, overwrite: bool, inputs: &[Input]) -> Result<Self, Error> {
        if fs::metadata(path).is_ok_and(|found| found.is_file() && found.len() > 0) {
            if inputs.iter().any(|input| input.is(path)) {
                return Err(Error::Usage(format!(
                    "{} is an input; name another dead-letter file",
                    path.display()
                )));
            }
            if !overwrite {
                let path = path.display();
                return Err(Error::Usage(format!(
                    "{path} is not empty; name another dead-letter file, or give --overwrite"
                )));
            }
        }
        Ok(Self { path: path.into(), file: File::create(path).map_err(Error::file(path))? })
    }

    pub(super) fn add(&mut self, failure: &Failure) -> Result<(), Error> {
        self.file
            .write_all((failure.dead_letter() + "\n").as_bytes())
            .map_err(Error::file(&self.path))
    }
}
