//! Refuses `gs://` URLs, in a build without the `gcs` feature.

use super::draft::Upload;
use super::input::Located;
use super::{Monitor, Options};
use crate::Error;

pub(super) async fn locate(url: &str, _: &Options, _: &[String]) -> Result<Vec<Located>, Error> {
    Err(refuse(url))
}

pub(super) async fn prepare_upload(url: &str, _: &Options, _: &Monitor) -> Result<Upload, Error> {
    Err(refuse(url))
}

fn refuse(url: &str) -> Error {
    Error::Usage(format!("{url} needs firehaul to be built with its `gcs` feature"))
}
