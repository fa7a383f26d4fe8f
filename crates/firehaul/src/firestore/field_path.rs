//! Field paths, taken apart.

use std::fmt;

use super::name::push_field;
use super::proto::structured_query::FieldReference;
use crate::Error;
use crate::message::Quoted;

const NAME: &str = "__name__";

/// The names on the way to a field. The derived order is the one that the service sorts inequalities by.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FieldPath(pub(super) Vec<String>);

impl FieldPath {
    /// The path that stands for a document's own name.
    pub(super) fn name() -> Self {
        Self(vec![NAME.into()])
    }

    pub(super) fn is_name(&self) -> bool {
        self.0 == [NAME]
    }

    /// Only a name that holds a dot or a backtick needs backticks here.
    pub(super) fn parse(text: &str) -> Result<Self, Error> {
        let names = split_unquoted(text, '.').map(unquote).collect::<Option<_>>();
        names.map(Self).ok_or_else(|| {
            Error::usage(format!(
                "{} is not a field path; join names with dots, and put an unusual name in backticks",
                Quoted(text)
            ))
        })
    }

    pub(super) fn of(field: Option<&FieldReference>) -> Result<Self, Error> {
        Self::parse(field.map_or("", |field| &field.field_path))
    }

    pub(super) fn reference(&self) -> FieldReference {
        FieldReference { field_path: self.to_string() }
    }

    /// Whether `other` is this field, or one inside it.
    pub(super) fn covers(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0)
    }

    /// The same fields, with none named twice or inside another.
    pub(super) fn outermost(mut paths: Vec<Self>) -> Vec<Self> {
        paths.sort();
        paths.dedup_by(|inner, outer| outer.covers(inner));
        paths
    }
}

/// As the service spells it.
impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut path = Vec::new();
        self.0.iter().for_each(|name| push_field(&mut path, name.as_bytes()));
        f.write_str(&String::from_utf8_lossy(&path))
    }
}

/// Where the first character outside backticks is that passes the test.
pub(super) fn find_unquoted(text: &str, test: impl Fn(char) -> bool) -> Option<usize> {
    let (mut quoted, mut escaped) = (false, false);
    let found = text.char_indices().find(|&(_, character)| {
        match character {
            _ if escaped => escaped = false,
            '\\' if quoted => escaped = true,
            '`' => quoted = !quoted,
            _ => return !quoted && test(character),
        }
        false
    });
    found.map(|(index, _)| index)
}

pub(super) fn split_unquoted(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest?;
        let end = find_unquoted(text, |character| character == separator);
        rest = end.map(|end| &text[end + separator.len_utf8()..]);
        Some(&text[..end.unwrap_or(text.len())])
    })
}

fn unquote(text: &str) -> Option<String> {
    let Some(quoted) = text.strip_prefix('`') else {
        return (!text.is_empty() && !text.contains('`')).then(|| text.into());
    };
    let (mut characters, mut name) = (quoted.chars(), String::new());
    loop {
        match characters.next()? {
            '`' => return (characters.next().is_none() && !name.is_empty()).then_some(name),
            '\\' => name.push(characters.next()?),
            other => name.push(other),
        }
    }
}
