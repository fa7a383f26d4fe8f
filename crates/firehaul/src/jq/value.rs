//! The value that a filter works on.
//!
//! It wraps jaq's JSON value, which does most of the work, and adds two things. A [typed value](super::typed) is a
//! scalar. And no value is past the limits of size and depth, so any recursion over one is safe.

use std::cell::Cell;
use std::fmt::{self, Write as _};

use jaq_core::box_iter::{BoxIter, box_once};
use jaq_core::path::Opt;
use jaq_core::val::Range;
use jaq_core::{Error, Exn, ValR, ValT, ValX};
use jaq_json::{Num, Val as Json};
use jaq_std::ValT as _;

use super::guard::{self, Checked, MAX_DEPTH};
use super::typed::{Typed, is_typed};
use super::{compare, json};

// Without these limits, a loop that doubles a value would exhaust memory, or stall in one step, between two polls.
/// The base64 of Bigtable's largest cell fits.
pub(super) const MAX_TEXT_BYTES: usize = 256 << 20;
const MAX_ITEMS: usize = 1 << 24;
const MAX_INTEGER_BITS: u64 = 1 << 16;

#[derive(Clone)]
pub(super) struct Val {
    json: Json,
    /// At least the levels of arrays and maps in `json`. Only when this passes the limit are they counted.
    depth_bound: u16,
    /// While jaq traces a path, the steps that led here. It keeps them in a list that it drops by recursion.
    path_len: Option<u16>,
}

impl Val {
    /// A value whose depth is not known.
    pub(super) fn new(json: Json) -> Self {
        Self::with_depth_bound(json, u16::MAX)
    }

    /// Every value is made here. Aborts if it is past a limit.
    #[inline]
    pub(super) fn with_depth_bound(json: Json, bound: u16) -> Self {
        guard::check();
        let depth_bound = match &json {
            _ if is_too_large(&json) => too_large(),
            Json::Arr(_) | Json::Obj(_) if usize::from(bound) > MAX_DEPTH => depth(&json, 0),
            Json::Arr(_) | Json::Obj(_) => bound,
            _ => 0,
        };
        Self { json, depth_bound, path_len: None }
    }

    pub(super) fn json(&self) -> &Json {
        &self.json
    }

    pub(super) fn into_json(self) -> Json {
        self.json
    }

    pub(super) fn depth_bound(&self) -> u16 {
        self.depth_bound
    }

    /// This value as the place from which a path is traced.
    pub(super) fn into_path_start(self) -> Self {
        Self { path_len: Some(0), ..self }
    }

    /// A function that wraps the items, fields and slices of this value.
    fn part_wrapper(&self) -> impl Fn(Json) -> Self + use<> {
        let (bound, path_len) = (self.depth_bound, self.path_len.map(|len| len + 1));
        move |part| {
            if path_len.is_some_and(|len| usize::from(len) > MAX_DEPTH) {
                guard::too_deep("a path");
            }
            Self { path_len, ..Self::with_depth_bound(part, bound) }
        }
    }

    fn is_iterable(&self) -> bool {
        matches!(self.json, Json::Arr(_) | Json::Obj(_)) && !is_typed(&self.json)
    }

    fn not_iterable(self) -> Error<Self> {
        let expected = match is_typed(&self.json) {
            true => "iterable: it is one typed value, not an object",
            false => "iterable (array or object)",
        };
        Error::typ(self, expected)
    }

    /// A typed value has no fields, so that `.place.latitude` is an error and not null. A filter may still ask it for
    /// any tag, to learn its kind.
    fn lacks_fields_like(&self, key: &Self) -> bool {
        match (&self.json, &key.json) {
            (Json::Obj(_), Json::TStr(name)) if name.starts_with(b"__") => false,
            (Json::Obj(_), _) => is_typed(&self.json),
            (Json::Null, _) => false,
            (_, key) => matches!(key, Json::TStr(_)),
        }
    }

    /// Aborts for a typed value, which would never be found among keys that are text.
    pub(super) fn as_key(&self) -> &Json {
        if is_typed(&self.json) {
            let key = json::Abridged(&self.json);
            guard::abort(format_args!("cannot use {key} as a key; make it text with tostring"));
        }
        &self.json
    }
}

#[inline]
fn is_too_large(json: &Json) -> bool {
    match json {
        Json::TStr(bytes) | Json::BStr(bytes) => bytes.len() > MAX_TEXT_BYTES,
        Json::Arr(items) => items.len() > MAX_ITEMS,
        Json::Num(Num::BigInt(number)) => number.bits() > MAX_INTEGER_BITS,
        _ => false,
    }
}

#[cold]
pub(super) fn too_large() -> ! {
    guard::abort(format_args!(
        "a value is too large; text may have {} MiB, an array {MAX_ITEMS} items, and an integer {MAX_INTEGER_BITS} bits",
        MAX_TEXT_BYTES >> 20
    ))
}

/// The level of the deepest array or map in `json`, which lies inside `outer` others.
fn depth(json: &Json, outer: u16) -> u16 {
    let level = outer + 1;
    let deepest = match json {
        Json::Arr(_) | Json::Obj(_) if usize::from(level) > MAX_DEPTH => guard::too_deep("a value"),
        Json::Arr(items) => items.iter().map(|item| depth(item, level)).max(),
        Json::Obj(fields) => {
            fields.iter().map(|(key, value)| depth(key, level).max(depth(value, level))).max()
        }
        _ => return outer,
    };
    guard::check();
    deepest.unwrap_or(level)
}

pub(super) fn wrap_error(error: jaq_json::Error) -> Error<Val> {
    Error::new(Val::new(error.into_val()))
}

/// Lets jaq's JSON value apply the right side of an update to its parts, though that side works on [`Val`].
struct Update<'a, F> {
    right_side: F,
    old_depth_bound: u16,
    new_depth_bound: Cell<u16>,
    /// An exception cannot change its value type, so it waits here while a placeholder passes through jaq.
    raised: Cell<Option<Exn<'a, Val>>>,
}

impl<'a, I: Iterator<Item = ValX<'a, Val>>, F: Fn(Val) -> I> Update<'a, F> {
    fn new(whole: &Val, right_side: F) -> Self {
        let bound = whole.depth_bound;
        Self {
            right_side,
            old_depth_bound: bound,
            new_depth_bound: bound.into(),
            raised: None.into(),
        }
    }

    fn apply(&self, part: Json) -> impl Iterator<Item = ValX<'a, Json>> {
        let results = (self.right_side)(Val::with_depth_bound(part, self.old_depth_bound));
        results.map(|result| match result {
            Ok(part) => {
                self.new_depth_bound.update(|bound| bound.max(part.depth_bound + 1));
                Ok(part.json)
            }
            Err(exception) => {
                self.raised.set(Some(exception));
                Err(Exn::halt(0))
            }
        })
    }

    fn finish(&self, whole: ValX<'a, Json>) -> ValX<'a, Val> {
        match whole.map_err(Exn::get_err) {
            Ok(whole) => Ok(Val::with_depth_bound(whole, self.new_depth_bound.get())),
            Err(Ok(error)) => Err(wrap_error(error).into()),
            Err(Err(_placeholder)) => Err(self.raised.take().expect("`apply` kept it")),
        }
    }
}

impl ValT for Val {
    fn from_num(digits: &str) -> ValR<Self> {
        Json::from_num(digits).map(Self::new).map_err(wrap_error)
    }

    fn from_map<I: IntoIterator<Item = (Self, Self)>>(fields: I) -> ValR<Self> {
        let mut deepest = 0;
        let fields = fields.into_iter().map(|(key, value)| {
            deepest = deepest.max(key.depth_bound).max(value.depth_bound);
            key.as_key();
            (key.json, value.json)
        });
        let json = Json::obj(fields.collect());
        Ok(Self::with_depth_bound(json, deepest + 1))
    }

    fn key_values(self) -> BoxIter<'static, ValR<(Self, Self), Self>> {
        if !self.is_iterable() {
            return box_once(Err(self.not_iterable()));
        }
        let wrap = self.part_wrapper();
        Box::new(self.json.key_values().map(move |field| {
            field.map(|(key, value)| (Self::new(key), wrap(value))).map_err(wrap_error)
        }))
    }

    fn values(self) -> BoxIter<'static, ValR<Self>> {
        if !self.is_iterable() {
            return box_once(Err(self.not_iterable()));
        }
        let wrap = self.part_wrapper();
        Box::new(self.json.values().map(move |value| value.map(&wrap).map_err(wrap_error)))
    }

    fn index(self, key: &Self) -> ValR<Self> {
        let wrap = self.part_wrapper();
        match (&self.json, key.as_key()) {
            _ if self.lacks_fields_like(key) => Err(Error::index(self, key.clone())),
            (Json::Arr(items), Json::Arr(wanted)) => {
                Ok(wrap(compare::positions(items, wanted).json))
            }
            (_, key) => self.json.index(key).map(wrap).map_err(wrap_error),
        }
    }

    fn range(self, range: Range<&Self>) -> ValR<Self> {
        let wrap = self.part_wrapper();
        self.json.range(json_range(range)).map(wrap).map_err(wrap_error)
    }

    fn map_values<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        opt: Opt,
        right_side: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        if !self.is_iterable() {
            return opt.fail(self, |value| value.not_iterable().into());
        }
        let update = Update::new(&self, right_side);
        update.finish(self.json.map_values(opt, |part| update.apply(part)))
    }

    fn map_index<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        key: &Self,
        opt: Opt,
        right_side: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        if is_typed(&self.json) && self.lacks_fields_like(key) {
            return opt.fail(self, |value| Error::index(value, key.clone()).into());
        }
        let update = Update::new(&self, right_side);
        update.new_depth_bound.update(|bound| bound.max(key.depth_bound + 1));
        update.finish(self.json.map_index(key.as_key(), opt, |part| update.apply(part)))
    }

    fn map_range<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        range: Range<&Self>,
        opt: Opt,
        right_side: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        let update = Update::new(&self, right_side);
        update.finish(self.json.map_range(json_range(range), opt, |part| update.apply(part)))
    }

    fn as_bool(&self) -> bool {
        self.json.as_bool()
    }

    fn into_string(self) -> Self {
        Self::new(match Typed::of(&self.json) {
            Some(typed) => typed.text(),
            None if self.as_bytes().is_some() => self.json.into_string(),
            None => json::print(&self.json),
        })
    }
}

fn json_range(range: Range<&Val>) -> Range<&Json> {
    range.start.map(Val::json)..range.end.map(Val::json)
}

impl jaq_std::ValT for Val {
    fn into_seq<S: FromIterator<Self>>(self) -> Result<S, Self> {
        match self.json {
            Json::Arr(_) => Ok(self.values().flatten().collect()),
            _ => Err(self),
        }
    }

    fn is_int(&self) -> bool {
        self.json.is_int()
    }

    fn as_isize(&self) -> Option<isize> {
        self.json.as_isize()
    }

    fn as_f64(&self) -> Option<f64> {
        self.json.as_f64()
    }

    fn is_utf8_str(&self) -> bool {
        self.json.is_utf8_str()
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        self.json.as_bytes()
    }

    fn as_sub_str(&self, part: &[u8]) -> Self {
        Self::new(self.json.as_sub_str(part))
    }

    fn from_utf8_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Self {
        Self::new(Json::from_utf8_bytes(bytes))
    }
}

macro_rules! from_scalar {
    ($($source:ty),*) => {$(
        impl From<$source> for Val {
            fn from(scalar: $source) -> Self {
                Self::new(scalar.into())
            }
        }
    )*};
}

from_scalar!(bool, isize, usize, f64);

impl From<String> for Val {
    fn from(text: String) -> Self {
        Self::new(Json::utf8_str(text))
    }
}

impl From<Range<Self>> for Val {
    fn from(range: Range<Self>) -> Self {
        Self::new((range.start.map(Self::into_json)..range.end.map(Self::into_json)).into())
    }
}

impl FromIterator<Self> for Val {
    fn from_iter<I: IntoIterator<Item = Self>>(items: I) -> Self {
        let mut deepest = 0;
        // One item too many is enough to refuse a stream that has no end.
        let items = items.into_iter().take(MAX_ITEMS + 1).map(|item| {
            deepest = deepest.max(item.depth_bound);
            item.json
        });
        let json = items.collect();
        Self::with_depth_bound(json, deepest + 1)
    }
}

impl fmt::Display for Val {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(Checked(f), "{}", self.json)
    }
}
