//! Assignments as jq makes them.
//!
//! jaq fails on `.a.b = 1` where `a` is missing, and leaves a null there after `.a[]? |= f`. In jq, the left side
//! first gives its paths, and only those are changed. Each left side is wrapped in a filter that does the same.

use jaq_core::box_iter::box_once;
use jaq_core::data::JustLut;
use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Def, Term};
use jaq_core::native::{self, Fun};
use jaq_core::path::{Opt, Part};
use jaq_core::{Error, Native, ValT, ValX, ValXs, load};
use jaq_json::Val;

/// The name under which [`definitions`] gives the filter.
pub(super) const MAIN: &str = "_main";

const DEFINITIONS: &str = "
    def _paths_of(f): _at([path(f)]);
    def del(f): _paths_of(f) |= empty;
    def delpaths($paths): _at($paths) |= empty;
    def setpath($path; $x): _at([$path]) = $x;
";

/// Definitions that end with `code`, unless it is more than one term.
pub(super) fn definitions(code: &str) -> Option<Vec<Def<&str>>> {
    let mut body = load::parse(code, |parser| parser.term())?;
    rewrite(&mut body);
    let mut definitions = load::parse(DEFINITIONS, |parser| parser.defs())?;
    definitions.push(Def { name: MAIN, args: Vec::new(), body });
    Some(definitions)
}

/// `_at($paths)`, which can only be assigned to.
pub(super) fn function() -> Fun<JustLut<Val>> {
    let at =
        Native::<JustLut<Val>>::new(|(_, value)| box_once(Err(Error::path_expr(value).into())));
    let at = at.with_update(|(mut context, value), change| {
        let mut paths = Vec::from_iter(context.pop_var().values().flatten());
        // From the last, so that removing an item does not move those that are still to change.
        paths.sort();
        box_once(paths.iter().rev().try_fold(value, |value, path| match path {
            Val::Arr(path) => {
                change_at(value, path, &|value| change(value)).unwrap_or(Ok(Val::Null))
            }
            other => Err(Error::path_expr(other.clone()).into()),
        }))
    });
    ("_at", native::v(1), at)
}

/// Gives `None` if the value itself is removed.
fn change_at<'a>(
    value: Val,
    path: &[Val],
    change: &dyn Fn(Val) -> ValXs<'a, Val>,
) -> Option<ValX<'a, Val>> {
    let Some((key, rest)) = path.split_first() else { return change(value).next() };
    let is_missing = match &value {
        Val::Obj(fields) => !fields.contains_key(key),
        other => matches!(other, Val::Null),
    };
    if !is_missing {
        let inside = |inner| change_at(inner, rest, change).into_iter();
        return Some(value.map_index(key, Opt::Essential, inside));
    }
    let Some(leaf) = change(Val::Null).next() else { return Some(Ok(value)) };
    let nest = |inner, key: &Val| Val::obj([(key.clone(), inner)].into_iter().collect());
    Some(leaf.and_then(|leaf| Ok((value + path.iter().rev().fold(leaf, nest))?)))
}

fn rewrite(term: &mut Term<&str>) {
    match term {
        Term::BinOp(left, operator, right) => {
            use BinaryOp::{Assign, Update, UpdateAlt, UpdateMath};
            rewrite(left);
            rewrite(right);
            if matches!(operator, Assign | Update | UpdateMath(_) | UpdateAlt) {
                **left = Term::Call("_paths_of", vec![std::mem::take(left)]);
            }
        }
        Term::Str(_, parts) => parts.iter_mut().for_each(|part| {
            if let StrPart::Term(inner) = part {
                rewrite(inner);
            }
        }),
        Term::Arr(Some(inner)) | Term::Neg(inner) | Term::Label(_, inner) => rewrite(inner),
        Term::Obj(pairs) => pairs
            .iter_mut()
            .flat_map(|(key, value)| value.iter_mut().chain([key]))
            .for_each(rewrite),
        Term::Fold(_, source, _, parts) => {
            parts.iter_mut().chain([&mut **source]).for_each(rewrite)
        }
        Term::TryCatch(body, handler) => {
            handler.iter_mut().chain([body]).for_each(|inner| rewrite(inner))
        }
        Term::IfThenElse(branches, otherwise) => {
            let branches = branches.iter_mut().flat_map(|(condition, then)| [condition, then]);
            branches.chain(otherwise.as_deref_mut()).for_each(rewrite)
        }
        Term::Def(definitions, rest) => {
            definitions.iter_mut().map(|one| &mut one.body).chain([&mut **rest]).for_each(rewrite)
        }
        Term::Call(_, arguments) => arguments.iter_mut().for_each(rewrite),
        Term::Path(start, path) => {
            rewrite(start);
            path.0.iter_mut().for_each(|(part, _)| match part {
                Part::Index(index) => rewrite(index),
                Part::Range(from, to) => from.iter_mut().chain(to).for_each(rewrite),
            })
        }
        Term::Id
        | Term::Recurse
        | Term::Num(_)
        | Term::Arr(None)
        | Term::Break(_)
        | Term::Var(_) => {}
    }
}
