//! A job's inputs as one run of blocks, cut on a thread of their own.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::folder::Search;
use super::manifest::Digest;
use super::placement::{Partial, Placement};
use super::unchanged::{Checksum, LocalFile};
use super::{FileSource, Located, Location, Manifest, Provenance, manifest};
use crate::format::compression::Compression;
use crate::format::{Content, Destination, InputFile, Stream, malformed};
use crate::message::{Quoted, message, option};
use crate::pipeline::source::{Chunk, JobSource, Replay, Source};
use crate::pipeline::{Monitor, Options, Region};
use crate::{Error, Format, FormatOptions, Op, Rules, Snapshot};

/// Handing work to a thread costs as much as decoding a few kilobytes, so blocks go together up to this size.
const CHUNK_BYTES: usize = 64 << 10;

/// The files that a [`FileSource`] comes to, each known to be there.
#[derive(Clone)]
pub(crate) struct Files {
    files: Arc<[Located]>,
    pub(crate) format: FormatOptions,
    /// What the records are for, unless that is another file.
    destination: Option<Destination>,
    rules: Rules,
    rebase: bool,
    /// One for each file, or none if their keys are not to be placed.
    placements: Arc<[Placement]>,
    monitor: Monitor,
}

impl FileSource {
    /// Finds the files. The job's own, its `output` among them, are left out of the folders that they lie in.
    pub(crate) async fn locate(
        &self,
        output: Option<&Location>,
        options: &Options,
        monitor: &Monitor,
    ) -> Result<Files, Error> {
        if self.inputs.is_empty() {
            return Err(Error::usage("there is no input; name at least one file"));
        }
        let search = Search::new(self, output, options, monitor);
        let mut files = Vec::new();
        for input in &self.inputs {
            let found = monitor.unless_interrupted(input.locate(&search)).await?;
            if found.iter().all(|file| file.input != *input) {
                search.note_missing(input, &found);
            }
            files.extend(found);
        }
        let (format, monitor) = (self.format.clone(), monitor.clone());
        Ok(Files {
            files: files.into(),
            format,
            destination: None,
            rules: Rules::default(),
            rebase: self.rebase,
            placements: Arc::default(),
            monitor,
        })
    }
}

impl Files {
    /// Reads the files as records for a store that has these rules.
    pub(crate) fn bound_for(
        self,
        destination: Option<Destination>,
        rules: Rules,
    ) -> Result<Self, Error> {
        if rules.op == Op::Delete && rules.family.is_none() {
            self.files.iter().try_for_each(check_has_whole_rows)?;
        }
        let placements = match (destination.as_ref().and_then(|to| to.path.as_ref()), self.rebase) {
            (Some(path), false) => Placement::of_all(&self.files, path)?,
            (None, true) => {
                return Err(Error::Usage(message!(
                    "{} is for a Firestore address",
                    option("rebase")
                )));
            }
            // Files from several places make one file, whose keys start above them all.
            (None, false)
                if destination.is_none()
                    && let Some(path) = self.common_path() =>
            {
                Placement::of_all(&self.files, &path)?
            }
            _ => Vec::new(),
        };
        for (index, placement) in placements.iter().enumerate() {
            if let Some(note) = placement.explanation().filter(|_| destination.is_some())
                && (index == 0 || placements[index - 1] != *placement)
            {
                self.monitor.note(message!("{}: {}", self.files[index].input, note));
            }
        }
        Ok(Self { destination, rules, placements: placements.into(), ..self })
    }

    /// The longest path that the keys of all the files start from or under, if each has one.
    fn common_path(&self) -> Option<String> {
        let mut paths =
            self.files.iter().map(|file| file.manifest.as_ref()?.provenance.path.as_deref());
        let first = Vec::from_iter(paths.next()??.split('/'));
        let common = paths.try_fold(first, |common, path| {
            let shared =
                common.into_iter().zip(path?.split('/')).take_while(|(one, other)| one == other);
            Some(Vec::from_iter(shared.map(|(id, _)| id)))
        });
        Some(common?.join("/"))
    }

    /// That of the table that the files came from, if they have the same.
    pub(crate) async fn schema(&self) -> Option<serde_json::Value> {
        self.provenance(None).await.schema
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|file| file.input.name())
    }

    fn open_local(&self, index: usize, checksum: Checksum) -> io::Result<Option<Arc<LocalFile>>> {
        let Located { input: Location::File(path), fingerprint: Some(fingerprint), .. } =
            &self.files[index]
        else {
            return Ok(None);
        };
        Ok(Some(LocalFile::open(path, fingerprint.clone(), checksum.at_file(index))?.into()))
    }

    /// A file as its format's reader takes it, with nobody to hear of it.
    fn input(&self, file: &Located, local: Option<Arc<LocalFile>>) -> InputFile {
        let content = local.map(|local| local as _).or(file.remote.clone());
        InputFile {
            content: content.unwrap_or_else(|| Arc::new(Pipe(file.input.clone()))),
            options: self.format.clone(),
            destination: self.destination.clone(),
            rules: self.rules.clone(),
            rebase: self.rebase,
            is_edited_export: file.is_resized(),
            on_progress: Arc::new(drop),
            on_note: Arc::new(drop),
        }
    }

    /// Refuses a compressed file that has lost records. One that is cut between two frames reads with no error.
    fn check_whole(&self, index: usize, file: &Located) -> io::Result<()> {
        let Some(Manifest { records: Some(records), .. }) = file.manifest else { return Ok(()) };
        if !file.is_resized() || Compression::of(file.input.name()) == Compression::None {
            return Ok(());
        }
        let blocks =
            self.format.read(self.input(file, self.open_local(index, Checksum::default())?))?;
        let found = blocks.map(|block| Ok(block?.count())).sum::<io::Result<u64>>()?;
        if found >= records {
            return Ok(());
        }
        Err(malformed(format!(
            "it is cut short, with {found} of the {records} records that its manifest counts; copy it again, \
             or remove its {} file to take what is left",
            manifest::SUFFIX
        )))
    }

    /// Refuses to put records back by a manifest that may have been left from another file of this name.
    fn check_own_manifest(&self, index: usize, file: &Located) -> io::Result<()> {
        let (Some(Placement::Restore(path)), Some(Manifest { digest: Some(digest), .. })) =
            (self.placements.get(index), &file.manifest)
        else {
            return Ok(());
        };
        if !file.is_resized()
            && (file.remote.is_some() || Digest::of(file.input.name())? == *digest)
        {
            return Ok(());
        }
        Err(malformed(message!(
            "it is not as its manifest describes it, so it may no longer belong under {}; to put it there, add \
             that to the address, or give {} to put it directly under the address",
            Quoted(path),
            option("rebase").on()
        )))
    }

    /// Refuses to go on unless what an earlier run read is still the same.
    fn check_against(&self, earlier: Checksum) -> Result<(), Error> {
        let mut checksum = Checksum::default();
        for (index, file) in self.files.iter().enumerate().take(earlier.file + 1) {
            let len = if index < earlier.file { u64::MAX } else { earlier.bytes };
            let read = || {
                self.open_local(index, checksum)?.map_or(Ok(checksum), |file| file.checksum_to(len))
            };
            checksum = read().map_err(Error::file(file.input.name()))?;
        }
        if checksum == earlier {
            return Ok(());
        }
        Err(Error::usage(
            "cannot resume: the content of its input has changed, though the size and the time have not",
        ))
    }
}

fn check_has_whole_rows(file: &Located) -> Result<(), Error> {
    let Some(family) = file.manifest.as_ref().and_then(Manifest::family) else { return Ok(()) };
    Err(Error::Usage(message!(
        "{} holds only some families of its rows, and this would delete the others too; give {} to delete one \
         family, or {} in place of {} to delete whole rows",
        file.input,
        option("family").set_to(family),
        option("jq").set_to(r#".__op__ = "delete""#),
        option("op")
    )))
}

impl Source for Files {
    type Position = Checksum;

    fn read(&self, earlier: Option<Checksum>) -> BoxStream<'_, Result<Chunk<Checksum>, Error>> {
        let (files, (sender, mut receiver)) = (self.clone(), mpsc::channel(1));
        // Not one of the runtime's threads, which it would wait for while standard input stays open.
        let thread = std::thread::spawn(move || {
            let mut cutter = Cutter::new(&files, earlier, sender);
            let cut = earlier
                .map_or(Ok(()), |earlier| files.check_against(earlier))
                .and_then(|()| cutter.cut_all());
            if let (Ok(()), Err(error)) = (cutter.send(), cut) {
                let _ = cutter.sender.blocking_send(Err(error));
            }
        });
        // A reader that panics closes the channel too, and must not pass for the end of the input.
        let end = stream::once(async { thread.join().expect("reading does not panic") });
        stream::poll_fn(move |cx| receiver.poll_recv(cx))
            .chain(end.filter_map(async |()| None))
            .boxed()
    }
}

impl JobSource for Files {
    fn replay(&self) -> Replay {
        if self.files.iter().all(|file| file.fingerprint.is_some()) {
            Replay::FromStart
        } else {
            Replay::Never
        }
    }

    fn regions(&self) -> Vec<Region> {
        let prints = self.files.iter().flat_map(|file| &file.fingerprint);
        Region::of_files(prints.map(|print| &*print.place))
    }

    fn files(&self) -> &[Located] {
        &self.files
    }

    /// That of the files, if they all have the same.
    async fn provenance(&self, _: Option<Snapshot>) -> Provenance {
        let mut each = self.files.iter().map(|file| match &file.manifest {
            Some(manifest) => manifest.provenance.clone(),
            None if self.format.format_of(file.input.name()) == Format::Managed => {
                Provenance { path: Some(String::new()), ..Provenance::default() }
            }
            None => Provenance::default(),
        });
        let (first, above_all) = (each.next().unwrap_or_default(), self.common_path());
        each.fold(first, |common, next| match common.path == next.path {
            true if common == next => common,
            true => Provenance { path: common.path, ..Provenance::default() },
            false => Provenance { path: above_all.clone(), ..Provenance::default() },
        })
    }
}

struct Cutter<'a> {
    files: &'a Files,
    sender: mpsc::Sender<Result<Chunk<Checksum>, Error>>,
    /// The chunk that is being gathered, and its size.
    chunk: Chunk<Checksum>,
    chunk_bytes: usize,
    /// Of what this run has read, and of what an earlier one had.
    checksum: Checksum,
    earlier: Option<Checksum>,
    /// The time of the last records from a stream. If it went backwards, old cells would hide new.
    latest: Option<SystemTime>,
    records: u64,
    /// The size of the files that are done with, and of all, unless one is a stream.
    done_bytes: u64,
    total_bytes: Option<u64>,
}

impl<'a> Cutter<'a> {
    fn new(
        files: &'a Files,
        earlier: Option<Checksum>,
        sender: mpsc::Sender<Result<Chunk<Checksum>, Error>>,
    ) -> Self {
        Self {
            files,
            sender,
            chunk: Chunk::default(),
            chunk_bytes: 0,
            checksum: Checksum::default(),
            earlier,
            latest: None,
            records: 0,
            done_bytes: 0,
            total_bytes: files
                .files
                .iter()
                .map(|file| Some(file.fingerprint.as_ref()?.bytes))
                .sum(),
        }
    }

    fn cut_all(&mut self) -> Result<(), Error> {
        let Files { files, placements, .. } = self.files;
        for (index, file) in files.iter().enumerate() {
            let whole = self.files.check_whole(index, file);
            let checked = whole.and_then(|()| self.files.check_own_manifest(index, file));
            checked.map_err(Error::file(file.input.name()))?;
        }
        for (index, file) in files.iter().enumerate() {
            // Wrong usage promises that nothing was done, which no longer holds after an earlier input.
            let is_first = self.records == 0;
            self.cut(index, file).map_err(|cause| match is_first {
                true => Error::file(file.input.name())(cause),
                false => Error::File { path: file.input.to_string(), cause: Arc::new(cause) },
            })?;
        }
        if self.records == 0 && placements.iter().any(|one| matches!(one, Placement::Pick(_))) {
            return Err(Error::NoRecords(message!(
                "the address picks a part of the export, which has no document there; check the address, \
                 or give {} to put all of the export under it",
                option("rebase").on()
            )));
        }
        Ok(())
    }

    fn cut(&mut self, index: usize, file: &Located) -> io::Result<()> {
        let (before, mut records) = (self.checksum, 0);
        let local = self.files.open_local(index, before)?;
        let share = Arc::new(Mutex::new(0.0));
        let size = file.fingerprint.as_ref().map(|print| print.bytes);
        let reported = share.clone();
        let placement = self.files.placements.get(index).unwrap_or(&Placement::Unchanged);
        let is_partial = file.manifest.as_ref().is_some_and(Manifest::is_partial);
        let input = InputFile {
            on_progress: Arc::new(move |share| *reported.lock() = share),
            on_note: self.files.monitor.note_listener(),
            ..self.files.input(file, local.clone())
        };
        // A change explains whatever else is wrong, so it is looked for first.
        let unchanged = || local.as_ref().map_or(Ok(()), |local| local.check());
        let blocks = self.files.format.read(input);
        for block in unchanged().and(blocks)? {
            let block = unchanged().and(block)?;
            records += block.count();
            let block = placement.apply(if is_partial { Box::new(Partial(block)) } else { block });
            self.records += block.count();
            self.estimate(share.lock().min(1.0) * size.unwrap_or(0) as f64);
            self.checksum = local.as_ref().map_or(self.checksum, |local| *local.checksum.lock());
            // What comes from a pipe or a network is not held back for more, which may be slow to come.
            self.chunk_bytes += block
                .size()
                .filter(|_| self.total_bytes.is_some() && local.is_some())
                .unwrap_or(CHUNK_BYTES);
            self.chunk.blocks.push((index, block));
            if size.is_none() {
                self.latest = self.latest.max(Some(SystemTime::now()));
            }
            if self.chunk_bytes >= CHUNK_BYTES {
                self.send()?;
            }
        }
        self.done_bytes += size.unwrap_or(0);
        if let Some((local, size)) = local.as_ref().zip(size) {
            self.checksum = local.checksum_to(size)?;
        }
        if let Some(Manifest { records: Some(written), digest: Some(digest), .. }) = file.manifest
            && (file.is_resized() || local.is_some() && !self.checksum.ends_with(before, digest))
        {
            let counts = format!("it had {written} records, and has {records}");
            if records == 0 && written > 0 {
                return Err(malformed(format!(
                    "it has been emptied since it was written; {counts}"
                )));
            }
            self.files.monitor.note(match written == records {
                true => format!("{} has been changed since it was written", file.input),
                false => format!("{} has been edited or cut short; {counts}", file.input),
            });
        }
        unchanged()
    }

    /// Guesses the number of records from how much of the input has been read.
    fn estimate(&self, bytes_of_this_file: f64) {
        let share = self
            .total_bytes
            .map(|total| (self.done_bytes as f64 + bytes_of_this_file) / total as f64);
        if let Some(share) = share.filter(|&share| share > 0.0 && self.records > 0) {
            self.files.monitor.set_expected((self.records as f64 / share).round() as u64);
        }
    }

    fn send(&mut self) -> io::Result<()> {
        // The checksum in the checkpoint never covers less than it did.
        let position = Some(self.checksum).filter(|&checksum| Some(checksum) > self.earlier);
        let chunk = Chunk { position, time: self.latest, ..std::mem::take(&mut self.chunk) };
        self.chunk_bytes = 0;
        match chunk.blocks.is_empty() {
            true => Ok(()),
            false => {
                self.sender.blocking_send(Ok(chunk)).map_err(|_| io::ErrorKind::BrokenPipe.into())
            }
        }
    }
}

/// Standard input, or a named pipe.
struct Pipe(Location);

impl Content for Pipe {
    fn name(&self) -> &Path {
        self.0.name()
    }

    fn open(&self) -> io::Result<Stream> {
        Ok(match &self.0 {
            Location::Standard => Box::new(io::stdin()),
            named => Box::new(File::open(named.name())?),
        })
    }

    fn size(&self) -> Option<u64> {
        None
    }
}
