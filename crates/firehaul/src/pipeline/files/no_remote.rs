//! Refuses `gs://` URLs, in a build without the `gcs` feature.

use super::draft::Upload;
use super::{FileSource, Located};
use crate::pipeline::sink::Opening;
use crate::pipeline::{Monitor, Options};
use crate::{Error, Settings};

pub(super) async fn locate(
    url: &str,
    _: &FileSource,
    _: &[String],
    _: &Options,
    _: &Monitor,
) -> Result<Vec<Located>, Error> {
    Err(refuse(url))
}

pub(super) async fn prepare_upload(
    url: &str,
    _: &Settings,
    _: &Opening<'_>,
) -> Result<Upload, Error> {
    Err(refuse(url))
}

fn refuse(url: &str) -> Error {
    Error::usage(format!("{url} needs firehaul to be built with its `gcs` feature"))
}
