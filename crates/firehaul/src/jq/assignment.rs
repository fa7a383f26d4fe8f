//! Paths, and assignments as jq makes them.
//!
//! jaq fails on `.a.b = 1` where `a` is missing, and leaves a null there after `.a[]? |= f`. In jq, the left side
//! first gives its paths, and only those are changed. Each left side is wrapped in a filter that does the same.

use jaq_core::box_iter::box_once;
use jaq_core::native::{self, Fun};
use jaq_core::path::Opt;
use jaq_core::{Bind, Cv, Error, Exn, Native, ValT, ValX, ValXs};
use jaq_json::Val as Json;
use jaq_std::ValT as _;

use super::program::Data;
use super::typed::is_typed;
use super::value::Val;

/// The filter that wraps a left side.
pub(super) const PATHS_OF: &str = "_paths_of";

type Path = Vec<Val>;

pub(super) fn functions() -> [Fun<Data>; 4] {
    let one_filter = || Box::from([Bind::Fun(())]);
    let path = Native::<Data>::new(|call| {
        Box::new(trace(call).map(|found| found.map(|(path, _)| Val::from_iter(path))))
    });
    let path_value = Native::<Data>::new(|call| {
        let pair = |(path, value)| Val::from_iter([Val::from_iter(path), value]);
        Box::new(trace(call).map(move |found| found.map(pair)))
    });

    // `_paths_of(f)` and `_at($paths)` can only be assigned to.
    let target = || Native::<Data>::new(|(_, value)| box_once(Err(Error::path_expr(value).into())));
    let paths_of = target().with_update(|(context, value), change| {
        let paths = trace((context, value.clone())).map(|found| found.map(|(path, _)| path));
        let paths = paths.collect::<Result<_, _>>();
        box_once(paths.and_then(|paths| change_all(value, paths, &change)))
    });
    let at = target().with_update(|(mut context, value), change| {
        let paths = context.pop_var().values().flatten().map(Val::into_seq);
        let paths = paths.collect::<Result<_, _>>().map_err(Error::path_expr).map_err(Exn::from);
        box_once(paths.and_then(|paths| change_all(value, paths, &change)))
    });
    [
        ("path", one_filter(), path),
        ("path_value", one_filter(), path_value),
        (PATHS_OF, one_filter(), paths_of),
        ("_at", native::v(1), at),
    ]
}

/// Each path of the call's argument, with the value there. Unlike jaq's own, these paths are limited in length.
fn trace<'a>(
    (mut context, value): Cv<'a, Data>,
) -> impl Iterator<Item = ValX<'a, (Path, Val), Val>> {
    let (filter, context) = context.pop_fun();
    filter.paths((context, (value.into_path_start(), Default::default()))).map(|found| {
        let (value, keys_from_last) = found?;
        let mut path = Vec::from_iter(keys_from_last.iter().cloned());
        path.reverse();
        Ok((path, value))
    })
}

fn change_all<'a>(
    value: Val,
    mut paths: Vec<Path>,
    change: &dyn Fn(Val) -> ValXs<'a, Val>,
) -> ValX<'a, Val> {
    // From the last, so that removing an item does not move those that are still to change.
    paths.sort();
    paths.iter().rev().try_fold(value, |value, path| {
        change_at(value, path, change).unwrap_or_else(|| Ok(Val::new(Json::Null)))
    })
}

/// Gives `None` if the value itself is removed.
fn change_at<'a>(
    value: Val,
    path: &[Val],
    change: &dyn Fn(Val) -> ValXs<'a, Val>,
) -> Option<ValX<'a, Val>> {
    let Some((key, rest)) = path.split_first() else { return change(value).next() };
    let is_missing = match value.json() {
        Json::Obj(fields) => !fields.contains_key(key.as_key()),
        other => matches!(other, Json::Null),
    };
    if !is_missing {
        let inside = |inner| change_at(inner, rest, change).into_iter();
        return Some(value.map_index(key, Opt::Essential, inside));
    }
    let Some(leaf) = change(Val::new(Json::Null)).next() else { return Some(Ok(value)) };
    if is_typed(value.json()) {
        return Some(Err(Error::index(value, key.clone()).into()));
    }
    let nest = |inner, key: &Val| Val::from_map([(key.clone(), inner)]);
    Some(leaf.and_then(|leaf| Ok((value + path.iter().rev().try_fold(leaf, nest)?)?)))
}
