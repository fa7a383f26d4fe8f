//! Making sure that a job's inputs stay as they were, while it reads them and until it is resumed.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Digest, Located};
use crate::Timestamp;
use crate::format::{Content, Stream, malformed};

/// A checkpoint names no more files, or runs of files, than this.
const NAMED_FILES: usize = 256;

/// What shows at a glance that a file has not changed.
#[derive(Clone, PartialEq, Serialize)]
pub(super) struct Fingerprint {
    #[serde(skip)]
    pub(super) place: String,
    pub(super) bytes: u64,
    pub(super) modified: String,
}

impl Fingerprint {
    pub(super) fn of(place: String, file: &Metadata) -> io::Result<Self> {
        Ok(Self {
            place,
            bytes: file.len(),
            modified: Timestamp::from(file.modified()?).to_string(),
        })
    }
}

/// The list of a job's files, and then their fingerprints, each with a label.
pub(in crate::pipeline) fn fingerprints(files: &[Located]) -> Vec<(String, Value)> {
    let prints = Vec::from_iter(files.iter().filter_map(|file| file.fingerprint.as_ref()));
    let places = Vec::from_iter(prints.iter().map(|print| &print.place));
    let list = |list| ("list of inputs".to_owned(), list);
    let origins =
        Vec::from_iter(files.iter().map(|file| file.manifest.as_ref()?.provenance.path.as_ref()));
    let origins = origins.iter().any(Option::is_some).then(|| digest(&origins));
    let mut facts: Vec<_> = match prints.len() {
        0 => Vec::new(),
        1..=NAMED_FILES => {
            let each = prints.iter().map(|print| (format!("input {}", print.place), json!(print)));
            [list(json!(places))].into_iter().chain(each).collect()
        }
        count => {
            let runs = prints.chunks(count.div_ceil(NAMED_FILES)).map(|run| {
                let [first, last] = [0, run.len() - 1].map(|at| &run[at].place);
                (format!("run of inputs from {first} to {last}"), digest(run))
            });
            [list(digest(places))].into_iter().chain(runs).collect()
        }
    };
    facts.extend((!prints.is_empty()).then(|| ("input's manifest".into(), origins.into())));
    facts
}

fn digest(facts: impl Serialize) -> Value {
    let json = serde_json::to_vec(&facts).expect("they are plain data");
    format!("{:016x}", crate::record::digest(&json)).into()
}

/// A checksum of all that a job has read of its local files, which tells a swap that their fingerprints miss.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Checksum {
    /// The index of the last file that it covers, and how much of that one.
    pub(super) file: usize,
    pub(super) bytes: u64,
    crc: u32,
}

impl Checksum {
    /// Goes on to the start of another file.
    pub(super) fn at_file(self, file: usize) -> Self {
        Self { file, bytes: 0, ..self }
    }

    /// Whether its last file, which came after `before`, has this digest.
    pub(super) fn ends_with(self, before: Self, Digest { bytes, crc32c }: Digest) -> bool {
        self.bytes == bytes
            && self.crc == crc32c::crc32c_combine(before.crc, crc32c, bytes as usize)
    }
}

/// A regular file that is open. All that is read of it goes into a [`Checksum`].
pub(super) struct LocalFile {
    path: PathBuf,
    file: File,
    fingerprint: Fingerprint,
    pub(super) checksum: Arc<Mutex<Checksum>>,
}

impl LocalFile {
    /// `checksum` stands at its start.
    pub(super) fn open(
        path: &Path,
        fingerprint: Fingerprint,
        checksum: Checksum,
    ) -> io::Result<Self> {
        Ok(Self {
            path: path.into(),
            file: File::open(path)?,
            fingerprint,
            checksum: Arc::new(checksum.into()),
        })
    }

    /// Fails unless all that has been read so far is from the file as the job first found it.
    pub(super) fn check(&self) -> io::Result<()> {
        if Fingerprint::of(self.fingerprint.place.clone(), &self.file.metadata()?)?
            == self.fingerprint
        {
            return Ok(());
        }
        Err(malformed(
            "its size or its time has changed since the job started; run the job again when nothing writes to it",
        ))
    }

    /// Reads on until the checksum covers this many bytes.
    pub(super) fn checksum_to(&self, len: u64) -> io::Result<Checksum> {
        let covered = self.checksum.lock().bytes;
        if covered < len {
            let rest = self.read_from(covered)?.take(len - covered);
            io::copy(&mut io::BufReader::with_capacity(128 << 10, rest), &mut io::sink())?;
        }
        Ok(*self.checksum.lock())
    }

    /// Reads from this offset on, whatever other readers of the file do in between on this thread.
    pub(super) fn read_at(self: &Arc<Self>, offset: u64) -> Stream {
        Box::new(Positioned(self.clone(), offset))
    }

    fn read_from(&self, start: u64) -> io::Result<Summed> {
        let mut file = self.file.try_clone()?;
        Ok(Summed {
            offset: file.seek(SeekFrom::Start(start))?,
            file,
            checksum: self.checksum.clone(),
        })
    }
}

impl Content for LocalFile {
    fn name(&self) -> &Path {
        &self.path
    }

    fn open(&self) -> io::Result<Stream> {
        Ok(Box::new(self.read_from(0)?))
    }

    fn size(&self) -> Option<u64> {
        Some(self.fingerprint.bytes)
    }

    /// Any part of it may bear on any record, so the checksum covers it all.
    fn open_local(&self) -> io::Result<Option<File>> {
        self.checksum_to(self.fingerprint.bytes)?;
        Ok(Some(self.read_from(0)?.file))
    }
}

struct Positioned(Arc<LocalFile>, u64);

impl Read for Positioned {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = &self.0.file;
        file.seek(SeekFrom::Start(self.1))?;
        file.read(buffer).inspect(|&len| self.1 += len as u64)
    }
}

struct Summed {
    file: File,
    offset: u64,
    checksum: Arc<Mutex<Checksum>>,
}

impl Read for Summed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.file.read(buffer)?;
        let Checksum { bytes, crc, .. } = &mut *self.checksum.lock();
        if let Some(new) = buffer[..len].get((*bytes - self.offset) as usize..) {
            (*bytes, *crc) = (*bytes + new.len() as u64, crc32c::crc32c_append(*crc, new));
        }
        self.offset += len as u64;
        Ok(len)
    }
}
