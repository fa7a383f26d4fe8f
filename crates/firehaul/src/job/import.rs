//! Files into a store.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::checkpoint::{Checkpoint, Identity};
use super::input::{Fingerprint, Meter};
use super::writing::{Files, WriteJob};
use super::{Input, Monitor, Options};
use crate::format::Block;
use crate::writer::{Ledger, Origin, Stamp};
use crate::{Database, Error, Prepared, Summary, Writer};

/// More encoders than this outrun one writer.
const MAX_ENCODERS: usize = 4;

/// Writes the records of `inputs`, in order, to `target`.
///
/// After an error, `monitor` has the final counts.
pub async fn import(
    inputs: Vec<Input>,
    target: Database,
    options: &Options,
    monitor: &Monitor,
) -> Result<Summary, Error> {
    let prints = inputs.iter().map(Input::fingerprint).collect::<Result<Vec<_>, _>>()?;
    let identity = match prints.iter().map(Option::as_ref).collect::<Option<Vec<_>>>() {
        Some(files) => {
            monitor.meter.total_bytes.store(files.iter().map(|file| file.bytes).sum(), Relaxed);
            let places: Vec<_> = files.iter().map(|file| &file.place).collect();
            let require = |identity: Identity, file: &&Fingerprint| {
                identity.requiring(format!("input {}", file.place), file)
            };
            Some(
                files
                    .iter()
                    .fold(Identity::new("import").naming("list of inputs", places), require),
            )
        }
        None => Checkpoint::rule_out(options, "a stream as input").map(|()| None)?,
    };
    let max_record = target.store().max_record_size();
    let job = WriteJob::start(target, &inputs, identity, Arc::new(Files), options, monitor)?;
    let reader = Reader {
        inputs: inputs.into_iter().zip(prints.iter().map(Option::is_none)).collect(),
        max_record,
        stamp: job.stamp,
        earlier: job.earlier.as_ref().map(|(ledger, ())| ledger.clone()).unwrap_or_default(),
        writer: job.writer.clone(),
        meter: monitor.meter.clone(),
        runtime: Handle::current(),
    };
    job.run(async {
        let mut chunks = reader.start();
        while let Some(chunk) = chunks.recv().await {
            job.writer.write_all(chunk?.await.expect("encoding does not panic")).await?;
        }
        Ok(())
    })
    .await
}

type Chunk = Result<JoinHandle<Vec<Prepared>>, Error>;

/// Cuts the inputs into blocks, and sets each to be encoded. The chunks keep the order of the input.
struct Reader {
    /// Each with whether it is a stream.
    inputs: Vec<(Input, bool)>,
    max_record: usize,
    stamp: Stamp,
    /// Says which records an earlier run has left to do.
    earlier: Arc<Ledger>,
    writer: Writer,
    meter: Arc<Meter>,
    runtime: Handle,
}

impl Reader {
    fn start(self) -> mpsc::Receiver<Chunk> {
        let encoders =
            std::thread::available_parallelism().map_or(1, usize::from).min(MAX_ENCODERS);
        let (sender, receiver) = mpsc::channel(encoders);
        // Not one of the runtime's threads, which it would wait for while standard input stays open.
        std::thread::spawn(move || {
            if let Err(error) = self.read(&sender) {
                let _ = sender.blocking_send(Err(error));
            }
        });
        receiver
    }

    fn read(&self, sender: &mpsc::Sender<Chunk>) -> Result<(), Error> {
        let mut stamp = self.stamp;
        for (index, (input, is_stream)) in self.inputs.iter().enumerate() {
            let unreadable = |cause| Error::file(input.to_string())(cause);
            for block in input.blocks(self.max_record, &self.meter).map_err(unreadable)? {
                let block = block.map_err(unreadable)?;
                if *is_stream {
                    stamp.micros = self.writer.encoder().stamp().micros;
                }
                let (writer, earlier, first) = (self.writer.clone(), self.earlier.clone(), stamp);
                stamp.serial += block.count();
                self.meter.records_so_far(stamp.serial);
                if sender.is_closed() {
                    return Ok(());
                }
                if earlier.wants(first.serial..stamp.serial) {
                    let chunk = self
                        .runtime
                        .spawn_blocking(move || encode(&writer, &*block, index, first, &earlier));
                    let _ = sender.blocking_send(Ok(chunk));
                }
            }
        }
        Ok(())
    }
}

fn encode(
    writer: &Writer,
    block: &dyn Block,
    input: usize,
    mut stamp: Stamp,
    earlier: &Ledger,
) -> Vec<Prepared> {
    let mut chunk = Vec::with_capacity(block.count() as usize);
    block.decode(&mut |line, record| {
        if earlier.wants(stamp.serial..stamp.serial + 1) {
            let mut prepared = record
                .map_or_else(Prepared::from, |record| writer.encoder().record(record, &stamp));
            prepared.origin = Origin { input, line };
            chunk.push(prepared);
        }
        stamp.serial += 1;
    });
    chunk
}
