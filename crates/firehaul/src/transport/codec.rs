//! Messages that are already encoded, and whether a request ever left.

use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, BufMut, Bytes};
use parking_lot::Mutex;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

/// A request's body, which the connection takes only when it has a stream to send it on.
#[derive(Clone)]
pub(super) struct Outgoing(Arc<Mutex<Stage>>);

enum Stage {
    Waiting(Bytes),
    Sent(Instant),
    Recalled,
}

impl Outgoing {
    pub(super) fn new(body: Bytes) -> Self {
        Self(Arc::new(Mutex::new(Stage::Waiting(body))))
    }

    /// When the body left. If it has not, it now never will.
    pub(super) fn recall(&self) -> Option<Instant> {
        let mut stage = self.0.lock();
        if let Stage::Sent(at) = *stage {
            return Some(at);
        }
        *stage = Stage::Recalled;
        None
    }
}

pub(super) struct RawCodec;

impl Codec for RawCodec {
    type Encode = Outgoing;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for RawCodec {
    type Item = Outgoing;
    type Error = tonic::Status;

    fn encode(&mut self, item: Outgoing, out: &mut EncodeBuf<'_>) -> tonic::Result<()> {
        let mut stage = item.0.lock();
        let Stage::Waiting(body) = &*stage else {
            return Err(tonic::Status::cancelled("the request was recalled"));
        };
        out.put_slice(body);
        *stage = Stage::Sent(super::now());
        Ok(())
    }
}

impl Decoder for RawCodec {
    type Item = Bytes;
    type Error = tonic::Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> tonic::Result<Option<Bytes>> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}
