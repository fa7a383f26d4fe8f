//! The field numbers of the `google.firestore.v1` messages that are written or read by hand.

pub(super) mod value {
    pub(crate) const BOOLEAN: u32 = 1;
    pub(crate) const INTEGER: u32 = 2;
    pub(crate) const DOUBLE: u32 = 3;
    pub(crate) const REFERENCE: u32 = 5;
    pub(crate) const MAP: u32 = 6;
    pub(crate) const GEO_POINT: u32 = 8;
    pub(crate) const ARRAY: u32 = 9;
    pub(crate) const TIMESTAMP: u32 = 10;
    pub(crate) const NULL: u32 = 11;
    pub(crate) const STRING: u32 = 17;
    pub(crate) const BYTES: u32 = 18;
    /// In a `MapValue` or an `ArrayValue`.
    pub(crate) const MEMBER: u32 = 1;
}

pub(super) mod geo {
    pub(crate) const LATITUDE: u32 = 1;
    pub(crate) const LONGITUDE: u32 = 2;
}

pub(super) mod entry {
    pub(crate) const KEY: u32 = 1;
    pub(crate) const VALUE: u32 = 2;
}

pub(super) mod document {
    pub(crate) const NAME: u32 = 1;
    pub(crate) const FIELD: u32 = 2;
    pub(crate) const UPDATE_TIME: u32 = 4;
}

pub(super) mod query_response {
    pub(crate) const DOCUMENT: u32 = 1;
    pub(crate) const TRANSACTION: u32 = 2;
    pub(crate) const READ_TIME: u32 = 3;
    pub(crate) const SKIPPED: u32 = 4;
    pub(crate) const DONE: u32 = 6;
    pub(crate) const METRICS: u32 = 11;
}

pub(super) mod get_response {
    pub(crate) const FOUND: u32 = 1;
    pub(crate) const MISSING: u32 = 2;
    pub(crate) const TRANSACTION: u32 = 3;
}

pub(super) mod write {
    pub(crate) const UPDATE: u32 = 1;
    pub(crate) const DELETE: u32 = 2;
    pub(crate) const MASK: u32 = 3;
    pub(crate) const PRECONDITION: u32 = 4;
    pub(crate) const DOCUMENT_TRANSFORM: u32 = 6;
    pub(crate) const TRANSFORM: u32 = 7;
    /// In a `DocumentMask` or a `FieldTransform`.
    pub(crate) const PATH: u32 = 1;
}

pub(super) mod transform {
    pub(crate) const SERVER_VALUE: u32 = 2;
    pub(crate) const INCREMENT: u32 = 3;
    pub(crate) const MAXIMUM: u32 = 4;
    pub(crate) const MINIMUM: u32 = 5;
    pub(crate) const ARRAY_UNION: u32 = 6;
    pub(crate) const ARRAY_REMOVE: u32 = 7;
}

pub(super) mod batch {
    pub(crate) const DATABASE: u32 = 1;
    pub(crate) const WRITE: u32 = 2;
}
