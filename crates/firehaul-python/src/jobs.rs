//! Copy, update, delete and verify, each on a thread of its own that Python watches.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use firehaul::job::{self, Checkpointing, Difference, Monitor, Options, Rehearsal, Side, Verified};
use firehaul::{Address, Error, Selection, Settings};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use parking_lot::Mutex;
use pyo3::prelude::*;
use serde::{Deserialize, Serialize};

use crate::error::{Raise, usage};
use crate::options::{Target, parse};
use crate::runtime::{Local, Pending, runtime};

/// Beyond this many that Python has not taken, a verify waits, and notes are dropped.
const MOST_EVENTS: usize = 20_000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Keywords {
    jq: Option<String>,
    id: Option<String>,
    backup: Option<PathBuf>,
    dead_letter: Option<PathBuf>,
    checkpoint: Option<PathBuf>,
    resume: bool,
    overwrite: bool,
    rehearse: bool,
}

#[derive(FromPyObject)]
enum End<'py> {
    Store(PyRef<'py, Target>),
    File(PathBuf),
}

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

struct Job {
    verb: String,
    sides: Vec<Side>,
    selection: Selection,
    options: Options,
    backup: Option<PathBuf>,
    /// The target for which a sandbox is to stand in.
    rehearsed: Option<(Address, Settings)>,
    events: SyncSender<Event>,
    monitor: Monitor,
}

impl Job {
    async fn run(self) -> Result<Option<Verified>, Error> {
        let Self { verb, sides, selection, mut options, backup, rehearsed, events, monitor } = self;
        let notes = events.clone();
        let note = Arc::new(move |note: &str| _ = notes.try_send(Event::Note(note.into())));
        options.on_note = Some(note.clone());
        let mut _sandbox = None;
        if let Some((address, settings)) = rehearsed {
            let rehearsal = Rehearsal::start(address, &settings, &options.qos).await?;
            (options.qos, options.checkpoint) = (rehearsal.qos(), Checkpointing::Off);
            options.rehearsal = Some(rehearsal.target());
            options.on_failure = Some(Arc::new(move |failure| note(&failure.to_string())));
            _sandbox = Some(rehearsal);
        }
        let summary = match (&*verb, &sides[..], options.jq.clone()) {
            ("copy", [Side::Store(source), Side::Store(target)], _) => {
                job::copy(source.clone(), target.clone(), &selection, &options, &monitor).await
            }
            ("update", [Side::Store(store)], Some(filter)) => {
                job::update(store.clone(), &selection, filter, &options, &monitor).await
            }
            ("delete", [Side::Store(store)], _) => {
                job::delete(store.clone(), &selection, backup, &options, &monitor).await
            }
            ("verify", [first, second], _) => {
                let each = move |difference: Difference| {
                    events.send(difference.into()).map_err(|_| Error::Interrupted)
                };
                let sides = [first.clone(), second.clone()];
                return job::verify(sides, &selection, &options, &monitor, each).await.map(Some);
            }
            _ => Err(Error::Usage(format!("{verb} lacks an argument"))),
        };
        summary.map(|_| None)
    }
}

struct Running {
    monitor: Monitor,
    events: Mutex<Option<Receiver<Event>>>,
    result: Shared<oneshot::Receiver<Result<Option<Verified>, Error>>>,
}

/// A job that has started.
#[pyclass(frozen, module = "firehaul._native")]
pub(crate) struct RawJob(Local<Running>);

#[pymethods]
impl RawJob {
    #[new]
    fn new(
        verb: String,
        ends: Vec<End<'_>>,
        selection: &Bound<'_, PyAny>,
        qos: &Bound<'_, PyAny>,
        keywords: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let (runtime, given) = (runtime(qos.py()), parse::<Keywords>(keywords)?);
        let _entered = runtime.enter();
        if given.rehearse && (given.resume || given.checkpoint.is_some()) {
            return Err(usage("a rehearsal keeps no checkpoint"));
        }
        let mut options = Options::default();
        (options.qos, options.rules.id) = (parse(qos)?, given.id);
        options.jq = given.jq.map(|code| code.parse()).transpose().or_raise()?;
        options.checkpoint =
            given.checkpoint.map_or(Checkpointing::StateFolder, Checkpointing::File);
        (options.resume, options.overwrite) = (given.resume, given.overwrite);
        options.dead_letter = given.dead_letter;
        let side = |end: &End<'_>| match end {
            End::Store(target) => target.open().map(Side::Store),
            End::File(path) => Ok(Side::File(path.clone().into())),
        };
        let rehearsed = match ends.last().filter(|_| given.rehearse) {
            Some(End::Store(target)) => Some((target.address.clone(), target.settings.clone())),
            _ => None,
        };
        let ((events, heard), monitor) = (sync_channel(MOST_EVENTS), Monitor::default());
        let job = Job {
            verb,
            sides: ends.iter().map(side).collect::<PyResult<_>>()?,
            selection: parse(selection)?,
            options,
            backup: given.backup,
            rehearsed,
            events,
            monitor: monitor.clone(),
        };
        let (done, result) = oneshot::channel();
        std::thread::spawn(move || done.send(runtime.block_on(job.run())).is_ok());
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
            Some(Ok(Ok(Some(verified)))) => pythonize::pythonize(py, verified)?,
            _ => pythonize::pythonize(py, &running.monitor.progress().summary)?,
        })
    }

    fn can_resume(&self) -> PyResult<bool> {
        Ok(self.0.get()?.monitor.checkpoint().is_some())
    }
}
