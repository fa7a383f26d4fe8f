//! The `'` that keeps a spreadsheet from running text as a formula. Taking it off gives back exactly the text.

use std::borrow::Cow;

use memchr::memchr2_iter;

use super::Decimal;
use super::number::Number;

/// Text that has a `'` before a formula gets another, so that it keeps its own.
pub(super) fn guard(text: &str) -> Cow<'_, str> {
    splice(text, formulas(text), 0, "'")
}

pub(super) fn unguard(text: &str) -> Cow<'_, str> {
    splice(text, formulas(text).filter(|&at| text[at..].starts_with('\'')), 1, "")
}

/// A spreadsheet that takes the file to have another delimiter starts a cell after each of those, too.
fn formulas(text: &str) -> impl Iterator<Item = usize> {
    let inner = memchr2_iter(b';', b'\t', text.as_bytes()).map(|at| at + 1);
    [0].into_iter().chain(inner).filter(|&at| is_formula(&text[at..]))
}

/// It is the same with or without a guard anywhere in the text.
fn is_formula(text: &str) -> bool {
    const STARTS: [char; 10] = ['=', '+', '-', '@', '＝', '＋', '－', '＠', '\t', '\r'];
    let is_passed = |c: char| c == '\'' || c.is_whitespace() && !STARTS.contains(&c);
    let text = text.trim_start_matches(is_passed);
    text.starts_with(STARTS)
        && !(text.starts_with('-') && Number::read(text, Decimal::Point).is_some())
}

/// Puts `inserted` in place of `removed` bytes at each of these places.
fn splice<'t>(
    text: &'t str,
    places: impl Iterator<Item = usize>,
    removed: usize,
    inserted: &str,
) -> Cow<'t, str> {
    let (mut spliced, mut done) = (None::<String>, 0);
    for at in places {
        spliced.get_or_insert_default().extend([&text[done..at], inserted]);
        done = at + removed;
    }
    spliced.map_or(text.into(), |start| (start + &text[done..]).into())
}
