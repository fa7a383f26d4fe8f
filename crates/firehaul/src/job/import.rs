//! Files into a store.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::input::Meter;
use super::{Input, Monitor, Options};
use crate::format::Block;
use crate::writer::{Origin, Stamp};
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
    let sizes = inputs.iter().map(Input::size).collect::<Result<Vec<_>, _>>()?;
    monitor
        .meter
        .total_bytes
        .store(sizes.iter().copied().sum::<Option<u64>>().unwrap_or(0), Relaxed);
    let writer = options.writer(target.clone(), &inputs)?.start()?;
    let _ = monitor.writer.set(writer.clone());
    let reader = Reader {
        inputs: inputs.into_iter().zip(sizes.iter().map(Option::is_none)).collect(),
        max_record: target.store().max_record_size(),
        writer: writer.clone(),
        meter: monitor.meter.clone(),
        runtime: Handle::current(),
    };
    let work = async {
        let fed = async {
            target.connect().await?;
            let mut chunks = reader.start();
            while let Some(chunk) = chunks.recv().await {
                writer.write_all(chunk?.await.expect("encoding does not panic")).await?;
            }
            Ok(())
        };
        // The writer can stop while a pipe has nothing to say.
        let fed = tokio::select! { fed = fed => fed, stopped = writer.ended() => stopped };
        let summary = writer.close().await?;
        fed.map(|()| summary)
    };
    match monitor.interrupt.run_until_cancelled(work).await {
        Some(result) => result,
        None => {
            writer.abort();
            writer.close().await
        }
    }
}

type Chunk = Result<JoinHandle<Vec<Prepared>>, Error>;

/// Cuts the inputs into blocks, and sets each to be encoded. The chunks keep the order of the input.
struct Reader {
    /// Each with whether it is a stream.
    inputs: Vec<(Input, bool)>,
    max_record: usize,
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
        let mut stamp = Stamp { serial: 0, ..self.writer.encoder().stamp() };
        for (index, (input, is_stream)) in self.inputs.iter().enumerate() {
            let unreadable = |cause| Error::file(input.to_string())(cause);
            for block in input.blocks(self.max_record, &self.meter).map_err(unreadable)? {
                let block = block.map_err(unreadable)?;
                if *is_stream {
                    stamp.micros = self.writer.encoder().stamp().micros;
                }
                let (writer, first) = (self.writer.clone(), stamp);
                stamp.serial += block.count();
                self.meter.records_so_far(stamp.serial);
                let chunk =
                    self.runtime.spawn_blocking(move || encode(&writer, &*block, index, first));
                sender.blocking_send(Ok(chunk)).map_err(|_| Error::Closed)?;
            }
        }
        Ok(())
    }
}

fn encode(writer: &Writer, block: &dyn Block, input: usize, mut stamp: Stamp) -> Vec<Prepared> {
    let mut chunk = Vec::with_capacity(block.count() as usize);
    block.decode(&mut |line, record| {
        let mut prepared =
            record.map_or_else(Prepared::from, |record| writer.encoder().record(record, &stamp));
        prepared.origin = Origin { input, line };
        chunk.push(prepared);
        stamp.serial += 1;
    });
    chunk
}
