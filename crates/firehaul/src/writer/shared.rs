//! For a writer that several callers share, each of which answers for its own writes.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Release};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use firehaul_qos::Safety;

use super::prepare::Subject;
use super::{Failure, Prepared, Stamp, Writer};
use crate::transport::now;
use crate::{Error, Invalid, Record};

/// Waking the driver costs more than encoding a write, so writes that come singly share a wake-up.
const WAKE_DELAY: Duration = Duration::from_millis(1);

impl Writer {
    /// Takes the write out of `slot` once there is room, and gives its [index](Failure::index).
    ///
    /// # Panics
    /// If the slot is empty, or outside a tokio runtime.
    pub fn poll_write(
        &self,
        cx: &Context<'_>,
        slot: &mut Option<Prepared>,
    ) -> Poll<Result<u64, Error>> {
        let shared = &self.handle.0;
        let mut state = shared.state.lock();
        ready!(state.poll_room(cx))?;
        let index = state.books.ledger.next;
        state.admit(now(), slot.take().expect("the slot holds a write"));
        drop(state);
        if !shared.is_waking.swap(true, AcqRel) {
            let shared = shared.clone();
            tokio::spawn(async move {
                tokio::time::sleep(WAKE_DELAY).await;
                shared.is_waking.store(false, Release);
                shared.changed.notify_one();
            });
        }
        Poll::Ready(Ok(index))
    }

    /// As [`flush`](Self::flush), but waits only for the writes with these indexes.
    pub async fn flush_only(&self, indexes: &[Range<u64>]) -> Result<(), Error> {
        self.begin_flush();
        for range in indexes {
            poll_fn(|cx| {
                let mut state = self.handle.0.state.lock();
                match state.books.ledger.pending.first_from(range.start) {
                    Some(first) if first < range.end => state.poll_end(cx),
                    _ => Poll::Ready(Ok(())),
                }
            })
            .await?;
        }
        Ok(())
    }

    /// Whether it still takes writes: it has been neither closed nor stopped.
    pub fn is_open(&self) -> bool {
        !self.handle.0.state.lock().closing
    }

    /// As [`prepare`](Self::prepare), but a generated id depends only on `id_seed` and `serial`, so that work
    /// which is done again writes the same keys.
    pub fn prepare_seeded(&self, record: &Record, id_seed: [u8; 16], serial: u64) -> Prepared {
        self.encoder().record(record, &Stamp { id_seed, serial, ..self.encoder().stamp() })
    }
}

impl Prepared {
    /// Stands for an input that could not be made into a record, so that it is counted and fails in its turn.
    pub fn unreadable(cause: Invalid, text: String) -> Self {
        Self::refused(cause, Subject::Text(text.into()))
    }

    /// Makes the write fail unsent, with this advice, if a repeat would change the data again or break its
    /// own precondition.
    #[must_use]
    pub fn only_if_repeatable(self, advice: &str) -> Self {
        match self.content {
            Some(Ok(write)) if write.safety != Safety::Safe => Self::refused(
                Invalid::new(format!("the write is unsafe to repeat; {advice}")),
                Subject::Write(write),
            ),
            _ => self,
        }
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        match &self.content {
            Some(Ok(write)) => write.encoded().len(),
            Some(Err(refusal)) => refusal.subject.len(),
            None => 0,
        }
    }
}

impl Failure {
    /// What [`Prepared::size`] gave for it.
    pub fn size(&self) -> usize {
        self.subject.len()
    }
}
