//! Whole jobs, each on a thread of its own that Python watches.

use std::sync::mpsc::{Receiver, sync_channel};

use firehaul::Error;
use firehaul::job::{Difference, Job, Monitor, Options, Report};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use parking_lot::Mutex;
use pyo3::prelude::*;
use serde::Serialize;

use crate::error::{Raise, spell};
use crate::options::{parse, settings};
use crate::runtime::{Local, Pending, runtime};

/// Beyond this many that Python has not taken, a verify waits, and notes are dropped.
const MOST_EVENTS: usize = 20_000;

#[derive(Serialize)]
#[serde(untagged)]
enum Event {
    Note(String),
    Lone(&'static str, String),
    Differs(&'static str, String, String, String, String),
}

impl From<Difference> for Event {
    fn from(difference: Difference) -> Self {
        match difference {
            Difference::Missing(key) => Self::Lone("missing", key),
            Difference::Extra(key) => Self::Lone("extra", key),
            Difference::Differs { key, field, first, second } => {
                Self::Differs("differs", key, field, first, second)
            }
        }
    }
}

struct Running {
    monitor: Monitor,
    events: Mutex<Option<Receiver<Event>>>,
    result: Shared<oneshot::Receiver<Result<Report, Error>>>,
}

/// A job that has started.
#[pyclass(frozen, module = "firehaul._native")]
pub(crate) struct RawJob(Local<Running>);

#[pymethods]
impl RawJob {
    /// `job` and `options` are the library's, as dicts. `connection` and `headers` are for all of the job's ends.
    #[new]
    fn new(
        job: &Bound<'_, PyAny>,
        options: &Bound<'_, PyAny>,
        connection: &Bound<'_, PyAny>,
        headers: Option<Py<PyAny>>,
        storage_endpoint: Option<&str>,
    ) -> PyResult<Self> {
        let runtime = runtime(job.py());
        let options: Options = parse(options)?;
        let (events, heard) = sync_channel(MOST_EVENTS);
        let notes = events.clone();
        let monitor = Monitor::default()
            .spelling(spell)
            .on_note(move |note| _ = notes.try_send(Event::Note(note.into())));
        let mut job =
            parse::<Job>(job)?.connect_with(&settings(connection, headers)?).or_raise()?;
        if let Some(endpoint) = storage_endpoint {
            job = job.with_storage_endpoint(endpoint).or_raise()?;
        }
        let job = match job {
            Job::Verify(verify) => Job::from(verify.on_difference(move |difference| {
                events.send(difference.into()).map_err(|_| Error::Interrupted)
            })),
            job => job,
        };
        let (done, result) = oneshot::channel();
        let watched = monitor.clone();
        std::thread::spawn(move || {
            done.send(runtime.block_on(job.run(&options, &watched))).is_ok()
        });
        let events = Mutex::new(Some(heard));
        Ok(Self(Local::new(Running { monitor, events, result: result.shared() })))
    }

    fn end(&self) -> PyResult<Pending> {
        let result = self.0.get()?.result.clone();
        Ok(Pending::new(async { result.await.expect("a job does not panic").map(drop) }))
    }

    /// Makes it wait for its requests in flight, save its checkpoint, and end. It tells of nothing more.
    fn interrupt(&self) -> PyResult<()> {
        let running = self.0.get()?;
        running.monitor.interrupt();
        running.events.lock().take();
        Ok(())
    }

    /// Notes as text, and differences as tuples.
    fn take_events<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let events = self.0.get()?.events.lock();
        let taken = Vec::from_iter(events.iter().flat_map(Receiver::try_iter).take(MOST_EVENTS));
        drop(events);
        Ok(pythonize::pythonize(py, &taken)?)
    }

    /// A finished verify's counts, or else the summary so far.
    fn counts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let running = self.0.get()?;
        Ok(match running.result.peek() {
            Some(Ok(Ok(Report { verified: Some(verified), .. }))) => {
                pythonize::pythonize(py, verified)?
            }
            _ => pythonize::pythonize(py, &running.monitor.progress().summary)?,
        })
    }

    fn can_resume(&self) -> PyResult<bool> {
        Ok(self.0.get()?.monitor.checkpoint().is_some())
    }
}
