//! Scans, and Firestore's own five reads.

use firehaul::arrow::{RecordBatch, with_types};
use firehaul::{Database, Part, Scan, firestore};
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use pyo3::prelude::*;
use pyo3_arrow::{PySchema, PyTable};

use crate::error::{Raise, usage};
use crate::options::{Target, parse};
use crate::runtime::{Local, runtime, wait};
use crate::stream::{CHUNK, Chunk, RawStream};
use crate::tables::{Batches, observe, tabulate};

#[pyclass(frozen, module = "firehaul._native")]
pub(crate) struct RawScan(Local<Scan>);

impl RawScan {
    /// One part, or everything.
    fn batches(&self, part: Option<String>) -> PyResult<Batches> {
        let scan = self.0.get()?.clone();
        let Some(part) = part.map(Part::try_from).transpose().or_raise()? else {
            return Ok(scan.batches());
        };
        Ok(stream::once(async move { scan.read(part) }).flatten().boxed())
    }
}

#[pymethods]
impl RawScan {
    #[new]
    fn new(
        target: &Target,
        selection: &Bound<'_, PyAny>,
        qos: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let _entered = runtime(qos.py()).enter();
        let scan = Scan::new(&target.open()?, &parse(selection)?, &parse(qos)?).or_raise()?;
        Ok(Self(Local::new(scan)))
    }

    fn plan(&self, py: Python<'_>, wanted: usize) -> PyResult<Vec<String>> {
        let parts = wait(py, self.0.get()?.plan(wanted))?.or_raise()?;
        Ok(parts.into_iter().map(String::from).collect())
    }

    fn records(&self, py: Python<'_>, part: Option<String>) -> PyResult<RawStream> {
        RawStream::new(py, self.batches(part)?, Chunk::Batch, 1)
    }

    /// A schema for any record from a sample, or with none, for just the records that there are.
    fn schema(
        &self,
        py: Python<'_>,
        part: Option<String>,
        sample: Option<u64>,
    ) -> PyResult<PySchema> {
        let observed = observe(self.batches(part)?, sample.unwrap_or(u64::MAX), false);
        let (columns, _) = wait(py, observed)?.or_raise()?;
        Ok(if sample.is_some() { columns.open_schema() } else { columns.schema() }.into())
    }

    fn tables(
        &self,
        py: Python<'_>,
        part: Option<String>,
        schema: PySchema,
    ) -> PyResult<RawStream> {
        let tables = tabulate(self.batches(part)?, schema.into()).or_raise()?;
        RawStream::new(py, tables, Chunk::Table, 1)
    }

    fn table(
        &self,
        py: Python<'_>,
        part: Option<String>,
        schema: Option<PySchema>,
    ) -> PyResult<PyTable> {
        let batches = self.batches(part)?;
        let (schema, batches) = match schema {
            Some(schema) => (schema.into_inner(), batches),
            None => {
                let (columns, kept) = wait(py, observe(batches, u64::MAX, true))?.or_raise()?;
                (columns.schema(), kept)
            }
        };
        let tables = tabulate(batches, schema.clone()).or_raise()?;
        PyTable::try_new(wait(py, tables.try_collect())?.or_raise()?, schema)
    }

    /// A table that says the same without its metadata.
    fn frame(&self, py: Python<'_>, part: Option<String>) -> PyResult<PyTable> {
        let (columns, batches) =
            wait(py, observe(self.batches(part)?, u64::MAX, true))?.or_raise()?;
        let schema = columns.plain_schema();
        let tables = tabulate(batches, schema.clone()).or_raise()?.map_ok(with_types);
        let schema = with_types(RecordBatch::new_empty(schema)).schema();
        PyTable::try_new(wait(py, tables.try_collect())?.or_raise()?, schema)
    }

    fn metrics<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize::pythonize(py, &self.0.get()?.metrics())?)
    }

    fn get(&self, py: Python<'_>, keys: Vec<Vec<u8>>) -> PyResult<RawStream> {
        let _entered = runtime(py).enter();
        RawStream::new(py, self.0.get()?.get(keys), |(_, records)| Chunk::Records(records), CHUNK)
    }
}

#[pyclass(frozen, module = "firehaul._native")]
pub(crate) struct RawReader(Local<(firestore::Firestore, firestore::Reader)>);

#[pymethods]
impl RawReader {
    #[new]
    fn new(target: &Target, qos: &Bound<'_, PyAny>) -> PyResult<Self> {
        let _entered = runtime(qos.py()).enter();
        let Database::Firestore(store) = target.open()? else {
            return Err(usage(format!("{} is not a firestore:// address", target.address)));
        };
        let reader = store.reader(&parse(qos)?).or_raise()?;
        Ok(Self(Local::new((store, reader))))
    }

    fn name(&self, path: &str) -> PyResult<String> {
        Ok(self.0.get()?.0.name(path))
    }

    /// Makes the read with this name, at an RFC 3339 time if one is given.
    fn call(
        &self,
        py: Python<'_>,
        method: &str,
        request: &[u8],
        at: Option<&str>,
    ) -> PyResult<RawStream> {
        fn decode<M: Message + Default>(bytes: &[u8]) -> PyResult<M> {
            M::decode(bytes).map_err(|cause| usage(format!("the request is malformed: {cause}")))
        }
        let _entered = runtime(py).enter();
        let at = at.map(str::parse).transpose().map_err(usage)?;
        let reader = &self.0.get()?.1;
        let reader = at.map_or_else(|| reader.clone(), |time| reader.at(time));
        match method {
            "partition_query" => RawStream::messages(py, reader.partition_query(decode(request)?)),
            "run_query" => RawStream::messages(py, reader.run_query(decode(request)?)),
            "batch_get_documents" => {
                RawStream::messages(py, reader.batch_get_documents(decode(request)?))
            }
            "list_documents" => RawStream::messages(py, reader.list_documents(decode(request)?)),
            "list_collection_ids" => {
                RawStream::new(py, reader.list_collection_ids(decode(request)?), Chunk::Text, CHUNK)
            }
            _ => Err(usage(format!("there is no read named {method}"))),
        }
    }
}
