//! The operators `+`, `-`, `*`, `/` and `%`: jaq's, except that none takes a typed value for the map that stores it.

use std::ops::{Add, Div, Mul, Neg, Rem, Sub};
use std::rc::Rc;

use jaq_core::ops::Math;
use jaq_core::{Error, ValR};
use jaq_json::{Map, Val as Json};
use jaq_std::ValT as _;

use super::json::{self, Abridged};
use super::typed::is_typed;
use super::value::{self, MAX_TEXT_BYTES, Val, wrap_error};
use super::{compare, guard};

fn calculate(
    left: Val,
    right: Val,
    operator: impl FnOnce(Json, Json) -> jaq_json::ValR,
) -> ValR<Val> {
    // Dividing text gives an array. No other result is deeper than the operands.
    let bound = left.depth_bound().max(right.depth_bound()).max(1);
    let result = operator(left.into_json(), right.into_json()).map_err(wrap_error)?;
    Ok(Val::with_depth_bound(result, bound))
}

impl Add for Val {
    type Output = ValR<Self>;

    fn add(self, right: Self) -> ValR<Self> {
        // A tag may be added to a plain map, since that is how jaq builds any map of several fields.
        if is_typed(self.json()) && is_typed(right.json()) {
            return Err(Error::math(self, Math::Add, right));
        }
        calculate(self, right, Json::add)
    }
}

impl Sub for Val {
    type Output = ValR<Self>;

    fn sub(self, right: Self) -> ValR<Self> {
        calculate(self, right, |left, right| match (&left, &right) {
            // jaq's own way is faster, but would compare the tags.
            (Json::Arr(items), Json::Arr(unwanted)) if has_typed(&left) || has_typed(&right) => {
                let is_kept = |item: &&Json| !unwanted.iter().any(|one| compare::equal(item, one));
                Ok(items.iter().filter(is_kept).cloned().collect())
            }
            _ => left - right,
        })
    }
}

fn has_typed(value: &Json) -> bool {
    guard::check();
    match value {
        Json::Arr(items) => items.iter().any(has_typed),
        Json::Obj(fields) => is_typed(value) || fields.values().any(has_typed),
        _ => false,
    }
}

impl Mul for Val {
    type Output = ValR<Self>;

    fn mul(self, right: Self) -> ValR<Self> {
        if is_typed(self.json()) || is_typed(right.json()) {
            return Err(Error::math(self, Math::Mul, right));
        }
        // It would repeat the text, and make "55" of "5" * 2. Zeros are repeated on purpose, as padding.
        if let (text, Json::Num(_)) | (Json::Num(_), text) = (self.json(), right.json())
            && compare::is_numeric_text(text)
            && json::as_text(text) != Some("0")
        {
            guard::abort(format_args!(
                "cannot multiply the text {}; first make it a number with tonumber",
                Abridged(text)
            ));
        }
        if repeats_too_often(&self, &right) || repeats_too_often(&right, &self) {
            value::too_large();
        }
        calculate(self, right, |left, right| match (left, right) {
            (Json::Obj(mut fields), Json::Obj(changes)) => {
                merge(&mut fields, &changes);
                Ok(Json::Obj(fields))
            }
            (left, right) => left * right,
        })
    }
}

/// Repeating text is the one step that can ask for any amount of memory, so it is checked before it is taken.
fn repeats_too_often(text: &Val, times: &Val) -> bool {
    let bytes = text.as_bytes().zip(times.as_f64()).map(|(text, times)| text.len() as f64 * times);
    times.is_int() && bytes.is_some_and(|bytes| bytes > MAX_TEXT_BYTES as f64)
}

/// Merges maps at every level. A typed value replaces or is replaced, as any scalar is.
fn merge(fields: &mut Rc<Map>, changes: &Map) {
    guard::check();
    for (key, change) in changes {
        let field = Rc::make_mut(fields).entry(key.clone()).or_default();
        let is_scalar = is_typed(field) || is_typed(change);
        match (field, change) {
            (Json::Obj(inner), Json::Obj(changes)) if !is_scalar => merge(inner, changes),
            (field, _) => *field = change.clone(),
        }
    }
}

impl Div for Val {
    type Output = ValR<Self>;

    fn div(self, right: Self) -> ValR<Self> {
        calculate(self, right, Json::div)
    }
}

impl Rem for Val {
    type Output = ValR<Self>;

    fn rem(self, right: Self) -> ValR<Self> {
        calculate(self, right, Json::rem)
    }
}

impl Neg for Val {
    type Output = ValR<Self>;

    fn neg(self) -> ValR<Self> {
        self.into_json().neg().map(Self::new).map_err(wrap_error)
    }
}
