//! Arrow in and out, through the C interface and without the GIL.

use std::collections::VecDeque;

use firehaul::arrow::{BatchBuilder, ClearedColumns, Columns, RecordBatch};
use firehaul::{Error, Prepared, Record};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3_arrow::PyRecordBatchReader;

use crate::runtime::busy;
use crate::typed::TypedBatch;

/// Bounds on what is encoded ahead of the writer's buffer.
const SLICE_ROWS: usize = 1024;
const SLICE_BYTES: usize = 4 << 20;

/// A batch is handed on once it has this much.
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 16 << 20;

pub(crate) type Batches = BoxStream<'static, Result<TypedBatch, Error>>;

/// The rows of anything with `__arrow_c_stream__`, on their way to a writer.
#[pyclass(frozen, module = "firehaul._native")]
pub(crate) struct RawRows(Mutex<Table>);

struct Table {
    batches: Box<dyn Iterator<Item = Result<RecordBatch, Error>> + Send>,
    cleared: ClearedColumns,
    /// Of the batches that have been read.
    slices: VecDeque<RecordBatch>,
    next_row: u64,
}

#[pymethods]
impl RawRows {
    #[new]
    fn new(table: PyRecordBatchReader) -> PyResult<Self> {
        let unreadable = |cause| Error::usage(format!("the table cannot be read: {cause}"));
        let batches =
            Box::new(table.into_reader()?.map(move |batch| batch.map_err(unreadable)).fuse());
        let (cleared, slices) = Default::default();
        Ok(Self(Mutex::new(Table { batches, cleared, slices, next_row: 0 })))
    }
}

impl RawRows {
    /// Encodes the next few rows, if there are any.
    pub(crate) fn next(
        &self,
        py: Python<'_>,
        prepare: impl Fn(&Record) -> Prepared + Sync,
    ) -> PyResult<Result<Option<Vec<Prepared>>, Error>> {
        let table = &mut *self.0.try_lock().ok_or_else(busy)?;
        Ok(py.detach(|| table.next(&prepare)))
    }
}

impl Table {
    fn next(
        &mut self,
        prepare: impl Fn(&Record) -> Prepared,
    ) -> Result<Option<Vec<Prepared>>, Error> {
        while (self.slices.is_empty() || !self.cleared.is_settled())
            && let Some(batch) = self.batches.next().transpose()?
        {
            self.cleared.observe(&batch);
            self.slices.extend(slices(&batch));
        }
        let Some(slice) = self.slices.pop_front() else { return Ok(None) };
        let mut writes = Vec::with_capacity(slice.num_rows());
        self.cleared.for_each_record(&slice, |record| {
            let unreadable = |cause| Prepared::unreadable(cause, format!("row {}", self.next_row));
            writes.push(record.map_or_else(unreadable, &prepare));
            self.next_row += 1;
        })?;
        Ok(Some(writes))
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
        batch.for_each(|record| {
            columns.observe(record);
            Ok(())
        })?;
        seen += batch.batch.count();
        kept.extend(keep.then_some(Ok(batch)));
        tokio::task::yield_now().await;
    }
    Ok((columns, stream::iter(kept).boxed()))
}

/// Records on their way into record batches.
pub(crate) struct Tabulator {
    batches: stream::Fuse<Batches>,
    pub(crate) builder: BatchBuilder,
}

impl Tabulator {
    pub(crate) fn new(batches: Batches, builder: BatchBuilder) -> Self {
        Self { batches: batches.fuse(), builder }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<RecordBatch>, Error> {
        let Self { batches, builder } = self;
        while builder.len() < BATCH_ROWS
            && builder.size() < BATCH_BYTES
            && let Some(batch) = batches.try_next().await?
        {
            batch.for_each(|record| builder.push(record).map_err(Error::usage))?;
            // Data that is always ready must not keep a signal waiting.
            tokio::task::yield_now().await;
        }
        (!builder.is_empty()).then(|| builder.finish().map_err(Error::usage)).transpose()
    }

    pub(crate) fn into_stream(self) -> BoxStream<'static, Result<RecordBatch, Error>> {
        let next = |mut this: Self| async { Ok(this.next().await?.map(|batch| (batch, this))) };
        stream::try_unfold(self, next).boxed()
    }
}
