//! Keywords as the library's settings.

use std::sync::Arc;

use firehaul::{Address, Database, Settings};
use pyo3::prelude::*;
use serde::de::DeserializeOwned;

use crate::credentials::Bridge;
use crate::error::{Raise, usage};

/// Reads a dict of keywords. An error names the one that is wrong.
pub(crate) fn parse<T: DeserializeOwned>(keywords: &Bound<'_, PyAny>) -> PyResult<T> {
    serde_path_to_error::deserialize(&mut pythonize::Depythonizer::from_object(keywords))
        .map_err(usage)
}

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Connection {
    project: Option<String>,
    emulator: Option<String>,
    endpoint: Option<String>,
    app_profile: Option<String>,
    create_table: bool,
}

/// An address, and how to reach it.
#[pyclass(frozen, module = "firehaul._native")]
pub(crate) struct Target {
    pub(crate) address: Address,
    pub(crate) settings: Settings,
}

impl Target {
    pub(crate) fn open(&self) -> PyResult<Database> {
        Database::open_with(self.address.clone(), &self.settings).or_raise()
    }
}

#[pymethods]
impl Target {
    #[new]
    fn new(
        address: &str,
        connection: &Bound<'_, PyAny>,
        headers: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let given: Connection = parse(connection)?;
        let mut address: Address = address.parse().or_raise()?;
        let (Address::Firestore { project, .. } | Address::Bigtable { project, .. }) = &mut address;
        if project.is_empty() {
            *project = given.project.unwrap_or_default();
        }
        let settings = Settings::default().create_table(given.create_table);
        let settings = given.emulator.into_iter().fold(settings, Settings::emulator);
        let settings = given.endpoint.into_iter().fold(settings, Settings::endpoint);
        let settings = given.app_profile.into_iter().fold(settings, Settings::app_profile);
        let credentials = headers.map(|function| Bridge(Arc::new(function)).into());
        Ok(Self {
            address,
            settings: credentials.into_iter().fold(settings, Settings::credentials),
        })
    }
}
