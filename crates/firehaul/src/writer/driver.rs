//! The task that runs the engine: it sends what the engine decides, and reports what becomes of each write.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use firehaul_qos::{BatchId, Engine, Halt, Outcome, Verdict, Verdicts};
use http::HeaderMap;
use parking_lot::MutexGuard;
use tokio::task::JoinSet;
use tonic::Code;

use super::prepare::{Origin, Prepared, Subject};
use super::state::{Queued, REFUSAL_OVERHEAD, Shared, State};
use super::{Failure, FailureHandler, Success, SuccessHandler, Write};
use crate::store::{Answer, Request, Store};
use crate::transport::now;
use crate::{Error, Status};

pub(super) struct Driver {
    pub(super) shared: Arc<Shared>,
    pub(super) on_failure: Option<FailureHandler>,
    pub(super) on_success: Option<SuccessHandler>,
    /// The names that an [`Origin`] points into.
    pub(super) inputs: Vec<Arc<str>>,
    pub(super) request_timeout: Duration,
    pub(super) calls: JoinSet<(BatchId, Answer)>,
    /// Failures that no handler took.
    pub(super) unhandled: Vec<Failure>,
    /// Whether the target itself is known to be acceptable to the service.
    pub(super) vetted: Arc<AtomicBool>,
}

impl Driver {
    pub(super) async fn run(mut self) {
        let mut ended = Vec::new();
        loop {
            // Outcomes come before sending, so that nothing follows a failure that is to stop the writer.
            self.report(&mut ended);
            let (requests, timeout) = {
                let mut state = self.shared.state.lock();
                if state.closing {
                    if state.engine.is_idle() && state.refused.is_empty() {
                        return finish(&mut state, std::mem::take(&mut self.unhandled));
                    }
                    state.engine.flush();
                }
                let (store, now) = (self.shared.encoder.database.store(), now());
                let mut requests = Vec::new();
                while let Some(batch) = state.engine.poll_batch(now) {
                    requests
                        .push((batch, request(store, &state.engine, batch, self.request_timeout)));
                }
                ended.extend(std::iter::from_fn(|| state.engine.poll_outcome()));
                if !requests.is_empty() {
                    state.wake_waiters();
                }
                (requests, state.engine.poll_timeout())
            };
            for (batch, request) in requests {
                let (shared, vetted) = (self.shared.clone(), self.vetted.clone());
                self.calls.spawn(async move {
                    (batch, send(shared.encoder.database.store(), request, &vetted).await)
                });
            }
            if ended.is_empty() {
                self.wait(timeout).await;
            }
        }
    }

    async fn wait(&mut self, timeout: Option<Instant>) {
        let mut answered = tokio::select! {
            Some(answered) = self.calls.join_next() => Some(answered),
            () = self.shared.changed.notified() => None,
            () = tokio::time::sleep_until(timeout.unwrap_or_else(now).into()), if timeout.is_some() => None,
        };
        while let Some(joined) = answered {
            let (batch, answer) = joined.expect("a call neither panics nor is cancelled");
            self.handle_answer(batch, answer);
            answered = self.calls.try_join_next();
        }
    }

    fn handle_answer(&mut self, batch: BatchId, Answer { reply, sent, cookies }: Answer) {
        let mut state = self.shared.state.lock();
        let engine = &mut state.engine;
        let mut success = Success { count: 0, bytes: 0 };
        if self.on_success.is_some() || !cookies.is_empty() {
            let cookies = (!cookies.is_empty()).then(|| Arc::new(cookies));
            for (index, entry) in engine.entries(batch).enumerate() {
                let verdict = match &reply.verdicts {
                    Verdicts::All(verdict) => verdict,
                    Verdicts::Each(verdicts) => &verdicts[index],
                };
                for queued in entry {
                    if matches!(verdict, Verdict::Applied) {
                        success.count += 1;
                        success.bytes += queued.write.encoded().len() as u64;
                    } else {
                        queued.cookies.replace(cookies.clone());
                    }
                }
            }
        }
        sent.inspect(|&sent| engine.postpone_deadline(batch, sent));
        engine.handle_reply(now(), batch, reply);
        drop(state);
        if let Some(handler) = self.on_success.as_mut().filter(|_| success.count > 0)
            && let Err(error) = contain(|| handler(success))
        {
            self.on_success = None;
            self.shared.state.lock().stop(error);
        }
    }

    /// Counts the writes that have ended. A failure is done with only once its handler has returned.
    fn report(&mut self, ended: &mut Vec<(Queued, Outcome<Status>)>) {
        let shared = self.shared.clone();
        let mut state = shared.state.lock();
        let mut failures = Vec::new();
        for (index, origin, refusal) in std::mem::take(&mut state.refused) {
            state.extra_bytes -= refusal.subject.len() + REFUSAL_OVERHEAD;
            let status = Status::new(Code::InvalidArgument, refusal.cause.to_string());
            failures.push(self.failure(index, origin, status, false, refusal.subject));
        }
        ended.drain(..).for_each(|ended| self.count(&mut state, ended, &mut failures));
        while let Some(ended) = state.engine.poll_outcome() {
            self.count(&mut state, ended, &mut failures);
        }
        match state.engine.halted().cloned() {
            Some(Halt::Fault(status)) => state.stop(Error::Service(status)),
            Some(Halt::GaveUp(status)) => state.stop(Error::GaveUp(status)),
            Some(Halt::Requested) | None => {}
        }
        for failure in failures {
            *if failure.in_doubt {
                &mut state.summary.in_doubt
            } else {
                &mut state.summary.failed
            } += 1;
            match self
                .on_failure
                .as_mut()
                .map(|handler| MutexGuard::unlocked(&mut state, || contain(|| handler(&failure))?))
            {
                Some(Ok(())) => state.pending.remove(failure.index),
                Some(Err(error)) => {
                    self.on_failure = None;
                    self.unhandled.push(failure);
                    state.stop(error);
                }
                None => self.unhandled.push(failure),
            }
        }
        state.wake_waiters();
    }

    #[inline]
    fn count(
        &self,
        state: &mut State,
        (queued, outcome): (Queued, Outcome<Status>),
        failures: &mut Vec<Failure>,
    ) {
        let Queued { write, index, origin, .. } = queued;
        state.extra_bytes -= write.json().len();
        let (status, in_doubt) = match outcome {
            Outcome::Written => {
                state.summary.written += 1;
                return state.pending.remove(index);
            }
            Outcome::Unsent => {
                state.summary.unsent += 1;
                return state
                    .unsent
                    .push((index, Prepared { content: Ok(write), origin: Origin::default() }));
            }
            Outcome::Failed { cause, attempts: 0 | 1 } => (cause, false),
            Outcome::Failed { cause, attempts } => {
                (cause.advise(format!("gave up after {attempts} attempts")), false)
            }
            Outcome::InDoubt(cause) => (cause, true),
        };
        failures.push(self.failure(index, origin, status, in_doubt, Subject::Write(write)));
        if self.on_failure.is_none() {
            state.closing = true;
            state.engine.stop();
        }
    }

    fn failure(
        &self,
        index: u64,
        origin: Origin,
        status: Status,
        in_doubt: bool,
        subject: Subject,
    ) -> Failure {
        let place = self
            .inputs
            .get(origin.input)
            .filter(|_| origin.line > 0)
            .map(|file| (file.clone(), origin.line));
        Failure {
            index,
            place,
            status,
            in_doubt,
            subject,
            defaults: Failure::defaults(&self.shared.encoder),
        }
    }
}

/// However the task ends, nobody is left waiting for it.
impl Drop for Driver {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        if state.ended.is_none() {
            state.stop(Error::handler(
                "the writer's task ended with writes still open, as when its runtime shuts down",
            ));
            // What is left may have been in flight.
            let summary = &mut state.summary;
            summary.in_doubt = summary.read - summary.written - summary.failed - summary.unsent;
            finish(&mut state, std::mem::take(&mut self.unhandled));
        }
    }
}

/// A handler's panic stops the writer as its error would, so that every write still gets its true outcome.
fn contain<T>(handler: impl FnOnce() -> T) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(handler)).map_err(|_| Error::handler("a handler panicked"))
}

fn finish(state: &mut State, mut unhandled: Vec<Failure>) {
    if !unhandled.is_empty() {
        unhandled.sort_by_key(Failure::index);
        state.error = Some(Error::FailedWrites {
            failures: unhandled.into(),
            cause: state.error.take().map(Arc::new),
        });
    }
    state.ended = Some(now());
    state.wake_waiters();
}

fn request(
    store: &dyn Store,
    engine: &Engine<Queued, Status>,
    batch: BatchId,
    timeout: Duration,
) -> Request {
    let writes = || engine.entries(batch).flatten();
    let table = writes().next().and_then(|first| first.write.table.clone());
    let mut body =
        Vec::with_capacity(writes().map(firehaul_qos::Write::bytes).sum::<usize>() + 256);
    store.begin_request(table.as_deref(), &mut body);
    let (mut entries, mut parts, mut cookies) = (0, Vec::<&Write>::new(), HeaderMap::new());
    for entry in engine.entries(batch) {
        parts.clear();
        for queued in entry {
            parts.push(&queued.write);
            for (name, value) in queued.cookies.borrow().iter().flat_map(|kept| kept.iter()) {
                cookies.insert(name, value.clone());
            }
        }
        store.add_entry(&parts, &mut body);
        entries += 1;
    }
    Request { body: body.into(), entries, table, cookies, timeout }
}

async fn send(store: &dyn Store, request: Request, vetted: &AtomicBool) -> Answer {
    let (is_probe, table, timeout) = (request.entries == 0, request.table.clone(), request.timeout);
    let mut answer = store.send(request).await;
    match &answer.reply.verdicts {
        // A probe has no writes, and a complaint about that is as good an answer as any.
        Verdicts::All(Verdict::Suspect(_)) | Verdicts::Each(_) if is_probe => {
            answer.reply = Verdict::Applied.into()
        }
        Verdicts::All(Verdict::Suspect(status)) if !vetted.load(Relaxed) => {
            // If a request with no writes draws the same complaint, then no write is to blame.
            let mut body = Vec::new();
            store.begin_request(table.as_deref(), &mut body);
            let empty = Request {
                body: body.into(),
                entries: 0,
                table,
                cookies: HeaderMap::new(),
                timeout,
            };
            match store.send(empty).await.reply.verdicts {
                Verdicts::All(Verdict::Suspect(same)) if same == *status => {
                    answer.reply = Verdict::Stopped(same).into()
                }
                // Until that is known, blaming a write could turn a wrong target into dead letters.
                Verdicts::All(
                    Verdict::Refused(cause)
                    | Verdict::Unreachable(cause)
                    | Verdict::Unanswered(cause)
                    | Verdict::TimedOut(cause),
                ) => answer.reply = Verdict::Unreachable(cause).into(),
                _ => vetted.store(true, Relaxed),
            }
        }
        Verdicts::Each(_) => vetted.store(true, Relaxed),
        Verdicts::All(_) => {}
    }
    answer
}
