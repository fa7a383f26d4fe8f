//! `gs://` URLs as inputs and outputs.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use firehaul_qos::Profile;
use futures::{StreamExt, TryStreamExt};

use super::draft::{Upload, exists, is_folder};
use super::folder::Search;
use super::location::URL_PREFIX;
use super::unchanged::Fingerprint;
use super::{Located, Location, Manifest, manifest};
use crate::format::compression::Compression;
use crate::format::{Content, Stream};
use crate::pipeline::disk::blocking;
use crate::pipeline::sink::Opening;
use crate::pipeline::{Monitor, Options};
use crate::transport::bucket::{Bucket, Object};
use crate::{Error, Settings};

const LOOKUPS_IN_FLIGHT: usize = 16;

/// An object's or a folder's name in a bucket.
#[derive(Clone)]
struct Name {
    bucket: Arc<Bucket>,
    /// The bucket's URL.
    root: String,
    name: String,
}

impl Name {
    fn open(
        url: &str,
        storage: &Settings,
        options: &Options,
        monitor: &Monitor,
    ) -> Result<Self, Error> {
        let rest = url.strip_prefix(URL_PREFIX).unwrap_or_default();
        let (bucket, name) = rest.split_once('/').unwrap_or((rest, ""));
        let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.');
        if !bucket.starts_with(char::is_alphanumeric)
            || !bucket.bytes().all(is_allowed)
            || name.starts_with('/')
        {
            return Err(Error::usage(format!("{url} is not of the form gs://BUCKET/NAME")));
        }
        let patience = options.qos.build_for_reads(&Profile::default())?.give_up_after();
        let root = format!("{URL_PREFIX}{bucket}");
        let bucket = Bucket::open(bucket, storage, patience)?;
        monitor.note(format!("{url} is on {}", bucket.route));
        Ok(Self { bucket, root, name: name.into() })
    }

    fn url(&self) -> String {
        format!("{}/{}", self.root, self.name)
    }

    fn is_folder(&self) -> bool {
        self.name.is_empty() || self.name.ends_with('/')
    }

    async fn find(&self) -> Result<Option<Object>, Error> {
        self.bucket.find(&self.name).await.map_err(Error::file(self.url()))
    }

    fn suffixed(&self, suffix: &str) -> Self {
        Self { name: format!("{}{suffix}", self.name), ..self.clone() }
    }

    async fn manifest(&self) -> Result<Option<Manifest>, Error> {
        let name = self.suffixed(manifest::SUFFIX);
        let Some(object) = name.find().await? else { return Ok(None) };
        let read =
            move || Manifest::read(name.bucket.read(&object)).map_err(Error::file(name.url()));
        blocking(read).await.map(Some)
    }

    async fn locate(self) -> Result<Option<Located>, Error> {
        let url = self.url();
        let Some(object) = self.find().await? else { return Ok(None) };
        Ok(Some(Located {
            manifest: self.manifest().await?,
            input: Location::Url(url.clone()),
            fingerprint: Some(Fingerprint {
                place: url.clone(),
                bytes: object.size,
                modified: format!("generation {}", object.generation),
            }),
            remote: Some(Arc::new(Remote { url: url.into(), name: self, object })),
        }))
    }
}

/// The object that `url` names or, if there is none, those in the folder that it names.
pub(super) async fn locate(url: &str, search: &Search<'_>) -> Result<Vec<Located>, Error> {
    let given = Name::open(url, &search.end.storage, search.options, search.monitor)?;
    if !given.is_folder()
        && let Some(object) = given.clone().locate().await?
    {
        return Ok(vec![object]);
    }
    let prefix = if given.is_folder() { given.name.clone() } else { format!("{}/", given.name) };
    let list = async { given.bucket.list(&prefix)?.try_collect::<Vec<_>>().await };
    let listed = list.await.map_err(Error::file(url))?;
    let files: Vec<_> = listed
        .iter()
        .filter_map(|(name, size)| Some((Path::new(name.strip_prefix(&prefix)?), *size)))
        .collect();
    // The console makes an empty object for each folder.
    let folders: HashSet<_> = files.iter().flat_map(|(name, _)| name.ancestors().skip(1)).collect();
    let files = files.iter().filter(|(name, size)| *size > 0 || !folders.contains(name));
    let named = |file: &Path| Name { name: format!("{prefix}{}", file.display()), ..given.clone() };
    let input = |&(name, size): &(&Path, u64)| {
        let is_own = search.is_own(|| named(name).url(), || size);
        is_own.map(|is_own| (!is_own).then(|| name.to_owned())).transpose()
    };
    let files: Vec<_> = files.filter_map(input).collect::<Result<_, _>>()?;
    let missing = |url: String| {
        Error::file(url)(io::Error::new(
            io::ErrorKind::NotFound,
            "there is no such object or folder",
        ))
    };
    if files.is_empty() {
        return Err(missing(url.into()));
    }
    let chosen: Vec<_> = search.choose(url, files)?.iter().map(|file| named(file)).collect();
    let lookups = futures::stream::iter(chosen).map(|name| async move {
        let url = name.url();
        name.locate().await?.ok_or_else(|| missing(url))
    });
    lookups.buffered(LOOKUPS_IN_FLIGHT).try_collect().await
}

struct Remote {
    url: PathBuf,
    name: Name,
    object: Object,
}

impl Remote {
    fn download(&self, name: &Path, object: &Object) -> io::Result<Stream> {
        // Under a name that says so too, it is still compressed only once.
        let is_wrapped = object.is_gzip_encoded && Compression::of(name) != Compression::Gzip;
        let wrapping = if is_wrapped { Compression::Gzip } else { Compression::None };
        wrapping.reader(self.name.bucket.read(object))
    }
}

impl Content for Remote {
    fn name(&self) -> &Path {
        &self.url
    }

    fn open(&self) -> io::Result<Stream> {
        self.download(&self.url, &self.object)
    }

    fn size(&self) -> Option<u64> {
        Some(self.object.size)
    }

    fn open_sibling(&self, path: &[&str]) -> io::Result<Stream> {
        let Name { bucket, name, .. } = &self.name;
        let folder = &name[..name.rfind('/').map_or(0, |slash| slash + 1)];
        let name = folder.to_owned() + &path.join("/");
        let object = bucket.block_on(bucket.find(&name))?.ok_or(io::ErrorKind::NotFound)?;
        self.download(Path::new(&name), &object)
    }
}

/// Finds out now, and not after hours of reading, whether the bucket is there and the name is free.
pub(super) async fn prepare_upload(
    url: &str,
    storage: &Settings,
    &Opening { options, monitor, ref interrupt, .. }: &Opening<'_>,
) -> Result<Upload, Error> {
    let given = Name::open(url, storage, options, monitor)?;
    let replaced = if given.is_folder() { None } else { given.find().await? };
    let first_inside =
        async { given.bucket.list(given.name.trim_end_matches('/'))?.try_next().await };
    let has_files = first_inside.await.map_err(Error::file(url))?.is_some();
    match (url.ends_with('/'), &replaced) {
        (true, _) if has_files && !options.resume => {
            return Err(Error::usage(format!("{url} is not empty; name a new folder")));
        }
        (false, None) if has_files || given.is_folder() => return Err(is_folder(url)),
        (_, Some(_)) if !options.overwrite => return Err(exists(url)),
        _ => {}
    }
    let interrupt = interrupt.clone();
    let send = move |whole: &Path, suffix: &str, overwrite| {
        let (file, name) = (File::open(whole).map_err(Error::file(whole))?, given.suffixed(suffix));
        let sent = name.bucket.upload(&file, &name.name, overwrite, &interrupt);
        sent.map_err(|cause| match cause.kind() {
            _ if interrupt.is_cancelled() => Error::Interrupted,
            io::ErrorKind::AlreadyExists => exists(name.url()),
            _ => Error::file(name.url())(cause),
        })
    };
    Ok(Upload { send: Box::new(send), replaced_bytes: replaced.map_or(0, |object| object.size) })
}
