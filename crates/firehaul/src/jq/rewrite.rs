//! One pass over a filter's syntax, between parsing and compiling.
//!
//! It wraps the left side of each [assignment](super::assignment), turns `<` and its like into calls of
//! [our own functions](super::builtins), and bounds the recursion in jaq that the [guard](super::guard) cannot see.

use std::mem;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Def, Pattern, Term};
use jaq_core::ops::Cmp;
use jaq_core::path::Part;

use super::assignment::PATHS_OF;
use super::guard::MAX_DEPTH;

pub(super) struct TooDeep;

pub(super) fn rewrite(filter: &mut Term<&str>) -> Result<(), TooDeep> {
    term(filter, 0)
}

fn check(level: usize) -> Result<(), TooDeep> {
    if level > MAX_DEPTH { Err(TooDeep) } else { Ok(()) }
}

/// jaq recurses once for each step of a path and each argument of a call, so those count as levels too.
fn term(this: &mut Term<&str>, level: usize) -> Result<(), TooDeep> {
    check(level)?;
    let inner = |inner: &mut Term<&str>| term(inner, level + 1);
    match this {
        Term::BinOp(left, operator, right) => {
            use BinaryOp::{Assign, Pipe, Update, UpdateAlt, UpdateMath};
            // A long list or pipeline does not look nested to its author, and the guard sees each of its terms.
            term(left, level)?;
            term(right, level)?;
            match operator {
                Assign | Update | UpdateMath(_) | UpdateAlt => {
                    **left = Term::Call(PATHS_OF, vec![mem::take(left)]);
                }
                BinaryOp::Cmp(order @ (Cmp::Lt | Cmp::Le | Cmp::Gt | Cmp::Ge)) => {
                    *this = Term::Call(order.as_str(), vec![mem::take(left), mem::take(right)]);
                }
                Pipe(Some(binding)) => pattern(binding, level)?,
                _ => {}
            }
            Ok(())
        }
        Term::Str(_, parts) => parts.iter_mut().try_for_each(|part| match part {
            StrPart::Term(interpolated) => inner(interpolated),
            StrPart::Str(_) | StrPart::Char(_) => Ok(()),
        }),
        Term::Arr(Some(only)) | Term::Neg(only) | Term::Label(_, only) => inner(only),
        Term::Obj(pairs) => pairs
            .iter_mut()
            .flat_map(|(key, value)| value.iter_mut().chain([key]))
            .try_for_each(inner),
        Term::Fold(_, source, binding, parts) => {
            pattern(binding, level)?;
            parts.iter_mut().chain([&mut **source]).try_for_each(inner)
        }
        Term::TryCatch(body, handler) => {
            handler.as_deref_mut().into_iter().chain([&mut **body]).try_for_each(inner)
        }
        Term::IfThenElse(branches, otherwise) => {
            let branches = branches.iter_mut().flat_map(|(condition, then)| [condition, then]);
            branches.chain(otherwise.as_deref_mut()).try_for_each(inner)
        }
        Term::Def(definitions, rest) => {
            definitions.iter_mut().try_for_each(|one| definition(one, level + 1))?;
            inner(rest)
        }
        Term::Call(_, arguments) => {
            check(level + arguments.len())?;
            arguments.iter_mut().try_for_each(inner)
        }
        Term::Path(start, path) => {
            check(level + path.0.len())?;
            inner(start)?;
            path.0.iter_mut().try_for_each(|(part, _)| match part {
                Part::Index(index) => inner(index),
                Part::Range(from, to) => from.iter_mut().chain(to).try_for_each(inner),
            })
        }
        Term::Id
        | Term::Recurse
        | Term::Num(_)
        | Term::Arr(None)
        | Term::Break(_)
        | Term::Var(_) => Ok(()),
    }
}

/// A call such as that in `def f(g): f(g)` adds a link to a chain of closures, which jaq drops by recursion. As a tail
/// call it would use no stack, and the chain could grow with no limit. With `| .` after it, it is an ordinary call.
fn definition(this: &mut Def<&str>, level: usize) -> Result<(), TooDeep> {
    term(&mut this.body, level)?;
    if this.args.iter().any(|parameter| !parameter.starts_with('$')) {
        let body = mem::take(&mut this.body);
        this.body = Term::BinOp(body.into(), BinaryOp::Pipe(None), Term::Id.into());
    }
    Ok(())
}

fn pattern(this: &mut Pattern<&str>, level: usize) -> Result<(), TooDeep> {
    check(level)?;
    match this {
        Pattern::Var(_) => Ok(()),
        Pattern::Arr(items) => items.iter_mut().try_for_each(|item| pattern(item, level + 1)),
        Pattern::Obj(fields) => fields.iter_mut().try_for_each(|(key, value)| {
            term(key, level + 1)?;
            pattern(value, level + 1)
        }),
    }
}
