//! The time at which a read sees the documents.

use prost_types::Timestamp;
use tonic::Status;

use super::documents::View;
use super::timestamp;
use crate::state::State;

#[derive(Clone, Copy)]
pub(super) struct ReadTime {
    /// What the replies say.
    pub(super) reported: Timestamp,
    /// The time that was asked for, in microseconds. Without one, each lookup sees the present.
    pinned: Option<i64>,
}

impl ReadTime {
    pub(super) fn new(state: &mut State, asked: Option<Timestamp>) -> Result<Self, Status> {
        let now = state.tick();
        let Some(time) = asked else { return Ok(Self { reported: timestamp(now), pinned: None }) };
        require!(time.nanos % 1000 == 0, "read_time is finer than microseconds");
        let micros = time.seconds.saturating_mul(1_000_000);
        let micros = micros.saturating_add((time.nanos / 1000).into());
        require!(micros <= now, "read_time is in the future");
        let read_time = Self { reported: time, pinned: Some(micros) };
        read_time.view(state).map(|_| read_time)
    }

    /// Fails once the snapshot has expired, even in the middle of a stream.
    pub(super) fn view(self, state: &mut State) -> Result<View<'_>, Status> {
        let Some(time) = self.pinned else { return Ok(state.documents.present()) };
        state.expire_history();
        let too_old = || Status::failed_precondition("The requested snapshot version is too old.");
        state.documents.at(time).ok_or_else(too_old)
    }
}
