//! The task that runs the engine: it sends what the engine decides, and reports what becomes of each write.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use firehaul_qos::{BatchId, Halt, Outcome, Verdict, Verdicts};
use http::HeaderMap;
use parking_lot::MutexGuard;
use tokio::task::JoinSet;
use tonic::Code;

use super::journal::Journal;
use super::prepare::{Origin, Prepared, Subject};
use super::request::{assemble, send};
use super::state::{Queued, REFUSAL_OVERHEAD, Shared, State};
use super::tally::Tally;
use super::{Failure, FailureHandler, SuccessHandler};
use crate::metrics::Pacing;
use crate::store::Answer;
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
    pub(super) journal: Option<Journal>,
    /// Whether the target itself is known to be acceptable to the service.
    pub(super) vetted: Arc<AtomicBool>,
    pub(super) pacing: Pacing,
}

impl Driver {
    pub(super) async fn run(mut self) {
        let (mut ended, mut was_answered) = (Vec::new(), false);
        loop {
            // Outcomes come before sending, so that nothing follows a failure that is to stop the writer.
            self.report(&mut ended);
            let (batches, requests, ledger, timeout, status) = {
                let mut state = self.shared.state.lock();
                if state.closing {
                    if state.engine.is_idle() && state.refused.is_empty() {
                        self.pacing.on_status(state.engine.status(now()));
                        return finish(&mut state);
                    }
                    state.engine.flush();
                }
                let (store, now) = (self.shared.encoder.database.store(), now());
                let batches: Vec<_> = std::iter::from_fn(|| state.engine.poll_batch(now)).collect();
                let assemble = |&batch| assemble(store, &state.engine, batch, self.request_timeout);
                let requests: Vec<_> = batches.iter().map(assemble).collect();
                let ledger = self
                    .journal
                    .as_mut()
                    .and_then(|journal| journal.due(&mut state, &batches, now));
                ended.extend(std::iter::from_fn(|| state.engine.poll_outcome()));
                if !batches.is_empty() {
                    state.wake_waiters();
                }
                let next_save = self.journal.as_ref().and_then(Journal::next_save);
                let has_news = std::mem::take(&mut was_answered) || !batches.is_empty();
                (
                    batches,
                    requests,
                    ledger,
                    state.engine.poll_timeout().into_iter().chain(next_save).min(),
                    has_news.then(|| state.engine.status(now)),
                )
            };
            status.inspect(|&status| self.pacing.on_status(status));
            if let (Some(journal), Some(ledger)) = (&self.journal, ledger)
                && let Err(error) = journal.save(ledger).await
            {
                self.abandon(batches, error);
                continue;
            }
            for (batch, request) in batches.into_iter().zip(requests) {
                let (shared, vetted) = (self.shared.clone(), self.vetted.clone());
                shared.recorder.on_sent(request.body.len());
                if request.entries > 0 {
                    shared.recorder.on_batch(request.entries);
                }
                self.calls.spawn(async move {
                    (batch, send(shared.encoder.database.store(), request, &vetted).await)
                });
            }
            if ended.is_empty() {
                was_answered = self.wait(timeout).await;
            }
        }
    }

    /// Stops, and takes back batches that have not left.
    fn abandon(&mut self, batches: Vec<BatchId>, error: Error) {
        self.shared.state.lock().stop(error);
        for batch in batches {
            let reply = Verdict::Stopped(Status::new(Code::Cancelled, "not sent")).into();
            self.handle_answer(batch, Answer { reply, sent: None, cookies: HeaderMap::new() });
        }
    }

    /// Says whether any request was answered.
    async fn wait(&mut self, timeout: Option<Instant>) -> bool {
        let mut answered = tokio::select! {
            Some(answered) = self.calls.join_next() => Some(answered),
            () = self.shared.changed.notified() => None,
            () = tokio::time::sleep_until(timeout.unwrap_or_else(now).into()), if timeout.is_some() => None,
        };
        let was_answered = answered.is_some();
        while let Some(joined) = answered {
            let (batch, answer) = joined.expect("a call neither panics nor is cancelled");
            self.handle_answer(batch, answer).record(&self.shared.recorder, &mut self.pacing);
            answered = self.calls.try_join_next();
        }
        was_answered
    }

    fn handle_answer(&mut self, batch: BatchId, Answer { reply, sent, cookies }: Answer) -> Tally {
        let mut state = self.shared.state.lock();
        let State { engine, books, .. } = &mut *state;
        let mut tally = Tally::new(&reply.verdicts, sent);
        let cookies = (!cookies.is_empty()).then(|| Arc::new(cookies));
        let deadline = sent.unwrap_or_else(now) + self.request_timeout;
        for (index, entry) in engine.entries(batch).enumerate() {
            let verdict = match &reply.verdicts {
                Verdicts::All(verdict) => verdict,
                Verdicts::Each(verdicts) => &verdicts[index],
            };
            for queued in entry {
                match verdict {
                    Verdict::Applied => {
                        tally.success.count += 1;
                        tally.success.bytes += queued.write.encoded().len() as u64;
                        continue;
                    }
                    _ if self.journal.is_none() => {}
                    Verdict::Unanswered(_) | Verdict::TimedOut(_) => {
                        books.on_doubt(queued, Some(deadline))
                    }
                    Verdict::Errored(_) => books.on_doubt(queued, None),
                    _ => {}
                }
                tally.add_setbacks(verdict, 1);
                queued.cookies.replace(cookies.clone());
            }
        }
        self.journal.iter_mut().for_each(|journal| journal.on_answer(batch));
        sent.inspect(|&sent| engine.postpone_deadline(batch, sent));
        engine.handle_reply(now(), batch, reply);
        drop(state);
        if let Some(handler) = self.on_success.as_mut().filter(|_| tally.success.count > 0)
            && let Err(error) = contain(|| handler(tally.success))
        {
            self.on_success = None;
            self.shared.state.lock().stop(error);
        }
        tally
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
        if !failures.is_empty() {
            let in_doubt = failures.iter().filter(|failure| failure.in_doubt).count() as u64;
            shared.recorder.on_given_up(failures.len() as u64 - in_doubt, in_doubt);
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
                Some(Ok(())) => state.books.settle(failure.index),
                Some(Err(error)) => {
                    self.on_failure = None;
                    state.unhandled.push(failure);
                    state.stop(error);
                }
                None => state.unhandled.push(failure),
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
        state.books.on_end(&queued);
        let Queued { write, index, origin, .. } = queued;
        state.extra_bytes -= write.json().len();
        let (status, in_doubt) = match outcome {
            Outcome::Written => {
                state.summary.written += 1;
                return state.books.settle(index);
            }
            Outcome::Unsent => {
                state.summary.unsent += 1;
                return state.unsent.push((
                    index,
                    Prepared { content: Some(Ok(write)), origin: Origin::default() },
                ));
            }
            Outcome::Failed { cause, .. } if state.reclaim(index, &write, &cause) => return,
            // Whether or not an earlier attempt deleted it, reading it again settles what is left to do.
            Outcome::InDoubt(cause) if write.deletes() && state.reclaim(index, &write, &cause) => {
                return;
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
            finish(&mut state);
        }
    }
}

/// A handler's panic stops the writer as its error would, so that every write still gets its true outcome.
fn contain<T>(handler: impl FnOnce() -> T) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(handler)).map_err(|_| Error::handler("a handler panicked"))
}

fn finish(state: &mut State) {
    if !state.unhandled.is_empty() {
        state.unhandled.sort_by_key(Failure::index);
        state.error = Some(Error::FailedWrites {
            failures: state.unhandled.as_slice().into(),
            cause: state.error.take().map(Arc::new),
        });
    }
    state.ended = Some(now());
    state.wake_waiters();
}
