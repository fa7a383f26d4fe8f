//! Setting a writer up.

use std::sync::Arc;

use firehaul_qos::{Qos, QosBuilder};
use parking_lot::Mutex;

use super::driver::Driver;
use super::journal::Journal;
use super::prepare::Encoder;
use super::state::{Shared, State};
use super::{
    Failure, FailureHandler, Handle, Ledger, Rules, Save, Success, SuccessHandler, Writer,
};
use crate::metrics::{Pacing, Recorder};
use crate::transport::now;
use crate::{Database, Error};

/// From [`Writer::builder`].
///
/// Handlers run on the writer's own task, one at a time. Nothing is sent while one runs, so keep them short.
#[must_use]
pub struct WriterBuilder {
    database: Database,
    qos: QosBuilder,
    rules: Rules,
    pub(crate) on_failure: Option<FailureHandler>,
    on_success: Option<SuccessHandler>,
    pub(crate) inputs: Vec<Arc<str>>,
    /// Set by jobs, which gain nothing by reading far ahead.
    pub(crate) source_can_wait: bool,
    /// A job with no dead-letter file needs only a failure's file and line.
    pub(crate) keeps_records: bool,
    /// Where an earlier run left off, and how to save this run's ledger.
    pub(crate) journal: Option<(Ledger, Save)>,
}

impl WriterBuilder {
    pub(super) fn new(database: Database) -> Self {
        Self {
            database,
            qos: QosBuilder::default(),
            rules: Rules::default(),
            on_failure: None,
            on_success: None,
            inputs: Vec::new(),
            source_can_wait: false,
            keeps_records: true,
            journal: None,
        }
    }

    /// Sets the pacing, batching, retry and ordering options. Those left unset take the store's defaults.
    pub fn qos(self, qos: QosBuilder) -> Self {
        Self { qos, ..self }
    }

    /// Says where keys, operations and timestamps come from when a record has none.
    pub fn rules(self, rules: Rules) -> Self {
        Self { rules, ..self }
    }

    /// Hands each write that failed or is in doubt to `handler`, and goes on. Without a handler, the first one
    /// stops the writer with [`Error::FailedWrites`].
    pub fn on_failure(self, mut handler: impl FnMut(Failure) + Send + 'static) -> Self {
        self.try_on_failure(move |failure| {
            handler(failure);
            Ok::<_, std::convert::Infallible>(())
        })
    }

    /// As [`on_failure`](Self::on_failure), for a handler that can itself fail, which stops the writer.
    pub fn try_on_failure<E>(
        self,
        mut handler: impl FnMut(Failure) -> Result<(), E> + Send + 'static,
    ) -> Self
    where
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let each = move |failure: &Failure| handler(failure.clone()).map_err(Error::handler);
        Self { on_failure: Some(Box::new(each)), ..self }
    }

    /// Whether a [`Failure`] can give its record back, which costs a copy of each. The default is true.
    pub fn keep_records(self, keeps_records: bool) -> Self {
        Self { keeps_records, ..self }
    }

    /// Tells `handler` how much each request wrote.
    pub fn on_success(self, handler: impl FnMut(Success) + Send + 'static) -> Self {
        Self { on_success: Some(Box::new(handler)), ..self }
    }

    pub(crate) fn check(&self) -> Result<Qos, Error> {
        self.rules.check(&self.database)?;
        Ok(self.qos.build(&self.database.store().profile())?)
    }

    /// Checks the options and starts the writer's task.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start(self) -> Result<Writer, Error> {
        let qos = self.check()?;
        let request_timeout = qos.request_timeout();
        let (earlier, save) = self.journal.unzip();
        let recorder = Arc::new(Recorder::new(self.database.address(), "write"));
        let shared = Arc::new(Shared {
            recorder: recorder.clone(),
            encoder: Encoder::new(self.database, self.rules, self.keeps_records),
            state: Mutex::new(State::new(
                qos,
                self.on_failure.is_none(),
                self.source_can_wait,
                earlier.unwrap_or_default(),
            )),
            changed: Default::default(),
            is_waking: Default::default(),
        });
        let driver = Driver {
            shared: shared.clone(),
            on_failure: self.on_failure,
            on_success: self.on_success,
            inputs: self.inputs,
            request_timeout,
            calls: Default::default(),
            journal: save.map(|save| Journal::new(save, request_timeout, now())),
            vetted: Default::default(),
            pacing: Pacing::new(recorder),
        };
        tokio::spawn(driver.run());
        Ok(Writer { handle: Arc::new(Handle(shared)), flush_end: None })
    }
}
