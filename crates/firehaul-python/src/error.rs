//! The library's errors and failures, as the package's classes.

use firehaul::{Error, Failure, OptionRef, Suggestion};
use prost::Message;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

use crate::output::Converter;

/// One of the library's options, as a keyword.
pub(crate) fn spell(OptionRef { name, value, .. }: &OptionRef) -> String {
    match value {
        Suggestion::None => name.to_string(),
        Suggestion::On => format!("{name}=True"),
        Suggestion::Value(number) if number.parse::<u64>().is_ok() => format!("{name}={number}"),
        Suggestion::Value(text) => format!("{name}={text:?}"),
        Suggestion::Placeholder(placeholder) => format!("{name}={placeholder}"),
    }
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
    let message = error.message().spelled(spell);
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
            failure.status().reason().spelled(spell),
            record,
            write.map(|write| PyBytes::new(py, &write)),
            failure.dead_letter(),
        ))?)?;
    }
    Ok(list)
}
