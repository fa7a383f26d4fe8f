//! A record as Python objects.

use firehaul::{Fields, Record, Value};
use foldhash::HashMap;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDelta, PyDict, PyList, PyString};

use crate::input::epochs;

/// Bounds on the names that are remembered, for data whose names are themselves data.
const MAX_NAMES: usize = 4096;
const MAX_NAME_BYTES: usize = 64;

pub(crate) struct Converter {
    /// Records share their field names, which saves making and hashing each again.
    names: HashMap<Box<str>, Py<PyString>>,
    geo_point: Py<PyAny>,
    reference: Py<PyAny>,
    vector: Py<PyAny>,
}

impl Converter {
    pub(crate) fn new(py: Python<'_>) -> PyResult<Self> {
        let values = py.import("firehaul._values")?;
        let class = |name| values.getattr(name).map(Bound::unbind);
        Ok(Self {
            names: HashMap::default(),
            geo_point: class("GeoPoint")?,
            reference: class("Reference")?,
            vector: class("Vector")?,
        })
    }

    pub(crate) fn record<'py>(
        &mut self,
        py: Python<'py>,
        record: &Record,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.map(py, record.fields())
    }

    fn map<'py>(&mut self, py: Python<'py>, fields: Fields<'_>) -> PyResult<Bound<'py, PyAny>> {
        let dict = PyDict::new(py);
        for field in fields {
            let (key, value) = (field.key(), self.value(py, field.value())?);
            if let Some(name) = self.names.get(key) {
                dict.set_item(name, value)?;
                continue;
            }
            let name = PyString::new(py, key);
            dict.set_item(&name, value)?;
            if self.names.len() < MAX_NAMES && key.len() <= MAX_NAME_BYTES {
                self.names.insert(key.into(), name.unbind());
            }
        }
        Ok(dict.into_any())
    }

    fn value<'py>(&mut self, py: Python<'py>, value: Value<'_>) -> PyResult<Bound<'py, PyAny>> {
        match value {
            Value::Null => Ok(py.None().into_bound(py)),
            Value::Bool(flag) => flag.into_bound_py_any(py),
            Value::Int(number) => number.into_bound_py_any(py),
            Value::Double(number) => number.into_bound_py_any(py),
            Value::Str(text) => text.into_bound_py_any(py),
            Value::Bytes(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
            Value::Timestamp(time) => {
                let (days, seconds) = (time.seconds / 86_400, time.seconds % 86_400);
                let since = PyDelta::new(py, days as i32, seconds as i32, time.nanos / 1000, true)?;
                epochs(py)?[0].bind(py).add(since)
            }
            Value::Geo { latitude, longitude } => {
                self.geo_point.bind(py).call1((latitude, longitude))
            }
            Value::Reference(path) => self.reference.bind(py).call1((path,)),
            Value::Map(fields) => match vector(&fields) {
                Some(numbers) => self.vector.bind(py).call1((numbers,)),
                None => self.map(py, fields),
            },
            Value::Array(items) => {
                let list = PyList::empty(py);
                items
                    .into_iter()
                    .try_for_each(|item| list.append(self.value(py, item.value())?))?;
                Ok(list.into_any())
            }
        }
    }
}

/// The numbers of a map that a `Vector` would write back exactly.
fn vector(fields: &Fields<'_>) -> Option<Vec<f64>> {
    if fields.clone().take(3).count() != 2 {
        return None;
    }
    let (Value::Str("__vector__"), Value::Array(items)) =
        (fields.get("__type__")?, fields.get("value")?)
    else {
        return None;
    };
    items
        .map(|item| if let Value::Double(number) = item.value() { Some(number) } else { None })
        .collect()
}
