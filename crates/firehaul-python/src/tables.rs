//! Arrow in and out, through the C interface and without the GIL.

use firehaul::arrow::{BatchBuilder, Columns, RecordBatch, SchemaRef, for_each_record};
use firehaul::{Batch, Error, Invalid, Prepared, Record};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3_arrow::PyRecordBatchReader;

use crate::runtime::busy;

/// Bounds on what is encoded ahead of the writer's buffer.
const SLICE_ROWS: usize = 1024;
const SLICE_BYTES: usize = 4 << 20;

/// A batch is handed on once it has this much.
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 16 << 20;

pub(crate) type Batches = BoxStream<'static, Result<Batch, Error>>;
type Slices = Box<dyn Iterator<Item = Result<RecordBatch, Error>> + Send>;

/// The rows of anything with `__arrow_c_stream__`, on their way to a writer.
#[pyclass(frozen, module = "firehaul._native")]
pub(crate) struct RawRows(Mutex<(Slices, u64)>);

#[pymethods]
impl RawRows {
    #[new]
    fn new(table: PyRecordBatchReader) -> PyResult<Self> {
        let slices = table.into_reader()?.flat_map(|batch| match batch {
            Ok(batch) => slices(&batch).map(Ok).collect(),
            Err(cause) => vec![Err(Error::usage(format!("the table cannot be read: {cause}")))],
        });
        Ok(Self(Mutex::new((Box::new(slices), 0))))
    }
}

impl RawRows {
    /// Encodes the next few rows, if there are any.
    pub(crate) fn next(
        &self,
        py: Python<'_>,
        prepare: impl Fn(&Record) -> Prepared + Sync,
    ) -> PyResult<Result<Option<Vec<Prepared>>, Error>> {
        let (slices, row) = &mut *self.0.try_lock().ok_or_else(busy)?;
        Ok(py.detach(|| {
            let Some(slice) = slices.next().transpose()? else { return Ok(None) };
            let mut writes = Vec::with_capacity(slice.num_rows());
            for_each_record(&slice, |record| {
                let unreadable = |cause| Prepared::unreadable(cause, format!("row {row}"));
                writes.push(record.map_or_else(unreadable, &prepare));
                *row += 1;
            })?;
            Ok(Some(writes))
        }))
    }
}

fn slices(batch: &RecordBatch) -> impl Iterator<Item = RecordBatch> {
    let (rows, bytes) = (batch.num_rows(), batch.get_array_memory_size().max(1));
    // A batch that is itself a slice reports the size of the whole, so a few rows always go together.
    let step = (rows.saturating_mul(SLICE_BYTES) / bytes).clamp(64, SLICE_ROWS);
    (0..rows).step_by(step).map(move |start| batch.slice(start, step.min(rows - start)))
}

/// Observes at least `count` records, or all. It gives back what it read, if asked to `keep` it.
pub(crate) async fn observe(
    mut batches: Batches,
    count: u64,
    keep: bool,
) -> Result<(Columns, Batches), Error> {
    let (mut columns, mut kept, mut seen) = (Columns::new(), Vec::new(), 0);
    while seen < count
        && let Some(batch) = batches.try_next().await?
    {
        batch.for_each(|record| columns.observe(record))?;
        seen += batch.count();
        kept.extend(keep.then_some(Ok(batch)));
        tokio::task::yield_now().await;
    }
    Ok((columns, stream::iter(kept).boxed()))
}

/// The records, as record batches with this schema.
pub(crate) fn tabulate(
    batches: Batches,
    schema: SchemaRef,
) -> Result<BoxStream<'static, Result<RecordBatch, Error>>, Error> {
    let misfit =
        |cause: Invalid| Error::usage(format!("a record does not fit the schema: {cause}"));
    let next = move |(mut batches, mut builder): (stream::Fuse<Batches>, BatchBuilder)| async move {
        while builder.len() < BATCH_ROWS
            && builder.size() < BATCH_BYTES
            && let Some(batch) = batches.try_next().await?
        {
            let mut pushed = Ok(());
            batch.for_each(|record| {
                if pushed.is_ok() {
                    pushed = builder.push(record);
                }
            })?;
            pushed.map_err(misfit)?;
            // Data that is always ready must not keep a signal waiting.
            tokio::task::yield_now().await;
        }
        if builder.is_empty() {
            return Ok(None);
        }
        Ok(Some((builder.finish().map_err(misfit)?, (batches, builder))))
    };
    Ok(stream::try_unfold((batches.fuse(), BatchBuilder::new(schema)?), next).boxed())
}
