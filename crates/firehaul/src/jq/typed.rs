//! Times, references, bytes and geo points.
//!
//! Each is stored as its tag, such as `{"__ref__": "users/ada"}`, and is known by that shape, as it is in a record.
//! So a filter can read, change or build a tag, and a tag that it has built is no different from one that it was given.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use jaq_json::Val as Json;
use jaq_std::ValT as _;
use prost_types::Timestamp;

use super::guard;
use super::json::{self, Abridged};
use crate::record::parse_time;

const DATE_LEN: usize = "2024-01-31".len();

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Time,
    Reference,
    Bytes,
    Geo,
}

impl Kind {
    pub(super) const ALL: [Self; 4] = [Self::Time, Self::Reference, Self::Bytes, Self::Geo];

    pub(super) fn tag(self) -> &'static str {
        match self {
            Self::Time => "__timestamp__",
            Self::Reference => "__ref__",
            Self::Bytes => "__bytes__",
            Self::Geo => "__geo__",
        }
    }

    /// What `type` gives: the tag without its underscores.
    pub(super) fn name(self) -> &'static str {
        self.tag().trim_matches('_')
    }

    /// The value of this kind whose tag holds `content`.
    pub(super) fn with(self, content: Json) -> Json {
        Json::obj([(Json::utf8_str(self.tag()), content)].into_iter().collect())
    }
}

/// A tag whose content has not been read yet.
#[derive(Clone, Copy)]
pub(super) struct Typed<'a> {
    pub(super) kind: Kind,
    content: &'a Json,
}

/// What a tag means. Two of one kind are ordered by value.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scalar<'a> {
    Time { seconds: i64, nanos: i32 },
    Reference(&'a str),
    Bytes(Vec<u8>),
    Geo(&'a [Json]),
}

impl From<Timestamp> for Scalar<'_> {
    fn from(Timestamp { seconds, nanos }: Timestamp) -> Self {
        Self::Time { seconds, nanos }
    }
}

impl<'a> Typed<'a> {
    #[inline]
    pub(super) fn of(value: &'a Json) -> Option<Self> {
        let Json::Obj(fields) = value else { return None };
        let (key, content) = fields.first().filter(|_| fields.len() == 1)?;
        let key = key.as_utf8_bytes()?;
        let kind = Kind::ALL.into_iter().find(|kind| kind.tag().as_bytes() == key)?;
        Some(Self { kind, content })
    }

    /// Aborts if the filter has built a tag that a record would refuse.
    pub(super) fn read(self) -> Scalar<'a> {
        let text = json::as_text(self.content);
        let (scalar, expected) = match self.kind {
            Kind::Time => {
                // As in a record, the tag may hold a time in place of its text.
                let inner = Self::of(self.content).filter(|inner| inner.kind == Kind::Time);
                let time = inner.map(Self::read).or_else(|| Some(parse_time(text?)?.into()));
                (time, r#"an RFC 3339 time with a zone, like "2024-01-31T12:00:00Z""#)
            }
            Kind::Reference => {
                (text.map(Scalar::Reference), r#"a document's path, like "users/ada""#)
            }
            Kind::Bytes => {
                let bytes = text.and_then(|text| STANDARD_PAD_INDIFFERENT.decode(text).ok());
                (bytes.map(Scalar::Bytes), "base64 text")
            }
            Kind::Geo => (coordinates(self.content).map(Scalar::Geo), "[latitude, longitude]"),
        };
        scalar.unwrap_or_else(|| {
            let (tag, found) = (self.kind.tag(), Abridged(self.content));
            guard::abort(format_args!("{tag} must be {expected}, and is {found}"))
        })
    }

    /// What `tostring` gives.
    pub(super) fn text(self) -> Json {
        match self.read() {
            Scalar::Time { seconds, nanos } => {
                Json::utf8_str(Timestamp { seconds, nanos }.to_string())
            }
            Scalar::Reference(_) | Scalar::Bytes(_) => self.content.clone(),
            Scalar::Geo(_) => json::print(self.content),
        }
    }
}

fn coordinates(content: &Json) -> Option<&[Json]> {
    match content {
        Json::Arr(items) if matches!(items[..], [Json::Num(_), Json::Num(_)]) => Some(items),
        _ => None,
    }
}

#[inline]
pub(super) fn is_typed(value: &Json) -> bool {
    Typed::of(value).is_some()
}

/// Reads an RFC 3339 time with a zone, or a bare date as its midnight in UTC.
pub(super) fn parse_time_or_date(text: &str) -> Option<Timestamp> {
    if text.len() == DATE_LEN { text.parse().ok() } else { parse_time(text) }
}

pub(super) fn starts_with_date(text: &str) -> bool {
    text.get(..DATE_LEN).and_then(parse_time_or_date).is_some()
}
