//! The three reads that come in pages.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;

use super::{Target, proto};
use crate::Status;
use crate::read::{Resumable, Step};
use crate::transport::{Call, Connection};
use crate::wire::Malformed;

pub(super) trait Paged: Message + 'static {
    const METHOD: &str;
    type Item: Send + 'static;

    /// Gives a reply's items and whether a page follows, and becomes the request for that page.
    fn turn(&mut self, reply: Bytes) -> Result<(Vec<Self::Item>, bool), Malformed>;
}

macro_rules! paged {
    ($($method:literal: $request:ident => $reply:ident.$items:ident: $item:ty;)+) => {$(
        impl Paged for proto::$request {
            const METHOD: &str = concat!("/google.firestore.v1.Firestore/", $method);
            type Item = $item;

            fn turn(&mut self, reply: Bytes) -> Result<(Vec<$item>, bool), Malformed> {
                let reply = proto::$reply::decode(reply).map_err(|_| Malformed)?;
                self.page_token = reply.next_page_token;
                Ok((reply.$items, !self.page_token.is_empty()))
            }
        }
    )+};
}

paged! {
    "ListDocuments": ListDocumentsRequest => ListDocumentsResponse.documents: proto::Document;
    "ListCollectionIds": ListCollectionIdsRequest => ListCollectionIdsResponse.collection_ids: String;
    "PartitionQuery": PartitionQueryRequest => PartitionQueryResponse.partitions: proto::Cursor;
}

pub(super) struct Pages<R: Paged> {
    target: Target,
    request: R,
    /// What is left of the page that has come, until that has been reported as progress.
    page: Option<std::vec::IntoIter<R::Item>>,
    is_answered: bool,
    has_more: bool,
}

impl<R: Paged> Pages<R> {
    pub(super) fn new(target: Target, request: R) -> Self {
        Self { target, request, page: None, is_answered: false, has_more: true }
    }
}

impl<R: Paged> Resumable for Pages<R> {
    type Item = R::Item;

    // Jobs list only collections and partitions.
    const BILLS_ITEMS: bool = false;

    fn connection(&self) -> &Connection {
        self.target.connection()
    }

    fn request(&mut self, timeout: Duration) -> Option<Call> {
        self.is_answered = false;
        self.has_more.then(|| self.target.call(R::METHOD, &self.request, timeout))
    }

    fn push(&mut self, message: Bytes) -> Result<(), Status> {
        let (items, has_more) = self.request.turn(message)?;
        (self.page, self.has_more, self.is_answered) = (Some(items.into_iter()), has_more, true);
        Ok(())
    }

    fn pop(&mut self) -> Result<Step<R::Item>, Status> {
        Ok(match self.page.as_mut().and_then(Iterator::next) {
            Some(item) => Step::Item(item),
            None => self.page.take().map_or(Step::Empty, |_| Step::Advanced),
        })
    }

    fn end(&mut self) -> Result<(), Status> {
        if self.is_answered { Ok(()) } else { Err(Malformed.into()) }
    }
}
