//! Refuses `gs://` URLs, in a build without the `gcs` feature.

use super::Located;
use super::draft::Upload;
use super::folder::Search;
use crate::pipeline::sink::Opening;
use crate::{Error, Settings};

pub(super) async fn locate(url: &str, _: &Search<'_>) -> Result<Vec<Located>, Error> {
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
