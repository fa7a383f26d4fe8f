//! The library's errors and failures, as the package's classes.

use firehaul::{Error, Failure};
use prost::Message;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

use crate::output::Converter;

/// The library's messages name flags, and Python has keywords.
fn reword(message: impl ToString) -> String {
    const KEYWORDS: [&str; 19] = [
        "app-profile",
        "at",
        "create-table",
        "end",
        "family",
        "give-up-after",
        "group",
        "jq",
        "latest",
        "limit",
        "order-by",
        "overwrite",
        "prefix",
        "resume",
        "select",
        "shallow",
        "start",
        "timestamp",
        "where",
    ];
    let message =
        message.to_string().replace("--id FIELD or --auto-id", "id=FIELD or auto_id=True");
    let keyword = |word: &str| match word.strip_prefix("--") {
        Some(flag) if KEYWORDS.contains(&flag.trim_end_matches(',')) => flag.replace('-', "_"),
        _ => word.to_owned(),
    };
    message.split(' ').map(keyword).collect::<Vec<_>>().join(" ")
}

fn class<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("firehaul._outcomes")?.getattr(name)
}

fn raised(build: impl for<'py> FnOnce(Python<'py>) -> PyResult<Bound<'py, PyAny>>) -> PyErr {
    Python::attach(|py| build(py).map_or_else(|error| error, PyErr::from_value))
}

/// An exception of the package's class with this name.
pub(crate) fn exception(name: &str, message: impl ToString) -> PyErr {
    raised(|py| class(py, name)?.call1((message.to_string(),)))
}

pub(crate) fn usage(message: impl ToString) -> PyErr {
    exception("UsageError", message)
}

fn convert(error: &Error) -> PyErr {
    let message = reword(error);
    raised(|py| match error {
        Error::Usage(_) => class(py, "UsageError")?.call1((message,)),
        Error::Service(status) => class(py, "ServiceError")?.call1((message, status.code_name())),
        Error::GaveUp(status) => class(py, "GaveUpError")?.call1((message, status.code_name())),
        Error::FailedWrites { failures: failed, cause } => {
            let error = class(py, "FailedWritesError")?.call1((message, failures(py, failed)?))?;
            error.setattr("__cause__", cause.as_deref().map(|it| convert(it).into_value(py)))?;
            Ok(error)
        }
        Error::Interrupted => class(py, "ClosedError")?.call1(("the writer was aborted",)),
        Error::Closed => class(py, "ClosedError")?.call1((message,)),
        _ => class(py, "FirehaulError")?.call1((message,)),
    })
}

pub(crate) trait Raise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> Raise<T> for Result<T, Error> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| convert(&error))
    }
}

pub(crate) fn failures<'py>(py: Python<'py>, failures: &[Failure]) -> PyResult<Bound<'py, PyList>> {
    let (class, mut converter) = (class(py, "WriteFailure")?, Converter::new(py)?);
    let list = PyList::empty(py);
    for failure in failures {
        let record = failure.record().map(|record| converter.record(py, &record)).transpose()?;
        let write = (failure.firestore_write().map(|write| write.encode_to_vec()))
            .or_else(|| failure.bigtable_entry().map(|entry| entry.encode_to_vec()));
        list.append(class.call1((
            failure.index(),
            failure.key(),
            failure.code_name(),
            reword(failure.status().message()),
            record,
            write.map(|write| PyBytes::new(py, &write)),
            failure.dead_letter(),
        ))?)?;
    }
    Ok(list)
}
